#include "ir/loop.h"
#include "plan/passes.h"

namespace intaglio {

bool Step::is_check() const { return node && can_fail(*node); }

Step copy_step(Access from, Access to) {
  Region region{
      to.layout.shape, {{&op::Input, from.dtype, {0, kNone, kNone}}, {&op::Copy, to.dtype, {0, kNone, kNone}}}, {1}};
  return {.region = std::move(region), .inputs = {std::move(from)}, .outputs = {std::move(to)}};
}

std::vector<Lifetime> lifetimes(const Plan& plan) {
  std::vector<Lifetime> lives(plan.buffers.size());
  for (int time = 0; time < std::ssize(plan.steps); ++time) {
    for (const Access& input : plan.steps[time].inputs) lives[input.buffer].last = time;
    for (const Access& output : plan.steps[time].outputs) lives[output.buffer] = {time, time};
  }
  return lives;
}

Plan make_plan(Graph graph, const Backend& backend, const PlanOptions& options) {
  Plan plan{.graph = std::move(graph)};
  add_copies(plan.graph, backend);
  if (options.fuse) duplicate_cheap_work(plan.graph);
  const std::vector<Location> locations = locate_values(plan.graph);
  build_steps(plan, locations, group_nodes(plan.graph, locations, options.fuse));
  for (Step& step : plan.steps) {
    if (!step.node || !step.node->attributes.has("body")) continue;
    step.body = std::make_shared<const Plan>(options.plan_body(step.node->attributes.graph("body")));
  }
  order_steps(plan);
  share_storage(plan, backend, options.in_place);
  pack_arena(plan);
  check_plan(plan, backend);
  return plan;
}

}  // namespace intaglio
