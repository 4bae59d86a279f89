#include "cuda/kernel_values.h"

#include <cstring>

#include "cuda/kernel_code.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

/// {0} and {1} are the operands, and {2} ends the name of a function for the lane. Integers are cast to the lane.
struct OpSpelling {
  std::string_view op, real, integer;
  /// Its result needs no rounding.
  bool is_exact = false;
};

constexpr auto kOpSpellings = std::to_array<OpSpelling>({
    {"copy", "{0}", "{0}", true},
    {"neg", "-{0}", "0 - (u64){0}"},
    {"abs", "fabs{2}({0})", "is_negative({0}) ? 0 - (u64){0} : (u64){0}"},
    {"sign", "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", "{0} > 0 ? 1 : {0} == 0 ? 0 : -1"},
    {"floor", "floor{2}({0})", "{0}"},
    {"ceil", "ceil{2}({0})", "{0}"},
    {"round", "rint{2}({0})", "{0}"},
    {"relu", "{0} < 0 ? 0 : {0}", "is_negative({0}) ? 0 : {0}", true},
    {"sqrt", "sqrt{2}({0})"},
    {"exp", "exp{2}({0})"},
    {"expm1", "expm1{2}({0})"},
    {"log", "log{2}({0})"},
    {"log1p", "log1p{2}({0})"},
    {"tanh", "tanh{2}({0})"},
    {"sigmoid", "sigmoid({0})"},
    {"erf", "erf{2}({0})"},
    {"sin", "sin{2}({0})"},
    {"cos", "cos{2}({0})"},
    {"tan", "tan{2}({0})"},
    {"asin", "asin{2}({0})"},
    {"acos", "acos{2}({0})"},
    {"atan", "atan{2}({0})"},
    {"asinh", "asinh{2}({0})"},
    {"acosh", "acosh{2}({0})"},
    {"atanh", "atanh{2}({0})"},
    {"add", "{0} + {1}", "(u64){0} + (u64){1}"},
    {"sub", "{0} - {1}", "(u64){0} - (u64){1}"},
    {"mul", "Mul::of({0}, {1})", "(u64){0} * (u64){1}"},
    {"div", "{0} / {1}", "quotient(+{0}, +{1})"},
    {"rem", "fmod{2}({0}, {1})", "rest(+{0}, +{1})"},
    {"pow", "snapped(pow{2}({0}, {1}), {0}, {1})", "power(+{0}, +{1})"},
    {"max", "Max::of({0}, {1})", "Max::of({0}, {1})", true},
    {"min", "Min::of({0}, {1})", "Min::of({0}, {1})", true},
    {"at_least", "Max::of({0}, {1})", "Max::of({0}, {1})", true},
    {"at_most", "Min::of({0}, {1})", "Min::of({0}, {1})", true},
    {"bit_and", "", "{0} & {1}"},
    {"bit_or", "", "{0} | {1}"},
    {"bit_xor", "", "{0} ^ {1}"},
    {"shift_left", "", "(u64){1} < 64 ? (u64){0} << +{1} : 0"},
    {"shift_right", "", "(u64){1} < 8 * sizeof(+{0}) ? +{0} >> +{1} : is_negative({0}) ? -1 : 0"},
    {"equal", "{0} == {1}", "{0} == {1}"},
    {"less", "{0} < {1}", "{0} < {1}"},
    {"less_equal", "{0} <= {1}", "{0} <= {1}"},
});

/// As `convert` does it, which reaches each type that is only stored by way of float32.
std::string cast_expression(const std::string& x, DType from, DType to) {
  if (to == DType::Bool) return x + " != 0";
  if (is_float(to)) return rounded(text("({}){}", lane_type(to), x), to);
  const bool is_unsigned = to == DType::UInt8 || to == DType::UInt16 || to == DType::UInt32 || to == DType::UInt64;
  const std::string whole = is_small(to)     ? text("truncated_unsigned((float){})", x)
                            : is_float(from) ? text("truncated{}({})", is_unsigned ? "_unsigned" : "", x)
                                             : x;
  return rounded(text("({}){}", lane_type(to), whole), to);
}

}  // namespace

