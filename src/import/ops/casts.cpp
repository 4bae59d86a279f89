#include "import/ops/families.h"

namespace intaglio {

void add_casts(OperatorRegistry& ops) {
  // The two other attributes concern only 8-bit floats.
  ops.add("Cast", since(6),
          {.inputs = {{"input", kAny}},
           .attributes = {required("to", 0), {"saturate", 1}, {"round_mode", "up"}},
           .result_attribute = "to"},
          [](const Call& call) { return cast(call[0], call.dtype("to")); });
  ops.add("CastLike", since(15),
          {.inputs = {{"input", kAny}, setting("target_type", kAny)},
           .attributes = {{"saturate", 1}, {"round_mode", "up"}},
           .result = like(1)},
          [](const Call& call) { return cast(call[0], call[1].dtype()); });
}

}  // namespace intaglio
