#include <functional>

#include "cpu/kernels/tile.h"
#include "ir/op.h"

namespace intaglio::cpu {
namespace {

template <class Stored>
using LaneOf =
    std::conditional_t<std::is_class_v<Stored>, float,
                       std::conditional_t<std::is_integral_v<Stored> && sizeof(Stored) < 8, std::int64_t, Stored>>;

template <class Visitor>
TileFunction visit_lane(DType lane, const Visitor& visitor) {
  if (lane == DType::Float32) return visitor(float{});
  if (lane == DType::Float64) return visitor(double{});
  return lane == DType::Int64 ? visitor(std::int64_t{}) : visitor(std::uint64_t{});
}

template <class To, class From>
void convert_run(const From* from, std::int64_t from_stride, To* to, std::int64_t to_stride, std::int64_t count) {
  if (from_stride == 1 && to_stride == 1) {  // a loop that the compiler vectorises
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
  }
}

template <class Stored>
void load(const TileInstruction& in, const Tile& tile) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    convert_run(tile.at<Stored>(in.a) + (row * in.row_stride), in.column_stride,
                tile.at<LaneOf<Stored>>(in.out) + (row * tile.columns), 1, tile.columns);
  }
}

template <class Stored>
void store(const TileInstruction& in, const Tile& tile) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    convert_run(tile.at<LaneOf<Stored>>(in.a) + (row * tile.columns), 1,
                tile.at<Stored>(in.out) + (row * in.row_stride), in.column_stride, tile.columns);
  }
}

template <class Lane, class Out, class Function>
void map(const TileInstruction& in, const Tile& tile, const Function& function) {
  const Lane* a = tile.at<Lane>(in.a);
  const Lane* b = tile.at<Lane>(in.b);
  Out* out = tile.at<Out>(in.out);
  const std::int64_t a_step = in.a.step;
  const std::int64_t b_step = in.b.step;
  for (std::int64_t i = 0, size = tile.size(); i < size; ++i) {
    out[i] = convert<Out>(function(a[i * a_step], b[i * b_step]));
  }
}

template <class Lane, class To>
void cast(const TileInstruction& in, const Tile& tile) {
  map<Lane, LaneOf<To>>(in, tile, [](Lane x, Lane) { return convert<To>(x); });
}

template <class Lane>
void select(const TileInstruction& in, const Tile& tile) {
  for (std::int64_t i = 0; i < tile.size(); ++i) {
    const TileOperand chosen = tile.at<float>(in.a)[i * in.a.step] != 0 ? in.b : in.c;
    tile.at<Lane>(in.out)[i] = tile.at<Lane>(chosen)[i * chosen.step];
  }
}

template <class Lane, class Out, class Function>
void inlined(const TileInstruction& in, const Tile& tile) {
  map<Lane, Out>(in, tile, Function());
}

/// The op's own definition on one element. It serves whatever has no faster kernel.
template <class Lane>
Lane by_definition(const Op& op, bool is_real, Lane a, Lane b) {
  return is_real ? convert<Lane>(op.real(convert<double>(a), convert<double>(b)))
                 : convert<Lane>(op.integer(convert<Wide>(a), convert<Wide>(b)));
}

template <class Lane, bool kIsReal>
void defined(const TileInstruction& in, const Tile& tile) {
  map<Lane, Lane>(in, tile, [&](Lane a, Lane b) { return by_definition(*in.op, kIsReal, a, b); });
}

template <class Lane>
void reduce(const TileInstruction& in, const Tile& tile) {
  const Lane* next = tile.at<Lane>(in.a);
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    for (std::int64_t column = 0; column < tile.columns; ++column) {
      Lane& total = tile.at<Lane>(in.out)[(row * in.row_stride) + (column * in.column_stride)];
      total = by_definition(*in.op, std::is_floating_point_v<Lane>, total, *next++);
    }
  }
}

}  // namespace

DType lane_type(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) { return dtype_of<LaneOf<T>>(); });
}

TileFunction scalar_load(DType stored) {
  return visit_dtype(stored, []<class T>(T) -> TileFunction { return load<T>; });
}

TileFunction scalar_store(DType stored) {
  return visit_dtype(stored, []<class T>(T) -> TileFunction { return store<T>; });
}

TileFunction scalar_cast(DType lane, DType to) {
  return visit_lane(lane, [to]<class Lane>(Lane) {
    return visit_dtype(to, []<class To>(To) -> TileFunction { return cast<Lane, To>; });
  });
}

TileFunction scalar_elementwise(const Op& op, DType operands) {
  return visit_lane(lane_type(operands), [&]<class Lane>(Lane) -> TileFunction {
    // Unsigned arithmetic wraps, and gives the same bits as signed.
    using Ring = std::conditional_t<std::is_integral_v<Lane>, std::uint64_t, Lane>;
    if (&op == &op::Add) return inlined<Ring, Ring, std::plus<>>;
    if (&op == &op::Sub) return inlined<Ring, Ring, std::minus<>>;
    if (&op == &op::Mul) return inlined<Ring, Ring, std::multiplies<>>;
    if (&op == &op::Equal) return inlined<Lane, float, std::equal_to<>>;
    if (&op == &op::Less) return inlined<Lane, float, std::less<>>;
    if (&op == &op::LessEqual) return inlined<Lane, float, std::less_equal<>>;
    if (&op == &op::Select) return select<Lane>;
    if (&op == &op::Copy) return cast<Lane, Lane>;
    return is_float(operands) ? defined<Lane, std::is_floating_point_v<Lane>> : defined<Lane, false>;
  });
}

TileFunction scalar_reduction(DType lane) {
  return visit_lane(lane, []<class Lane>(Lane) -> TileFunction { return reduce<Lane>; });
}

}  // namespace intaglio::cpu
