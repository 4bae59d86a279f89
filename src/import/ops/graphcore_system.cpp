// PopART's operators for calls, state, printing, replicas and the IPU itself.
#include <cstdio>

#include "import/ops/graphcore.h"

namespace intaglio {
namespace {

/// The elements in row-major order. Of a large tensor, only those at both ends.
std::string shown(const Tensor& x, const Attributes& style) {
  const std::int64_t threshold = style.integer("summariseThreshold");
  const std::int64_t edge =
      threshold > 0 && x.size() > threshold ? std::clamp(style.integer("edgeItems"), {}, x.size()) : x.size();
  const auto digits = std::clamp<std::int64_t>(style.integer("digits"), 1, 17);
  Names parts;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (i >= edge && i < x.size() - edge) {
      if (i == edge) parts.emplace_back("...");
    } else {
      parts.push_back(is_float(x.dtype()) ? text("{:.{}g}", real_at(x, i), digits) : text("{}", integer_at(x, i)));
    }
  }
  return joined(parts, " ");
}

Value printed(Value x, const std::string& title, const Attributes& style) {
  const auto run = [=](const Tensors& in) {
    std::fputs(text("{}: {} {}\n", escaped(title), in[0].type(), shown(in[0], style)).c_str(), stderr);
    return in;
  };
  const auto derivative = [=](const Node& /*node*/, const Values& gradients) {
    return Values{style.integer("print_gradient") != 0 ? printed(gradients[0], title + "_gradient", style)
                                                       : gradients[0]};
  };
  return on_host({"print", {x.type()}, run, derivative}, {x})[0];
}

Value overwritten(const Call& call) {
  expect(call[1].shape() == call[0].shape(), "cannot overwrite {} with {}", call[0].shape(), call[1].shape());
  call.update(0, [&](Value /*before*/) { return call[1]; });
  return copy(call[1]);
}

/// Of all the ways to reduce, only summing squares changes a lone operand.
Value reduced_over_one_replica(const Call& call) {
  constexpr std::int64_t kSquareAdd = 7;
  const bool squares = call.has("__collectiveOperator") && call.integer("__collectiveOperator") == kSquareAdd;
  return squares ? square(call[0]) : copy(call[0]);
}

}  // namespace

void add_graphcore_system(OperatorRegistry& ops) {
  ops.add("Call", graphcore(),
          {.inputs = {{"inputs", kAny, Arity::AnyNumber}},
           .attributes = {required("callee", Subgraph()), allowed("num_outputs", 0)},
           .outputs = Definition::kAnyNumber,
           .result = kUnknown},
          [](const Call& call) { return call.body("callee", call.operands()); });
  ops.add("CopyVarUpdate", graphcore(),
          {.inputs = {{"variable", kNumbers, Arity::Required, Role::Statistic}, {"value", like(0)}},
           .note = "Only a training step that needs the result overwrites the variable."},
          overwritten);

  const InputRule data{"X", kNumbers | kBool};
  Definition print{.inputs = {data},
                   .attributes = {{"title", ""},
                                  {"print_gradient", 1},
                                  {"summariseThreshold", 1000},
                                  {"edgeItems", 3},
                                  {"digits", 8}},
                   .note = "It prints one line to standard error, if its result is needed."};
  for (const char* layout : {"maxLineWidth", "floatFormat", "separator", "openBracket", "closeBracket"}) {
    print.attributes.push_back(allowed(layout, 0));
  }
  ops.add("PrintTensor", graphcore(), print, [](const Call& call) {
    return printed(call[0], call.string("title").empty() ? "tensor" : call.string("title"), call.attributes());
  });

  const Definition collective{.inputs = {data}, .note = "There is one replica."};
  ops.add("ReplicatedAllReduce", graphcore(), collective, reduced_over_one_replica);
  ops.add("ReplicatedReduceScatter", graphcore(), collective,
          [](const Call& call) { return reshape(reduced_over_one_replica(call), {call[0].size()}); });
  ops.add("ReplicatedAllGather", graphcore(), collective,
          [](const Call& call) { return reshape(copy(call[0]), {call[0].size()}); });

  const std::string identity = "It moves data on an IPU, so here it is an identity.";
  const Meaning first = [](const Call& call) { return copy(call[0]); };
  ops.add("TensorRemap", graphcore(),
          {.inputs = {data, optional_setting("reference", kAny)}, .attributes = {{"remap_type", 0}}, .note = identity},
          first);
  for (const char* name : {"IpuCopy", "IoTileCopy"}) {
    ops.add(name, graphcore(), {.inputs = {data}, .note = identity}, first);
  }
  for (const char* name : {"Sync", "RemoteCodeLoad", "MultiExchange", "RemoteLoad", "RemoteStore", "HostLoad",
                           "HostStore", "Stash", "Restore"}) {
    ops.refuse(name, graphcore(), "it only makes sense on an IPU");
  }
  ops.add("Abort", graphcore(), {.inputs = {optional_setting("condition", kNumbers | kBool)}, .outputs = 0},
          [](const Call& call) {
            if (!call[0] || call.known(0).item<double>() != 0) fail<InputError>("the model has aborted the run");
            return Values();
          });
}

}  // namespace intaglio
