#include "base/element.h"

#include <array>
#include <cstring>

#include "base/text.h"

namespace intaglio {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size = 0;  // 0 for a type that tensors cannot hold
};

// Indexed by ONNX's number for the type.
constexpr std::array<DTypeFacts, 29> kFacts{{
    {"undefined"},       {"float32", 4},  {"uint8", 1},      {"int8", 1},         {"uint16", 2},
    {"int16", 2},        {"int32", 4},    {"int64", 8},      {"string"},          {"bool", 1},
    {"float16", 2},      {"float64", 8},  {"uint32", 4},     {"uint64", 8},       {"complex64"},
    {"complex128"},      {"bfloat16", 2}, {"float8_e4m3fn"}, {"float8_e4m3fnuz"}, {"float8_e5m2"},
    {"float8_e5m2fnuz"}, {"uint4"},       {"int4"},          {"float4_e2m1fn"},   {"float8_e8m0fnu"},
    {"uint2"},           {"int2"},        {"float6_e2m3fn"}, {"float6_e3m2fn"},
}};

const DTypeFacts& facts_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return kFacts[index < kFacts.size() ? index : 0];
}

template <class To>
To element_at(const Tensor& tensor, std::int64_t index) {
  return visit_dtype(tensor.dtype(),
                     [&]<class T>(T) { return convert<To>(reinterpret_cast<const T*>(tensor.data())[index]); });
}

template <class From>
void set_element(Tensor& tensor, std::int64_t index, From value) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) { reinterpret_cast<T*>(tensor.data())[index] = convert<T>(value); });
}

Tensor extreme(DType dtype, bool high) {
  Tensor result = Tensor::empty({dtype, {}});
  visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      set_element(result, 0, high ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min());
    } else {
      set_real(result, 0, high ? INFINITY : dtype == DType::Bool ? 0 : -INFINITY);
    }
  });
  return result;
}

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
std::size_t size_of(DType dtype) { return facts_of(dtype).size; }
bool is_supported(DType dtype) { return size_of(dtype) != 0; }
bool is_float(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64 || is_narrow_float(dtype); }
bool is_integer(DType dtype) { return is_supported(dtype) && !is_float(dtype) && dtype != DType::Bool; }

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kFacts, name, &DTypeFacts::name);
  if (found == kFacts.end() || found->size == 0) fail<InputError>("the element type {} is not supported", quote(name));
  return static_cast<DType>(found - kFacts.begin());
}

void refuse_dtype(DType dtype) { fail("the element type {} is not supported", dtype); }

double real_at(const Tensor& tensor, std::int64_t index) { return element_at<double>(tensor, index); }
Wide integer_at(const Tensor& tensor, std::int64_t index) { return element_at<Wide>(tensor, index); }
void set_real(Tensor& tensor, std::int64_t index, double value) { set_element(tensor, index, value); }
void set_integer(Tensor& tensor, std::int64_t index, Wide value) { set_element(tensor, index, value); }

bool is_uniform(const Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype());
  return tensor.size() <= 1 || std::memcmp(tensor.data(), tensor.data() + size, tensor.bytes() - size) == 0;
}

Tensor lowest(DType dtype) { return extreme(dtype, false); }
Tensor highest(DType dtype) { return extreme(dtype, true); }

}  // namespace intaglio
