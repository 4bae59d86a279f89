#include "import/ops/standard.h"

namespace intaglio {

Values as_standard(const Call& call, std::string_view name, Values operands, const Attributes& attributes,
                   std::int64_t opset) {
  const Operator& standard = *builtin_operators().find("", name, opset);
  Attributes known;
  for (const AttributeRule& rule : standard.definition.attributes) {
    if (const Attribute* value = attributes.find(rule.name)) known.set(rule.name, *value);
  }
  known = completed(standard.definition, std::move(known));
  const std::vector<bool> wanted(standard.definition.outputs, true);
  return standard.meaning(Call(std::move(operands), known, opset, wanted, call.context())).values;
}

}  // namespace intaglio
