#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "inspection.h"
#include "model/values.h"
#include "output.h"

namespace intaglio::cli {
namespace {

/// The rows of the table of memory.
std::vector<std::pair<std::string, std::int64_t>> memory_parts(const Report& report) {
  return {{"weights", report.weight_bytes},
          {"state", report.state_bytes},
          {"activations", report.arena_bytes},
          {"scratch", report.scratch_bytes},
          {"total", report.weight_bytes + report.state_bytes + report.arena_bytes + report.scratch_bytes}};
}

Json declarations_json(const std::vector<ValueInfo>& infos) {
  Json all = Json::array();
  for (const ValueInfo& info : infos) {
    Json shape = info.shape ? Json::array() : Json();
    for (const Dimension& size : info.shape.value_or(Dimensions())) {
      Json& added = shape.emplace_back();
      if (const auto* number = std::get_if<std::int64_t>(&size)) added = *number;
      if (const auto* name = std::get_if<std::string>(&size)) added = *name;
    }
    all.push_back({{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", shape}});
  }
  return all;
}

Json call_json(const Inspection::Call& call) {
  if (!call.report) return {{"problem", call.problem}};
  const Report& report = *call.report;
  Json memory;
  for (const auto& [part, bytes] : memory_parts(report)) memory[part] = bytes;
  return {{"flops", report.flops},
          {"kernels", report.kernels},
          {"memory", memory},
          {"arena_bytes", report.arena_bytes},
          {"arena_lower_bound", report.arena_lower_bound},
          {"recomputed", report.recomputed},
          {"pieces", report.pieces}};
}

Json inspection_json(const Inspection& facts) {
  Json weights = Json::array();
  Json trainable = Json::array();
  Json frozen = Json::object();
  for (const auto& [name, type, why_frozen] : facts.weights) {
    weights.push_back({{"name", name}, {"dtype", name_of(type.dtype)}, {"shape", type.shape}});
    (why_frozen.empty() ? trainable.emplace_back() : frozen[name]) = why_frozen.empty() ? name : why_frozen;
  }
  Json training = call_json(facts.training);
  if (!facts.summed_output.empty()) training["summed_output"] = facts.summed_output;
  return {{"producer", facts.producer},
          {"opsets", facts.opsets},
          {"inputs", declarations_json(facts.inputs)},
          {"outputs", declarations_json(facts.outputs)},
          {"operators", facts.operators},
          {"weights", weights},
          {"trainable", trainable},
          {"frozen", frozen},
          {"shapes", facts.shapes},
          {"inference", call_json(facts.inference)},
          {"training", training}};
}

void print_declarations(std::string_view title, const std::vector<ValueInfo>& infos) {
  std::cout << text("\n{}\n", title);
  for (const ValueInfo& info : infos) {
    std::cout << text("  {}: {} {}\n", escaped(info.name), info.dtype,
                      info.shape ? escaped(proto::to_text(*info.shape)) : "of any shape");
  }
}

void print_weights(const std::vector<Inspection::Weight>& weights) {
  std::map<std::string, std::vector<const Inspection::Weight*>> by_reason;
  for (const Inspection::Weight& weight : weights) by_reason[weight.why_frozen].push_back(&weight);
  for (const auto& [reason, group] : by_reason) {
    std::int64_t elements = 0;
    for (const Inspection::Weight* weight : group) elements += element_count(weight->type.shape);
    std::cout << text("\n{} ({} tensors, {} elements){}\n", reason.empty() ? "Trainable" : "Frozen", group.size(),
                      elements, reason.empty() ? "" : ": " + reason);
    for (const Inspection::Weight* weight : group) std::cout << text("  {}: {}\n", escaped(weight->name), weight->type);
  }
}

void print_call(std::string_view title, const Inspection::Call& call) {
  if (!call.report) {
    std::cout << text("\n{} cannot be planned: {}\n", title, call.problem);
    return;
  }
  const Report& report = *call.report;
  std::cout << text("\n{}: {:.3g} GFLOPs in {} kernels{}{}\n", title, report.flops / 1e9, report.kernels,
                    report.recomputed > 0 ? text(", of which {} recompute", report.recomputed) : "",
                    report.pieces > 1 ? text("; large tensors are in {} pieces", report.pieces) : "");
  for (const auto& [part, bytes] : memory_parts(report)) std::cout << text("  {:<12}{:>9}\n", part, size_text(bytes));
}

void print_inspection(const Inspection& facts) {
  Names parts;
  for (const auto& [domain, version] : facts.opsets) parts.push_back(text("{} {}", escaped(domain), version));
  std::cout << text("Opsets: {}\n", joined(parts));
  if (!facts.producer.empty()) std::cout << text("Producer: {}\n", escaped(facts.producer));
  print_declarations("Inputs", facts.inputs);
  print_declarations("Outputs", facts.outputs);
  std::cout << "\nOperators\n";
  for (const auto& [name, count] : facts.operators) std::cout << text("  {:>5} {}\n", count, escaped(name));
  print_weights(facts.weights);
  parts.clear();
  for (const auto& [name, shape] : facts.shapes) parts.push_back(text("{} {}", escaped(name), shape));
  if (!parts.empty()) std::cout << text("\nFed with {}\n", joined(parts));
  print_call("Inference", facts.inference);
  print_call(facts.summed_output.empty() ? "A training step"
                                         : text("A training step on the sum of {}", quote(facts.summed_output)),
             facts.training);
}

}  // namespace

void inspect(const CommonArguments& common, const TrainArguments& training, const Names& shapes) {
  const Inspection facts = inspection_of(common, training, shapes);
  common.json ? print_json(inspection_json(facts)) : print_inspection(facts);
}

}  // namespace intaglio::cli
