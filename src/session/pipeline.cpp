#include "session/pipeline.h"

#include "patterns/driver.h"
#include "transforms/autodiff.h"

namespace intaglio {

Graph derive(Graph graph, const PatternSet& patterns, Hits& hits) {
  // Composites are recognised and transposes cancelled first, so that the backward pass inherits both.
  // A tensor whose gradient is asked for stands behind a barrier, which no pattern sees through.
  graph = rewrite(std::move(graph), patterns.of(Phase::Forward), hits);
  return differentiate(std::move(graph));
}

Plan run_pipeline(Graph graph, const PatternSet& patterns, const Backend& backend, Hits& hits,
                  const CompileOptions& options) {
  graph = derive(std::move(graph), patterns, hits);
  // Lowering comes after autodiff: a composite's own derivative is more accurate than its decomposition's.
  graph = rewrite(std::move(graph), patterns.of(Phase::Lowering), hits,
                  [&](const Node& node) { return backend.has_kernel(node); });
#ifndef NDEBUG
  verify(graph);
#endif
  return make_plan(std::move(graph), backend,
                   {.fuse = patterns.has(kFuseElementwise),
                    .in_place = patterns.has(kInPlace),
                    .hints = &options.hints,
                    .plan_body = [&](const Graph& body) { return run_pipeline(body, patterns, backend, hits); }});
}

}  // namespace intaglio
