// A batch in parts: one in each process, or micro-batches that follow each other through a pipeline.
#include "base/layout.h"
#include "base/text.h"
#include "collectives/batch_norm.h"
#include "collectives/relay.h"
#include "session/fixed_batch.h"
#include "session/trainer.h"

namespace intaglio {
namespace {

constexpr std::int64_t kMicroBatchesForStage = 4;

/// What must be summed over the parts before the loss of any can be weighted: the rows, and for each term its count
/// and whether it is a sum, which a part of one example cannot always tell.
Values counts_of(const Pass& pass) {
  Graph& graph = pass.terms[0].loss.graph();
  const auto number = [&](double value) { return graph.full({DType::Float64, {}}, pass.rows > 0 ? value : 0); };
  Values counts{number(static_cast<double>(pass.rows))};
  for (const Term& term : pass.terms) {
    counts.push_back(term.weight && pass.rows > 0 ? detach(cast(term.weight, DType::Float64)) : counts[0]);
    counts.push_back(number(term.is_sum ? 1 : 0));
  }
  return counts;
}

/// What a part adds to the whole batch's loss, and to its right and its judged predictions if it has such.
Values scores_of(const Pass& pass, const Values& counts, const Values& totals) {
  std::vector<Term> terms = pass.terms;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Value total = totals[(2 * i) + 1];
    const Value share = select(totals[(2 * i) + 2] > 0, 1, counts[(2 * i) + 1] / select(total > 0, total, 1));
    terms[i].loss = terms[i].loss * detach(cast(share, terms[i].loss.dtype()));
  }
  const Objective own = combined(terms);
  Values scores = own.correct ? Values{own.loss, own.correct, own.judged} : Values{own.loss};
  for (Value& score : scores) score = pass.rows > 0 ? score : full_like(score, 0);
  return scores;
}

Objective whole_objective(const Pass& any, const Values& totals, const Values& scores) {
  const Objective own = combined(any.terms);
  return {scores[0], totals[own.count ? 1 : 0], own.correct ? scores[1] : Value(), own.correct ? scores[2] : Value()};
}

Values added(Values sums, const Values& more) {
  if (sums.empty()) return more;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + more[i];
  return sums;
}

std::string batches_stay_whole(std::string_view reason) {
  return text("batches go through the pipeline whole, one stage at a time, since {}. See micro_batches.", reason);
}

bool reads_state(const Values& values) {
  return std::ranges::any_of(ancestors(values), [](const Node* node) { return node->is(op::State); });
}

/// One tensor for the whole batch, from one for each micro-batch: joined if it has rows, and otherwise their sum or
/// their mean.
Value rejoined(const Values& parts, const std::vector<Pass>& passes, bool is_fed, bool is_gradient) {
  bool has_rows = is_fed && parts[0].rank() > 0;
  double rows = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    has_rows = has_rows && parts[i].shape()[0] % passes[i].rows == 0;
    rows += static_cast<double>(passes[i].rows);
  }
  if (parts.size() == 1 || (!has_rows && !is_gradient && (!is_fed || !is_float(parts[0].dtype())))) return parts[0];
  if (has_rows) return concat(parts, 0);
  Values sum;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    sum = added(sum, {is_gradient ? parts[i] : parts[i] * (static_cast<double>(passes[i].rows) / rows)});
  }
  return sum[0];
}

}  // namespace

