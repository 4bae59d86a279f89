#include "base/element.h"

#include <array>
#include <cstring>

#include "base/text.h"

namespace intaglio {
namespace {

enum class Family : std::uint8_t { Other, Float, Integer };

struct DTypeFacts {
  std::string_view name;
  int bits = 0;  // 0 for a type whose elements tensors cannot hold
  Family family = Family::Other;
};

// Indexed by ONNX's number for the type.
constexpr std::array<DTypeFacts, 29> kFacts{{
    {"undefined"},
    {"float32", 32, Family::Float},
    {"uint8", 8, Family::Integer},
    {"int8", 8, Family::Integer},
    {"uint16", 16, Family::Integer},
    {"int16", 16, Family::Integer},
    {"int32", 32, Family::Integer},
    {"int64", 64, Family::Integer},
    {"string", 64},
    {"bool", 8},
    {"float16", 16, Family::Float},
    {"float64", 64, Family::Float},
    {"uint32", 32, Family::Integer},
    {"uint64", 64, Family::Integer},
    {"complex64"},
    {"complex128"},
    {"bfloat16", 16, Family::Float},
    {"float8_e4m3fn", 8, Family::Float},
    {"float8_e4m3fnuz", 8, Family::Float},
    {"float8_e5m2", 8, Family::Float},
    {"float8_e5m2fnuz", 8, Family::Float},
    {"uint4", 4, Family::Integer},
    {"int4", 4, Family::Integer},
    {"float4_e2m1fn", 4, Family::Float},
    {"float8_e8m0fnu", 8, Family::Float},
    {"uint2", 2, Family::Integer},
    {"int2", 2, Family::Integer},
    {"float6_e2m3fn", 6, Family::Float},
    {"float6_e3m2fn", 6, Family::Float},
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

std::string_view name_of(DType dtype) {
  if (!is_container(dtype)) return facts_of(dtype).name;
  return dtype == DType::Sequence ? "sequence" : dtype == DType::Maps ? "maps" : "none";
}
int bits_of(DType dtype) { return facts_of(dtype).bits; }
std::size_t size_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }
bool is_supported(DType dtype) { return bits_of(dtype) != 0; }
bool is_float(DType dtype) { return facts_of(dtype).family == Family::Float; }
bool is_integer(DType dtype) { return facts_of(dtype).family == Family::Integer; }

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kFacts, name, &DTypeFacts::name);
  if (found == kFacts.end() || found->bits == 0) fail<InputError>("the element type {} is not supported", quote(name));
  return static_cast<DType>(found - kFacts.begin());
}

void refuse_dtype(DType dtype) {
  if (is_container(dtype)) fail("it needs a tensor, not {}", dtype == DType::Sequence ? "a sequence" : name_of(dtype));
  fail("the element type {} is not supported", dtype);
}

double real_at(const Tensor& tensor, std::int64_t index) { return element_at<double>(tensor, index); }
Wide integer_at(const Tensor& tensor, std::int64_t index) { return element_at<Wide>(tensor, index); }
void set_real(Tensor& tensor, std::int64_t index, double value) { set_element(tensor, index, value); }
void set_integer(Tensor& tensor, std::int64_t index, Wide value) { set_element(tensor, index, value); }

Tensor scalar_of(DType dtype, double value) {
  if (dtype == DType::String && value != 0) fail("the number {} cannot stand for a string", value);
  Tensor result = Tensor::empty({dtype, {}});
  set_real(result, 0, value);
  return result;
}

bool is_uniform(const Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype());
  return tensor.size() <= 1 || std::memcmp(tensor.data(), tensor.data() + size, tensor.bytes() - size) == 0;
}

Tensor lowest(DType dtype) { return extreme(dtype, false); }
Tensor highest(DType dtype) { return extreme(dtype, true); }

}  // namespace intaglio
