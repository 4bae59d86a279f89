// The product for any strides and types, for what cuBLASLt cannot take. It uses no tensor cores.
#include "base/memory.h"
#include "cuda/kernel_primitives.h"
#include "cuda/kernel_region.h"
#include "cuda/kernel_values.h"
#include "cuda/kernel_walk.h"
#include "ir/fused.h"
#include "ir/matmul.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

constexpr std::int64_t kProductTile = 64;
constexpr std::int64_t kProductDepth = 16;

/// A product with few rows or columns reuses little, so it is a sum of element-wise products.
void generate_thin_product(Job& job, const Step& step, const std::vector<ProductAxis>& axes) {
  std::array accesses{step.inputs[0], step.inputs[1], step.outputs[0]};
  for (std::size_t side = 0; side < accesses.size(); ++side) {
    Layout& layout = accesses[side].layout = {{}, {}, accesses[side].layout.offset};
    for (const ProductAxis& axis : axes) {
      layout.shape.push_back(side < 2 || axis.occurs[2] ? axis.size : 1);
      layout.strides.push_back(axis.strides[side]);
    }
  }
  const Shape& shape = accesses[0].layout.shape;
  RegionBuilder r(shape);
  const auto factor = [&](std::size_t side) { return r.cast(r.read(accesses[side]), lane_of(accesses[side].dtype)); };
  const int left = factor(0);
  r.write(r.reduce(op::ReduceSum, r.apply(op::Mul, left, factor(1)), axes_lacking(accesses[2].layout.shape, shape)),
          accesses[2]);
  generate_region(job, std::move(r).finish());
}

/// Copies the next slice of a factor to shared memory, with neighbouring threads along its shortest stride.
void write_tile_load(Code& code, std::size_t side, const Walk& own, const Offsets& across, const Walk& depth,
                     const Offsets& along) {
  const bool is_deep = std::abs(depth.step(side)) < std::abs(own.step(side));
  code.line(R"(
UNROLL for (int j = 0; j < 4; ++j) {{
const int cell = threadIdx.x + 256 * j, x = cell {1}, z = cell {2};
const I {3} = least({3}_start + x, {3}_count - 1), k = least(k_start + z, k_count - 1);
{4}
{5}
const T value = (T)get(p{0} + ({6}) + ({7}));
tiles[{0}][z][x] = k_start + z < k_count ? value : 0;
}})",
            side, is_deep ? "/ 16" : "% 64", is_deep ? "% 16" : "/ 64", side == 0 ? "m" : "n", across.declarations,
            along.declarations, across.of[side], along.of[side]);
}

