#include "import/ops/families.h"

namespace intaglio {
namespace {

constexpr double kEpsilon = 1e-5F;

Value per_channel(Value operand, Value channels_last_input) {
  const std::int64_t channels = channels_last_input.shape().back();
  expect(operand.shape() == Shape{channels}, "an operand of shape {} does not fit {} channels", operand.shape(),
         channels);
  return cast(operand, widen(channels_last_input).dtype());
}

bool file_says_training(const Call& call) {
  if (call.has("training_mode")) return call.flag("training_mode");
  return call.has("is_test") ? !call.flag("is_test") : call.wants(1);
}

Values batch_normalized(const Call& call) {
  // With spatial=0, every element of an example has statistics of its own. A vector is one channel.
  const bool is_flat = call[0].rank() == 1 || (call.has("spatial") && !call.flag("spatial"));
  const Shape& shape = call[0].shape();
  const Value x = is_flat && !shape.empty()
                      ? reshape(call[0], {shape[0], element_count(between(shape, 1, call[0].rank()))})
                      : channels_last(call[0]);
  const auto operand = [&](std::size_t input) {
    return per_channel(is_flat ? reshape(call[input], {call[input].size()}) : call[input], x);
  };
  const auto restored = [&](Value y) { return is_flat ? reshape(y, shape) : channels_second(y); };
  const double epsilon = call.real("epsilon");

  if (!call.is_training(file_says_training(call))) {
    const Value factor = operand(1) / sqrt(operand(4) + epsilon);
    return {restored(cast((widen(x) - operand(3)) * factor + operand(2), x.dtype())), call[3], call[4], call[3],
            call[4]};
  }
  const Normalized batch = normalize(x, operand(1), operand(2), range(x.rank() - 1), epsilon);
  const double momentum = call.real("momentum");
  Values results{restored(batch.y), {}, {}, {}, {}};
  for (const std::size_t input : {3, 4}) {
    const Value statistic = reshape(input == 3 ? batch.mean : batch.variance, call[input].shape());
    const auto next = [&](Value running) {
      return cast(running, statistic.dtype()) * momentum + statistic * (1 - momentum);
    };
    call.update(input, next);
    results[input - 2] = cast(next(call[input]), call[input].dtype());
    results[input] = cast(statistic, call[input].dtype());
  }
  return results;
}

/// Normalises each example within each group of channels. The scale and the bias are for each channel or each group.
/// The moments are taken channel by channel, so that every pass over the image goes along whole rows of channels.
Value group_normalized(Value input, Value scale, Value bias, std::int64_t groups, bool scales_groups, double epsilon) {
  const Value x = channels_last(input);
  const std::int64_t batch = x.shape()[0];
  const std::int64_t channels = x.shape().back();
  expect(groups > 0 && channels % groups == 0, "cannot divide {} channels into {} groups", channels, groups);
  const Ints pixels = range(1, x.rank() - 1);
  const Value wide = widen(x);
  const Value guess = detach(mean(wide, pixels));
  const Value near = wide - guess;
  const Shape grouped{batch, groups, channels / groups};
  const Value error = reshape(mean(near, pixels), grouped);
  const Value own_mean = reshape(guess, grouped);
  // From each channel's guess to its group's mean.
  const Value centre = detach(mean(own_mean, {2}));
  const Value shift = (own_mean - centre) - mean(own_mean - centre + error, {2});
  const Value variance = mean(reshape(mean(square(near), pixels), grouped) + shift * (2 * error + shift), {2});
  const auto operand = [&](Value given) {
    return scales_groups ? reshape(widen(given), {groups, 1})
                         : reshape(per_channel(given, x), {groups, channels / groups});
  };
  const Value factor = operand(scale) / sqrt(variance + epsilon);
  const auto by_channel = [&](Value small) { return reshape(broadcast(small, grouped), guess.shape()); };
  return channels_second(cast(near * by_channel(factor) + by_channel(shift * factor + operand(bias)), x.dtype()));
}

Value instance_normalized(const Call& call) {
  const Value x = call[0];
  const std::int64_t groups = channels_last(x).shape().back();
  // This is how exporters write a group normalisation.
  const Value image = x.is(op::Reshape) && x.rank() == 3 ? x.node()[0] : x;
  const bool is_regrouped =
      image.rank() >= 3 && image.shape()[0] == x.shape()[0] && groups > 0 && image.shape()[1] % groups == 0;
  const Value y = group_normalized(is_regrouped ? image : x, per_channel(call[1], channels_last(x)),
                                   per_channel(call[2], channels_last(x)), groups, true, call.real("epsilon"));
  return reshape(y, x.shape());
}

Values layer_normalized(const Call& call) {
  const Value x = call[0];
  const double epsilon = call.real("epsilon");
  const auto [y, average, variance] =
      normalize(x, call[1], call[2] ? call[2] : scalar_like(x, 0), range(call.axis(x.rank()), x.rank()), epsilon);
  return {y, cast(average, call.dtype("stash_type")), cast(1 / sqrt(variance + epsilon), call.dtype("stash_type"))};
}

Value rms_normalized(const Call& call) {
  const Value x = widen(call[0]);
  const Value unit = x * (1 / sqrt(mean(square(x), range(call.axis(x.rank()), x.rank())) + call.real("epsilon")));
  return cast(unit, call[1].dtype()) * broadcast(call[1], x.shape());
}

Value local_response_normalized(const Call& call) {
  const Value x = widen(channels_last(call[0]));
  const std::int64_t size = call.integer("size");
  expect(size > 0, "the size is {}, but it must be positive", size);
  const Value squares = reshape(square(x), {element_count(between(x.shape(), 0, x.rank() - 1)), x.shape().back(), 1});
  const Value nearby = sum(windows(squares, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}}, scalar_like(x, 0)), {2});
  const Value level = reshape(nearby, x.shape()) * (call.real("alpha") / static_cast<double>(size)) + call.real("bias");
  return channels_second(cast(x * pow(level, -call.real("beta")), call[0].dtype()));
}

