// Who makes and who reads each tensor of a model, in its subgraphs too. The model need not be valid, so nothing here
// is null but `maker` and `stored`, and walks along the wires are bounded.
#pragma once

#include <deque>
#include <initializer_list>
#include <unordered_map>
#include <unordered_set>

#include "model/proto.h"

namespace intaglio {

struct Link;

/// The most nodes that a walk passes.
inline constexpr int kLongestWalk = 16;

using OperatorNames = std::initializer_list<std::string_view>;

struct Reader {
  const Link* link;
  std::size_t input;
};

/// A tensor.
struct Wire {
  std::string name;
  const Link* maker = nullptr;
  /// The value of an initializer or of a Constant node.
  const proto::Tensor* stored = nullptr;
  std::vector<Reader> uses;
  /// Of an input of the model.
  const proto::ValueInfo* declared = nullptr;
  bool is_output = false;

  bool is_initializer() const { return stored != nullptr && maker == nullptr; }
  bool is_made_by(OperatorNames types) const;
  /// The node that alone reads it, if there is one and it is of these types.
  const Link* sole_reader(OperatorNames types) const;
  /// What it was before any nodes of these types, along their first inputs.
  const Wire& before(OperatorNames types) const;
  /// Its uses, and where nodes of these types have it as their first input, those of their results.
  std::vector<Reader> uses_through(OperatorNames types) const;
  /// The same, without the nodes that were passed.
  std::vector<Reader> uses_after(OperatorNames types) const;
};

/// A node.
struct Link {
  proto::Node* node;
  proto::Graph* graph;
  std::vector<const Wire*> inputs, outputs;

  bool is(OperatorNames types) const;
  /// One that is left out has no name.
  const Wire& input(std::size_t i) const;
  const Wire& output() const;
  std::int64_t integer(std::string_view attribute, std::int64_t otherwise = 0) const;
};

/// It lasts until nodes or initializers are added to the model or taken from it.
class Wiring {
 public:
  explicit Wiring(proto::Model& model);
  Wiring(const Wiring&) = delete;
  Wiring& operator=(const Wiring&) = delete;

  const std::deque<Wire>& wires() const { return wires_; }
  /// In the order of the file. A subgraph's follow the node that has it.
  const std::deque<Link>& links() const { return links_; }
  std::unordered_set<std::string> names() const;
  /// A tensor of the main graph, or null.
  const Wire* find(const std::string& name) const;
  /// The same. An unknown name is an error of `option`.
  const Wire& at(std::string_view option, const std::string& name) const;

 private:
  using Scope = std::unordered_map<std::string, Wire*>;

  void read(proto::Graph& graph);
  Wire& define(const std::string& name);
  Wire& resolve(const std::string& name);

  std::deque<Wire> wires_;
  std::deque<Link> links_;
  /// The innermost is last. That of the main graph stays.
  std::vector<Scope> scopes_;
};

/// Operators that only rearrange or convert their first input.
inline const OperatorNames kRearrangers = {"Identity", "Cast",      "CastLike", "Transpose", "Reshape",
                                           "Flatten",  "Unsqueeze", "Squeeze",  "Expand"};
/// What may stand between a weight and its layer.
inline const OperatorNames kWeightCarriers = {"Identity", "Cast",           "Transpose",
                                              "Reshape",  "QuantizeLinear", "DequantizeLinear"};

}  // namespace intaglio
