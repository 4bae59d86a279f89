// Codes of a few bits, packed into words.
#include <bit>

#include "import/ops/block_formats.h"
#include "import/ops/families.h"

namespace intaglio {
namespace {

constexpr TypeSet kCodes = one_of(DType::UInt8);
constexpr TypeSet kWords = one_of(DType::UInt8, DType::UInt32);

/// A row of codes is a stream of bits, lowest first. Each `group` of codes is one number, with the codes as its digits.
/// Words are little-endian, so their size matters only to the length of a row.
class Packing {
 public:
  Packing(const Call& call, DType word) : word_(word) {
    expect(kWords.has(word), "words must be uint8 or uint32, not {}", word);
    expect(call.has("bits") != call.has("radix") && call.has("radix") == call.has("group_size"),
           "it takes either the attribute bits, or both radix and group_size");
    if (call.has("bits")) {
      expect(call.integer("bits") >= 1 && call.integer("bits") <= 8, "a code must have 1 to 8 bits");
      radix_ = std::int64_t{1} << call.integer("bits");
    } else {
      radix_ = call.integer("radix");
      group_ = call.integer("group_size");
      expect(radix_ >= 2 && radix_ <= 256 && group_ >= 1, "the radix must be 2 to 256, and the group_size positive");
    }
    std::int64_t numbers = 1;
    for (std::int64_t digit = 0; digit < group_; ++digit) {
      expect(numbers <= INT64_MAX / radix_, "{} digits of radix {} do not fit into 63 bits", group_, radix_);
      numbers *= radix_;
    }
    width_ = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(numbers - 1)));
  }

  std::int64_t words_for(std::int64_t codes) const {
    return ((((codes + group_ - 1) / group_) * width_) + bits_of(word_) - 1) / bits_of(word_);
  }

  /// `bytes` must start out as zeros.
  void pack(std::span<const std::byte> codes, std::span<std::byte> bytes) const {
    for (std::int64_t first = 0, bit = 0; first < std::ssize(codes); first += group_, bit += width_) {
      Wide number = 0;
      for (std::int64_t i = std::min(first + group_, std::ssize(codes)) - 1; i >= first; --i) {
        const int code = std::to_integer<int>(codes[i]);
        if (code >= radix_) fail<InputError>("the code {} is not below the radix {}", code, radix_);
        number = (number * radix_) + code;
      }
      number <<= bit % 8;
      for (std::int64_t at = bit / 8; number != 0; ++at, number >>= 8) {
        bytes[at] |= static_cast<std::byte>(number & 255);
      }
    }
  }

  void unpack(std::span<const std::byte> bytes, std::span<std::byte> codes) const {
    for (std::int64_t first = 0, bit = 0; first < std::ssize(codes); first += group_, bit += width_) {
      Wide span = 0;
      for (std::int64_t at = (bit + width_ - 1) / 8; at >= bit / 8; --at) {
        span = (span << 8) | std::to_integer<int>(bytes[at]);
      }
      auto number = static_cast<std::int64_t>((span >> (bit % 8)) & ((Wide{1} << width_) - 1));
      for (std::int64_t i = first; i < std::min(first + group_, std::ssize(codes)); ++i, number /= radix_) {
        codes[i] = static_cast<std::byte>(number % radix_);
      }
    }
  }

 private:
  DType word_;
  std::int64_t radix_ = 0;
  std::int64_t group_ = 1;
  int width_ = 0;
};

using RowFunction = std::function<void(std::span<const std::byte>, std::span<std::byte>)>;

/// Turns each row of `x` along `axis` into one of `length` elements, which start out as zeros.
Value by_rows(std::string name, Value x, std::int64_t axis, DType dtype, std::int64_t length,
              const RowFunction& convert) {
  const Value rows = move_axis(x, axis, x.rank() - 1);
  const Shape outer = between(rows.shape(), 0, x.rank() - 1);
  const Type type{dtype, concatenated(outer, {length})};
  const auto run = [type, convert, count = static_cast<std::size_t>(element_count(outer))](const Tensors& in) {
    Tensor out = Tensor::zeros(type);
    for (std::size_t row = 0; row < count && out.size() > 0; ++row) {
      const std::size_t from = in[0].bytes() / count;
      const std::size_t to = out.bytes() / count;
      convert({in[0].data() + (row * from), from}, {out.data() + (row * to), to});
    }
    return Tensors{out};
  };
  return move_axis(on_host({.name = std::move(name), .types = {type}, .run = run}, {rows})[0], x.rank() - 1, axis);
}

Value packed(const Call& call) {
  const Packing packing(call, call.dtype("output_type"));
  const std::int64_t axis = call.axis(call[0].rank());
  return by_rows("pack", call[0], axis, call.dtype("output_type"), packing.words_for(call[0].shape()[axis]),
                 std::bind_front(&Packing::pack, packing));
}

Value unpacked_blocks(const Call& call) {
  const Packing packing(call, call[0].dtype());
  const std::int64_t axis = call.axis(call[0].rank());
  const std::int64_t count = element_count({call.known(1).item<std::int64_t>()});
  expect(packing.words_for(count) == call[0].shape()[axis], "{} codes take {} words, but axis {} of {} has {}", count,
         packing.words_for(count), axis, call[0].shape(), call[0].shape()[axis]);
  return by_rows("unpack", call[0], axis, DType::UInt8, count, std::bind_front(&Packing::unpack, packing));
}

Value dequantized_blocks(const Call& call) {
  const BlockFormat& format = block_format(call.string("format"));
  const Shape& shape = call.ints("shape");
  const DType dtype = call.dtype("output_dtype");
  expect(kFloats.has(dtype), "cannot dequantise to {}", dtype);
  const std::int64_t blocks = element_count(shape) / format.elements;
  expect(!shape.empty() && shape.back() % format.elements == 0, "the rows of {} are not made of blocks of {} elements",
         shape, format.elements);
  expect(call[0].shape() == Shape{blocks * format.bytes}, "{} takes {} bytes, but the input has the shape {}", shape,
         blocks * format.bytes, call[0].shape());
  const auto run = [&format, shape, blocks](const Tensors& in) {
    Tensor out = Tensor::empty({DType::Float32, shape});
    const std::uint8_t* block = in[0].values<std::uint8_t>().data();
    float* next = out.values<float>().data();
    for (std::int64_t done = 0; done < blocks; ++done, block += format.bytes) {
      for (int i = 0; i < format.elements; ++i) *next++ = format.element(Block(block), i);
    }
    return Tensors{out};
  };
  return cast(on_host({.name = "decode_blocks", .types = {{DType::Float32, shape}}, .run = run}, {call[0]})[0], dtype);
}

}  // namespace

void add_packing(OperatorRegistry& ops) {
  std::vector<AttributeRule> attributes{
      {"axis", -1}, allowed("bits", 0), allowed("radix", 0), allowed("group_size", 0)};
  ops.add("Unpack", since(29),
          {.inputs = {{"X", kWords}, setting("count")}, .attributes = attributes, .result = kCodes}, unpacked_blocks);
  attributes.push_back({"output_type", 2});
  ops.add("Pack", since(29), {.inputs = {{"X", kCodes}}, .attributes = attributes, .result_attribute = "output_type"},
          packed);
  ops.add("DequantizePacked", since(29),
          {.inputs = {{"x", kCodes}},
           .attributes = {required("format", ""), required("shape", Ints()), {"output_dtype", 1}},
           .result_attribute = "output_dtype",
           .note = "Not the seven iq1, iq2 and iq3 formats, which need GGML's codebooks"},
          dequantized_blocks);
}

}  // namespace intaglio
