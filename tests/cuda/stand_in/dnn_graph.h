// A graph of cuDNN's operations, run by plain loops with the meaning that its manual gives each.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>

namespace stand_in {

/// By a tensor's id: its address on the device, or its value if it is passed as one.
struct DnnArguments {
  std::map<std::int64_t, const void*> addresses;
  std::map<std::int64_t, double> values;
};

/// Takes the `operationGraph` of a plan's JSON, and the pointers of a variant pack, which need not outlive the call.
DnnArguments dnn_arguments(const nlohmann::json& graph, const std::map<std::int64_t, const void*>& pointers);
/// It throws on an operation that it does not know, and on a tensor that lies outside all memory.
void run_dnn_graph(const nlohmann::json& graph, const DnnArguments& arguments);

}  // namespace stand_in
