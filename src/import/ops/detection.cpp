// Operators on boxes in an image.
#include "import/ops/sampling.h"
#include "ir/indexing.h"

namespace intaglio {
namespace {

/// How the regions of interest are cut into bins along one axis, and how each bin is sampled.
struct Bins {
  /// The columns of `rois` are the near and the far corner, each as x and y.
  Bins(const Call& call, Value rois, std::int64_t axis)
      : count(call.integer(axis == 0 ? "output_height" : "output_width")), pixels(call[0].shape()[axis + 2]) {
    expect(count > 0, "an output size of {} is not positive", count);
    const bool is_centred =
        call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const auto corner = [&](std::int64_t column) {
      return with_axis(slice_axis(rois, 1, column, 1), 2) * call.real("spatial_scale") - (is_centred ? 0.5 : 0);
    };
    const Value extent = corner(3 - axis) - corner(1 - axis);
    width = (is_centred ? extent : select(extent < 1, 1, extent)) / static_cast<double>(count);
    starts = corner(1 - axis) + iota(call.graph(), rois.dtype(), {1, count, count}, axis + 1) * width;
    const std::int64_t ratio = call.integer("sampling_ratio");
    samples = ratio > 0 ? full_like(width, static_cast<double>(ratio)) : select(width > 0, apply(op::Ceil, {width}), 0);
    most_samples = ratio > 0 ? ratio : call.known(reduce_max(samples, {0})).item<std::int64_t>();
  }

  /// The taps of one sample in each of the bins, which form the given shape.
  Taps taps(Value sample, const Shape& shape) const {
    const Value position = starts + (sample + 0.5) * width / maximum(samples, 1);
    const Value points = reshape(broadcast(position, shape), {1, element_count(shape), 1});
    // Up to one pixel outside the image, a sample reads the border.
    const Taps near = linear_taps(clamped(points, pixels));
    return {select((points >= -1) & (points <= static_cast<double>(pixels)), near.pixels, -1), near.weights};
  }

