// The optimizer steps of ai.onnx.preview.training, which take their state as inputs and return the next one.
#include "import/ops/families.h"

namespace intaglio {
namespace {

/// The step of one tensor.
struct Step {
  /// Scalars in float64, in which the corrections that depend on the count do not cancel.
  Value rate, count;
  Value x;
  /// With the regularisation added.
  Value gradient;
  Values state;

  Value scaled(Value tensor, Value factor) const { return tensor * cast(factor, x.dtype()); }
};

Values adagrad(const Call& call, const Step& step) {
  const Value squares = step.state[0] + square(step.gradient);
  const Value rate = step.rate / (1 + step.count * call.real("decay_factor"));
  return {step.x - step.scaled(step.gradient, rate) / (sqrt(squares) + call.real("epsilon")), squares};
}

Values adam(const Call& call, const Step& step) {
  const double alpha = call.real("alpha");
  const double beta = call.real("beta");
  const Value average = alpha * step.state[0] + (1 - alpha) * step.gradient;
  const Value squares = beta * step.state[1] + (1 - beta) * square(step.gradient);
  const Value correction = select(step.count > 0, sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count)), 1);
  const Value x = step.x - step.scaled(average / (sqrt(squares) + call.real("epsilon")), step.rate * correction);
  return {x * (1 - call.real("norm_coefficient_post")), average, squares};
}

Values momentum(const Call& call, const Step& step) {
  const double alpha = call.real("alpha");
  const Value beta = select(step.count > 0, scalar_like(step.count, call.real("beta")), 1);
  const Value velocity = alpha * step.state[0] + step.scaled(step.gradient, beta);
  const bool looks_ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {step.x - step.scaled(looks_ahead ? step.gradient + alpha * velocity : velocity, step.rate), velocity};
}

/// The inputs after the rate and the count are all tensors, then all gradients, then each kind of state in turn. The
/// outputs are the same without the gradients.
void add_optimizer(OperatorRegistry& ops, const std::string& name, std::size_t states,
                   std::vector<AttributeRule> attributes, Values (*rule)(const Call&, const Step&)) {
  const Definition definition{.inputs = {setting("R", kFloats), setting("T"), {"inputs", kFloats, Arity::Variadic}},
                              .attributes = std::move(attributes),
                              .outputs = Definition::kAnyNumber,
                              .result = like(2)};
  ops.add(name, since(1, "ai.onnx.preview.training"), definition, [states, rule](const Call& call) {
    const std::size_t given = call.operands().size() - 2;
    const std::size_t tensors = given / (states + 2);
    expect(given % (states + 2) == 0, "it takes {} inputs for each tensor, but has {}", states + 2, given);
    expect(call[0].size() == 1 && call[1].size() == 1, "the rate and the count must be single numbers");
    const auto scalar = [&](std::size_t input) { return cast(reshape(call[input], {}), DType::Float64); };
    Values results(tensors * (states + 1));
    for (std::size_t i = 0; i < tensors; ++i) {
      const auto input = [&](std::size_t kind) { return call[2 + (kind * tensors) + i]; };
      Step step{scalar(0), scalar(1), input(0), input(1) + input(0) * call.real("norm_coefficient"), {}};
      for (std::size_t kind = 0; kind < states; ++kind) step.state.push_back(input(2 + kind));
      const Values next = rule(call, step);
      for (std::size_t kind = 0; kind <= states; ++kind) results[(kind * tensors) + i] = next[kind];
    }
    return results;
  });
}

}  // namespace

void add_optimizers(OperatorRegistry& ops) {
  // The defaults are float32 numbers, as all attributes in a file are.
  add_optimizer(ops, "Adagrad", 1, {{"decay_factor", 0.0}, {"epsilon", 1e-6F}, {"norm_coefficient", 0.0}}, adagrad);
  add_optimizer(ops, "Adam", 2,
                {{"alpha", 0.9F},
                 {"beta", 0.999F},
                 {"epsilon", 1e-6F},
                 {"norm_coefficient", 0.0},
                 {"norm_coefficient_post", 0.0}},
                adam);
  add_optimizer(
      ops, "Momentum", 1,
      {required("alpha", 0.0), required("beta", 0.0), required("mode", ""), required("norm_coefficient", 0.0)},
      momentum);
}

}  // namespace intaglio
