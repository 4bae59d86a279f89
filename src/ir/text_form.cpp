// The text form of a graph, a line for each node:
//
//   %0 = input name="x" dtype=float32 shape=[2, 3] : float32[2, 3]
//   %1 = reduce_sum %0 axes=[1] : float32[2, 1] @ "node \"sum\" (ReduceSum-13)"
//   output "y" %1
//
// A loop's body stands in braces, with a semicolon after each of its lines. When a graph is parsed, the types and the
// origins may be left out. A host kernel is only named, so it cannot be read back.
#include <cctype>
#include <charconv>
#include <map>

#include "ir/op.h"

namespace intaglio {
namespace {

/// The shortest text that reads back as the same double, and not as an integer.
std::string real_text(double value) {
  const std::string digits = text("{}", value);
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

std::string tensor_text(const Tensor& tensor) {
  Names elements;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    elements.push_back(tensor.dtype() == DType::String ? quote(tensor.string(i))
                       : is_float(tensor.dtype())      ? real_text(real_at(tensor, i))
                                                  : std::to_string(static_cast<std::int64_t>(integer_at(tensor, i))));
  }
  return text("{}{{{}}}", tensor.type(), joined(elements));
}

std::string attribute_text(const std::string& name, const Attribute& attribute) {
  if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
    return name == "dtype" ? text("{}", static_cast<DType>(*integer)) : text("{}", *integer);
  }
  if (const auto* real = std::get_if<double>(&attribute)) return real_text(*real);
  if (const auto* string = std::get_if<std::string>(&attribute)) return quote(*string);
  if (const auto* ints = std::get_if<Ints>(&attribute)) return text("{}", *ints);
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor_text(*tensor);
  if (const auto* graph = std::get_if<Subgraph>(&attribute)) {
    std::string lines = to_text(**graph);
    std::ranges::replace(lines, '\n', ';');
    return "{" + lines + "}";
  }
  if (const auto* kernel = std::get_if<std::shared_ptr<const HostKernel>>(&attribute)) return quote((*kernel)->name);
  fail("no primitive has an attribute that is {}", kind_of(attribute));
}

class LineParser {
 public:
  explicit LineParser(std::string_view line) : rest_(line) {}

  bool at_end() { return peek() == '\0'; }

  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r,"), rest_.size()));
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool accept(char symbol) {
    const bool found = peek() == symbol;
    if (found) rest_.remove_prefix(1);
    return found;
  }

  void require(char symbol) { expect(accept(symbol), "expected '{}' before {}", symbol, quote(rest_)); }

  std::string_view word() {
    peek();
    const std::string_view found = rest_.substr(0, rest_.find_first_of(" \t\r,=:@%\"[]{}"));
    expect(!found.empty(), "expected a word before {}", quote(rest_));
    rest_.remove_prefix(found.size());
    return found;
  }

  std::string string() {
    require('"');
    std::string result;
    for (char letter = next(); letter != '"'; letter = next()) {
      const bool is_escaped = letter == '\\';
      if (is_escaped) letter = next();
      if (is_escaped && letter == 'x') letter = static_cast<char>(number<int>(std::string{next(), next()}, 16));
      result += letter;
    }
    return result;
  }

  Ints ints() {
    require('[');
    Ints result;
    while (!accept(']')) result.push_back(number<std::int64_t>(word()));
    return result;
  }

  Type type() { return {dtype_named(word()), ints()}; }

  Attribute attribute(std::string_view name) {
    if (peek() == '"') return string();
    if (peek() == '[') return ints();
    if (accept('{')) return body();
    const std::string_view found = word();
    if (name == "dtype") return static_cast<std::int64_t>(dtype_named(found));
    if (peek() == '[') return tensor({dtype_named(found), ints()});
    if (found.find_first_not_of("-0123456789") == std::string_view::npos) return number<std::int64_t>(found);
    return number<double>(found);
  }

 private:
  char next() {
    expect(!rest_.empty(), "a string or a body does not end");
    return std::exchange(rest_, rest_.substr(1)).front();
  }

  template <class T, class... Base>
  static T number(std::string_view digits, Base... base) {
    T value{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base...);
    expect(error == std::errc{} && end == digits.end(), "{} is not a number", quote(digits));
    return value;
  }