Value unit_length(const Call& call) {
  const Value x = widen(call[0]);
  const Value norm = p_norm(x, {call.axis(x.rank())}, static_cast<double>(call.integer("p")));
  return cast(x / select(equal(norm, 0), 1, norm), call[0].dtype());
}

Value standardized(const Call& call) {
  const Value x = widen(call[0]);
  const Ints axes = call.ints("axes").empty() ? range(x.rank()) : axes_within(call.ints("axes"), x.rank());
  const Value centred = x - mean(x, axes);
  const Value deviation =
      p_norm(centred, axes, 2) / std::sqrt(static_cast<double>(element_count(permuted(x.shape(), axes))));
  return cast(centred / (deviation + call.real("epsilon")), call[0].dtype());
}

}  // namespace

void add_normalization(OperatorRegistry& ops) {
  const auto add_batch_norm = [&](int version, std::size_t outputs, std::vector<AttributeRule> attributes) {
    attributes.insert(attributes.end(), {{"epsilon", kEpsilon}, {"momentum", 0.9F}});
    ops.add("BatchNormalization", since(version),
            {.inputs = {{"X", kFloats},
                        {"scale", kFloats},
                        {"B", like(1)},
                        {"mean", kFloats, Arity::Required, Role::Statistic},
                        {"var", like(3), Arity::Required, Role::Statistic}},
             .attributes = std::move(attributes),
             .outputs = outputs},
            batch_normalized);
  };
  add_batch_norm(1, 5, {{"is_test", 0}, {"spatial", 1}});
  add_batch_norm(7, 5, {{"spatial", 1}});
  add_batch_norm(14, 3, {{"training_mode", 0}});

  const std::vector<InputRule> affine{{"X", kFloats}, {"scale", like(0)}, {"B", like(0)}};
  ops.add("InstanceNormalization", since(1), {affine, {{"epsilon", kEpsilon}}}, instance_normalized);
  ops.add("GroupNormalization", since(18),
          {affine, {{"epsilon", kEpsilon}, required("num_groups", 0), {"stash_type", 1}}}, [](const Call& call) {
            return group_normalized(call[0], call[1], call[2], call.integer("num_groups"), call.opset() < 21,
                                    call.real("epsilon"));
          });

  const std::vector<AttributeRule> trailing{{"axis", -1}, {"epsilon", kEpsilon}, {"stash_type", 1}};
  ops.add("LayerNormalization", since(17),
          {{{"X", kFloats}, {"Scale", like(0)}, {"B", like(0), Arity::Optional}}, trailing, 3}, layer_normalized);
  ops.add("RMSNormalization", since(23),
          {.inputs = {{"X", kFloats}, {"scale", kFloats}}, .attributes = trailing, .result = like(1)}, rms_normalized);

  const std::vector<InputRule> floats{{"X", kFloats}};
  ops.add("LRN", since(1), {floats, {{"alpha", 1e-4F}, {"beta", 0.75}, {"bias", 1.0}, required("size", 0)}},
          local_response_normalized);
  ops.add("LpNormalization", since(1), {floats, {{"axis", -1}, {"p", 2}}}, unit_length);
  ops.add("MeanVarianceNormalization", since(9), {floats, {{"axes", Ints{0, 2, 3}}, {"epsilon", 1e-9F}}}, standardized);
}

}  // namespace intaglio
