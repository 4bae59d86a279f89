// The nodes in which transforms record their requests. A change to their meaning needs a new version.
#include "import/ops/families.h"
#include "model/values.h"

namespace intaglio {

void add_requests(OperatorRegistry& ops) {
  ops.add("Gradient", since(1, std::string(proto::kOwnDomain)),
          {.inputs = {{"of", kFloats}, {"grad_output", like(0), Arity::Optional}, {"wrt", kFloats, Arity::Variadic}},
           .outputs = Definition::kAnyNumber,
           .result = like(2)},
          [](const Call& call) {
            return gradient(call[0], call[1] ? call[1] : full_like(call[0], 1),
                            {call.operands().begin() + 2, call.operands().end()});
          });
}

}  // namespace intaglio
