#include "import/examples.h"

#include <array>

#include "ir/host.h"
#include "ir/op.h"

namespace intaglio {
namespace {

/// The reductions that `loss` is plain arithmetic on. There are none if it also reads anything else but constants.
std::vector<const Blueprint::Operation*> reductions_behind(const Blueprint& blueprint, int loss) {
  static constexpr std::array<std::string_view, 16> kArithmetic{
      "Add", "Sub",  "Mul", "Div",      "Sum",     "Mean",    "Neg",       "Sqrt",
      "Pow", "Cast", "Log", "Identity", "Squeeze", "Reshape", "Unsqueeze", "Constant"};
  std::vector<const Blueprint::Operation*> reductions;
  std::vector<bool> seen(blueprint.tensors().size());
  for (std::vector<int> work{loss}; !work.empty();) {
    const int number = work.back();
    work.pop_back();
    if (number == Blueprint::kAbsent || seen[number] || blueprint.tensors()[number].initializer) continue;
    seen[number] = true;
    const int maker = blueprint.tensors()[number].maker;
    if (maker == Blueprint::kAbsent) return {};
    const Blueprint::Operation& operation = blueprint.operations()[maker];
    const std::string& name = operation.op->name;
    if (name.starts_with("Reduce") || name.ends_with("Loss") || name == "Nll" || name == "L1") {
      reductions.push_back(&operation);
    } else if (contains(kArithmetic, name)) {
      work.insert(work.end(), operation.inputs.begin(), operation.inputs.end());
    } else {
      return {};
    }
  }
  return reductions;
}

[[noreturn]] void refuse_to_separate() {
  fail(
      "a BatchNormalization in training mode mixes the examples of a batch, so one example has no derivative of its "
      "own. Use the model in inference mode.");
}

}  // namespace

MappedExamples::MappedExamples(Call::Context& context, std::int64_t size, bool one_batch)
    : Batching(context.graph, size), context_(context), outer_(context.examples()), one_batch_(one_batch) {}

Value MappedExamples::example_of(Value all) {
  return one_batch_ ? example(all, concatenated({1}, between(all.shape(), 1, all.rank()))) : example(all);
}

void MappedExamples::draw_apart() {
  // The first example has the call's own key, so that a batch draws what a model for the whole of it would.
  constexpr double kSpacing = 0x1p32;
  random_key_ = example(context_.random_key() + iota(context_.graph, DType::UInt64, {size()}, 0) * kSpacing);
}

void MappedExamples::reduce_together(const Blueprint& blueprint, const std::string& loss) {
  loss_reductions_ = reductions_behind(blueprint, blueprint.find(loss));
}

Values MappedExamples::on_whole_batch(const Blueprint::Operation& operation, Values operands, const Import& meaning) {
  for (Value& x : operands) {
    if (x) x = varies(x) ? folded(x) : whole(x);
  }
  const Pushed outside(context_.mappings, outer_);
  return outer_ ? outer_->import(operation, operands, meaning) : meaning(std::move(operands));
}

Values MappedExamples::import(const Blueprint::Operation& operation, const Values& operands, const Import& meaning) {
  try {
    Values results = meaning(operands);
    if (contains(loss_reductions_, &operation) && results[0].size() == 1) {
      const Value total = on_whole_batch(operation, operands, meaning)[0];
      if (total.size() == 1) results[0] = total;
    }
    // Batching as it goes keeps shared work, such as a weight's conversion, next to its use.
    for (const Value result : context_.trips.empty() ? results : Values()) {
      if (result && !is_container(result.dtype())) varies(result);
    }
    return results;
  } catch (const NeedsWholeBatch&) {
    have_shared_statistics_ = true;
  }
  Values results = on_whole_batch(operation, operands, meaning);
  if (!varies(operands[0])) return results;
  // An example's share of the result stays tied to the operands, so that a derivative of it is refused and not zero.
  HostKernel share{.name = "one example",
                   .types = {{results[0].dtype(), operands[0].shape()}},
                   .run = [](const Tensors&) -> Tensors { refuse_to_separate(); },
                   .derivative = [](const Node&, const Values&) -> Values { refuse_to_separate(); }};
  const Value all = std::exchange(results[0], on_host(std::move(share), operands)[0]);
  bind(results[0], all);
  return results;
}

Value MappedExamples::result(Value x, bool stacks) {
  if (x.dtype() == DType::Maps) return maps(whole(items(x)[0]), folded(items(x)[1]));
  return for_tensors_in(x, [&](Value tensor) { return stacks ? stacked(tensor) : whole(tensor); });
}

}  // namespace intaglio
