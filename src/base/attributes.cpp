#include "intaglio/attributes.h"

#include <array>

#include "base/text.h"

namespace intaglio {
namespace {

template <class T>
const T& get(const Attributes& attributes, std::string_view name) {
  const Attribute* found = attributes.find(name);
  if (!found) fail<ModelError>("the attribute {} is missing", quote(name));
  if (const T* value = std::get_if<T>(found)) return *value;
  fail<ModelError>("the attribute {} must be {}, not {}", quote(name), kind_of(T{}), kind_of(*found));
}

}  // namespace

void Attributes::set(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

std::int64_t Attributes::integer(std::string_view name) const { return get<std::int64_t>(*this, name); }
double Attributes::real(std::string_view name) const { return get<double>(*this, name); }
const std::string& Attributes::string(std::string_view name) const { return get<std::string>(*this, name); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(*this, name); }
const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(*this, name); }
const Reals& Attributes::reals(std::string_view name) const { return get<Reals>(*this, name); }
const Names& Attributes::strings(std::string_view name) const { return get<Names>(*this, name); }
const Graph& Attributes::graph(std::string_view name) const { return *get<Subgraph>(*this, name); }
const std::shared_ptr<const HostKernel>& Attributes::kernel(std::string_view name) const {
  return get<std::shared_ptr<const HostKernel>>(*this, name);
}

std::string_view kind_of(const Attribute& attribute) {
  constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kKinds{
      "an integer",        "a number",          "a string", "a tensor",  "a list of integers",
      "a list of numbers", "a list of strings", "a graph",  "a function"};
  return kKinds[attribute.index()];
}

}  // namespace intaglio
