#include "intaglio/export.h"

#include "export/standard_model.h"
#include "session/engine.h"
#include "session/pipeline.h"

namespace intaglio {
namespace {

Graph derived_by_default(Graph graph) {
  Hits hits;
  return derive(std::move(graph), PatternSet({}), hits);
}

}  // namespace

Model export_model(const Model& model, const ExportOptions& options) {
  return in_file_of(model, [&] { return standard_model(model, options, derived_by_default); });
}

}  // namespace intaglio