Outcome Trainer::trace_replica(Trace& trace, const Asked& asked) {
  Pass pass = trace_pass(trace, asked, asked.rows);
  pass.rows = asked.rows.is_idle ? 0 : asked.rows.real > 0 ? asked.rows.real : rows_in(trace.feeds());
  collectives::Chain& chain = *trace.chain;

  // The gradient of the first token is the end of the chain that the backward pass makes.
  const bool synchronizes = options.sync_batch_norm && asked.scale;
  if (synchronizes) {
    pass.wrt.push_back(chain.token = barrier(chain.token));
    collectives::synchronize_batch_norms(chain, pass.rows > 0, pass.values());
  }
  const Value after_norms = std::exchange(chain.token, detach(chain.token));
  const Values counts = counts_of(pass);
  const Values totals = chain.sum(counts);
  Values sums = scores_of(pass, counts, totals);

  Outcome outcome{.anchors = pass.anchors, .wrt = pass.wrt};
  Embeddings::Gradients sparse;
  std::vector<Values> started;
  if (asked.scale) {
    const Value loss = synchronizes ? sums[0] + cast(after_norms * detach(chain.token), sums[0].dtype()) : sums[0];
    sparse = embeddings_.watch(trace, {loss}, pass.wrt);
    for (const auto& [weight, each] : sparse) std::ranges::copy(each.rows, std::back_inserter(pass.wrt));
    Values& gradients = outcome.gradients = gradient(loss, cast(asked.scale, loss.dtype()), pass.wrt);
    for (Value& value : gradients) value = widen(value);
    std::size_t next = asked.wrt.size();
    if (synchronizes) chain.token = chain.token + gradients[next++];
    for (auto& [weight, each] : sparse) std::ranges::generate(each.rows, [&] { return gradients[next++]; });
    gradients.resize(asked.wrt.size());
    started = start_sums(trace, gradients, sparse);
  }

  // Running statistics become their mean, so that the state stays the same in all processes.
  std::vector<Value*> shared;
  for (auto& [name, next] : trace.graph.updates) {
    next = pass.rows > 0 ? next * cast(counts[0] / totals[0], next.dtype()) : full_like(next, 0);
    shared.push_back(&next);
  }
  for (std::size_t i = choice.trainable.size(); i < asked.wrt.size(); ++i) {
    if (engine.initializers.contains(asked.wrt[i])) shared.push_back(&outcome.gradients[i]);
  }
  for (const Value* value : shared) sums.push_back(*value);
  sums = chain.sum(sums);
  for (std::size_t i = 0; i < shared.size(); ++i) *shared[i] = sums[sums.size() - shared.size() + i];
  outcome.objective = whole_objective(pass, totals, sums);
  if (asked.scale) finish_sums(trace, started, sparse, outcome.gradients);
  return outcome;
}

/// Gives what is on its way for each bucket. The rows of embeddings come last, since the pass would wait for them.
std::vector<Values> Trainer::start_sums(Trace& trace, const Values& gradients, Embeddings::Gradients& sparse) const {
  std::vector<Values> started;
  std::vector<collectives::SparseGradient*> tables;
  for (const Bucket& bucket : buckets_) {
    Values& parts = started.emplace_back();
    if (const auto table = sparse.find(bucket.weights[0]); table != sparse.end()) {
      tables.push_back(&table->second);
      continue;
    }
    for (const std::int64_t weight : bucket.weights) parts.push_back(gradients[weight]);
    parts = trace.chain->start_reduce(parts, bucket.bounds, !team.divides_state());
  }
  collectives::gather_rows(*trace.chain, team.count(), tables);
  return started;
}

void Trainer::finish_sums(Trace& trace, const std::vector<Values>& started, const Embeddings::Gradients& sparse,
                          Values& gradients) const {
  for (std::size_t i = 0; i < started.size(); ++i) {
    if (started[i].empty()) continue;
    for (std::size_t next = 0; const Value sum : trace.chain->finish_reduce(started[i])) {
      const std::int64_t weight = buckets_[i].weights[next++];
      gradients[weight] = holdings.share_of(choice.trainable[weight], sum);
    }
  }
  for (const auto& [weight, gradient] : sparse) {
    const std::string& name = choice.trainable[weight];
    const Shape shape = holdings.type_of_share(name, gradient.table.type()).shape;
    const std::int64_t begin = holdings.is_assigned(name) ? holdings.bounds(name)[team.index()] : 0;
    gradients[weight] = reshape(gradient.elements(begin, begin + element_count(shape)), shape);
  }
}