  Subgraph body() {
    std::string lines;
    for (int depth = 1; depth > 0;) {
      const bool is_string = !rest_.empty() && rest_.front() == '"';
      const char letter = is_string ? '"' : next();
      depth += letter == '{' ? 1 : letter == '}' ? -1 : 0;
      expect(depth <= limits::kNesting, "loops nest deeper than the limit of {}", limits::kNesting);
      if (depth > 0) lines += is_string ? quote(string()) : std::string(1, letter == ';' && depth == 1 ? '\n' : letter);
    }
    return std::make_shared<Graph>(parse_graph(lines));
  }

  Tensor tensor(const Type& type) {
    require('{');
    if (type.dtype == DType::String) {
      Names strings;
      while (!accept('}')) strings.push_back(string());
      return Tensor::strings(type.shape, std::move(strings));
    }
    Reals reals;
    Ints integers;
    while (!accept('}')) {
      is_float(type.dtype) ? reals.push_back(number<double>(word())) : integers.push_back(number<std::int64_t>(word()));
    }
    expect(std::ssize(reals) + std::ssize(integers) == element_count(type.shape), "the elements do not fill {}", type);
    return (is_float(type.dtype) ? Tensor(type.shape, reals) : Tensor(type.shape, integers)).cast(type.dtype);
  }

  std::string_view rest_;
};

class GraphParser {
 public:
  void parse_line(LineParser line) {
    if (line.at_end()) return;
    if (line.peek() == '%') return parse_node(line);
    const std::string_view keyword = line.word();
    expect(keyword == "output" || keyword == "update", "a line cannot start with {}", quote(keyword));
    (keyword == "output" ? graph_.outputs : graph_.updates).push_back({line.string(), value(line)});
    expect(line.at_end(), "the line goes on after its value");
  }

  Graph finish() && { return std::move(graph_); }

 private:
  Value value(LineParser& line) const {
    line.require('%');
    const std::string_view name = line.word();
    const auto found = values_.find(name);
    expect(found != values_.end(), "%{} is not defined", escaped(name));
    return found->second;
  }

  void parse_node(LineParser& line) {
    std::vector<std::string_view> names;
    while (line.accept('%')) names.push_back(line.word());
    line.require('=');
    const std::string_view op_name = line.word();
    const auto op = std::ranges::find(all_ops(), op_name, &Op::name);
    expect(op != all_ops().end(), "there is no op {}", quote(op_name));

    Values inputs;
    while (line.peek() == '%') inputs.push_back(value(line));
    Attributes attributes;
    while (std::isalpha(static_cast<unsigned char>(line.peek())) != 0) {
      const std::string_view name = line.word();
      line.require('=');
      attributes.set(name, line.attribute(name));
    }
    Node& node = graph_.add(**op, std::move(inputs), std::move(attributes));
    if (line.accept(':')) {
      for (const Type& type : node.types) expect(line.type() == type, "the type is {}", type);
    }
    if (line.accept('@')) node.origin = std::make_shared<Origin>(Origin{line.string()});
    expect(line.at_end(), "the line goes on after its node");
    expect(names.size() == node.types.size(), "{} has {} results", op_name, node.types.size());
    for (int i = 0; i < std::ssize(names); ++i) {
      expect(values_.emplace(names[i], node.result(i)).second, "%{} is defined twice", escaped(names[i]));
    }
  }

  Graph graph_;
  std::map<std::string_view, Value> values_;
};

}  // namespace

std::string to_text(const Graph& graph) {
  std::string result;
  for (const auto& node : graph.nodes()) {
    for (const Value value : node->results()) result += text("%{} ", value.id());
    result += text("= {}", node->op->name);
    for (const Value input : node->inputs) result += text(" %{}", input.id());
    for (const auto& [name, attribute] : node->attributes) {
      result += text(" {}={}", name, attribute_text(name, attribute));
    }
    result += " :";
    for (const Type& type : node->types) result += text(" {}", type);
    if (node->origin) result += " @ " + quote(node->origin->description);
    result += '\n';
  }
  for (const auto& [name, value] : graph.outputs) result += text("output {} %{}\n", quote(name), value.id());
  for (const auto& [name, value] : graph.updates) result += text("update {} %{}\n", quote(name), value.id());
  return result;
}

Graph parse_graph(std::string_view source) {
  GraphParser parser;
  for (int number = 1; !source.empty(); ++number) {
    const std::string_view line = source.substr(0, source.find('\n'));
    located([&] { return text("line {}", number); }, [&] { parser.parse_line(LineParser(line)); });
    source.remove_prefix(std::min(line.size() + 1, source.size()));
  }
  Graph graph = std::move(parser).finish();
  verify(graph);
  return graph;
}

}  // namespace intaglio
