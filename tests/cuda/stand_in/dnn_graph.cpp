#include "dnn_graph.h"

#include <cmath>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/element.h"
#include "stand_in.h"

namespace stand_in {
namespace {

using Json = nlohmann::json;
using Index = std::vector<std::int64_t>;

template <class Visit>
void for_indices(const Index& sizes, const Visit& visit) {
  for (Index at(sizes.size());;) {
    visit(at);
    std::int64_t axis = std::ssize(sizes) - 1;
    for (; axis >= 0 && at[axis] + 1 == sizes[axis]; --axis) at[axis] = 0;
    if (axis < 0) return;
    ++at[axis];
  }
}

std::int64_t id_of(const Json& name) { return std::stoll(name.get<std::string>()); }

template <class Visitor>
void with_dnn_type(const std::string& type, const Visitor& visitor) {
  if (type == "CUDNN_DATA_FLOAT") return visitor(float{});
  if (type == "CUDNN_DATA_HALF") return visitor(intaglio::Half{});
  if (type == "CUDNN_DATA_BFLOAT16") return visitor(intaglio::BrainFloat{});
  throw std::runtime_error("no tensor in memory may be of " + type);
}

/// A tensor's elements as doubles, all 0 at first.
struct Numbers {
  explicit Numbers(const Json& tensor)
      : sizes(tensor.at("dim")), strides(tensor.at("stride")), type(tensor.at("dataType")) {
    std::int64_t count = 1;
    for (const std::int64_t size : sizes) count *= size;
    values.resize(count);
  }

  /// By an index into `whole`. Along a shorter axis, neighbours share an element, as heads share their keys.
  double& within(const Index& whole, const Index& at) {
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      flat = (flat * sizes[axis]) + (at[axis] * sizes[axis] / whole[axis]);
    }
    return values[flat];
  }
  double& operator[](const Index& at) { return within(sizes, at); }

  std::int64_t offset(const Index& at) const { return std::inner_product(at.begin(), at.end(), strides.begin(), 0L); }

  /// Calls `visit(stored, value)` for each element.
  template <class Visit>
  void pair_with(const void* address, const Visit& visit) {
    Index last = sizes;
    for (std::int64_t& size : last) --size;
    with_dnn_type(type, [&]<class T>(T) {
      T* stored = reinterpret_cast<T*>(on_host(address, (offset(last) + 1) * sizeof(T)));
      if (!stored) throw std::runtime_error("a tensor reaches outside all memory");
      for_indices(sizes, [&](const Index& at) { visit(stored[offset(at)], (*this)[at]); });
    });
  }

  Index sizes, strides;
  std::string type;
  std::vector<double> values;
};

class Evaluation {
 public:
  Evaluation(const Json& graph, const DnnArguments& arguments) {
    for (const Json& tensor : graph.at("tensors")) {
      const std::int64_t id = id_of(tensor.at("name"));
      Numbers& numbers = tensors_.try_emplace(id, tensor).first->second;
      if (arguments.values.contains(id)) numbers.values = {arguments.values.at(id)};
      if (!arguments.addresses.contains(id)) continue;
      unread_[id] = addresses_[id] = arguments.addresses.at(id);
    }
  }

  void run(const Json& node) {
    constexpr std::string_view kBefore = "CUDNN_BACKEND_OPERATION_";
    node_ = &node;
    const std::string operation = node.at("operation").get<std::string>().substr(kBefore.size());
    if (operation.starts_with("CONVOLUTION_FORWARD")) return convolve(input("X"), input("W"), output("Y"), 2);
    if (operation.starts_with("CONVOLUTION_BACKWARD_DATA")) return convolve(output("dX"), input("W"), input("dY"), 0);
    if (operation.starts_with("CONVOLUTION_BACKWARD_FILTER")) return convolve(input("X"), output("dW"), input("dY"), 1);
    if (operation.starts_with("MATMUL")) return multiply(input("matA"), input("matB"), output("matC"));
    if (operation.starts_with("POINTWISE")) return map();
    if (operation.starts_with("REDUCTION")) return reduce(input("X"), output("Y"));
    if (operation.starts_with("RESHAPE")) return reshape(input("X"), output("Y"));
    if (operation.starts_with("SDPA_FWD")) return attend(input("Q"), input("K"), input("V"), output("O"));
    throw std::runtime_error("it does not know " + operation);
  }

