// Between ONNX's messages and the library's own tensors, attributes and declarations.
#pragma once

#include <unordered_set>

#include "intaglio/attributes.h"
#include "intaglio/model.h"
#include "model/proto.h"

namespace intaglio::proto {

/// The domain of the nodes in which transforms record their requests.
inline constexpr std::string_view kOwnDomain = "ai.intaglio";

DType dtype_numbered(std::int64_t number);

/// Shares the message's raw data where that is aligned.
intaglio::Tensor decode(const Tensor& message);
intaglio::Tensor decode(const SparseTensor& message);
/// A graph comes back as a null Subgraph, and a type as 0.
intaglio::Attribute decode(const Attribute& message);
intaglio::ValueInfo decode(const ValueInfo& message);

Tensor encode(std::string name, const intaglio::Tensor& tensor);
Attribute encode(std::string name, const intaglio::Attribute& attribute);
ValueInfo encode(const intaglio::ValueInfo& info);

/// Replaces the elements, and keeps the rest of the message.
void set_elements(Tensor& message, const intaglio::Tensor& tensor);

/// "" for both spellings of the standard domain.
std::string_view canonical_domain(std::string_view domain);
/// The version at which the model imports a domain, or 0.
std::int64_t opset_version(const Model& model, std::string_view domain);
/// Imports a domain, unless the model does already.
void import_domain(Model& model, std::string_view domain, std::int64_t version);

/// Files before version 4 must also list it as an input.
void add_initializer(Model& model, Tensor tensor);

const Attribute* find_attribute(const std::vector<Attribute>& attributes, std::string_view name);
Node identity_node(std::string input, std::string output);
/// The graphs in the nodes' attributes, at any depth.
std::vector<Graph*> subgraphs(std::vector<Node>& nodes);

/// The names of the inputs, the initializers and the nodes' outputs.
Names tensor_names(const Graph& graph);
/// What the graph says of a tensor, if anything.
intaglio::ValueInfo declaration(const Graph& graph, const std::string& name);
/// `stem`, or `stem` with a number, so that it is not in `taken`; and adds it there.
std::string fresh_name(const std::string& stem, std::unordered_set<std::string>& taken);

/// Declared sizes as they are shown to the user: [batch, 1, ?, 28].
std::string to_text(const Dimensions& dimensions);

}  // namespace intaglio::proto
