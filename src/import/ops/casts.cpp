// Conversions between element types.
#include <charconv>

#include "import/ops/quantization.h"

namespace intaglio {
namespace {

/// A function of one tensor that keeps its shape.
Value mapped(std::string name, Value x, DType dtype, const std::function<Tensor(const Tensor&)>& function) {
  const auto run = [function](const Tensors& in) { return Tensors{function(in[0])}; };
  return on_host({.name = std::move(name), .types = {{dtype, x.shape()}}, .run = run}, {x})[0];
}

/// Floats get the fewest digits that read back as the same number.
std::string element_text(const Tensor& x, std::int64_t index) {
  if (x.dtype() == DType::UInt64) return std::to_string(x.values<std::uint64_t>()[index]);
  if (!(kFloats | kSmallFloats).has(x.dtype())) return std::to_string(static_cast<std::int64_t>(integer_at(x, index)));
  const double value = real_at(x, index);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "INF" : "-INF";
  return x.dtype() == DType::Float64 ? text("{}", value) : text("{}", static_cast<float>(value));
}

Value to_strings(Value x) {
  return mapped("format", x, DType::String, [](const Tensor& numbers) {
    Names strings;
    for (std::int64_t i = 0; i < numbers.size(); ++i) strings.push_back(element_text(numbers, i));
    return Tensor::strings(numbers.shape(), std::move(strings));
  });
}

template <class Number>
std::optional<Number> parsed(std::string_view word) {
  constexpr std::string_view kSpaces = " \t\n\r";
  word.remove_prefix(std::min(word.find_first_not_of(kSpaces), word.size()));
  word = word.substr(0, word.find_last_not_of(kSpaces) + 1);
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

/// Reads strings as `Number`s. An integer may be written as a float, and is then truncated.
template <class Number>
Value from_strings(Value x) {
  return mapped("parse", x, dtype_of<Number>(), [](const Tensor& strings) {
    std::vector<Number> numbers;
    for (const std::string& word : strings.to_strings()) {
      const std::optional<double> real = parsed<double>(word);
      if (!real) fail<InputError>("the string {} cannot be read as a number", quote(word));
      numbers.push_back(parsed<Number>(word).value_or(convert<Number>(*real)));
    }
    return Tensor(strings.shape(), numbers);
  });
}

/// A float8_e8m0 is an exponent alone. A significand in [0.5, 1) rounds up if it is at least `threshold`.
std::uint8_t power_of_two(double value, double threshold, bool saturate) {
  constexpr int kBias = 127;
  constexpr std::uint8_t kNan = 255;
  const double magnitude = std::abs(value);
  const double held = std::clamp(magnitude, 0x1p-127, 0x1p127);
  if (std::isnan(value) || (held != magnitude && !saturate)) return kNan;
  int exponent = 0;
  const bool rounds_up = std::frexp(held, &exponent) >= threshold;
  return static_cast<std::uint8_t>(exponent + kBias - (rounds_up ? 0 : 1));
}

Value to_powers_of_two(const Call& call, Value x) {
  const std::string& mode = call.choice("round_mode", {"up", "down", "nearest"});
  const double threshold = mode == "up" ? std::nextafter(0.5, 1) : mode == "nearest" ? 0.75 : 1;
  return mapped("power_of_two", x, DType::Float8E8M0, [threshold, saturate = call.flag("saturate")](const Tensor& in) {
    Tensor out = Tensor::empty({DType::Float8E8M0, in.shape()});
    for (std::int64_t i = 0; i < in.size(); ++i) {
      out.data()[i] = std::byte{power_of_two(real_at(in, i), threshold, saturate)};
    }
    return out;
  });
}

Value to_small_integers(Value x, DType to) {
  // The primitive converts by way of float32, which would lose the low bits of a large integer.
  if (!(kFloats | kSmallFloats).has(x.dtype())) return cast(cast(x, DType::Int8), to);
  const Value real = kFloats.has(x.dtype()) ? x : cast(x, DType::Float32);
  const auto [least, greatest] = range_of(to);
  return cast(select((real > least - 1) & (real < greatest + 1), real, 0), to);
}

Value converted(const Call& call, DType to) {
  Value x = call[0];
  expect(kAny.has(to), "the element type {} is not supported", to);
  if (x.dtype() == to) return x;
  if (to == DType::String) return to_strings(x);
  if (x.dtype() == DType::String) {
    x = to == DType::UInt64 ? from_strings<std::uint64_t>(x)
        : kIntegers.has(to) ? from_strings<std::int64_t>(x)
                            : from_strings<double>(x);
  }
  if (to == DType::Float8E8M0) return to_powers_of_two(call, x);
  if (kSmallFloats.has(to)) return to_small_float(as_real(x, DType::Float32), to, call.flag("saturate"));
  if (kSmallIntegers.has(to)) return to_small_integers(x, to);
  return kFloats.has(to) ? as_real(x, to) : cast(x, to);
}

/// Version 1 spells the type as TensorProto does.
DType dtype_spelled(const Call& call) {
  const Names names{"FLOAT",  "UINT8", "INT8",    "UINT16", "INT16",  "INT32", "INT64",
                    "STRING", "BOOL",  "FLOAT16", "DOUBLE", "UINT32", "UINT64"};
  return static_cast<DType>(std::ranges::find(names, call.choice("to", names)) - names.begin() + 1);
}

Value reinterpreted(const Call& call) {
  const Value x = call[0];
  const DType to = call.dtype("to");
  expect(kAny.has(to) && to != DType::String && bits_of(to) == bits_of(x.dtype()),
         "the bits of {} cannot be read as {}", x.dtype(), to);
  if (to == x.dtype()) return x;
  return mapped("bit_cast", x, to, [to](const Tensor& in) {
    Tensor out = Tensor::empty({to, in.shape()});
    std::copy_n(in.data(), in.bytes(), out.data());
    return out;
  });
}

}  // namespace

void add_casts(OperatorRegistry& ops) {
  const AttributeRule saturate{"saturate", 1};
  const AttributeRule round_mode{"round_mode", "up"};
  ops.add("Cast", since(1), {.inputs = {{"input", kAny}}, .attributes = {required("to", "")}, .result = kUnknown},
          [](const Call& call) { return converted(call, dtype_spelled(call)); });
  ops.add("Cast", since(6),
          {.inputs = {{"input", kAny}},
           .attributes = {required("to", 0), saturate, round_mode},
           .result_attribute = "to",
           .note = "A float becomes the shortest string that reads back as the same number. One that is out of range "
                   "for an integer of 2 or 4 bits becomes 0, as in ONNX's reference"},
          [](const Call& call) { return converted(call, call.dtype("to")); });
  ops.add("CastLike", since(15),
          {.inputs = {{"input", kAny}, setting("target_type", kAny)},
           .attributes = {saturate, round_mode},
           .result = like(1)},
          [](const Call& call) { return converted(call, call[1].dtype()); });
  ops.add("BitCast", since(26),
          {.inputs = {{"input", kNumbers | kBool | kSmallIntegers | kSmallFloats}},
           .attributes = {required("to", 0)},
           .result_attribute = "to",
           .is_differentiable = false},
          reinterpreted);
}

}  // namespace intaglio
