// Cuts a product into tasks for the threads, and each task into blocks for the caches.
#include "cpu/kernels/product.h"

#include "base/element.h"
#include "base/memory.h"
#include "cpu/product_shape.h"

namespace intaglio::cpu {
namespace {

// A block of B, depth x columns, stays in the second-level cache while the rows of A pass by it.
constexpr std::int64_t kBlockDepth = 320;
constexpr std::int64_t kBlockColumns = 256;
/// A multiple of every tile's height.
constexpr std::int64_t kBlockRows = 48;
constexpr std::int64_t kMostTaskRows = 2048;
constexpr std::int64_t kLeastTaskWork = 1 << 17;
constexpr std::int64_t kTasksForEachThread = 4;

/// An index range, cut into nearly equal pieces.
struct Cut {
  Cut() = default;
  Cut(std::int64_t whole, std::int64_t pieces, std::int64_t multiple)
      : total(whole), piece(round_up(ceil_div(whole, pieces), multiple)), count(ceil_div(whole, piece)) {}

  std::int64_t begin(std::int64_t i) const { return i * piece; }
  std::int64_t end(std::int64_t i) const { return std::min(total, (i + 1) * piece); }

  std::int64_t total = 1, piece = 1, count = 1;
};

enum class Packing : std::uint8_t {
  None,    ///< B is used where it lies.
  InTask,  ///< Each task packs the blocks that it needs, just before it needs them.
  Ahead,   ///< Several tasks need each block, so all of B is packed first.
};

class FloatProduct {
 public:
  FloatProduct(ProductShape shape, const Machine& machine)
      : shape_(std::move(shape)), kernels_(product_kernels(machine.target)) {
    const std::int64_t batch = shape_.batch.size();
    const std::int64_t m = shape_.rows.size();
    const std::int64_t n = shape_.columns.size();
    const std::int64_t k = shape_.depth.size();
    const std::int64_t width = kernels_.panel_width;
    const double work = static_cast<double>(batch * m * n) * static_cast<double>(k);
    const std::int64_t most_tasks = machine.threads == 1 ? 1 : kTasksForEachThread * machine.threads;
    const auto wanted =
        static_cast<std::int64_t>(std::clamp<double>(work / kLeastTaskWork, 1, static_cast<double>(most_tasks)));

    blocks_ = {k, ceil_div(k, kBlockDepth), 16};
    rows_ = {m, ceil_div(m, kMostTaskRows), kBlockRows};
    columns_ = {n, ceil_div(n, kBlockColumns), width};
    depth_ = {blocks_.count, 1, 1};
    // Cutting the depth costs a result for each piece, so it is for products with small results, such as a filter's
    // gradient. Narrower columns cost more passes over A, and more rows a shared copy of B.
    const auto missing = [&] { return ceil_div(wanted, tasks()); };
    if (m * n * missing() * 4 <= k * (m + n)) depth_ = {blocks_.count, missing(), 1};
    if (m <= 4 * n) columns_ = {n, columns_.count * missing(), width};
    rows_ = {m, rows_.count * missing(), kBlockRows};

    const std::optional<std::int64_t> b_stride = shape_.depth.even_stride(kB);
    const bool is_usable = b_stride && shape_.columns.even_stride(kB) == 1 && n % kernels_.lanes == 0;
    const bool needs_no_packing = is_usable && (std::abs(*b_stride) <= width || m <= 16);
    packing_ = needs_no_packing ? Packing::None : rows_.count > 1 ? Packing::Ahead : Packing::InTask;
    b_stride_ = b_stride.value_or(0);
    packed_columns_ = round_up(n, kernels_.lanes);
    result_size_ = batch * m * n;
    parts_size_ = round_up((depth_.count - 1) * result_size_, 16);
    packed_size_ = packing_ == Packing::Ahead    ? batch * k * packed_columns_
                   : packing_ == Packing::InTask ? machine.threads * blocks_.piece * columns_.piece
                                                 : 0;
  }

  std::size_t scratch_bytes() const { return (parts_size_ + packed_size_) * sizeof(float); }

