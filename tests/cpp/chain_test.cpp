// Chains of kernels that go strip by strip, and loops whose threads keep to their own rows.
#include "device.h"
#include "intaglio/extend/control.h"
#include "ir/fused.h"
#include "support.h"

namespace intaglio {
namespace {

using In = const Values&;

Window square_window(std::int64_t size, std::int64_t stride) {
  return {{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
}

/// With strips from single rows to several images.
void expect_chains_agree(const Example& example, double tolerance) {
  const Tensors expected = reference_results(example);
  for (const cpu::Target target : cpu::supported_targets()) {
    for (const auto& [threads, strip_bytes] : {std::pair(1, 1), {2, 700}, {3, 1}, {1, 5000}, {5, 1}}) {
      const Compiled compiled =
          run_compiled(example, {}, {.threads = threads, .target = target, .strip_bytes = strip_bytes});
      EXPECT_TRUE(compiled.report.patterns.contains("FuseChains") || threads > 2 || is_on_gpu());
      EXPECT_TRUE(are_close(compiled.results, expected, tolerance))
          << text("on {}, {} threads, {} bytes", cpu::name_of(target), threads, strip_bytes);
    }
  }
}

Value clipped(Value x) { return elementwise(op::AtMost, relu(x), 6); }

Value batch_norm(Value x, Value scale) {
  const Values moments = apply(op::Moments, {x}).node().results();
  return (x - moments[0]) / sqrt(moments[1] + 0.1) * scale;
}

TEST(Chains, RunInvertedResiduals) {
  for (const auto& [size, stride] : {std::pair(3, 1), {3, 2}, {5, 1}}) {
    const Tensors inputs = random_tensors({{2, 9, 8, 5}, {19, 5, 1, 1}, {19, 1, size, size}, {5, 19, 1, 1}, {19}});
    const auto block = [&](In in, Value (*norm)(Value, Value)) {
      const Value wide = clipped(norm(conv(in[0], in[1], square_window(1, 1), 1), in[4]));
      const Value deep = clipped(norm(conv(wide, in[2], square_window(size, stride), 19), in[4]));
      const Value narrow = conv(deep, in[3] * 0.1, square_window(1, 1), 1);
      return stride == 1 ? narrow + in[0] : narrow;
    };
    expect_chains_agree(
        {inputs, [&](In in) { return Values{block(in, [](Value x, Value bias) { return x + bias; })}; }}, 1e-5);
    expect_chains_agree({inputs, with_gradients([&](In in) { return block(in, batch_norm); })}, 2e-4);
  }
}

TEST(Chains, RunAStemWithItsNormalisationAndPooling) {
  const Tensors inputs = random_tensors({{2, 24, 23, 3}, {16, 3, 3, 3}, {16}, {16}});
  expect_chains_agree({inputs, with_gradients([](In in) {
                         const Value y =
                             normalize(conv(in[0], in[1], square_window(3, 1), 1), in[2], in[3], {0, 1, 2}, 0.1).y;
                         return max_pool(relu(y), square_window(3, 2)).y;
                       })},
                      3e-4);
}

TEST(Chains, BeginWithASingleChannel) {
  const Tensors inputs = random_tensors({{3, 12, 11, 1}, {20, 1, 3, 3}});
  expect_chains_agree({inputs, with_gradients([](In in) { return sin(conv(in[0], in[1], square_window(3, 1), 1)); })},
                      1e-4);
}

TEST(Chains, AddUpThePatchesOfAStridedGradient) {
  for (const Window& window : {square_window(3, 2), Window{{2, 3}, {3, 4}, {2, 1}, {1, 0}, {0, 2}}}) {
    const Tensors inputs = random_tensors({{2, 13, 10, 17}, concatenated({6, 17}, window.size)});
    expect_chains_agree({inputs, with_gradients([&](In in) { return conv(sin(in[0]), in[1], window, 1); })}, 1e-4);
  }
}

TEST(Chains, CountRowsOnceThatSeveralTasksCompute) {
  const Tensors inputs = random_tensors({{1, 91, 7, 8}, {8, 1, 5, 5}});
  expect_chains_agree({inputs,
                       [](In in) {
                         const Value x = sin(in[0]);
                         const Value once = conv(x, in[1], square_window(5, 1), 8);
                         return Values{x, sum(x, {0, 1, 2}), once, conv(once, in[1], square_window(5, 1), 8) + x};
                       }},
                      1e-4);
}

TEST(Chains, KeepATensorThatALaterStepReadsWhole) {
  expect_chains_agree({random_tensors({{300, 12}, {12, 12}}),
                       [](In in) {
                         const Value hidden = tanh(matmul(in[0], in[1]));
                         const Value both = concat({hidden, in[0]}, 1);
                         return Values{matmul(both - mean(both, {0}), flip(hidden, {0}), "bm,bn->mn")};
                       }},
                      1e-4);
}

TEST(Chains, MayBeAllThatAProgramDoes) {
  expect_chains_agree({random_tensors({{200, 7}, {7, 30}, {30, 7}}),
                       [](In in) { return Values{matmul(tanh(matmul(in[0], in[1])), in[2])}; }},
                      1e-5);
}

TEST(Chains, SumAProductWithAConstantOverItsDepth) {
  const Tensor constant = random_tensor({1200, 10});
  expect_chains_agree(
      {random_tensors({{1200, 9}}),
       [&](In in) { return Values{matmul(tanh(in[0]), in[0].graph().constant(constant), "km,kn->mn")}; }},
      1e-4);
}

TEST(Chains, DoNotFormWhereThreadsWouldRepeatEachOthersWork) {
  const Example example(random_tensors({{1, 900, 8}, {8, 8, 1}, {8, 1, 3}}), [](In in) {
    const Window single{{1}, {1}, {1}, {0}, {0}};
    return Values{conv(conv(conv(in[0], in[1], single, 1), in[2], {{3}, {1}, {1}, {1}, {1}}, 8), in[1], single, 1)};
  });
  EXPECT_FALSE(run_compiled(example, {}, {.threads = 4, .strip_bytes = 64}).report.patterns.contains("FuseChains"));
}

TEST(Chains, KeepLongSumsAccurate) {
  constexpr std::int64_t kRows = 40'000;
  const Tensors inputs{Tensor({kRows, 2}, std::vector(2 * kRows, 0.05F)), Tensor({2, 600}, std::vector(1200, 1.0F))};
  const Example example(inputs, [](In in) { return Values{sum(matmul(in[0], in[1]), {0})}; });
  EXPECT_NEAR(real_at(run_compiled(example, {}, {.threads = 1}).results[0], 0) / kRows, 0.1, 2e-6);
}

/// `mix` may read across the rows, which rules out lanes.
Formula recurrence(std::int64_t trips, Value (*mix)(Value)) {
  return with_gradients([=](In in) {
    const Trip end = scan(in[0].graph(), {{in[0], in[0]}, {in[1]}}, {trips}, [&](const Trip& at) {
      const Value gates = matmul(mix(at.carried[0]), in[2] * 0.1);
      const Value cell = at.carried[1] * sigmoid(slice_axis(gates, 1, 0, 5)) + at.stacked[0];
      const Value h = tanh(cell + slice_axis(gates, 1, 5, 5));
      return Trip{{h, cell}, {h}};
    });
    return end.stacked[0] + end.carried[1];
  });
}

TEST(Lanes, TakeTheirRowsThroughAllTrips) {
  for (const std::int64_t trips : {1, 4, 259}) {
    const Tensors inputs = random_tensors({{25, 5}, {trips, 25, 5}, {5, 10}});
    expect_agreement({inputs, recurrence(trips, [](Value h) { return h; })}, 1e-3);
  }
}

TEST(Lanes, AreNotForTripsThatMixTheRows) {
  const Tensors inputs = random_tensors({{25, 5}, {4, 25, 5}, {5, 10}});
  expect_agreement({inputs, recurrence(4, [](Value h) { return flip(h, {0}); })}, 1e-4);
  expect_agreement({inputs, recurrence(4, [](Value h) { return h - mean(h, {0}); })}, 1e-4);
  expect_agreement({inputs, recurrence(4, [](Value h) { return h + slice_axis(h, 0, 24, 1); })}, 1e-4);
}

}  // namespace
}  // namespace intaglio
