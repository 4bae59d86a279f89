#pragma once

#include "export/lower.h"
#include "intaglio/export.h"

namespace intaglio {

/// `export_model`, with the passes that a session would answer the model's requests by.
Model standard_model(const Model& model, const ExportOptions& options, const Derive& derive);

}  // namespace intaglio
