// Einsum, as a chain of products from left to right.
#include <cctype>

#include "import/ops/families.h"
#include "ir/matmul.h"

namespace intaglio {
namespace {

/// A tensor with a label for each axis. The axes that an ellipsis stands for have digits, with 0 for the last.
struct Term {
  Value value;
  std::string labels;
};

std::string expanded(std::string_view written, std::int64_t hidden) {
  const std::size_t dots = written.find("...");
  expect(hidden >= 0 && hidden <= 10 && (hidden == 0 || dots != std::string_view::npos),
         "the term {} does not fit its operand", quote(written));
  std::string labels(written);
  if (dots != std::string_view::npos) labels.erase(dots, 3);
  expect(std::ranges::all_of(labels, [](unsigned char label) { return std::isalpha(label) != 0; }),
         "the term {} is not made of letters", quote(written));
  for (std::int64_t axis = 0; axis < hidden; ++axis) labels.insert(dots, 1, static_cast<char>('0' + axis));
  return labels;
}

Term arranged(const Term& term, const std::string& labels) {
  Ints order;
  for (const char label : labels) order.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  return {transpose(term.value, order), labels};
}

/// Where a label is repeated, only the diagonal counts.
Term diagonals(Term term) {
  for (std::size_t first = 0; first < term.labels.size();) {
    const std::size_t second = term.labels.find(term.labels[first], first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    const Value pair = move_axis(term.value, second, first + 1);
    Shape shape = pair.shape();
    const std::int64_t size = shape[first];
    expect(shape[first + 1] == size, "the repeated label {} has the sizes {} and {}", term.labels[first], size,
           shape[first + 1]);
    shape.erase(shape.begin() + static_cast<std::int64_t>(first));
    shape[first] = element_count({size, size});
    term.value = slice_axis(reshape(pair, shape), first, 0, size, size + 1);
    term.labels.erase(second, 1);
  }
  return term;
}

/// Sums over the labels that are not `needed`.
Term summed(const Term& term, const std::string& needed) {
  Ints axes;
  Shape shape;
  std::string labels;
  for (std::int64_t axis = 0; axis < term.value.rank(); ++axis) {
    const bool is_needed = contains(needed, term.labels[axis]);
    is_needed ? shape.push_back(term.value.shape()[axis]) : axes.push_back(axis);
    if (is_needed) labels += term.labels[axis];
  }
  return {reshape(sum(term.value, axes), shape), labels};
}

/// Broadcasts the axes of size 1 that are longer in the other term.
Value stretched(const Term& term, const Term& other) {
  Shape shape = term.value.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::size_t twin = other.labels.find(term.labels[axis]);
    if (shape[axis] == 1 && twin != std::string::npos) shape[axis] = other.value.shape()[twin];
  }
  return broadcast(term.value, shape);
}

Term multiplied(const Term& first, const Term& second, const std::string& needed) {
  const Term a = summed(first, second.labels + needed);
  const Term b = summed(second, first.labels + needed);
  std::string labels;
  for (const char label : needed) {
    if (contains(a.labels + b.labels, label) && !contains(labels, label)) labels += label;
  }
  return {matmul(stretched(a, b), stretched(b, a), Equation{a.labels, b.labels, labels}.to_text()), labels};
}

/// With no arrow, the result has the ellipsis and then the letters that occur once, in alphabetical order.
std::string implied_result(std::string written) {
  const std::string all = written;
  std::erase_if(written, [&](char label) { return label == ',' || std::ranges::count(all, label) != 1; });
  std::ranges::sort(written);
  return "..." + written;
}

Value einsum(const Call& call) {
  std::string equation = call.attributes().string("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string_view left = std::string_view(equation).substr(0, arrow);
  const std::string right = arrow == std::string::npos ? implied_result(equation) : equation.substr(arrow + 2);
  expect(std::ranges::count(left, ',') + 1 == std::ssize(call.operands()), "{} does not have a term for each input",
         quote(equation));

  std::vector<Term> terms;
  std::int64_t most_hidden = 0;
  for (const Value operand : call.operands()) {
    const std::string_view written = left.substr(0, left.find(','));
    left.remove_prefix(std::min(written.size() + 1, left.size()));
    const std::int64_t hidden = operand.rank() - std::ssize(written) + std::ranges::count(written, '.');
    most_hidden = std::max(most_hidden, hidden);
    terms.push_back(diagonals({widen(operand), expanded(written, hidden)}));
  }
  const std::string result = expanded(right, contains(right, '.') ? most_hidden : 0);

  Term total = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string needed = result;
    for (std::size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].labels;
    total = multiplied(total, terms[next], needed);
  }
  total = summed(total, result);
  expect(std::ranges::is_permutation(total.labels, result),
         "the result of {} has a label twice, or one that no input has", quote(equation));
  return cast(arranged(total, result).value, call[0].dtype());
}

}  // namespace

void add_einsum(OperatorRegistry& ops) {
  ops.add("Einsum", since(12),
          {.inputs = {{"Inputs", kNumbers, Arity::Variadic}}, .attributes = {required("equation", "")}}, einsum);
}

}  // namespace intaglio
