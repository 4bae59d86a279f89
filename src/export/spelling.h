// How each op is spelled in standard operators, where it is not simply one of them.
#pragma once

#include <unordered_map>

#include "export/standard.h"
#include "intaglio/extend/patterns.h"

namespace intaglio {

/// Returns nothing to leave a primitive to the writer, and a composite to its decomposition.
using Spelling = Replacement (*)(const Node&, Opset&);
using SpellingTable = std::unordered_map<const Op*, Spelling>;

struct Spellings {
  /// These read the nodes before their own, so they go first, while those are still as they were.
  SpellingTable early;
  SpellingTable late;
};

void spell_functions(Spellings& spellings);
void spell_movements(Spellings& spellings);
void spell_products(Spellings& spellings);
void spell_layers(Spellings& spellings);
void spell_host_kernels(Spellings& spellings);
void spell_draws(Spellings& spellings);

/// Makes the term that is added to a Conv, a ConvTranspose or a Gemm its bias.
Replacement absorb_bias(const Site& at);
/// In inference mode it is imported as a formula, but runtimes fold only the operator into the Conv before it.
Replacement recognise_batch_normalization(const Site& at);

/// `random_bits` as a formula on uint64 values. Before opset 18 it gives other numbers, for want of an exclusive or.
Value spelled_random_bits(Value key, Value counter, const Opset& opset);

}  // namespace intaglio
