#include "base/text.h"
#include "commands.h"

namespace intaglio::cli {

TensorMap load_data(const Names& arguments, const Model& model) {
  TensorMap data;
  const auto add = [&](const std::string& name, const Tensor& array) {
    if (!data.emplace(name, array).second) fail<OptionError>("data for {} is given twice", quote(name));
  };
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    const std::size_t equals = std::filesystem::exists(argument, ignored) ? std::string::npos : argument.find('=');
    if (equals != std::string::npos) {
      add(argument.substr(0, equals), load_array(argument.substr(equals + 1)));
    } else if (holds_named_arrays(argument)) {
      for (const auto& [name, array] : load_arrays(argument)) add(name, array);
    } else if (const std::vector<ValueInfo> inputs = model.inputs();
               inputs.size() == 1 && !data.contains(inputs[0].name)) {
      add(inputs[0].name, load_array(argument));
    } else {
      fail<OptionError>("say what {} holds, as NAME={}", escaped(argument), escaped(argument));
    }
  }
  return data;
}

}  // namespace intaglio::cli
