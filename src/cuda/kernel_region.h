// Regions as the generator takes them, which can say more than the planner's:
// - A reduction has its axes as its `number`, and other instructions may read it as if it were broadcast.
// - An access may have size 1 along an axis. Such an output is made only from reductions and from such inputs.
// - `op::Parameter` is the element's index among the axes in its `number`.
// - `op::Random` has the key, the stream and the counter as its operands.
// - `op::Concat` lays a value before a list of further parts, along the axis in its `number`; see `with_concat`.
#pragma once

#include <optional>

#include "cuda/kernel_code.h"

namespace intaglio::cuda {

/// A bit for each axis. Those of size 1 are never set.
using Axes = std::uint64_t;

inline bool has_axis(Axes axes, std::size_t axis) { return ((axes >> axis) & 1U) != 0; }
inline Axes axes_of(const Region::Instruction& instruction) { return static_cast<Axes>(instruction.number); }
/// The axes along which `part` is smaller.
Axes axes_lacking(const Shape& part, const Shape& whole);
inline Axes all_axes(const Shape& shape) { return axes_lacking(Shape(shape.size(), 1), shape); }
/// With size 1 along these axes.
Shape reduced_along(Shape shape, Axes axes);
bool is_reduction(const Region::Instruction& instruction);
bool only_copies(const Region& region);
/// The instructions that one reads.
std::span<const int> operands_of(const Region::Instruction& instruction);
/// The different sets of axes along which a region reduces.
std::vector<Axes> reduced_axes(const Step& step);

/// A thread keeps its share of a row in registers if the row has at most so many elements.
inline constexpr std::int64_t kLongestHeldRow = 4096;
/// Whether the axes are the last ones.
bool are_rows(Axes axes, const Shape& shape);
/// The rows' axes, if there are two sets, and one kernel can reduce both along those rows and down their columns.
std::optional<Axes> rows_with_columns(const std::vector<Axes>& sets, const Shape& shape);
/// Two sets of axes, of which the first lies within the second and leaves few totals.
std::optional<std::pair<Axes, Axes>> nested_axes(const std::vector<Axes>& sets, const Shape& shape);

/// Equal instructions become one.
class RegionBuilder {
 public:
  explicit RegionBuilder(Shape shape) : step_{.region = {.shape = std::move(shape)}} {}

  int add(const Region::Instruction& instruction);
  /// An element-wise op that has the type of its last operand, unless it compares.
  int apply(const Op& op, int a, int b = kNone, int c = kNone);
  int read(const Access& access);
  int number(DType dtype, double value);
  int cast(int value, DType dtype);
  int reduce(const Op& op, int value, Axes axes);
  int position(DType dtype, Axes axes);
  /// Copies an instruction of another region, with all that it needs. `copies` has an entry for each, or `kNone`.
  int copy(const Step& from, int value, std::vector<int>& copies);
  /// Casts the value if the access has another type.
  void write(int value, Access access);

  Step finish() && { return std::move(step_); }

 private:
  Step step_;
};

/// A step as such a region. It is one of the planner's, or has a node for which `is_region` holds. Such a node's
/// accesses may have other floating-point types than it has itself.
Step as_region(const Step& step);
bool is_region(const Node& node);
/// A region with only the outputs that `keeps` picks, and only what they need.
Step pruned(const Step& step, const std::function<bool(const Access&)>& keeps);

void generate_region(Job& job, const Step& region);
void generate_copy(Job& job, Access from, Access to);

}  // namespace intaglio::cuda
