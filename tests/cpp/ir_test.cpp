#include "support.h"

namespace intaglio {
namespace {

constexpr std::string_view kGraph = R"ir(%0 = input name="x\x0a\"" dtype=float32 shape=[2, 3] : float32[2, 3]
%1 = constant value=float32[2, 3]{1.0, -0.5, inf, 4.0, 5.0, 6.0} : float32[2, 3]
%2 = min %0 %1 : float32[2, 3] @ "node \"clip\" (Min-13)"
%3 = reduce_sum %2 axes=[1] : float32[2, 1]
%4 = state name="total" dtype=float32 shape=[2, 1] : float32[2, 1]
%5 = add %4 %3 : float32[2, 1]
output "y" %3
update "total" %5
)ir";

TEST(TextForm, PrintsWhatItParses) { EXPECT_EQ(to_text(parse_graph(kGraph)), kGraph); }

TEST(TextForm, RefusesEveryTruncationOrReadsAValidGraph) {
  int refused = 0;
  for (std::size_t size = 0; size < kGraph.size(); ++size) {
    refused += error_of([&] { parse_graph(kGraph.substr(0, size)); }).starts_with("line ") ? 1 : 0;
  }
  EXPECT_GT(refused, std::ssize(kGraph) * 9 / 10);
}

TEST(TextForm, ReadsLoopsBack) {
  const Example example(random_tensors({{3, 2}}), [](const Values& in) {
    Graph& graph = in[0].graph();
    return scan(graph, {{}, in}, {3},
                [&](const Trip& row) {
                  return Trip{{}, scan(graph, {{}, row.stacked}, {2}, [](const Trip& at) {
                                    return Trip{{}, {require(at.stacked[0], at.stacked[0] < 9, "{}; }")}};
                                  }).stacked};
                })
        .stacked;
  });
  Graph graph = example.graph;
  graph.tidy();
  EXPECT_TRUE(are_close(evaluate(parse_graph(to_text(graph)), example.feeds), {example.feeds.at("0")}, 0));
}

TEST(TextForm, NamesTheLineAtFault) {
  EXPECT_ERROR(parse_graph("%0 = full value=1.0 dtype=int32 shape=[]\n%1 = exp %0"),
               "line 2: exp is not defined for int32");
  EXPECT_ERROR(parse_graph("%0 = neg %7"), "%7 is not defined");
  EXPECT_ERROR(parse_graph("%0 = full value=1.0 dtype=int32 shape=[] : int32[2]"), "the type is int32[]");
}

TEST(Evaluator, GivesOutputsThenUpdates) {
  const TensorMap bindings{{"x\n\"", Tensor({2, 3}, std::vector<float>{3, 3, 3, 9, 0, 9})},
                           {"total", Tensor({2, 1}, std::vector<float>{10, 20})}};
  const Tensors results = evaluate(parse_graph(kGraph), bindings);
  EXPECT_EQ(results.at(0).to_vector<float>(), (std::vector<float>{3.5, 10}));
  EXPECT_EQ(results.at(1).to_vector<float>(), (std::vector<float>{13.5, 30}));
}

TEST(Verifier, FindsWhatAPassHasBroken) {
  const auto after = [](const std::function<void(Graph&)>& damage) {
    Graph graph = parse_graph(kGraph);
    damage(graph);
    verify(graph);
  };
  EXPECT_ERROR(after([](Graph& graph) { graph.nodes()[2]->inputs[0] = graph.nodes()[5]->result(); }),
               "not defined before it");
  EXPECT_ERROR(after([](Graph& graph) { graph.nodes()[2]->types[0].dtype = DType::Int8; }), "does not follow");
  EXPECT_ERROR(after([](Graph& graph) { graph.updates[0].value = graph.nodes()[2]->result(); }),
               "is not state of type");
}

TEST(Graph, LongChainsNeedNoDeepRecursion) {
  constexpr int kLength = 50000;
  const Example chain({Tensor::scalar(0.5F)}, [](const Values& in) {
    const Value x = barrier(in[0]);
    Value y = x;
    for (int i = 0; i < kLength; ++i) y = abs(y);
    return Values{y};
  });
  EXPECT_EQ(run_compiled(chain).results[0].item<float>(), 0.5F);
}

}  // namespace
}  // namespace intaglio