  void operator()(const Frame& frame) const {
    if (packing_ == Packing::Ahead) pack_ahead(frame);
    frame.pool.for_each(tasks(), [&](std::int64_t task, int thread) { run_task(frame, task, thread); });
    if (depth_.count == 1) return;
    for_stretches(frame.pool, result_size_, round_up(kGrain / depth_.count, 16),
                  [&](std::int64_t begin, std::int64_t end) {
                    kernels_.add_parts(parts(frame) + begin, depth_.count - 1, result_size_,
                                       frame.at<float>(shape_.addresses[kC]) + begin, end - begin);
                  });
  }

 private:
  std::int64_t tasks() const { return shape_.batch.size() * depth_.count * rows_.count * columns_.count; }
  static float* parts(const Frame& frame) { return reinterpret_cast<float*>(frame.scratch); }
  float* packed(const Frame& frame) const { return parts(frame) + parts_size_; }
  std::int64_t depth_of(std::int64_t block) const { return blocks_.end(block) - blocks_.begin(block); }

  const float* operand(const Frame& frame, Side side, std::int64_t batch) const {
    return frame.at<float>(shape_.addresses[side]) + shape_.batch.offset(side, batch);
  }

  /// Where a block lies among all of B's.
  float* packed_ahead(const Frame& frame, std::int64_t batch, std::int64_t block, std::int64_t column) const {
    return packed(frame) + (((batch * blocks_.total) + blocks_.begin(block)) * packed_columns_) +
           (column * depth_of(block));
  }

  /// Packs a block as panels, one after the other.
  void pack_block(const float* b, std::int64_t block, std::int64_t piece, float* panels) const {
    std::array<std::int64_t, kBlockDepth> depth_table;
    std::array<std::int64_t, kBlockColumns> column_table;
    const Offsets depth = shape_.depth.offsets(kB, blocks_.begin(block), std::span(depth_table).first(depth_of(block)));
    const std::int64_t count = columns_.end(piece) - columns_.begin(piece);
    const Offsets columns = shape_.columns.offsets(kB, columns_.begin(piece), std::span(column_table).first(count));
    for (std::int64_t j = 0; j < count; j += kernels_.panel_width) {
      const std::int64_t width = std::min(kernels_.panel_width, count - j);
      kernels_.pack(b, depth, columns.subspan(j, width), panels + (j * std::ssize(depth)),
                    round_up(width, kernels_.lanes));
    }
  }

  void pack_ahead(const Frame& frame) const {
    frame.pool.for_each(shape_.batch.size() * blocks_.count * columns_.count, [&](std::int64_t task, int) {
      const std::int64_t piece = task % columns_.count;
      const std::int64_t block = task / columns_.count % blocks_.count;
      const std::int64_t batch = task / columns_.count / blocks_.count;
      pack_block(operand(frame, kB, batch), block, piece, packed_ahead(frame, batch, block, columns_.begin(piece)));
    });
  }

  struct Task {
    std::int64_t batch, part, rows, columns;
  };

  void run_task(const Frame& frame, std::int64_t number, int thread) const {
    const auto digit = [&](std::int64_t base) { return std::exchange(number, number / base) % base; };
    Task task{};
    task.columns = digit(columns_.count);
    task.rows = digit(rows_.count);
    task.part = digit(depth_.count);
    task.batch = number;
    const float* b = operand(frame, kB, task.batch);
    const std::int64_t first_column = columns_.begin(task.columns);
    for (std::int64_t block = depth_.begin(task.part); block < depth_.end(task.part); ++block) {
      if (packing_ == Packing::None) {
        multiply_block(frame, task, block, b + (blocks_.begin(block) * b_stride_) + first_column);
      } else if (packing_ == Packing::Ahead) {
        multiply_block(frame, task, block, packed_ahead(frame, task.batch, block, first_column));
      } else {
        float* panels = packed(frame) + (thread * blocks_.piece * columns_.piece);
        pack_block(b, block, task.columns, panels);
        multiply_block(frame, task, block, panels);
      }
    }
  }