DType lane_of(DType dtype) {
  if (is_narrow_float(dtype)) return DType::Float32;
  if (dtype == DType::Int4 || dtype == DType::Int2) return DType::Int8;
  return is_small(dtype) ? DType::UInt8 : dtype;
}

DType bits_like(DType dtype) {
  const std::size_t size = size_of(dtype);
  return size == 1 ? DType::UInt8 : size == 2 ? DType::UInt16 : size == 4 ? DType::UInt32 : DType::UInt64;
}

std::string_view stored_type(DType dtype) {
  using enum DType;
  switch (dtype) {
    case Float32: return "float";
    case Float64: return "double";
    case Float16: return "Half";
    case BFloat16: return "Brain";
    case Bool: return "Flag";
    case Int8: return "i8";
    case Int16: return "i16";
    case Int32: return "i32";
    case Int64: return "i64";
    case UInt8: return "u8";
    case UInt16: return "u16";
    case UInt32: return "u32";
    case String:
    case UInt64: return "u64";
    case Float8E4M3FN: return "SmallFloat<4, 3, 7, 0x7E, 0x7F, 0x7F>";
    case Float8E4M3FNUZ: return "SmallFloat<4, 3, 8, 0x7F, 0x80, 0x80>";
    case Float8E5M2: return "SmallFloat<5, 2, 15, 0x7B, 0x7C, 0x7E>";
    case Float8E5M2FNUZ: return "SmallFloat<5, 2, 16, 0x7F, 0x80, 0x80>";
    case Float6E2M3: return "SmallFloat<2, 3, 1, 0x1F, 0x1F, 0x20>";
    case Float6E3M2: return "SmallFloat<3, 2, 3, 0x1F, 0x1F, 0x20>";
    case Float4E2M1: return "SmallFloat<2, 1, 1, 0x7, 0x7, 0x8>";
    case Float8E8M0: return "PowerOfTwo";
    case Int4: return "SmallInteger<i8, 4>";
    case UInt4: return "SmallInteger<u8, 4>";
    case Int2: return "SmallInteger<i8, 2>";
    case UInt2: return "SmallInteger<u8, 2>";
    default: refuse_dtype(dtype);
  }
}

std::string_view lane_type(DType dtype) { return dtype == DType::Bool ? "bool" : stored_type(lane_of(dtype)); }

std::string rounded(std::string_view value, DType dtype) {
  return lane_of(dtype) == dtype ? std::string(value)
                                 : text("({})({})({})", lane_type(dtype), stored_type(dtype), value);
}

std::string scalar_word(Code& code, const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  const Tensor lane = lane_of(dtype) == dtype ? scalar : scalar.cast(lane_of(dtype));
  std::int64_t bits = 0;
  std::memcpy(&bits, lane.data(), lane.bytes());
  return text(is_float(dtype) ? "with_bits<{}>({})" : "({}){}", lane_type(dtype), code.word(bits));
}

std::string_view folding(const Op* op) {
  return !op ? "Last" : op == &op::Add ? "Add" : op == &op::Mul ? "Mul" : op == &op::Max ? "Max" : "Min";
}

std::string expression(const Region::Instruction& instruction, DType from, const Names& operands) {
  const Op* op = instruction.op;
  if (op == &op::Cast) return cast_expression(operands[0], from, instruction.dtype);
  if (op == &op::Select) return text("{} ? {} : {}", operands[0], operands[1], operands[2]);
  if (op == &op::Random) {
    return text("(i32)(random_bits(random_bits({}, {}), {}) >> 40) * 0x1p-24f", operands[0], operands[1], operands[2]);
  }
  const auto* spelling = std::ranges::find(kOpSpellings, op->name, &OpSpelling::op);
  if (spelling == kOpSpellings.end()) fail("CUDA has no kernel for {}", op->name);
  const std::string formula = text(is_float(from) ? spelling->real : spelling->integer, operands.front(),
                                   operands.back(), from == DType::Float64 ? "" : "f");
  const std::string value = is_float(from) ? formula : text("({})({})", lane_type(instruction.dtype), formula);
  return spelling->is_exact ? value : rounded(value, instruction.dtype);
}

}  // namespace intaglio::cuda
