#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "intaglio/error.h"
#include "intaglio/tensor.h"

namespace intaglio {

namespace detail {

// Formatting is compiled once, in text.cpp; every other file sees only fmt's light header.
std::string format(std::string_view pattern, fmt::format_args arguments);

template <class T>
const T& printable(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): used within one expression
}
inline std::string_view printable(DType dtype) { return name_of(dtype); }
std::string printable(const Ints& ints);
std::string printable(const Type& type);

}  // namespace detail

/// Formats like fmt, and also prints element types, shapes and types.
template <class... Arguments>
std::string text(std::string_view pattern, const Arguments&... arguments) {
  return [pattern](const auto&... printed) {
    return detail::format(pattern, fmt::make_format_args(printed...));
  }(detail::printable(arguments)...);
}

template <class Kind = ModelError, class... Arguments>
[[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) {
  throw Kind(text(pattern, arguments...));
}

/// Runs `work`; if it fails, the error gains the place that `place()` describes.
template <class Place, class Work>
decltype(auto) located(const Place& place, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    error.locate(place());
    throw;
  }
}

/// Text from a file, with control characters and invalid UTF-8 escaped, so that it stays text on a terminal.
std::string escaped(std::string_view raw);
std::string quote(std::string_view raw);
std::string joined(const Names& parts, std::string_view separator = ", ");
/// The first few names, quoted, and a count of the others.
std::string listed(const Names& names);
/// A sentence that offers the names nearest to a wrong one, or lists them if none is near.
std::string suggestion(std::string_view wrong, const Names& known);
/// Whether `name` matches a glob, in which `*` is any text and `?` any character.
bool matches_glob(std::string_view glob, std::string_view name);

}  // namespace intaglio