std::int64_t Trainer::rows_in(const TensorMap& feeds) const {
  for (const ValueInfo& input : engine.model().inputs()) {
    const auto feed = feeds.find(input.name);
    if (feed != feeds.end() && !feed->second.shape().empty()) return feed->second.shape()[0];
  }
  return 1;
}

std::int64_t Trainer::micro_batches_for(const TensorMap& feeds, Rows rows) {
  const std::int64_t size = rows_in(feeds);
  if (options.micro_batches == 1 || size <= 1 || rows.real < rows.fed) return 1;
  const auto has_other_rows = [&](const std::string& name) {
    const auto feed = feeds.find(name);
    return feed != feeds.end() && !feed->second.shape().empty() && feed->second.shape()[0] != size;
  };
  const bool has_batch_norm = options.training_mode != false && !choice.statistics.empty();
  std::string_view obstacle;
  if (options.micro_batches == 0 && has_batch_norm) obstacle = "BatchNormalization would see smaller batches";
  if (options.micro_batches == 0 && reshapes_to_batch_of(engine.blueprint(), size)) {
    obstacle = "the model has its batch size written in";
  }
  if (std::ranges::any_of(loss_inputs.feeds, has_other_rows)) {
    obstacle = "inputs and targets differ in their first axis";
  }
  if (!obstacle.empty()) {
    notice(batches_stay_whole(obstacle));
    return 1;
  }
  return std::min(options.micro_batches > 0 ? options.micro_batches : kMicroBatchesForStage * team.count(), size);
}

/// Large frozen weights are traced as state too, so that no process needs the elements of another's.
TensorMap Trainer::stand_in_for_frozen(Trace& trace) const {
  constexpr std::size_t kLeastBytes = 4096;
  TensorMap frozen;
  for (const auto& [name, tensor] : engine.initializers) {
    const bool is_weight = is_float(tensor.dtype()) || size_of(tensor.dtype()) == 1;
    if (!is_weight || tensor.bytes() < kLeastBytes || tensor.shape().size() < 2 || engine.state.contains(name)) {
      continue;
    }
    frozen[name] = tensor;
    if (!trace.feeds().contains(name)) trace.substitute(name, trace.graph.state(name, tensor.type()));
  }
  trace.check_cut = [](const Cut& cut) {
    if (reads_state(cut.operands)) {
      fail("its shapes or its course depend on the weights, which a pipeline does not allow");
    }
  };
  return frozen;
}

