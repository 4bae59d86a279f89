// The kernels that stand for several ops, against the reference evaluator.
#include "ir/fused.h"

#include <numbers>

#include "device.h"
#include "ir/updates.h"
#include "support.h"

namespace intaglio {
namespace {

using In = const Values&;

/// The results, and their gradients for the weights in the last input.
Formula with_weighted_gradients(const std::function<Value(In)>& formula) {
  return [formula](In given) {
    Values in(given.begin(), given.end() - 1);
    for (Value& x : in) x = barrier(x);
    const Value y = formula(in);
    Values results = gradient(y, given.back(), in);
    results.push_back(y);
    return results;
  };
}

struct Layer {
  Shape x;
  std::int64_t outputs = 0;
  Window window;
  std::int64_t groups = 1;

  Shape filter() const { return concatenated({outputs, x.back() / groups}, window.size); }
  Shape y() const { return concatenated({x[0]}, window.places(x), {outputs}); }
  Example all_directions() const {
    return {random_tensors({x, filter(), y()}),
            with_weighted_gradients([this](In in) { return conv(in[0], in[1], window, groups); })};
  }
  /// With constant weights, and every part of an epilogue.
  Example inference() const {
    return {random_tensors({x, {outputs}, y()}), [this](In in) {
              const Value sum =
                  conv(in[0], in[0].graph().constant(random_tensor(filter())), window, groups) + in[1] + in[2];
              return Values{elementwise(op::AtMost, relu(sum), 6)};
            }};
  }
};

Window three_by_three(const Ints& before, const Ints& after) { return {{3, 3}, {1, 1}, {1, 1}, before, after}; }

/// The error's norm over the result's.
double worst_error(const Tensors& found, const Tensors& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Reals a = found[i].to_vector<double>();
    const Reals b = expected[i].to_vector<double>();
    double error = 0;
    double norm = 0;
    for (std::size_t k = 0; k < a.size(); ++k) {
      error += (a[k] - b[k]) * (a[k] - b[k]);
      norm += b[k] * b[k];
    }
    if (!(error <= worst * worst * norm)) worst = std::sqrt(error / norm);
  }
  return worst;
}

TEST(Winograd, ErrsByLessThanThreeInAMillion) {
  if (is_on_gpu()) GTEST_SKIP() << "cuDNN chooses the algorithm";
  for (const Layer& layer : {Layer{{2, 9, 11, 17}, 19, three_by_three({1, 1}, {1, 1})},
                             Layer{{1, 30, 31, 16}, 70, three_by_three({0, 2}, {3, 0})},
                             Layer{{3, 7, 7, 130}, 133, three_by_three({1, 1}, {1, 1})}}) {
    for (const Example& example : {layer.all_directions(), layer.inference()}) {
      const Tensors direct = run_compiled(example, {"default", {{"Winograd", false}}}).results;
      for (const cpu::Target target : cpu::supported_targets()) {
        const Compiled compiled = run_compiled(example, {}, target, target == cpu::default_target() ? 3 : 1);
        EXPECT_TRUE(compiled.report.patterns.contains("Winograd"));
        EXPECT_LT(worst_error(compiled.results, direct), 3e-6) << cpu::name_of(target) << text(" {}", layer.x);
      }
    }
  }
}

TEST(Winograd, MatchesTheReference) {
  expect_agreement(Layer{{1, 12, 13, 16}, 17, three_by_three({1, 1}, {1, 1})}.all_directions(), 3e-4);
}

TEST(Depthwise, MatchesTheReference) {
  for (const Layer& layer : {Layer{{2, 5, 17, 20}, 20, three_by_three({1, 1}, {1, 1}), 20},
                             Layer{{1, 9, 18, 37}, 37, {{3, 3}, {2, 2}, {1, 1}, {0, 1}, {1, 1}}, 37},
                             Layer{{1, 6, 24, 9}, 9, {{5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}}, 9},
                             Layer{{1, 5, 33, 8}, 8, {{3, 3}, {1, 2}, {1, 1}, {4, 4}, {0, 5}}, 8},
                             Layer{{1, 7, 8, 5}, 5, {{2, 4}, {3, 2}, {3, 2}, {5, 0}, {0, 4}}, 5},
                             Layer{{3, 23, 16}, 16, {{5}, {1}, {2}, {8}, {0}}, 16}}) {
    expect_agreement(layer.all_directions(), 3e-5);
    expect_agreement(layer.inference(), 3e-5);
  }
}

TEST(Epilogues, FollowEveryWayOfCuttingAProduct) {
  for (const Ints& sizes : {Ints{7, 5, 9}, Ints{1, 900, 70}, Ints{60, 3, 300}, Ints{3, 4000, 17}, Ints{9, 20, 1}}) {
    const Tensors inputs =
        random_tensors({{sizes[0], sizes[1]}, {sizes[2], sizes[1]}, {sizes[2]}, {sizes[0], sizes[2]}});
    expect_agreement({inputs,
                      [&](In in) {
                        const Value constant = in[0].graph().constant(inputs[1]);
                        return Values{relu(matmul(in[0], in[1], "mk,nk->mn") + in[2]),
                                      -in[3] + matmul(in[0], constant, "mk,nk->mn") + in[2]};
                      }},
                     3e-4);
  }
  expect_agreement(Layer{{2, 6, 6, 3}, 10, {{3, 2}, {2, 1}, {1, 1}, {1, 0}, {1, 1}}}.inference());
  expect_agreement(Layer{{2, 6, 6, 4}, 6, three_by_three({1, 1}, {1, 1}), 2}.inference());
}

TEST(Products, PackATransposedOperand) {
  expect_agreement(
      {random_tensors({{400, 150}, {400, 20}}), [](In in) { return Values{matmul(in[0], in[1], "km,kn->mn")}; }}, 2e-4);
  expect_agreement(Layer{{1, 4, 5, 136}, 3, {{2, 2}, {1, 2}, {1, 1}, {0, 0}, {0, 0}}}.all_directions(), 1e-4);
}

TEST(Updates, TakeTheirGradientFromAProductOrFromRows) {
  if (is_on_gpu()) GTEST_SKIP() << "a GPU updates all weights at once";
  const Shape weight{1010, 270};
  Tensors inputs = random_tensors({{2, 1010}, {2, 270}, {1, 4, 270}, weight, weight});
  inputs.push_back(random_tensor({1, update::Sgd::kNumbers}, DType::Float32, 0.5, 1));
  for (const auto& [has_product, has_rows] : {std::pair(true, false), std::pair(true, true), std::pair(false, true)}) {
    const Example example(inputs, [&](In in) {
      Value g = has_product ? matmul(in[0], in[1], "bm,bn->mn") : full_like(in[3], 0);
      const Value places = in[0].graph().constant({{1, 4}, Ints{1009, 0, 192, 1009}});
      if (has_rows) g = reshape(scatter(reshape(g, {1, 1010, 270}), places, in[2], "add"), weight);
      return apply(op::SgdUpdate, {in[3], g, in[4], in[5]}).node().results();
    });
    const Compiled compiled = run_compiled(example, {}, cpu::default_target(), 3);
    EXPECT_TRUE(compiled.report.patterns.contains("FuseUpdates"));
    EXPECT_EQ(compiled.report.arena_bytes, 0);
    EXPECT_TRUE(are_close(compiled.results, run_compiled(example, {"minimal"}).results, 1e-6));
  }
}

TEST(Updates, TakeTheirGradientFromAProductOfSeveralBlocks) {
  if (is_on_gpu()) GTEST_SKIP() << "a GPU updates all weights at once";
  for (const auto& [rows, columns, depth] : {std::tuple(410, 650, 530), std::tuple(2100, 130, 390)}) {
    const Shape weight{rows, columns};
    Tensors inputs = random_tensors({{depth, rows}, {depth, columns}, weight, weight});
    inputs.push_back(random_tensor({1, update::Sgd::kNumbers}, DType::Float32, 0.5, 1));
    const Example example(inputs, [](In in) {
      return apply(op::SgdUpdate, {in[2], matmul(in[0], in[1], "bm,bn->mn"), in[3], in[4]}).node().results();
    });
    const Compiled compiled = run_compiled(example, {}, cpu::default_target(), 3);
    EXPECT_TRUE(compiled.report.patterns.contains("FuseUpdates"));
    EXPECT_TRUE(are_close(compiled.results, run_compiled(example, {"minimal"}).results, 1e-5));
  }
}

TEST(Rows, MatchTheReference) {
  for (const std::int64_t size : {16, 37, 200}) {
    const Shape shape{3, 25, size};
    Tensors inputs = random_tensors({shape, {25, size}, shape});
    std::fill_n(inputs[1].values<float>().begin(), size + 3, -INFINITY);
    for (const bool is_guarded : {true, false}) {
      expect_agreement({inputs, with_weighted_gradients([=](In in) {
                          const Value y = softmax(in[0] + in[1], 2);
                          return is_guarded ? select(is_nan(y), 0, y) : y;
                        })});
    }
    expect_agreement({random_tensors({shape, {size}, {size}, shape}),
                      with_weighted_gradients([](In in) { return normalize(in[0], in[1], in[2], {2}, 1e-5).y; })},
                     5e-5);
    expect_agreement({random_tensors({shape, {size}, shape}),
                      with_weighted_gradients([](In in) { return rms_normalize(in[0], in[1], 1e-5); })},
                     5e-5);
  }
}

TEST(Rows, GiveTheCrossEntropyOfAnyNumberOfClasses) {
  for (const std::int64_t classes : {16, 37, 70'001}) {
    Tensors inputs{random_tensor({3, classes}, DType::Float32, -60, 60), random_tensor({3, 1})};
    inputs[0].values<float>()[1] = -INFINITY;
    expect_agreement({inputs, with_weighted_gradients([=](In in) {
                        return cross_entropy(in[0], in[0].graph().constant({{3, 1}, Ints{0, classes - 1, 5}}));
                      })});
  }
}

enum class Masking : std::uint8_t { None, Added, Selected };

/// Two heads of queries share each head of keys. Each query sees three keys fewer than a causal mask would let it, so
/// the first ones see none.
Example attention(std::int64_t queries, std::int64_t keys, std::int64_t depth, std::int64_t width, Masking masking) {
  return {
      random_tensors({{2, queries, 2, 2, depth}, {2, 2, depth, keys}, {2, keys, 2, width}, {2, queries, 2, 2, width}}),
      with_weighted_gradients([=](In in) {
        Graph& graph = in[0].graph();
        const Value sees =
            iota(graph, DType::Float32, {1, keys}, 1) + 3 <= iota(graph, DType::Float32, {queries, 1}, 0);
        const Value scores = matmul(in[0], in[1], "bqghd,bgdk->bghqk") * 0.2;
        Value weights =
            softmax(masking == Masking::None       ? scores
                    : masking == Masking::Selected ? select(sees, scores, -3e38)
                                                   : scores + select(sees, scalar_like(scores, 0), -INFINITY),
                    4);
        if (masking == Masking::Added) weights = select(is_nan(weights), 0, weights);
        return matmul(weights, in[2], "ABCmk,AkBn->AmBCn");
      })};
}

TEST(Attention, MatchesTheReference) {
  for (const Masking masking : {Masking::None, Masking::Added, Masking::Selected}) {
    for (const Example& example :
         {attention(5, 3, 1, 2, masking), attention(37, 70, 5, 3, masking), attention(9, 17, 67, 70, masking)}) {
      EXPECT_TRUE(run_compiled(example).report.patterns.contains("RecogniseAttention"));
      expect_agreement(example, 5e-5);
    }
  }
}

TEST(Attention, StoresNoScores) {
  if (is_on_gpu()) GTEST_SKIP() << "a GPU fuses attention only in 16 bits";
  constexpr std::int64_t kLength = 300;
  const Report report =
      run_compiled(attention(kLength, kLength, 4, 4, Masking::None), {}, cpu::default_target(), 1).report;
  EXPECT_LT(report.arena_bytes + report.scratch_bytes, kLength * kLength * sizeof(float));
}

TEST(Gelu, KeepsItsRelativeAccuracyFarIntoTheTail) {
  if (is_on_gpu()) GTEST_SKIP() << "a GPU takes ONNX's formula, in which 1 + erf cancels";
  std::vector<float> xs{0, 1e-30F, -1e-30F, 1e30F, -1e30F, INFINITY};
  for (int i = -1200; i < 1200; ++i) xs.push_back(static_cast<float>(i) * 0.0101F);
  const Example example({Tensor({std::ssize(xs)}, xs)}, [](In in) { return Values{apply(op::Gelu, in)}; });
  for (const cpu::Target target : cpu::supported_targets()) {
    const Reals ys = run_compiled(example, {}, target).results[0].to_vector<double>();
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const double x = xs[i];
      const double exact = x * std::erfc(-x / std::numbers::sqrt2) / 2;
      // Rounding x^2 costs that many times the precision.
      EXPECT_TRUE(ys[i] == exact || std::abs(ys[i] - exact) < std::abs(exact) * 1e-7 * (6 + std::min(x * x, 150.0)))
          << x;
    }
  }
}

TEST(Gelu, MatchesTheReferenceInBothForms) {
  Tensors inputs{random_tensor({999}, DType::Float32, -14, 14), random_tensor({999})};
  std::ranges::copy(std::array{0.0F, 1e12F, -1e12F, NAN}, inputs[0].values<float>().begin());
  for (const Op* form : {&op::Gelu, &op::TanhGelu}) {
    expect_agreement({inputs, with_weighted_gradients([=](In in) { return apply(*form, in); })}, 5e-6);
  }
}

TEST(Moments, MatchTheReferenceWithAnOutlierFirst) {
  for (const Shape& shape : {Shape{1, 8}, {3, 50, 9}, {700, 71}, {9, 4100}}) {
    Tensor x = random_tensor(shape);
    x.values<float>()[0] = 1000;
    expect_agreement({{x}, [](In in) { return apply(op::Moments, in).node().results(); }});
  }
}

TEST(Normalize, KeepsASmallVarianceAboutALargeMean) {
  const Tensor x = random_tensor({2, 2100, 32}, DType::Float32, 999, 1001);
  const Tensors found = run_compiled({{x},
                                      [](In in) {
                                        const auto [y, average, variance] =
                                            normalize(in[0], scalar_like(in[0], 1), scalar_like(in[0], 0), {0, 1}, 0);
                                        return Values{average, variance};
                                      }})
                            .results;
  const Reals values = x.to_vector<double>();
  for (std::int64_t channel = 0; channel < 32; ++channel) {
    double total = 0;
    double squares = 0;
    for (std::size_t i = channel; i < values.size(); i += 32) {
      total += values[i] / 4200;
      squares += values[i] * values[i] / 4200;
    }
    EXPECT_NEAR(real_at(found[0], channel), total, 1e-4);
    EXPECT_NEAR(real_at(found[1], channel), squares - (total * total), 1e-6);
  }
}

}  // namespace
}  // namespace intaglio
