#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "commands.h"
#include "output.h"

namespace intaglio::cli {
namespace {

/// The first elements, in row-major order.
Json elements(const Tensor& tensor, std::int64_t most) {
  if (is_container(tensor.dtype())) {
    Json items = Json::array();
    for (const Tensor& item : tensor.items().first(std::min(most, tensor.size()))) {
      items.push_back(elements(item, most));
    }
    return items;
  }
  const Tensor head = Tensor::borrow({tensor.dtype(), {std::min(most, tensor.size())}}, tensor.data());
  if (head.dtype() == DType::String) {
    Names strings = head.to_strings();
    std::ranges::transform(strings, strings.begin(), escaped);
    return strings;
  }
  if (is_float(head.dtype())) return head.to_vector<double>();
  if (head.dtype() == DType::UInt64) return head.to_vector<std::uint64_t>();
  return head.to_vector<std::int64_t>();
}

std::string preview(const Tensor& tensor) {
  constexpr std::int64_t kShown = 8;
  Names parts;
  for (const Json& element : elements(tensor, kShown)) {
    parts.push_back(element.is_number_float() ? text("{:.6g}", element.get<double>()) : element.dump());
  }
  if (tensor.size() > kShown) parts.emplace_back("...");
  return joined(parts, " ");
}

}  // namespace

void run(const CommonArguments& common, const Names& fetch) {
  const Model model = load(common.model);
  const InferenceSession session(model, common.session);
  Names names = fetch;
  for (const ValueInfo& output : fetch.empty() ? model.outputs() : std::vector<ValueInfo>()) {
    names.push_back(output.name);
  }
  const bool is_single = common.output.ends_with(".npy");
  if (is_single && names.size() != 1) {
    fail<OptionError>("an .npy file holds one array, but there are {} results; write an .npz file", names.size());
  }

  TensorMap feeds = load_data(common.data, model);
  for (const ValueInfo& input : model.inputs()) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end() || feed->second.dtype() == input.dtype || !is_float(input.dtype)) continue;
    std::cerr << text("intaglio: the {} data for {} is converted to {}, and not scaled.\n", feed->second.dtype(),
                      quote(input.name), input.dtype);
    feed->second = feed->second.cast(input.dtype);
  }
  const std::vector<Tensor> results = session.run(names, feeds);

  TensorMap named;
  for (std::size_t i = 0; i < names.size(); ++i) named[names[i]] = results[i];
  if (!common.output.empty()) is_single ? save_array(common.output, results[0]) : save_arrays(common.output, named);
  Json outputs = Json::object();
  for (const std::string& name : names) {
    const Tensor& result = named[name];
    outputs[name] = {{"dtype", name_of(result.dtype())}, {"shape", result.shape()}};
    if (common.json && common.output.empty()) outputs[name]["values"] = elements(result, INT64_MAX);
    if (!common.json) std::cout << text("{}: {} {}\n", escaped(name), result.type(), preview(result));
  }
  if (common.json) print_json({{"outputs", outputs}, {"output", common.output.empty() ? Json() : Json(common.output)}});
}

}  // namespace intaglio::cli