  std::int64_t count, pixels, most_samples;
  Value starts, width, samples;
};

/// A loop takes one sample from every bin in each trip, so memory does not grow with the number of samples.
Value aligned_regions(const Call& call) {
  expect(call[0].rank() == 4 && call[2].rank() == 1 && call[1].shape() == Shape{call[2].size(), 4},
         "cannot take regions {} with batch indices {} from {}", call[1].shape(), call[2].shape(), call[0].shape());
  expect(call.integer("sampling_ratio") >= 0, "the sampling_ratio must not be negative");
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  Graph& graph = call.graph();
  const Value images = widen(channels_last(call[0]));
  const Shape bins{call[2].size(), call.integer("output_height"), call.integer("output_width")};
  const Type type{images.dtype(), concatenated(bins, {images.shape().back()})};
  if (element_count(type.shape) == 0) return channels_second(graph.full({call[0].dtype(), type.shape}, 0));

  const Bins rows(call, widen(call[1]), 0);
  const Bins columns(call, widen(call[1]), 1);
  const Shape grid{std::max<std::int64_t>(rows.most_samples, 1), std::max<std::int64_t>(columns.most_samples, 1)};
  const std::int64_t trips = element_count(grid);
  const auto numbers = [&](std::int64_t axis) {
    return reshape(broadcast(iota(graph, type.dtype, grid, axis), grid), {trips});
  };
  // The batch is read as one more axis of a single image.
  const Value batch = cast(checked_range(call[2], images.shape()[0] - 1, "batch index"), type.dtype);
  const Taps image =
      nearest_tap(reshape(broadcast(reshape(batch, {bins[0], 1, 1}), bins), {1, element_count(bins), 1}));

  const Trip start{{graph.full(type, averages ? 0 : -INFINITY)}, {numbers(0), numbers(1)}};
  const Value pooled = scan(graph, start, {trips}, [&](const Trip& trip) {
                         const Value row = trip.stacked[0];
                         const Value column = trip.stacked[1];
                         const Value terms = weighted_pixels(with_axis(images, 0),
                                                             {image, rows.taps(row, bins), columns.taps(column, bins)});
                         const Value sample = reshape(averages ? sum(terms, {2}) : reduce_max(terms, {2}), type.shape);
                         const Value so_far = trip.carried[0];
                         const Value is_taken = with_axis((row < rows.samples) & (column < columns.samples), 3);
                         return Trip{{select(is_taken, averages ? so_far + sample : maximum(so_far, sample), so_far)}};
                       }).carried[0];
  const Value samples = with_axis(rows.samples * columns.samples, 3);
  return channels_second(
      cast(averages ? pooled / maximum(samples, 1) : select(samples > 0, pooled, 0), call[0].dtype()));
}

/// The pixels [first, second) of a bin, for a region from `near` to `far` on an axis of `size` pixels.
std::pair<std::int64_t, std::int64_t> bin_of(float near, float far, std::int64_t bin, std::int64_t bins,
                                             std::int64_t size) {
  const float width = std::max(std::round(far) - std::round(near) + 1, 1.0F) / static_cast<float>(bins);
  const auto pixel = [&](float offset) {
    return std::clamp(convert<std::int64_t>(std::round(near) + offset), {}, size);
  };
  return {pixel(std::floor(static_cast<float>(bin) * width)), pixel(std::ceil(static_cast<float>(bin + 1) * width))};
}

/// The position in the flattened `x` of each bin's greatest pixel. That of an empty bin is just past the end.
Tensor greatest_in_bins(const Tensor& x, const Tensor& rois, const Shape& shape, float scale) {
  const std::vector<double> pixels = x.to_vector<double>();
  const std::vector<float> numbers = rois.to_vector<float>();
  const std::int64_t height = x.shape()[2];
  const std::int64_t width = x.shape()[3];
  Ints winners(element_count(shape), x.size());
  for (std::int64_t i = 0; i < std::ssize(winners); ++i) {
    const std::int64_t plane = i / (shape[2] * shape[3]);
    const float* roi = &numbers[plane / shape[1] * 5];
    const auto batch = convert<std::int64_t>(roi[0]);
    if (batch < 0 || batch >= x.shape()[0]) {
      fail<InputError>("the batch index {} is not between 0 and {}", batch, x.shape()[0] - 1);
    }
    const auto [top, bottom] = bin_of(roi[2] * scale, roi[4] * scale, i / shape[3] % shape[2], shape[2], height);
    const auto [left, right] = bin_of(roi[1] * scale, roi[3] * scale, i % shape[3], shape[3], width);
    for (std::int64_t row = top; row < bottom; ++row) {
      const std::int64_t line = ((((batch * shape[1]) + (plane % shape[1])) * height) + row) * width;
      for (std::int64_t at = line + left; at < line + right; ++at) {
        if (winners[i] == x.size() || pixels[at] > pixels[winners[i]] || std::isnan(pixels[at])) winners[i] = at;
      }
    }
  }
  return {shape, winners};
}

Value pooled_regions(const Call& call) {
  const Value x = call[0];
  const Ints& bins = call.ints("pooled_shape");
  expect(x.rank() == 4 && call[1].rank() == 2 && call[1].shape()[1] == 5 && bins.size() == 2 && element_count(bins) > 0,
         "cannot pool regions {} of {} to {}", call[1].shape(), x.shape(), bins);
  const Shape shape = concatenated({call[1].shape()[0], x.shape()[1]}, bins);
  const auto run = [shape, scale = static_cast<float>(call.real("spatial_scale"))](const Tensors& in) {
    return Tensors{greatest_in_bins(in[0], in[1], shape, scale)};
  };
  const Value winners =
      on_host({.name = "greatest_in_bins", .types = {{DType::Int64, shape}}, .run = run}, {x, call[1]})[0];
  return take(pad(reshape(x, {x.size()}), scalar_like(x, 0), {0}, {1}), winners, 0);
}

struct Box {
  /// From two opposite corners, or from the centre and the size.
  Box(const float* numbers, bool is_centred) {
    for (const int axis : {0, 1}) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      low[axis] = is_centred ? first - (second / 2) : std::min(first, second);
      high[axis] = is_centred ? first + (second / 2) : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float intersection_over_union(const Box& other) const {
    float shared = 1;
    for (const int axis : {0, 1}) {
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{}, high{};
};

/// The operands are those of NonMaxSuppression, all given. A score threshold of NaN stands for none.
Tensor surviving_boxes(const Tensors& in, bool is_centred) {
  const Shape& shape = in[1].shape();
  const auto most = in[2].item<std::int64_t>();
  const auto overlap = in[3].item<float>();
  const auto threshold = in[4].item<float>();
  Ints survivors;
  for (std::int64_t line = 0; line < shape[0] * shape[1]; ++line) {
    const std::int64_t batch = line / shape[1];
    const std::span scores = in[1].values<float>().subspan(line * shape[2], shape[2]);
    Ints candidates = range(shape[2]);
    std::erase_if(candidates, [&](std::int64_t i) { return scores[i] <= threshold || std::isnan(scores[i]); });
    std::ranges::sort(candidates, {}, [&](std::int64_t i) { return std::pair(-scores[i], i); });
    std::vector<Box> kept;
    for (const std::int64_t i : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box(&in[0].values<float>()[((batch * shape[2]) + i) * 4], is_centred);
      if (std::ranges::any_of(kept, [&](const Box& better) { return box.intersection_over_union(better) > overlap; })) {
        continue;
      }
      kept.push_back(box);
      survivors.insert(survivors.end(), {batch, line % shape[1], i});
    }
  }
  return {{std::ssize(survivors) / 3, 3}, survivors};
}

Values suppressed(const Call& call) {
  const Shape& scores = call[1].shape();
  expect(scores.size() == 3 && call[0].shape() == Shape{scores[0], scores[2], 4},
         "the boxes {} do not fit the scores {}", call[0].shape(), scores);
  const auto scalar = [&](std::size_t input, DType dtype, double otherwise) {
    return call[input] && call[input].size() > 0 ? reshape(cast(call[input], dtype), {})
                                                 : call.graph().full({dtype, {}}, otherwise);
  };
  const Value overlap = scalar(3, DType::Float32, 0);
  return call.computed(
      {cast(call[0], DType::Float32), cast(call[1], DType::Float32), scalar(2, DType::Int64, 0),
       require(overlap, (overlap >= 0) & (overlap <= 1), "the iou_threshold {} is not between 0 and 1"),
       scalar(4, DType::Float32, NAN)},
      [is_centred = call.flag("center_point_box")](const Tensors& in) {
        return Tensors{surviving_boxes(in, is_centred)};
      });
}

}  // namespace

void add_detection(OperatorRegistry& ops) {
  const InputRule image{"X", kFloats};
  const InputRule rois = setting("rois", like(0));
  for (const auto& [version, coordinates] : {std::pair{10, "output_half_pixel"}, {16, "half_pixel"}}) {
    ops.add("RoiAlign", since(version),
            {.inputs = {image, rois, setting("batch_indices", kIndices)},
             .attributes = {{"mode", "avg"},
                            {"output_height", 1},
                            {"output_width", 1},
                            {"sampling_ratio", 0},
                            {"spatial_scale", 1.0},
                            {"coordinate_transformation_mode", coordinates}},
             .note = "Without a sampling_ratio, the program is specialised on the most samples that a bin takes."},
            aligned_regions);
  }
  ops.add("MaxRoiPool", since(1), {{image, rois}, {required("pooled_shape", Ints()), {"spatial_scale", 1.0}}},
          pooled_regions);
  ops.add(
      "NonMaxSuppression", since(10),
      {.inputs = {setting("boxes", kFloats), setting("scores", kFloats), optional_setting("max_output_boxes_per_class"),
                  optional_setting("iou_threshold", kFloats), optional_setting("score_threshold", kFloats)},
       .attributes = {{"center_point_box", 0}},
       .result = kInt64},
      suppressed);
}

}  // namespace intaglio