  void store() {
    for (const std::int64_t id : written_) {
      tensors_.at(id).pair_with(addresses_.at(id),
                                []<class T>(T& stored, double value) { stored = intaglio::convert<T>(value); });
    }
  }

 private:
  Numbers& input(const char* role) {
    const std::int64_t id = id_of(node_->at(role));
    Numbers& numbers = tensors_.at(id);
    if (const auto entry = unread_.extract(id)) {
      numbers.pair_with(entry.mapped(), [](auto stored, double& value) { value = intaglio::convert<double>(stored); });
    }
    return numbers;
  }
  Numbers& output(const char* role) {
    const std::int64_t id = id_of(node_->at(role));
    if (unread_.erase(id) > 0) written_.push_back(id);
    return tensors_.at(id);
  }

  /// Adds to the one of the three whose number is `result`.
  void convolve(Numbers& x, Numbers& filter, Numbers& y, int result) const {
    if (node_->at("mode") != "CUDNN_CROSS_CORRELATION") throw std::runtime_error("it does not flip filters");
    const Index pads = node_->at("pad");
    const Index strides = node_->at("stride");
    const Index dilations = node_->at("dilation");
    const std::int64_t outputs_in_group = y.sizes[1] / (x.sizes[1] / filter.sizes[1]);
    Index one_filter = filter.sizes;
    one_filter[0] = 1;
    Index source;
    Index weight;
    for_indices(y.sizes, [&](const Index& place) {
      for_indices(one_filter, [&](const Index& tap) {
        bool is_inside = true;
        source = place;
        source[1] = (place[1] / outputs_in_group * filter.sizes[1]) + tap[1];
        for (std::size_t axis = 2; axis < place.size(); ++axis) {
          source[axis] = (place[axis] * strides[axis - 2]) + (tap[axis] * dilations[axis - 2]) - pads[axis - 2];
          is_inside = is_inside && source[axis] >= 0 && source[axis] < x.sizes[axis];
        }
        weight = tap;
        weight[0] = place[1];
        double padding = 0;
        const std::array terms{is_inside ? &x[source] : &padding, &filter[weight], &y[place]};
        *terms[result] += *terms[(result + 1) % 3] * *terms[(result + 2) % 3];
      });
    });
  }

  static void multiply(Numbers& a, Numbers& b, Numbers& c) {
    const std::int64_t depth = a.sizes[3];
    const Index left{c.sizes[0], c.sizes[1], c.sizes[2], depth};
    const Index right{c.sizes[0], c.sizes[1], depth, c.sizes[3]};
    for_indices(c.sizes, [&](const Index& at) {
      const double* row = &a.within(left, {at[0], at[1], at[2], 0});
      const double* column = &b.within(right, {at[0], at[1], 0, at[3]});
      for (std::int64_t k = 0; k < depth; ++k) c[at] += row[k] * column[k * c.sizes[3]];
    });
  }

  void map() {
    using Formula = double (*)(double, double);
    static const std::map<std::string, Formula> formulas{
        {"CUDNN_POINTWISE_ADD", [](double x, double b) { return x + b; }},
        {"CUDNN_POINTWISE_SUB", [](double x, double b) { return x - b; }},
        {"CUDNN_POINTWISE_MUL", [](double x, double b) { return x * b; }},
        {"CUDNN_POINTWISE_DIV", [](double x, double b) { return x / b; }},
        {"CUDNN_POINTWISE_CMP_GE", [](double x, double b) { return x >= b ? 1.0 : 0.0; }},
        {"CUDNN_POINTWISE_EXP", [](double x, double) { return std::exp(x); }},
        {"CUDNN_POINTWISE_LOG", [](double x, double) { return std::log(x); }},
        {"CUDNN_POINTWISE_IDENTITY", [](double x, double) { return x; }},
    };
    const std::string mode = node_->at("pointwiseMode");
    Numbers& x = input("X");
    Numbers& b = node_->contains("B") ? input("B") : x;
    Numbers* condition = mode == "CUDNN_POINTWISE_BINARY_SELECT" ? &input("T") : nullptr;
    const int counted = mode == "CUDNN_POINTWISE_GEN_INDEX" ? node_->at("axis").get<int>() : -1;
    const Formula formula = condition || counted >= 0 ? nullptr : formulas.at(mode);
    Numbers& y = output("Y");
    for_indices(y.sizes, [&](const Index& at) {
      const double first = x.within(y.sizes, at);
      const double second = b.within(y.sizes, at);
      y[at] = formula                               ? formula(first, second)
              : !condition                          ? static_cast<double>(at[counted])
              : condition->within(y.sizes, at) != 0 ? first
                                                    : second;
    });
  }

