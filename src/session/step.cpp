// Which of a Trainer's programs a call runs.
#include "base/text.h"
#include "collectives/group.h"
#include "intaglio/interrupt.h"
#include "session/trainer.h"

namespace intaglio {
namespace {

/// For feeds with no rows: zeros, of the least size that the model takes.
TensorMap stand_ins_for_empty(TensorMap feeds, const Model& model) {
  std::int64_t rows = 1;
  for (const ValueInfo& input : model.inputs()) {
    const auto* size =
        input.shape && !input.shape->empty() ? std::get_if<std::int64_t>(&input.shape->front()) : nullptr;
    const auto feed = feeds.find(input.name);
    if (size && feed != feeds.end() && feed->second.size() == 0) rows = std::max(rows, *size);
  }
  for (auto& [name, feed] : feeds) {
    Type type = feed.type();
    if (is_container(type.dtype) || type.shape.empty() || std::exchange(type.shape[0], rows) != 0) continue;
    feed = Tensor::zeros(type);
  }
  return feeds;
}

/// What has the stand-ins' rows loses them.
void drop_rows(Tensor& result, std::int64_t rows) {
  Type type = result.type();
  if (is_container(type.dtype) || type.shape.empty() || std::exchange(type.shape[0], 0) != rows) return;
  result = Tensor::zeros(type);
}

}  // namespace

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
  const auto trace = [&](Trace& traced) {
    team.is_alone() ? trace_job(traced, job, rows, anchors) : trace_shared_job(traced, job, rows, anchors);
  };
  return use(Request{.kind = (2 * static_cast<int>(job)) + (rows.is_idle ? 1 : 0),
                     .rows = rows.real,
                     .names = anchors,
                     .trace = std::cref(trace),
                     .extra_feeds = loss_inputs.feeds});
}

std::vector<Tensor> Trainer::run_here(Job job, const TensorMap& feeds, Rows rows, const Names& anchors) {
  const bool has_backward_pass = job != Job::Apply && job != Job::Measure;
  // Each part of a batch has random numbers of its own.
  const std::uint64_t stream = team.splits_batches() ? static_cast<std::uint64_t>(team.index()) << 44U : 0;
  std::vector<Tensor> results;
  with_request(job, rows, anchors, [&](const Request& request) {
    const auto attempt = [&] {
      results.clear();
      engine.run(request, feeds, steps_done + stream, results);
    };
    has_backward_pass&& automatic_scale_ ? automatic_scale_->repeat(std::cref(attempt)) : attempt();
  });
  if (has_backward_pass) ++steps_done;
  return results;
}

std::vector<Tensor> Trainer::run(Job job, const TensorMap& feeds, Rows rows, const Names& anchors) {
  if (team.is_alone()) return run_here(job, feeds, rows, anchors);
  InterruptCheck::poll();
  const InterruptCheck shield(nullptr);
  prepare(job);
  TensorMap settings;
  std::ranges::copy_if(engine.state, std::inserter(settings, settings.end()),
                       [](const auto& entry) { return Updater::is_setting(entry.first); });
  std::string topic = job == Job::Measure
                          ? text("evaluating after step {}", steps_done)
                          : text("at step {}\nthe optimizer settings {}", steps_done + 1, digest_of(settings));
  if (!team.splits_batches()) {
    topic += text("\nthe feeds {}, which all stages of a pipeline must share", digest_of(feeds));
  }
  const collectives::Group::Topic during(team.group(), std::move(topic));

  const bool is_empty = team.splits_batches() && job != Job::Apply && rows_in(feeds) == 0;
  const TensorMap stand_ins = is_empty ? stand_ins_for_empty(feeds, engine.model()) : TensorMap();
  std::vector<Tensor> results =
      run_here(job, is_empty ? stand_ins : feeds, is_empty ? Rows{.is_idle = true} : rows, anchors);
  results.pop_back();  // the last token
  for (std::size_t i = 0; is_empty && i < anchors.size(); ++i) {
    const bool is_of_weight = engine.initializers.contains(differentiated_by(anchors[i]).value_or(anchors[i]));
    if (!is_of_weight) drop_rows(results[i + 1], rows_in(stand_ins));
  }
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
  const auto ask_again = [](Embeddings* embeddings) { embeddings->asks_others = true; };
  const std::unique_ptr<Embeddings, decltype(ask_again)> alone(&embeddings_, ask_again);
  embeddings_.asks_others = false;
  return with_request(next_job(), {}, options.anchors,
                      [&](const Request& request) { return engine.plan(request, feeds, steps_done); });
}

Graph Trainer::trace_whole_step(const TensorMap& feeds, const Names& anchors,
                                const std::function<Tensors(const Cut&)>& resolve) {
  if (team.divides_state()) fail<OptionError>("a step cannot be exported while its state is divided among processes");
  const Job job = next_job() == Job::Step ? Job::Step : Job::Either;
  return with_request(job, {}, anchors, [&](const Request& request) {
    engine.check_feeds(request, feeds);
    Trace trace(engine, feeds, resolve);
    trace_job(trace, job, {}, anchors);
    return std::move(trace.graph);
  });
}

}  // namespace intaglio
