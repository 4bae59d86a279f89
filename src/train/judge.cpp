#include "train/judge.h"

#include <algorithm>

#include "base/element.h"
#include "base/layout.h"
#include "base/text.h"

namespace intaglio {

bool agree_but_for_a_trailing_one(const Shape& a, const Shape& b) {
  return a == b || a == concatenated(b, {1}) || b == concatenated(a, {1});
}

std::int64_t Judge::axis() const {
  const std::int64_t given = loss.settings.integer("axis");
  if (given < -prediction.rank() || given >= prediction.rank()) {
    fail<OptionError>("{} is {}, so it has no axis {}", quote(loss.prediction), prediction.shape(), given);
  }
  return given < 0 ? given + prediction.rank() : given;
}

Value Judge::shaped(Value given, const std::string& name, const Shape& wanted) const {
  if (!agree_but_for_a_trailing_one(given.shape(), wanted)) {
    fail<InputError>("{} has the shape {}, but {} is {} and so needs {}", quote(name), given.shape(),
                     quote(loss.prediction), prediction.shape(), wanted);
  }
  return reshape(given, wanted);
}

Value Judge::target_like(Value like) const {
  if (target.dtype() == DType::String) {
    fail<InputError>("{} holds strings, but the loss needs numbers", quote(loss.target));
  }
  return cast(shaped(target, loss.target, like.shape()), like.dtype());
}

Value checked_integers(Value given, const std::string& name) {
  if (is_integer(given.dtype())) return cast(given, DType::Int64);
  fail<InputError>("the labels {} are {}, but they must be integers", quote(name), given.dtype());
}

Value checked_probabilities(Value given, const std::string& name) {
  constexpr double kRounding = 1e-3;
  return require(given, (given >= 0) & (given <= 1 + kRounding),
                 text("{} holds {{}}, but the loss needs probabilities, from 0 to 1", quote(name)));
}

Value Judge::weights(std::string_view setting, Value like, bool may_be_one) const {
  const Reals& numbers = loss.settings.reals(setting);
  if (numbers.empty()) return {};
  const std::int64_t places = like.rank() == 0 ? 1 : like.shape().back();
  if (may_be_one && numbers.size() == 1) return scalar_like(like, numbers[0]);
  if (std::ssize(numbers) != places) {
    fail<OptionError>("{} has {} numbers, but {} has {} classes", setting, numbers.size(), quote(loss.prediction),
                      places);
  }
  Tensor tensor = Tensor::zeros({DType::Float64, {places}});
  std::ranges::copy(numbers, tensor.values<double>().begin());
  return like.graph().constant(tensor.cast(like.dtype()));
}

void Judge::tell_of_unsquashing() const {
  notice(text("{} holds probabilities, so the loss takes the logits behind them. unsquash=False takes it as it is.",
              quote(loss.prediction)));
}

Unsquashed Judge::logits(std::int64_t along) const {
  Unsquashed found = flag("unsquash") ? logits_behind(prediction, along) : Unsquashed{prediction};
  if (found.were_probabilities) tell_of_unsquashing();
  found.logits = widen(found.logits);
  return found;
}

Objective Judge::reduced(Value losses, Value count) const {
  const Value total = sum_all(losses);
  if (loss.settings.string("reduction") == "sum") return {total};
  if (!count) {
    return {total / static_cast<double>(losses.size()), scalar_like(total, static_cast<double>(losses.size()))};
  }
  return {total / select(count > 0, count, 1), count};
}

}  // namespace intaglio
