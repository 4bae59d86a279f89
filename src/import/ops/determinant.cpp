// The determinant and its first two derivatives. All are worked out on a diagonal form of the matrix, where they are
// products of pivots, so they need no inverse and hold for singular matrices too.
#include <utility>

#include "import/ops/families.h"

namespace intaglio {
namespace {

struct Matrix {
  explicit Matrix(std::int64_t size, double diagonal = 0) : n(size), elements(size * size) {
    for (std::int64_t i = 0; i < n; ++i) (*this)(i, i) = diagonal;
  }
  double& operator()(std::int64_t row, std::int64_t column) { return elements[(row * n) + column]; }
  double operator()(std::int64_t row, std::int64_t column) const { return elements[(row * n) + column]; }

  // Neither of these changes the determinant.
  void subtract_row(std::int64_t target, std::int64_t source, double factor) {
    for (std::int64_t j = 0; j < n; ++j) (*this)(target, j) -= factor * (*this)(source, j);
  }
  void exchange_rows(std::int64_t a, std::int64_t b) {
    for (std::int64_t j = 0; j < n && a != b; ++j) (*this)(a, j) = -std::exchange((*this)(b, j), (*this)(a, j));
  }

  Matrix transposed() const {
    Matrix result(n);
    for (std::int64_t i = 0; i < n * n; ++i) result(i % n, i / n) = elements[i];
    return result;
  }
  Matrix operator*(const Matrix& other) const {
    Matrix result(n);
    for (std::int64_t i = 0; i < n * n; ++i) {
      for (std::int64_t j = 0; j < n; ++j) result(i / n, j) += elements[i] * other(i % n, j);
    }
    return result;
  }

  std::int64_t n;
  Reals elements;
};

/// `rows * a * columns^T` is the diagonal matrix of the pivots, and both factors have a determinant of 1.
struct Diagonalized {
  /// Complete pivoting leaves the zeros of a singular matrix for the end, and keeps both factors tame.
  explicit Diagonalized(Matrix a) : rows(a.n, 1), columns(a.n, 1), pivots(a.n) {
    for (std::int64_t k = 0; k < a.n; ++k) {
      const auto [row, column] = greatest_from(a, k);
      a.exchange_rows(k, row);
      rows.exchange_rows(k, row);
      for (std::int64_t i = 0; i < a.n && column != k; ++i) a(i, k) = -std::exchange(a(i, column), a(i, k));
      columns.exchange_rows(k, column);
      pivots[k] = a(k, k);
      if (pivots[k] == 0) break;
      for (std::int64_t i = k + 1; i < a.n; ++i) {
        const double factor = a(i, k) / pivots[k];
        a.subtract_row(i, k, factor);
        rows.subtract_row(i, k, factor);
        columns.subtract_row(i, k, a(k, i) / pivots[k]);
      }
    }
  }

  /// The place of the greatest element, or of a NaN, from row and column `k` on.
  static std::pair<std::int64_t, std::int64_t> greatest_from(const Matrix& a, std::int64_t k) {
    std::pair best(k, k);
    for (std::int64_t i = k; i < a.n; ++i) {
      for (std::int64_t j = k; j < a.n; ++j) {
        if (std::isnan(a(i, j)) || std::abs(a(i, j)) > std::abs(a(best.first, best.second))) best = {i, j};
      }
    }
    return best;
  }

  /// The product of the pivots, less those at `i` and `j`. Its exponent is kept apart, as the pivots fall in size.
  double product_without(std::int64_t i = -1, std::int64_t j = -1) const {
    double significand = 1;
    int exponent = 0;
    for (std::int64_t k = 0; k < std::ssize(pivots); ++k) {
      int carry = 0;
      if (k != i && k != j) significand = std::frexp(significand * pivots[k], &carry);
      exponent += carry;
    }
    return std::ldexp(significand, exponent);
  }

  /// From a gradient for the diagonal matrix to one for `a`.
  Matrix pulled_back(const Matrix& gradient) const { return rows.transposed() * gradient * columns; }

