#include "model/metadata.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "intaglio/data.h"
#include "model/proto.h"

namespace intaglio {
namespace {

/// Where other tools write the names of classes.
constexpr const char* kForeignClassKeys[] = {"classes", "class_names", "labels", "names", "id2label"};

/// Python's way to print a list or a dict of strings, as JSON: {0: 'cat'} becomes {"0": "cat"}.
std::string json_of_python(std::string_view printed) {
  std::string json;
  char open = 0;
  for (std::size_t at = 0; at < printed.size(); ++at) {
    const char letter = printed[at];
    const auto is_digit_at = [&](std::size_t i) {
      return i < printed.size() && printed[i] >= '0' && printed[i] <= '9';
    };
    if (open == 0 && is_digit_at(at)) {
      json += text("{}{}{}", is_digit_at(at - 1) ? "" : "\"", letter, is_digit_at(at + 1) ? "" : "\"");
    } else if (letter == open || (open == 0 && (letter == '\'' || letter == '"'))) {
      open = open == 0 ? letter : '\0';
      json += '"';
    } else if (letter == '\\' && at + 1 < printed.size()) {
      json += printed[++at] == '\'' ? "'" : printed.substr(at - 1, 2);
    } else {
      json += letter == '"' ? "\\\"" : printed.substr(at, 1);
    }
  }
  return json;
}

Names names_in(const std::string& value) {
  if (!value.starts_with('[') && !value.starts_with('{')) {
    Names names;
    for (std::size_t at = 0; (at = value.find_first_not_of(", \n", at)) != std::string::npos;) {
      at += names.emplace_back(value.substr(at, value.find_first_of(",\n", at) - at)).size();
    }
    return names;
  }
  const auto json = nlohmann::json::parse(json_of_python(value), nullptr, false);
  Names names;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const auto name = json.is_array() ? json.begin() + i : json.find(std::to_string(i));
    if (name == json.end() || !name->is_string()) return {};
    names.push_back(name->get<std::string>());
  }
  return names;
}

}  // namespace

std::map<std::string, std::string> Model::metadata() const {
  std::map<std::string, std::string> entries;
  for (const proto::Entry& entry : content_->metadata) entries[entry.key] = entry.value;
  return entries;
}

Model Model::with_metadata(const std::map<std::string, std::string>& entries) const {
  proto::Model model = *content_;
  std::erase_if(model.metadata, [&](const proto::Entry& entry) { return entries.contains(entry.key); });
  for (const auto& [key, value] : entries) {
    if (!value.empty()) model.metadata.push_back({{}, key, value});
  }
  return Model(std::move(model), source_);
}

std::string names_to_json(const Names& names) {
  return nlohmann::json(names).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Names recorded_names(const Model& model, const std::string& key) { return names_in(model.metadata()[key]); }

std::int64_t class_count(const Model& model, const std::string& output) {
  Ints counts;
  for (const ValueInfo& info : model.outputs()) {
    if ((!output.empty() && info.name != output) || !is_float(info.dtype)) continue;
    Dimensions sizes = info.shape.value_or(Dimensions(2));
    if (!sizes.empty()) sizes.erase(sizes.begin());
    std::erase(sizes, Dimension(std::int64_t{1}));
    const bool is_known = sizes.size() == 1 && std::holds_alternative<std::int64_t>(sizes[0]);
    const bool is_binary = sizes.empty() && !info.shape->empty();
    counts.push_back(is_known ? std::get<std::int64_t>(sizes[0]) : is_binary ? 2 : 0);
  }
  return counts.size() == 1 ? counts[0] : 0;
}

Names class_names(const Model& model) {
  // Names may have outlived the head that they were for.
  const std::int64_t count = class_count(model);
  if (Names names = recorded_names(model, kClassesKey); !names.empty() && (count == 0 || std::ssize(names) <= count)) {
    return names;
  }
  for (const char* key : kForeignClassKeys) {
    Names names = recorded_names(model, key);
    if (names.size() > 1 && (count == 0 || std::ssize(names) == count)) return names;
  }
  for (const proto::Node& node : model.content().graph.nodes) {
    for (const proto::Attribute& attribute : node.attributes) {
      if (attribute.name == "classlabels_strings" && !attribute.strings.empty()) return attribute.strings;
    }
  }
  return {};
}

Model without_class_names(const Model& model) {
  std::map<std::string, std::string> removed{{kClassesKey, ""}};
  for (const char* key : kForeignClassKeys) {
    if (recorded_names(model, key).size() > 1) removed[key] = "";
  }
  return model.with_metadata(removed);
}

}  // namespace intaglio
