// The nodes in which transforms record their requests. A change to their meaning needs a new version.
#include "import/requests.h"

#include "import/examples.h"
#include "import/ops/families.h"
#include "ir/host.h"
#include "model/values.h"
#include "transforms/linearize.h"

namespace intaglio {
namespace {

Values operands_between(const Call& call, std::size_t first, std::size_t last) {
  return {call.operands().begin() + static_cast<std::ptrdiff_t>(first),
          call.operands().begin() + static_cast<std::ptrdiff_t>(last)};
}

/// A sequence counts as its tensors.
Values gradients(const Call& call) {
  const Values of = tensors_in({call[0]});
  Values seeds = tensors_in({call[call[1] ? 1 : 0]});
  expect(seeds.size() == of.size(), "{} tensors cannot be weighted by {}", of.size(), seeds.size());
  for (Value& seed : seeds) seed = call[1] ? seed : full_like(seed, 1);
  Values results = operands_between(call, 2, call.operands().size());
  const Values wrt = tensors_in(results);
  const Values totals = of.empty() || wrt.empty() ? Values() : joint_gradient(of, seeds, wrt);
  auto next = totals.begin();
  for (Value& result : results) {
    result = for_tensors_in(result, [&](Value x) { return of.empty() ? full_like(x, 0) : *next++; });
  }
  return results;
}

/// For a node whose inputs are `of`, the variables, and a tangent for each.
template <auto kDerivative>
Results along_tangents(const Call& call) {
  const std::size_t count = call.operands().size();
  expect(count % 2 == 1, "it needs one tangent for each variable");
  return kDerivative(call[0], operands_between(call, 1, (count + 1) / 2),
                     operands_between(call, (count + 1) / 2, count));
}

Values jacobians(const Call& call) {
  const Values wrt = operands_between(call, 1, call.operands().size());
  std::int64_t columns = 0;
  for (const Value x : wrt) columns += x.size();
  const std::string& mode = call.choice("mode", {"auto", "forward", "reverse"});
  const bool goes_forward = mode == "auto" ? columns < call[0].size() : mode == "forward";
  return goes_forward ? forward_jacobians(call[0], wrt) : reverse_jacobians(call[0], wrt);
}

class VmapImport {
 public:
  explicit VmapImport(const Call& call) : call_(call) {
    for (const Value x : call.operands()) {
      expect(x.rank() > 0 && x.shape()[0] == call[0].shape()[0],
             "its inputs must have a row for each example, but they are {} and {}", call[0].shape(), x.shape());
    }
    size_ = call[0].shape()[0];
  }

  Values run() {
    const std::vector<Graph::Output> updates = call_.graph().updates;
    try {
      return at_once();
    } catch (const NeedsUnrolling&) {
      call_.graph().updates = updates;
      return in_turn();
    }
  }

 private:
  /// Whether the examples' results are joined along their first axis, instead of a new one.
  bool joins(std::size_t output, Value x) const {
    return one_batch_ && x.rank() > 0 && x.shape()[0] == 1 &&
           !(call_.has("stacked") && contains(call_.ints("stacked"), static_cast<std::int64_t>(output)));
  }

  Values at_once() {
    MappedExamples examples(context_, size_, one_batch_);
    examples.draw_apart();
    Values arguments = call_.operands();
    for (Value& x : arguments) x = examples.example_of(x);
    const Pushed mapping(context_.mappings, &examples);
    Values results = call_.body("body", arguments);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto of_all = [&](Value x) { return joins(i, x) ? examples.folded(x) : examples.stacked(x); };
      results[i] = results[i].dtype() == DType::Maps ? examples.result(results[i]) : for_tensors_in(results[i], of_all);
    }
    return results;
  }