/// A block makes 64 by 64 results, and each of its threads 4 by 4.
void generate_tiled_product(Job& job, const Step& step, const std::array<Walk, 4>& walks) {
  const auto& [depth, rows, columns, batch] = walks;
  const std::int64_t down = ceil_div(rows.count(), kProductTile);
  const std::int64_t across = ceil_div(columns.count(), kProductTile);
  const std::int64_t tiles = batch.count() * down * across;
  const std::int64_t splits = std::max<std::int64_t>(
      1, std::min(4 * job.setting.multiprocessors / tiles, depth.count() / (16 * kProductDepth)));
  const Access& result = step.outputs[0];
  const DType lane = lane_of(result.dtype);
  const Access target = splits == 1 ? result : job.scratch(lane, {splits, element_count(result.layout.shape)});

  Code code(job);
  code.line("using T = {};\nusing Result = {};", lane_type(lane), stored_type(target.dtype));
  code.input("a", step.inputs[0]);
  code.input("b", step.inputs[1]);
  code.output("c", target);
  code.number("m_count", rows.count());
  code.number("n_count", columns.count());
  code.number("k_count", depth.count());
  code.number("splits", splits);
  code.write("const I q = block;");
  code.write(coordinates(code, "q", {splits, batch.count(), down, across}));
  code.write("const I split = q0, g = q1, m_start = 64 * q2, n_start = 64 * q3;");
  const Offsets of_batch = batch.offsets(code, "g");
  const Offsets of_row = rows.offsets(code, "m");
  const Offsets of_column = columns.offsets(code, "n");
  const Offsets of_depth = depth.offsets(code, "k");
  code.write(of_batch.declarations);
  code.line("const auto p0 = a + ({}), p1 = b + ({});", of_batch.of[0], of_batch.of[1]);
  code.write(R"(
__shared__ Pack<T, 4> packs[2][16][17];
const auto tiles = (T(*)[16][68])packs;
const int row = threadIdx.x / 16, column = threadIdx.x % 16;
T sums[4][4] = {};
for (I k_start = 16 * split; k_start < k_count; k_start += 16 * splits) {)");
  write_tile_load(code, 0, rows, of_row, depth, of_depth);
  write_tile_load(code, 1, columns, of_column, depth, of_depth);
  code.write(R"(
__syncthreads();
UNROLL for (int z = 0; z < 16; ++z) {
const Pack<T, 4> left = packs[0][z][row], right = packs[1][z][column];
UNROLL for (int j = 0; j < 16; ++j) {
sums[j / 4][j % 4] = multiply_add(left.at[j / 4], right.at[j % 4], sums[j / 4][j % 4]);
}
}
__syncthreads();
}
UNROLL for (int j = 0; j < 16; ++j) {
const I m = m_start + 4 * row + j / 4, n = n_start + 4 * column + j % 4;
if (m >= m_count || n >= n_count) continue;)");
  code.write(of_row.declarations);
  code.write(of_column.declarations);
  code.line("put((Result)sums[j / 4][j % 4], c + split * {} + ({}) + ({}) + ({}));\n}}",
            code.index(element_count(result.layout.shape)), of_batch.of[2], of_row.of[2], of_column.of[2]);
  code.launch(splits * tiles);
  if (splits == 1) return;

  RegionBuilder sum(target.layout.shape);
  Access flat = result;
  flat.layout = {{1, target.layout.shape[1]}, {0, 1}, result.layout.offset};
  sum.write(sum.reduce(op::ReduceSum, sum.read(target), 1), flat);
  generate_region(job, std::move(sum).finish());
}

}  // namespace

void generate_product(Job& job, const Step& step) {
  constexpr std::int64_t kFewest = 16;
  std::vector<ProductAxis> axes = product_axes(Equation::parse(step.node->attributes.string("equation")),
                                               step.inputs[0].layout, step.inputs[1].layout);
  std::erase_if(axes, [](const ProductAxis& axis) { return axis.size == 1; });
  std::array walks{Walk(3), Walk(3), Walk(3), Walk(3)};
  for (const auto& [size, strides, occurs] : axes) {
    walks[!occurs[2] ? 0 : !occurs[1] ? 1 : !occurs[0] ? 2 : 3].add(size, {strides.begin(), strides.end()});
  }
  if (walks[0].count() == 0) {
    RegionBuilder zeros(step.outputs[0].layout.shape);
    zeros.write(zeros.number(step.outputs[0].dtype, 0), step.outputs[0]);
    generate_region(job, std::move(zeros).finish());
  } else if (walks[0].count() == 1 || std::min(walks[1].count(), walks[2].count()) < kFewest) {
    generate_thin_product(job, step, axes);
  } else {
    generate_tiled_product(job, step, walks);
  }
}

void generate_product_with_terms(Job& job, const Step& step) {
  const Access& result = step.outputs[0];
  const Shape& shape = result.layout.shape;
  // The result may lie over the addend.
  const Access product = job.scratch(lane_of(result.dtype), shape);
  generate_product(job, {.node = step.node, .inputs = step.inputs, .outputs = {product}});
  RegionBuilder r(shape);
  int sum = r.read(product);
  const auto add = [&](const Access& term) { sum = r.apply(op::Add, sum, r.cast(r.read(term), product.dtype)); };
  if (Access bias = step.inputs[2]; !is_left_out(*step.node, 2)) {
    bias.layout = {shape, concatenated(Ints(shape.size() - 1), bias.layout.strides), bias.layout.offset};
    add(bias);
  }
  if (!is_left_out(*step.node, 3)) add(step.inputs[3]);
  r.write(sum, result);
  generate_region(job, std::move(r).finish());
}

}  // namespace intaglio::cuda