  void reduce(Numbers& x, Numbers& y) const {
    const bool is_maximum = node_->at("reductionOp") == "CUDNN_REDUCE_TENSOR_MAX";
    if (!is_maximum && node_->at("reductionOp") != "CUDNN_REDUCE_TENSOR_ADD") {
      throw std::runtime_error("it does not know " + node_->dump());
    }
    std::ranges::fill(y.values, is_maximum ? -INFINITY : 0);
    for_indices(x.sizes, [&](const Index& at) {
      double& total = y.within(x.sizes, at);
      total = is_maximum ? std::max(total, x[at]) : total + x[at];
    });
  }

  /// The same memory, by other strides.
  static void reshape(Numbers& x, Numbers& y) {
    std::map<std::int64_t, double> memory;
    for_indices(x.sizes, [&](const Index& at) { memory[x.offset(at)] = x[at]; });
    for_indices(y.sizes, [&](const Index& at) { y[at] = memory.at(y.offset(at)); });
  }

  /// With no mask and no bias, all of it is one operation.
  void attend(Numbers& q, Numbers& k, Numbers& v, Numbers& y) {
    if (node_->size() != 7) throw std::runtime_error("it does not know " + node_->dump());
    const double scale = input("scale").values[0];
    Numbers& statistics = output("stats");
    const Index keys{q.sizes[0], q.sizes[1], k.sizes[2], 1};
    for_indices(statistics.sizes, [&](const Index& row) {
      const auto row_of = [&](Numbers& x, std::int64_t key) { return &x.within(keys, {row[0], row[1], key, 0}); };
      std::vector<double> scores(k.sizes[2]);
      for (std::int64_t key = 0; double& score : scores) {
        score = scale * std::inner_product(&q[row], &q[row] + q.sizes[3], row_of(k, key++), 0.0);
      }
      const double greatest = std::ranges::max(scores);
      for (const double score : scores) statistics[row] += std::exp(score - greatest);
      statistics[row] = greatest + std::log(statistics[row]);
      for (std::int64_t key = 0; const double score : scores) {
        const double* value = row_of(v, key++);
        for (double& sum : std::span(&y[row], y.sizes[3])) sum += std::exp(score - statistics[row]) * *value++;
      }
    });
  }

  const Json* node_ = nullptr;
  std::map<std::int64_t, Numbers> tensors_;
  std::map<std::int64_t, const void*> addresses_, unread_;
  Index written_;
};

}  // namespace

DnnArguments dnn_arguments(const Json& graph, const std::map<std::int64_t, const void*>& pointers) {
  DnnArguments arguments;
  for (const Json& tensor : graph.at("tensors")) {
    if (tensor.at("isVirtual")) continue;
    const std::int64_t id = id_of(tensor.at("name"));
    const void* pointer = pointers.at(id);
    if (tensor.at("isByValue")) {
      with_dnn_type(tensor.at("dataType"), [&]<class T>(T) {
        arguments.values[id] = intaglio::convert<double>(*static_cast<const T*>(pointer));
      });
    } else if (reinterpret_cast<std::uintptr_t>(pointer) % tensor.at("ptrAlignment").get<std::uintptr_t>() == 0) {
      arguments.addresses[id] = pointer;
    } else {
      throw std::runtime_error("a tensor is misaligned");
    }
  }
  return arguments;
}

void run_dnn_graph(const Json& graph, const DnnArguments& arguments) {
  Evaluation evaluation(graph, arguments);
  for (const Json& node : graph.at("nodes")) evaluation.run(node);
  evaluation.store();
}

}  // namespace stand_in
