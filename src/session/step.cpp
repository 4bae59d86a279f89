// Which of a Trainer's programs a call runs.
#include "base/text.h"
#include "session/trainer.h"

namespace intaglio {

void Trainer::check_anchor(const std::string& anchor) const {
  engine.blueprint().at(differentiated_by(anchor).value_or(anchor));
}

Trainer::Job Trainer::next_job() const {
  if (accumulator.count() + 1 < options.accumulate) return Job::Accumulate;
  return accumulator.count() == 0 ? Job::Step : Job::Finish;
}

void Trainer::prepare(Job job) {
  if (job == Job::Measure) return;
  if (job != Job::Step) accumulator.reserve();
  updater_->write_settings(lr_factor);
}

template <class Use>
auto Trainer::with_request(Job job, Rows rows, const Names& anchors, const Use& use) {
  prepare(job);
  const auto trace = [&](Trace& traced) { trace_job(traced, job, rows, anchors); };
  return use(Request{.kind = static_cast<int>(job),
                     .rows = rows.real,
                     .names = anchors,
                     .trace = std::cref(trace),
                     .extra_feeds = loss_inputs.feeds});
}

std::vector<Tensor> Trainer::run(Job job, const TensorMap& feeds, Rows rows, const Names& anchors) {
  const bool has_backward_pass = job != Job::Apply && job != Job::Measure;
  std::vector<Tensor> results;
  with_request(job, rows, anchors, [&](const Request& request) {
    const auto attempt = [&] {
      results.clear();
      engine.run(request, feeds, steps_done, results);
    };
    has_backward_pass&& automatic_scale_ ? automatic_scale_->repeat(std::cref(attempt)) : attempt();
  });
  if (has_backward_pass) ++steps_done;
  return results;
}

std::vector<Tensor> Trainer::step(const TensorMap& feeds, Rows rows, const Names& anchors) {
  return run(next_job(), feeds, rows, anchors);
}

std::vector<Tensor> Trainer::compute_gradients(const TensorMap& feeds, const Names& anchors) {
  return run(Job::Accumulate, feeds, {}, anchors);
}

std::vector<Tensor> Trainer::measure(const TensorMap& feeds, Rows rows, const Names& anchors) {
  return run(Job::Measure, feeds, rows, anchors);
}

void Trainer::apply_gradients() {
  if (accumulator.count() == 0) {
    fail<InputError>("there are no gradients to apply; call compute_gradients or set_gradients first");
  }
  run(Job::Apply, {}, {}, {});
}

Report Trainer::plan(const TensorMap& feeds) {
  return with_request(next_job(), {}, options.anchors,
                      [&](const Request& request) { return engine.plan(request, feeds, steps_done); });
}

Graph Trainer::trace_whole_step(const TensorMap& feeds, const Names& anchors,
                                const std::function<Tensors(const Cut&)>& resolve) {
  return with_request(next_job() == Job::Step ? Job::Step : Job::Either, {}, anchors, [&](const Request& request) {
    engine.check_feeds(request, feeds);
    Trace trace(engine, feeds, resolve);
    request.trace(trace);
    return std::move(trace.graph);
  });
}

}  // namespace intaglio
