// Every pattern fires, and leaves the results as the reference evaluator has them without it.
#include <numbers>

#include "device.h"
#include "ir/fused.h"
#include "ir/updates.h"
#include "patterns/driver.h"
#include "support.h"

namespace intaglio {
namespace {

using In = const Values&;

Values slope_of(Value (*function)(Value, Value), In in) {
  const Value x = barrier(in[1]);
  const Value y = function(in[0], x);
  return gradient(y, full_like(y, 1), {x});
}

Value turned(Value x) { return transpose(x, {2, 0, 1}); }
Value table(Value like) { return like.graph().constant(random_tensor({4})); }

/// Each formula takes two tensors of shape [2, 3, 4], and one of shape [4].
std::multimap<std::string, Formula> formulas() {
  const auto one = [](Value (*function)(In)) -> Formula { return [function](In in) { return Values{function(in)}; }; };
  return {
      {"RemoveDeadCode", one([](In in) { return Values{exp(in[0]), sin(in[1])}[1]; })},
      {"MergeDuplicates", one([](In in) { return exp(in[0]) * exp(in[0]); })},
      {"RemoveNoOps", one([](In in) { return copy(-in[0]); })},
      {"RemoveNoOps", one([](In in) { return pad(in[0], scalar_like(in[0], 1), {0, 0, 0}, {0, 0, 0}); })},
      {"RemoveNoOps", one([](In in) { return concat({slice_axis(in[1], 1, 0, 0), in[0]}, 1); })},
      {"RemoveNoOps", one([](In in) { return flip(slice(in[0], {0, 0, 0}, {2, 3, 4}, {1, 1, 1}), {1}); })},
      {"FoldConstants", one([](In in) { return in[0] * exp(table(in[0])); })},
      {"SimplifyAlgebra", one([](In in) { return ((in[0] * 1 + 0) / 1 - 0) / 4 + (0 + 1 * in[1]); })},
      {"SimplifyAlgebra",
       one([](In in) { return pow(in[0], 1) + pow(in[0], 2) + pow(in[1], 3) + pow(abs(in[1]), 0.5); })},
      {"SimplifyAlgebra", one([](In in) {
         return (-in[0] + in[1]) - (-exp(in[1]) * sin(in[0])) + -(-cos(in[0])) + sum(in[0] * -tanh(in[1]), {1});
       })},
      {"SimplifyAlgebra", one([](In in) {
         return select(full_like(in[0] < 0, 1), in[0], in[1]) * select(full_like(in[0] < 0, 0), in[0], in[1]);
       })},
      {"SimplifyAlgebra", one([](In in) {
         const Value raised = elementwise(op::AtLeast, in[0], -0.25);
         return select(raised >= 0.5, in[1], 1) + select(raised >= -0.25, in[0], 2);
       })},
      {"MultiplyByReciprocal", one([](In in) { return in[0] / 3; })},
      {"RecogniseExpm1", one([](In in) { return (exp(in[0]) - 1) * (exp(in[1]) + -1); })},
      {"RecogniseLogSoftmax", one([](In in) { return in[0] - log(sum(exp(in[0]), {1})); })},
      {"PoolBeforeRelu", one([](In in) { return max_pool(relu(in[0]), {{2}, {1}, {1}, {1}, {0}}).y; })},
      {"PoolBeforeRelu",
       [](In in) {
         return slope_of([](Value, Value x) { return max_pool(relu(x), {{2}, {1}, {1}, {1}, {0}}).y; }, in);
       }},
      {"MergeViews", one([](In in) { return reshape(reshape(turned(turned(in[0])), {24}), {4, 6}); })},
      {"MergeViews", one([](In in) { return turned(broadcast(broadcast(in[2], {1, 3, 4}), {2, 3, 4})); })},
      {"MergeViews", one([](In in) { return reshape(transpose(reshape(in[0], {6, 4}), {1, 0}), {4, 2, 3}); })},
      {"SinkTransposes",
       one([](In in) { return sum(turned(in[0]) * turned(in[1]) + reshape(in[2], {4, 1, 1}), {0, 2}); })},
      {"SinkTransposes", one([](In in) { return slice_axis(concat({turned(in[0]), turned(in[1])}, 2), 0, 3, 2, -2); })},
      {"SinkTransposes",
       one([](In in) { return pad(turned(in[0]), scalar_like(in[0], 5), {1, 0, 2}, {0, 3, 0}, {0, 0, 1}); })},
      {"SinkBroadcasts", one([](In in) { return in[0] * exp(broadcast(in[2], {2, 3, 4}) + 1); })},
      {"TransposeInProducts",
       one([](In in) { return transpose(matmul(in[0], transpose(in[1], {0, 2, 1})), {1, 0, 2}); })},
      {"HoistSlices", one([](In in) {
         const Value hidden = normalize(tanh(in[0] + in[2]), in[2], in[2], {2}, 0.1).y;
         const Value rows = matmul(reshape(hidden, {6, 4}), reshape(in[1], {4, 6}));
         return slice_axis(softmax(reshape(rows, {2, 3, 6}), 2) * sum(hidden, {2}), 1, 2, 1);
       })},
      {"HoistSlices", one([](In in) {
         const Value weights = softmax(matmul(in[0], in[1], "bqd,bkd->bqk") * 0.3, 2);
         return slice(matmul(weights, in[1], "bqk,bke->bqe"), {1, 1, 3}, {2, 1, 2}, {-1, 1, -2});
       })},
      {"PruneLoops", one([](In in) {
         return scan(in[0].graph(), {{in[2], -in[2], in[2]}, {in[0], in[1]}}, {2},
                     [](const Trip& at) {
                       return Trip{{exp(at.carried[0]), at.carried[2], at.carried[1] + 1},
                                   {at.stacked[0], at.stacked[1] * at.carried[1]}};
                     })
             .stacked[1];
       })},
      {"RecogniseMaskedSoftmax", one([](In in) {
         const Value y = softmax(in[2] + in[0], 2);
         return select(is_nan(y), 0, y);
       })},
      {"RecogniseGelu", one([](In in) { return in[0] * 0.5 * (erf(in[0] / std::numbers::sqrt2) + 1); })},
      {"RecogniseGelu", one([](In in) { return in[0] * (0.5 * (1 + erf(in[0] * (1 / std::numbers::sqrt2)))); })},
      {"RecogniseGelu", one([](In in) {
         return 0.5 * in[0] * (1 + tanh(0.7978845608 * (in[0] + 0.044715 * (in[0] * in[0] * in[0]))));
       })},
      {"RecogniseGelu",
       one([](In in) { return in[0] * (tanh(in[0] * 0.7978845608 * (1 + 0.044715 * in[0] * in[0])) + 1) * 0.5; })},
      {"RecogniseSoftmax", one([](In in) {
         const Value powers = exp(in[0] - reduce_max(in[0], {1}));
         return powers / sum(powers, {1});
       })},
      {"RecogniseNormalization", one([](In in) {
         const Value centred = in[0] - mean(in[0], {2});
         return centred / sqrt(mean(square(centred), {2}) + 0.1) * in[2] + exp(in[2]);
       })},
      {"RecogniseNormalization",
       one([](In in) { return in[2] * (in[0] * (1 / sqrt(mean(square(in[0]), {2}) + 0.1))) + in[2]; })},
      {"RecogniseNormalization", one([](In in) { return pow(mean(square(in[0]), {2}) + 0.1, -0.5) * in[0]; })},
      {"RecogniseAttention", one([](In in) {
         const Value scores = matmul(in[0] * 0.3, in[1], "bqd,bkd->bqk") / 3;
         const Value hidden = select(slice_axis(in[1], 2, 0, 3) > 0, scores, -5) + slice_axis(in[2], 0, 0, 3);
         return matmul(softmax(hidden * 2, 2), in[0], "bqk,bke->bqe");
       })},
      {"ScatterIntoSum", one([](In in) {
         return in[0] +
                scatter(full_like(in[0], 0), in[0].graph().constant({{2, 3}, Ints{0, 0, 2, 1, 2, 1}}), in[1], "add");
       })},
      {"FuseEpilogues",
       one([](In in) { return relu(matmul(in[0], transpose(in[1], {0, 2, 1})) + slice_axis(in[2], 0, 0, 3)); })},
      {"FuseUpdates", one([](In in) {
         const Value column = reshape(broadcast(in[2], {128, 4}), {512});
         const Value weight = broadcast(column, {512, 512});
         const Value numbers = in[0].graph().constant(random_tensor({1, update::Sgd::kNumbers}));
         return apply(op::SgdUpdate, {weight, matmul(column, column, "m,n->mn"), weight, numbers});
       })},
      {"Winograd", one([](In in) {
         const Value image = reshape(broadcast(reshape(in[0], {24, 1, 1}), {24, 2, 16}), {4, 3, 4, 16});
         return conv(concat({image, image * 0.5, -image}, 0),
                     in[0].graph().constant(random_tensor({16, 16, 3, 3}, DType::Float32, -0.05, 0.05)),
                     {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
       })},
      {"FuseChains", one([](In in) {
         const Value tall = sin(iota(in[0].graph(), DType::Float32, {48'000, 1}, 0)) * in[2];
         return matmul(tanh(matmul(tall, reshape(in[0], {4, 6}))), reshape(slice_axis(in[1], 2, 0, 2), {6, 2}));
       })},
      {"LowerCosh", one([](In in) { return cosh(in[0]); })},
      {"LowerDivGradient", [](In in) { return slope_of([](Value a, Value b) { return a / b; }, in); }},
      {"LowerComposites", one([](In in) { return softmax(in[0], 1); })},
      {"WidenProducts", one([](In in) { return matmul(cast(in[0], DType::Float16), cast(in[2], DType::Float16)); })},
      {"FuseElementwise", one([](In in) { return sum(exp(in[0]) * in[1], {2}); })},
      {"InPlace", one([](In in) { return expm1(matmul(in[0], in[2])); })},
  };
}

Tensors inputs() { return random_tensors({{2, 3, 4}, {2, 3, 4}, {4}}); }

TEST(Patterns, EachFiresAndKeepsTheResults) {
  const Names for_cpu{"FuseChains", "FuseEpilogues", "FuseUpdates", "WidenProducts", "Winograd"};
  const std::multimap<std::string, Formula> all = formulas();
  for (const PatternInfo& pattern : patterns()) {
    EXPECT_TRUE(all.contains(pattern.name)) << "no formula for " << pattern.name;
  }
  for (const auto& [name, formula] : all) {
    const Example example(inputs(), formula);
    for (const Patterns& choice : {Patterns{"minimal", {{name, true}}}, Patterns{"all"}}) {
      const Compiled compiled = run_compiled(example, choice);
      EXPECT_TRUE(compiled.report.patterns.contains(name) || (is_on_gpu() && contains(for_cpu, name)))
          << name << " at " << choice.level << ":\n"
          << to_text(example.graph);
      EXPECT_TRUE(are_close(compiled.results, reference_results(example), 1e-5)) << name << " at " << choice.level;
    }
  }
}

TEST(Patterns, EveryIntermediateStaysFetchable) {
  for (const auto& [name, formula] : formulas()) {
    Example example(inputs(), formula);
    example.graph.tidy();
    for (const auto& node : example.graph.nodes()) example.graph.outputs.push_back({"", node->result()});
    EXPECT_TRUE(are_close(run_compiled(example, {"all"}).results, reference_results(example), 1e-5)) << name;
  }
}

TEST(Patterns, AnInnerResultWithAnotherUseDoesNotMatch) {
  const Example example(inputs(), [](In in) {
    const Value power = exp(in[0]);
    return Values{power - 1, power};
  });
  EXPECT_FALSE(run_compiled(example).report.patterns.contains("RecogniseExpm1"));
}

TEST(Patterns, NearMissesAreNotRecognised) {
  const Example example(inputs(), [](In in) {
    const Value centred = in[0] - mean(in[0], {1});
    return Values{0.5 * in[0] * (1 + tanh(0.7978845608 * (in[0] + 0.0447 * (in[0] * in[0] * in[0])))),
                  in[0] * 0.5 * (erf(in[1] / std::numbers::sqrt2) + 1),
                  centred / sqrt(mean(square(centred), {1}) + 0.1), in[0] / sqrt(sum(square(in[0]), {2}) / 3 + 0.1),
                  matmul(softmax(matmul(in[0], in[1], "bqd,bkd->bqk"), 2), in[0], "bkq,bke->bqe")};
  });
  for (const auto& [name, hits] : run_compiled(example).report.patterns) {
    EXPECT_FALSE(name.starts_with("Recognise")) << name;
  }
}

TEST(Patterns, ASliceOfAReshapeKeepsItsElements) {
  for (const Shape& shape : {Shape{24}, {6, 4}, {4, 6}, {2, 12}, {3, 2, 1, 4}, {2, 2, 2, 3}}) {
    for (const std::int64_t axis : range(std::ssize(shape))) {
      const Example example(inputs(), [&](In in) {
        Values parts;
        for (const std::int64_t start : range(shape[axis])) {
          for (const std::int64_t step : {1, 2, 3, 4, 12}) {
            for (std::int64_t size = 1; start + ((size - 1) * step) < shape[axis]; ++size) {
              const Value own = reshape(in[0], {1, 2, 3, 1, 4}) + static_cast<double>(parts.size() + 1);
              parts.push_back(slice_axis(reshape(own, shape), axis, start, size, step));
            }
          }
        }
        return parts;
      });
      EXPECT_TRUE(are_close(run_compiled(example).results, reference_results(example), 1e-6));
    }
  }
}

TEST(Patterns, FoldingNeverEnlargesAWeight) {
  const Example example({random_tensor({2000})}, [](In in) {
    return Values{in[0] * cast(in[0].graph().constant(random_tensor({2000}, DType::Int8)), DType::Float32)};
  });
  EXPECT_FALSE(run_compiled(example).report.patterns.contains("FoldConstants"));
}

TEST(Patterns, TheDriverRefusesAReplacementOfAnotherType) {
  const Pattern faulty{.name = "Faulty", .rewrite = [](const Site& at) {
                         return at.node.is(op::ReduceSum) ? at.node[0] : Replacement();
                       }};
  const Example example(inputs(), [](In in) { return Values{sum(in[0], {0})}; });
  Hits hits;
  EXPECT_ERROR(rewrite(example.graph, {&faulty}, hits), "the pattern Faulty changed the type");
}

}  // namespace
}  // namespace intaglio
