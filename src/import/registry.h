#pragma once

#include <span>

#include "intaglio/extend/operators.h"

namespace intaglio {

/// The newest version of the standard domain whose changes the operators follow.
inline constexpr std::int64_t kNewestOpset = 29;

const OperatorRegistry& builtin_operators();

/// The rule for the input at a position, which a variadic rule may stand for.
const InputRule& rule_for(const Definition& definition, std::size_t input);

/// Checks the types of a node's inputs, where Undefined stands for one that is left out or not known.
void check_types(const Definition& definition, std::span<const DType> inputs);
/// The type of a node's first output, or Undefined.
DType result_type(const Definition& definition, std::span<const DType> inputs, const Attributes& attributes);
/// Checks a node's attributes, and adds the defaults.
Attributes completed(const Definition& definition, Attributes attributes);

}  // namespace intaglio