Outcome Trainer::trace_pipeline(Trace& trace, const Asked& asked) {
  const TensorMap frozen = stand_in_for_frozen(trace);
  const std::int64_t rows = rows_in(trace.feeds());
  std::int64_t count = micro_batches_for(trace.feeds(), asked.rows);
  std::vector<Pass> passes;
  std::vector<collectives::MicroBatch> batches;
  const auto trace_forward = [&] {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t begin = rows * i / count;
      const std::int64_t size = (rows * (i + 1) / count) - begin;
      trace.narrow(rows, begin, size);
      Pass& pass = passes.emplace_back(trace_pass(trace, asked, count > 1 ? Rows() : asked.rows));
      pass.rows = count == 1 && asked.rows.real > 0 ? asked.rows.real : std::max<std::int64_t>(size, 1);
      // The first backward pass cannot wait for the last forward pass.
      for (Term& term : pass.terms) term.weight = term.weight && !reads_state({term.weight}) ? term.weight : Value();
      batches.push_back({.end = static_cast<int>(trace.graph.nodes().size()), .wrt = pass.wrt});
    }
  };
  try {
    trace_forward();
  } catch (Error& error) {
    if (count > 1 && options.micro_batches > 0) {
      error.advise("That is in a micro-batch. micro_batches=1 leaves batches whole.");
    }
    if (count == 1 || options.micro_batches > 0) throw;
    count = 1;
    passes.clear();
    batches.clear();
    trace.graph.updates.clear();
    trace.graph.origin = nullptr;
    trace_forward();
    notice(batches_stay_whole("the model takes no smaller ones"));
  }
  if (count > 1 && options.micro_batches == 0) {
    notice(text(
        "batches are cut along their first axis, into at most {} micro-batches. micro_batches sets another number.",
        kMicroBatchesForStage * team.count()));
  }
  Values totals;
  for (const Pass& pass : passes) totals = added(totals, counts_of(pass));
  for (std::int64_t i = 0; i < count; ++i) batches[i].results = scores_of(passes[i], counts_of(passes[i]), totals);
  const std::size_t scores = batches[0].results.size();
  for (std::int64_t i = 0; i < count; ++i) {
    std::ranges::copy_if(passes[i].anchors, std::back_inserter(batches[i].results), &Value::operator bool);
  }
  for (const Value result : batches[0].results) {
    if (is_container(result.dtype())) fail<OptionError>("a pipeline cannot return a {}", result.dtype());
  }

  const std::vector<collectives::Descent> descent = collectives::descents(trace.graph, kRandomKey);
  if (!staging_) {
    Values roots;
    for (const collectives::MicroBatch& batch : batches) roots.push_back(batch.results[0]);
    for (const Graph::Output& update : trace.graph.updates) roots.push_back(update.value);
    collectives::Staging staging = divide_into_stages(roots, descent, passes[0].ends, team.count());
    for (const auto& [name, tensor] : engine.initializers) {
      if (engine.state.contains(name) || frozen.contains(name)) staging.owners.try_emplace(name, team.count() - 1);
    }
    take_stage(std::move(staging));
  }
  std::vector<bool> is_fed;
  for (const Values* values : {&batches[0].results, &batches[0].wrt}) {
    for (const Value value : *values) is_fed.push_back(descent[value.node().id].from_feeds);
  }
  collectives::Chain& chain = *trace.chain;
  collectives::Relayed relayed =
      relay({*staging_, team.index(), team.count(), kRandomKey, frozen, choice.trainable, asked.scale}, chain, batches);
  trace.order = std::move(relayed.order);

  const auto across = [&](Values collectives::MicroBatch::* list, std::size_t which) {
    Values parts;
    for (const collectives::MicroBatch& batch : batches) parts.push_back((batch.*list)[which]);
    return parts;
  };
  Values results;
  Types types;
  std::vector<collectives::Bounds> bounds;
  for (std::size_t i = 0; i < batches[0].results.size(); ++i) {
    const Value whole = rejoined(across(&collectives::MicroBatch::results, i), passes, is_fed[i], i < scores);
    results.push_back(team.index() == team.count() - 1 ? whole : trace.graph.full({whole.dtype(), {0}}, 0));
    types.push_back(whole.type());
    bounds.push_back(collectives::held_by(team.count() - 1, whole.size(), team.count()));
  }
  results = chain.gather(results, types, bounds);

  Outcome outcome{whole_objective(passes[0], totals, results), passes[0].anchors, passes[0].wrt,
                  std::move(relayed.gradients)};
  for (std::size_t next = scores; Value & anchor : outcome.anchors) anchor = anchor ? results[next++] : anchor;
  for (std::size_t i = 0; i < asked.wrt.size(); ++i) {
    if (i < choice.trainable.size()) {
      outcome.gradients[i] = holdings.share_of(asked.wrt[i], outcome.gradients[i]);
      continue;
    }
    const Value own = rejoined(across(&collectives::MicroBatch::wrt, i), passes, is_fed[results.size() + i], true);
    outcome.gradients.push_back(chain.sum({own})[0]);
  }
  return outcome;
}

}  // namespace intaglio
