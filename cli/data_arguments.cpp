#include <charconv>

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

std::map<std::string, Shape> parse_shapes(const Names& arguments, const Model& model) {
  Names inputs;
  for (const ValueInfo& input : model.inputs()) inputs.push_back(input.name);
  std::map<std::string, Shape> shapes;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.rfind('=');
    if (equals == std::string::npos) fail<OptionError>("--shape takes NAME=SIZE,SIZE,..., not {}", quote(argument));
    const std::string name = argument.substr(0, equals);
    if (std::ranges::find(inputs, name) == inputs.end()) {
      fail<OptionError>("--shape: the model has no input {}. {}", quote(name), suggestion(name, inputs));
    }
    Shape& shape = shapes[name] = {};
    for (std::string_view rest = std::string_view(argument).substr(equals + 1); !rest.empty();) {
      const std::string_view size = rest.substr(0, rest.find(','));
      const auto [end, error] = std::from_chars(size.begin(), size.end(), shape.emplace_back());
      if (error != std::errc{} || end != size.end() || shape.back() < 0) {
        fail<OptionError>("--shape: {} is no size", quote(size));
      }
      rest.remove_prefix(std::min(size.size() + 1, rest.size()));
    }
  }
  return shapes;
}

}  // namespace intaglio::cli