  /// Where an example's values decide a shape, the body is imported for each.
  Values in_turn() {
    expect(size_ > 0, "its shapes depend on the data, so it needs at least one example");
    // It has no placeholders, and only notes whether the examples should have shared statistics.
    MappedExamples alone(context_, 1, true);
    const Pushed mapping(context_.mappings, one_batch_ ? &alone : context_.examples());
    std::vector<Values> parts;
    for (std::int64_t row = 0; row < size_; ++row) {
      const Pushed trip(context_.trips, call_.graph().constant(Tensor::scalar(row)));
      Values arguments = call_.operands();
      for (Value& x : arguments) x = one_batch_ ? slice_axis(x, 0, row, 1) : without_axis(slice_axis(x, 0, row, 1), 0);
      const Values results = call_.body("body", arguments);
      expect(size_ == 1 || !alone.have_shared_statistics(),
             "its shapes depend on the data, so its examples run in turn and cannot share batch statistics");
      parts.resize(results.size());
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (is_container(results[i].dtype())) refuse_dtype(results[i].dtype());
        expect(row == 0 || results[i].shape() == parts[i][0].shape(),
               "its output {} is {} for one example and {} for another", i,
               parts[i].empty() ? Shape() : parts[i][0].shape(), results[i].shape());
        parts[i].push_back(results[i]);
      }
    }
    Values results;
    for (Values& each : parts) {
      const bool is_joined = joins(results.size(), each[0]);
      for (Value& part : each) part = is_joined ? part : with_axis(part, 0);
      results.push_back(concat(std::move(each), 0));
    }
    return results;
  }

  const Call& call_;
  Call::Context& context_ = call_.context();
  bool one_batch_ = !call_.flag("new_axis");
  std::int64_t size_ = 0;
};

}  // namespace

std::pair<std::size_t, std::size_t> variables_of(const proto::Node& node) {
  const std::size_t count = node.inputs.size();
  if (node.domain != proto::kOwnDomain || node.op_type == "Vmap") return {0, 0};
  if (node.op_type == "Gradient") return {2, count};
  return {1, node.op_type == "Jacobian" ? count : (count + 1) / 2};
}

void add_requests(OperatorRegistry& ops) {
  const Since first = since(1, std::string(proto::kOwnDomain));
  constexpr TypeSet kReal = kFloats | kSmallFloats;
  constexpr TypeSet kReals = kReal | kSequence | one_of(DType::None);
  ops.add("Gradient", first,
          {.inputs = {{"of", kReals}, {"grad_output", like(0), Arity::Optional}, {"wrt", kReals, Arity::Variadic}},
           .outputs = Definition::kAnyNumber,
           .result = like(2)},
          gradients);
  const std::vector<InputRule> with_tangents{{"of", kReal}, {"wrt_and_tangents", kReal, Arity::Variadic}};
  ops.add("Jvp", first, {.inputs = with_tangents}, along_tangents<directional_derivative>);
  ops.add("Hvp", first, {.inputs = with_tangents, .outputs = Definition::kAnyNumber, .result = like(1)},
          along_tangents<hessian_product>);
  ops.add("Jacobian", first,
          {{{"of", kReal}, {"wrt", kReal, Arity::Variadic}}, {{"mode", "auto"}}, Definition::kAnyNumber, like(1)},
          jacobians);
  ops.add("Vmap", first,
          {{{"inputs", kAny, Arity::Variadic}},
           {required("body", Subgraph()), {"new_axis", 1}, allowed("stacked", Ints())},
           Definition::kAnyNumber,
           kUnknown},
          [](const Call& call) { return VmapImport(call).run(); });
  // It is turned into ours before a model is imported, so this meaning is reached only within a subgraph.
  ops.add("Gradient", since(1, "ai.onnx.preview.training"),
          {{{"Inputs", kAny, Arity::Variadic}},
           {required("xs", Names()), required("y", ""), allowed("zs", Names())},
           Definition::kAnyNumber},
          [](const Call&) -> Value { fail("it must be a node of the main graph"); });
}

}  // namespace intaglio
