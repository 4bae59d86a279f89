#include "data/images.h"

#include "import/ops/families.h"

namespace intaglio {
namespace {

/// The luma of ITU-R BT.601, in the fixed point of libjpeg and Pillow.
Value grayscale(Value rgb) {
  const Value weights = rgb.graph().constant({{3}, std::vector<std::int32_t>{19595, 38470, 7471}});
  return cast((sum(cast(rgb, DType::Int32) * weights, {2}) + 32768) / 65536, DType::UInt8);
}

Value decoded_image(const Call& call) {
  const std::string& format = call.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  const Value rgb = call.computed({call[0]}, [](const Tensors& in) {
    const std::optional<Tensor> image = decode_image({reinterpret_cast<const char*>(in[0].data()), in[0].bytes()});
    return Tensors{image.value_or(Tensor::zeros({DType::UInt8, {0, 0, 3}}))};
  })[0];
  return format == "RGB" ? rgb : format == "BGR" ? flip(rgb, {2}) : grayscale(rgb);
}

}  // namespace

void add_images(OperatorRegistry& ops) {
  ops.add(
      "ImageDecoder", since(20),
      {.inputs = {{"encoded_stream", one_of(DType::UInt8)}},
       .attributes = {{"pixel_format", "RGB"}},
       .note = text("JPEG, PNG, BMP and PNM, of up to {} pixels. JPEG 2000, TIFF and WebP are refused.", kMostPixels)},
      decoded_image);
}

}  // namespace intaglio