  void multiply_block(const Frame& frame, const Task& task, std::int64_t block, const float* b) const {
    std::array<std::int64_t, kBlockDepth> depth_table;
    std::array<std::int64_t, kBlockRows> a_table;
    std::array<std::int64_t, kBlockRows> c_table;
    const Offsets depth = shape_.depth.offsets(kA, blocks_.begin(block), std::span(depth_table).first(depth_of(block)));
    const std::int64_t first_column = columns_.begin(task.columns);
    const std::int64_t columns = columns_.end(task.columns) - first_column;
    const float* a = operand(frame, kA, task.batch);
    float* c =
        (task.part == 0 ? frame.at<float>(shape_.addresses[kC]) : parts(frame) + ((task.part - 1) * result_size_)) +
        shape_.batch.offset(kC, task.batch) + first_column;
    const auto multiply = shape_.is_channelwise ? kernels_.multiply_channelwise : kernels_.multiply;
    const bool is_packed = packing_ != Packing::None;

    for (std::int64_t row = rows_.begin(task.rows); row < rows_.end(task.rows); row += kBlockRows) {
      const std::int64_t height = std::min(kBlockRows, rows_.end(task.rows) - row);
      const Offsets a_rows = shape_.rows.offsets(kA, row, std::span(a_table).first(height));
      shape_.rows.offsets(kC, row, std::span(c_table).first(height));
      for (std::int64_t j = 0; j < columns; j += kernels_.panel_width) {
        const std::int64_t width = std::min(kernels_.panel_width, columns - j);
        multiply({.a = shape_.is_channelwise ? a + first_column + j : a,
                  .a_rows = a_rows,
                  .a_depth = depth,
                  .b = b + (is_packed ? j * std::ssize(depth) : j),
                  .b_stride = is_packed ? round_up(width, kernels_.lanes) : b_stride_,
                  .c = c + j,
                  .c_rows = c_table.data(),
                  .columns = width,
                  .accumulates = block != depth_.begin(task.part)});
      }
    }
  }

  ProductShape shape_;
  const ProductKernels& kernels_;
  Cut blocks_;                  // of the depth
  Cut rows_, columns_, depth_;  // into tasks; the depth counts in blocks
  Packing packing_ = Packing::None;
  std::int64_t b_stride_ = 0;
  std::int64_t packed_columns_ = 0;
  std::int64_t result_size_ = 0;
  std::int64_t parts_size_ = 0;
  std::int64_t packed_size_ = 0;
};

/// For float64 and the integers, which models rarely multiply.
template <class T>
void plain_product(const ProductShape& shape, const Offsets a_depth, const Offsets b_depth, const Offsets b_columns,
                   const Frame& frame) {
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  const std::int64_t rows = shape.rows.size();
  const std::int64_t grain = 1 + (kGrain / std::ssize(a_depth) / std::ssize(b_columns));
  for_stretches(frame.pool, shape.batch.size() * rows, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto start = [&](Side side) {
        return frame.at<T>(shape.addresses[side]) + shape.batch.offset(side, i / rows) +
               shape.rows.offset(side, i % rows);
      };
      const std::array starts{start(kA), start(kB), start(kC)};
      for (std::int64_t j = 0; j < std::ssize(b_columns); ++j) {
        const T* a = starts[kA] + (shape.is_channelwise ? j : 0);
        const T* b = starts[kB] + b_columns[j];
        Sum sum = 0;
        for (std::size_t k = 0; k < a_depth.size(); ++k) {
          sum += convert<Sum>(a[a_depth[k]]) * convert<Sum>(b[b_depth[k]]);
        }
        starts[kC][j] = convert<T>(sum);
      }
    }
  });
}

Ints all_offsets(const AxisGroup& group, Side side) {
  Ints offsets(group.size());
  group.offsets(side, 0, offsets);
  return offsets;
}

}  // namespace

Kernel compile_product(const Step& step, const Machine& machine) {
  const ProductShape shape(step);
  const Type& type = step.node->type();
  if (shape.depth.size() == 0) {
    return {[c = shape.addresses[kC], bytes = type.bytes()](const Frame& frame) {
      std::fill_n(frame.at(c), bytes, std::byte{0});
    }};
  }
  if (type.dtype == DType::Float32) {
    const FloatProduct product(shape, machine);
    return {product, product.scratch_bytes()};
  }
  return {[run = visit_common_dtype(type.dtype, []<class T>(T) { return &plain_product<T>; }), shape,
           a_depth = all_offsets(shape.depth, kA), b_depth = all_offsets(shape.depth, kB),
           b_columns = all_offsets(shape.columns, kB)](const Frame& frame) {
    run(shape, a_depth, b_depth, b_columns, frame);
  }};
}

}  // namespace intaglio::cpu
