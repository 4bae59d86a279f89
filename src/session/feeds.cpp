#include "session/feeds.h"

#include "base/text.h"
#include "model/values.h"

namespace intaglio {
namespace {

/// Whether the sizes from `first_axis` on are as declared.
bool fits(const Shape& shape, const Dimensions& declared, std::size_t first_axis) {
  if (shape.size() != declared.size()) return false;
  for (std::size_t axis = first_axis; axis < shape.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&declared[axis]);
    if (size && *size != shape[axis]) return false;
  }
  return true;
}

}  // namespace

std::string fed_as(const ValueInfo& input, const Tensor& feed) {
  return text("Input {} was fed as {}; the model declares {}.", quote(input.name), feed.shape(),
              input.shape ? proto::to_text(*input.shape) : "no shape");
}

void check_feed(const ValueInfo& declared, DType dtype, const Tensor& feed, bool any_batch) {
  if (declared.is_optional && feed.dtype() == DType::None) return;
  if ((dtype != DType::Undefined && dtype != feed.dtype()) || feed.dtype() == DType::Maps) {
    fail<InputError>("Input {} was fed as {}; the model declares {}.", quote(declared.name), feed.dtype(), dtype);
  }
  for (const Tensor& item : feed.items()) {
    const DType wanted = declared.item_dtype == DType::Undefined ? feed.items()[0].dtype() : declared.item_dtype;
    if (item.dtype() == wanted && is_supported(wanted)) continue;
    fail<InputError>("Input {} was fed with an item of {}; it is a sequence of {}.", quote(declared.name), item.dtype(),
                     wanted);
  }
  if (declared.shape && !fits(feed.shape(), *declared.shape, any_batch ? 1 : 0)) {
    throw InputError(fed_as(declared, feed));
  }
}

}  // namespace intaglio