  Matrix rows;
  Matrix columns;
  Reals pivots;
};

using Matrices = std::vector<Matrix>;

/// Runs `function` on each matrix of a batch, or on each pair from two batches. It gives the elements of one result.
Value for_each_matrix(HostKernel kernel, const Values& operands, Reals (*function)(const Matrices&)) {
  kernel.run = [type = kernel.types[0], function](const Tensors& in) {
    Tensor out = Tensor::empty(type);
    Matrices matrices(in.size(), Matrix(out.size() > 0 ? in[0].shape().back() : 0));
    for (std::int64_t read = 0, written = 0; written < out.size(); read += std::ssize(matrices[0].elements)) {
      for (std::size_t which = 0; which < in.size(); ++which) {
        std::ranges::generate(matrices[which].elements,
                              [&, next = read]() mutable { return real_at(in[which], next++); });
      }
      for (const double element : function(matrices)) set_real(out, written++, element);
    }
    return Tensors{out};
  };
  return on_host(std::move(kernel), operands)[0];
}

Value determinant(Value a);
Value cofactors(Value a);
Value cofactor_slopes(Value a, Value direction);

/// With the cofactors C, the slopes along E are (<C, E> C - C E' C) / det. So from here on, `a` must be regular.
Values slope_gradients(const Node& node, const Values& gradients) {
  const Value a = node[0];
  const Value e = node[1];
  const Value g = gradients[0];
  const Value c = cofactors(a);
  const auto inner = [&](Value x) { return sum(c * x, {a.rank() - 2, a.rank() - 1}); };
  const auto between_two = [&](Value x, Value y) {
    return matmul(matmul(x, move_axis(c, a.rank() - 1, a.rank() - 2)), y);
  };
  const Value det = reshape(determinant(a), inner(e).shape());
  const Value by_cofactors = (e * inner(g) + g * inner(e) - between_two(g, e) - between_two(e, g)) / det;
  return {cofactor_slopes(a, by_cofactors) - inner(by_cofactors) / (2 * det) * c, cofactor_slopes(a, g)};
}

/// How the cofactors of `a` change along `direction`. Second derivatives are symmetric, so this is their gradient too.
Value cofactor_slopes(Value a, Value direction) {
  const HostKernel kernel{.name = "cofactor_slopes", .types = {a.type()}, .derivative = slope_gradients};
  return for_each_matrix(kernel, {a, direction}, [](const Matrices& in) {
    const Diagonalized form(in[0]);
    const Matrix along = form.rows * in[1] * form.columns.transposed();
    Matrix slopes(along.n);
    for (std::int64_t i = 0; i < along.n; ++i) {
      for (std::int64_t j = 0; j < along.n; ++j) {
        if (i == j) continue;
        const double others = form.product_without(i, j);
        slopes(i, i) += others * along(j, j);
        slopes(i, j) = -others * along(j, i);
      }
    }
    return form.pulled_back(slopes).elements;
  });
}

Value cofactors(Value a) {
  const auto derivative = [](const Node& node, const Values& g) { return Values{cofactor_slopes(node[0], g[0])}; };
  const auto of_one = [](const Matrices& in) {
    const Diagonalized form(in[0]);
    Matrix diagonal(in[0].n);
    for (std::int64_t i = 0; i < diagonal.n; ++i) diagonal(i, i) = form.product_without(i);
    return form.pulled_back(diagonal).elements;
  };
  return for_each_matrix({.name = "cofactors", .types = {a.type()}, .derivative = derivative}, {a}, of_one);
}

Value determinant(Value a) {
  expect(a.rank() >= 2 && a.shape().back() == a.shape()[a.rank() - 2], "{} holds no square matrices", a.shape());
  const Shape batch = between(a.shape(), 0, a.rank() - 2);
  const auto derivative = [batch](const Node& node, const Values& g) {
    return Values{reshape(g[0], concatenated(batch, {1, 1})) * cofactors(node[0])};
  };
  return for_each_matrix({.name = "determinant", .types = {{a.dtype(), batch}}, .derivative = derivative}, {a},
                         [](const Matrices& in) { return Reals{Diagonalized(in[0]).product_without()}; });
}

}  // namespace

void add_determinant(OperatorRegistry& ops) {
  ops.add("Det", since(11),
          {.inputs = {{"X", kFloats}}, .note = "At a singular matrix, only its first two derivatives are given"},
          [](const Call& call) { return cast(determinant(widen(call[0])), call[0].dtype()); });
}

}  // namespace intaglio
