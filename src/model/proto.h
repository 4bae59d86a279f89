// ONNX's messages as plain structs. Each lists its fields once, for reading and for writing.
// A third argument marks a list that ONNX packs.
// Only the fields that we act on have a member; the others are kept as they came.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "intaglio/tensor.h"

namespace intaglio::proto {

struct Message {
  /// The fields that have no member, in wire format.
  std::string other_fields;
  /// A bit for each field number that was in the file, so that an explicit 0 or "" is written again.
  std::uint32_t present = 0;
};

struct Entry : Message {
  std::string key;
  std::string value;

  static void fields(auto& self, const auto& field) {
    field(1, self.key);
    field(2, self.value);
  }
};

struct Tensor : Message {
  Ints dims;
  std::int64_t data_type = 0;
  std::vector<float> float_data;
  Ints int32_data;
  Names string_data;
  Ints int64_data;
  std::string name;
  /// Also holds external data, once that has been found.
  std::optional<Bytes> raw_data;
  std::vector<double> double_data;
  Ints uint64_data;
  std::vector<Entry> external_data;
  std::int64_t data_location = 0;

  bool is_external() const { return data_location == 1; }

  static void fields(auto& self, const auto& field) {
    field(1, self.dims);
    field(2, self.data_type);
    field(4, self.float_data, true);
    field(5, self.int32_data, true);
    field(6, self.string_data);
    field(7, self.int64_data, true);
    field(8, self.name);
    field(9, self.raw_data);
    field(10, self.double_data, true);
    field(11, self.uint64_data, true);
    field(13, self.external_data);
    field(14, self.data_location);
  }
};

struct SparseTensor : Message {
  Tensor values;
  std::optional<Tensor> indices;
  Ints dims;

  static void fields(auto& self, const auto& field) {
    field(1, self.values);
    field(2, self.indices);
    field(3, self.dims);
  }
};

struct Dimension : Message {
  std::optional<std::int64_t> value;
  std::string name;

  static void fields(auto& self, const auto& field) {
    field(1, self.value);
    field(2, self.name);
  }
};

struct Shape : Message {
  std::vector<Dimension> dims;

  static void fields(auto& self, const auto& field) { field(1, self.dims); }
};

struct TensorType : Message {
  std::int64_t elem_type = 0;
  std::optional<Shape> shape;

  static void fields(auto& self, const auto& field) {
    field(1, self.elem_type);
    field(2, self.shape);
  }
};

struct Type;

/// A sequence or an optional.
struct ContainerType : Message {
  std::vector<Type> item;  // at most one

  static void fields(auto& self, const auto& field) { field(1, self.item); }
};

struct MapType : Message {
  std::int64_t key_type = 0;

  static void fields(auto& self, const auto& field) { field(1, self.key_type); }
};

struct Type : Message {
  std::optional<TensorType> tensor;
  std::optional<ContainerType> sequence;
  std::optional<MapType> map;
  std::optional<ContainerType> optional;

  static void fields(auto& self, const auto& field) {
    field(1, self.tensor);
    field(4, self.sequence);
    field(5, self.map);
    field(9, self.optional);
  }
};

struct ValueInfo : Message {
  std::string name;
  std::optional<Type> type;
  std::vector<Entry> metadata;

  static void fields(auto& self, const auto& field) {
    field(1, self.name);
    field(2, self.type);
    field(4, self.metadata);
  }
};

struct Graph;

struct Attribute : Message {
  enum Kind : std::uint8_t {
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
    kSparseTensor = 11,
    kType = 13
  };

  std::string name;
  std::optional<float> f;
  std::optional<std::int64_t> i;
  std::optional<std::string> s;
  std::optional<Tensor> t;
  std::vector<Graph> g;  // at most one
  std::vector<float> floats;
  Ints ints;
  Names strings;
  std::vector<Tensor> tensors;
  std::vector<Graph> graphs;
  std::int64_t kind = 0;
  /// In a function: the attribute of the call that gives this one's value.
  std::string reference;
  std::optional<SparseTensor> sparse;

  static void fields(auto& self, const auto& field) {
    field(1, self.name);
    field(2, self.f);
    field(3, self.i);
    field(4, self.s);
    field(5, self.t);
    field(6, self.g);
    field(7, self.floats);
    field(8, self.ints);
    field(9, self.strings);
    field(10, self.tensors);
    field(11, self.graphs);
    field(20, self.kind);
    field(21, self.reference);
    field(22, self.sparse);
  }
};

struct Node : Message {
  Names inputs;
  Names outputs;
  std::string name;
  std::string op_type;
  std::vector<Attribute> attributes;
  std::string domain;
  std::string overload;
  std::vector<Entry> metadata;

  static void fields(auto& self, const auto& field) {
    field(1, self.inputs);
    field(2, self.outputs);
    field(3, self.name);
    field(4, self.op_type);
    field(5, self.attributes);
    field(7, self.domain);
    field(8, self.overload);
    field(9, self.metadata);
  }
};

struct Graph : Message {
  std::vector<Node> nodes;
  std::string name;
  std::vector<Tensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_info;
  std::vector<SparseTensor> sparse_initializers;
  std::vector<Entry> metadata;

  static void fields(auto& self, const auto& field) {
    field(1, self.nodes);
    field(2, self.name);
    field(5, self.initializers);
    field(11, self.inputs);
    field(12, self.outputs);
    field(13, self.value_info);
    field(15, self.sparse_initializers);
    field(16, self.metadata);
  }
};

struct Opset : Message {
  std::string domain;
  std::int64_t version = 0;

  static void fields(auto& self, const auto& field) {
    field(1, self.domain);
    field(2, self.version);
  }
};

struct Function : Message {
  std::string name;
  Names inputs;
  Names outputs;
  std::vector<Node> nodes;
  std::vector<Opset> opsets;
  std::string domain;
  std::vector<Attribute> defaults;
  std::string overload;

  static void fields(auto& self, const auto& field) {
    field(1, self.name);
    field(4, self.inputs);
    field(5, self.outputs);
    field(7, self.nodes);
    field(9, self.opsets);
    field(10, self.domain);
    field(11, self.defaults);
    field(13, self.overload);
  }
};

struct Model : Message {
  std::int64_t ir_version = 0;
  std::string producer_name;
  Graph graph;
  std::vector<Opset> opsets;
  std::vector<Entry> metadata;
  std::vector<Function> functions;

  static void fields(auto& self, const auto& field) {
    field(1, self.ir_version);
    field(2, self.producer_name);
    field(7, self.graph);
    field(8, self.opsets);
    field(14, self.metadata);
    field(25, self.functions);
  }
};

/// The raw data of tensors stays in `bytes`.
Model parse(const Bytes& bytes);
std::string serialize(const Model& model);
/// Every tensor of a model: initializers and attributes, in subgraphs and functions too.
std::vector<Tensor*> all_tensors(Model& model);

}  // namespace intaglio::proto
