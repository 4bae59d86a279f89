// Fourier transforms, and the windows and filter banks that go with them.
#include <numbers>

#include "import/ops/families.h"
#include "import/ops/fourier.h"

namespace intaglio {
namespace {

std::int64_t known_size(const Call& call, std::size_t input, std::string_view name, std::int64_t least = 1) {
  const auto size = call.known(input).item<std::int64_t>();
  expect(size >= least, "the {} is {}, but it must be at least {}", name, size, least);
  return element_count({size});
}

/// Crops signals [..., n, parts], or fills them up with zeros.
Value with_length(Value x, std::int64_t length) {
  Ints after(x.rank());
  after[x.rank() - 2] = length - x.shape()[x.rank() - 2];
  return pad_or_crop(x, scalar_like(x, 0), Ints(x.rank()), after);
}

/// The first `bins` of the transforms of signals [..., n, parts], with `parts` of their real and imaginary parts.
Value fourier_transformed(Value x, int sign, std::int64_t bins, std::int64_t parts = 2) {
  const std::int64_t last = x.rank() - 1;
  const Shape outer = between(x.shape(), 0, last - 1);
  expect(x.shape()[last] == 1 || x.shape()[last] == 2,
         "the last axis must hold a real number or the two parts of a complex one, but its size is {}",
         x.shape()[last]);
  const auto part = [&](std::int64_t which) {
    return reshape(slice_axis(x, last, which, 1), {element_count(outer), x.shape()[last - 1]});
  };
  const Complex y = fourier_transform({part(0), x.shape()[last] == 2 ? part(1) : Value()}, sign);
  const auto shaped = [&](Value rows) { return reshape(slice_axis(rows, 1, 0, bins), concatenated(outer, {bins, 1})); };
  return parts == 1 ? shaped(y.real) : concat({shaped(y.real), shaped(y.imaginary)}, last);
}

/// `length` times the real signals that have these lower halves of their spectra.
Value real_inverse(Value half, std::int64_t length) {
  // A bin that has a mirror image stands for both, whose imaginary parts cancel.
  const Value bin = iota(half.graph(), DType::Int64, {length, 1}, 0) * 2;
  const auto n = static_cast<double>(length);
  const Value weights = select(equal(bin, 0) | equal(bin, n), scalar_like(half, 1), 2);
  return fourier_transformed(with_length(with_length(half, (length / 2) + 1), length) * weights, 1, length, 1);
}

Value dft(const Call& call, std::int64_t axis) {
  const std::int64_t rank = call[0].rank();
  axis = axis_within(axis, rank);
  expect(axis < rank - 1, "the last axis holds the parts of a number, and cannot be transformed");
  const Value x = move_axis(widen(call[0]), axis, rank - 2);
  const bool inverse = call.flag("inverse");
  const bool onesided = call.flag("onesided");
  const std::int64_t size = x.shape()[rank - 2];
  const std::int64_t length = call[1] ? known_size(call, 1, "dft_length") : inverse && onesided ? 2 * (size - 1) : size;
  expect(length > 0, "axis {} of {} is too short to transform", axis, call[0].shape());
  const Value y = inverse && onesided ? real_inverse(x, length)
                                      : fourier_transformed(with_length(x, length), inverse ? 1 : -1,
                                                            onesided ? (length / 2) + 1 : length);
  return cast(move_axis(inverse ? y / static_cast<double>(length) : y, rank - 2, axis), call[0].dtype());
}

Value stft(const Call& call) {
  // PyTorch's exporters leave out the last axis of a real signal.
  const Value signal = widen(call[0].rank() == 2 ? with_axis(call[0], 2) : call[0]);
  const Value taper = call[2];
  expect(signal.rank() == 3, "the signal is {}, not [batch, samples, parts]", call[0].shape());
  const std::int64_t samples = signal.shape()[1];
  const std::int64_t length = call[3] ? known_size(call, 3, "frame_length") : taper ? taper.size() : samples;
  expect(length > 0 && length <= samples, "a signal of {} samples has no frames of {}", samples, length);
  expect(!taper || taper.shape() == Shape{length}, "the window must be a vector of the frame_length, {}", length);
  const Window window{{length}, {std::min(known_size(call, 1, "frame_step"), samples)}, {1}, {0}, {0}};
  Value frames = windows(signal, window, scalar_like(signal, 0));
  if (taper) frames = frames * with_axis(widen(taper), 1);
  return cast(fourier_transformed(frames, -1, call.flag("onesided") ? (length / 2) + 1 : length), call[0].dtype());
}

Value as_output(const Call& call, Value x) {
  const DType dtype = call.dtype("output_datatype");
  expect(kNumbers.has(dtype), "the output_datatype cannot be {}", dtype);
  return cast(x, dtype);
}

/// `a - b cos(t) + c cos(2 t)` over one turn.
Value cosine_window(const Call& call, double a, double b, double c = 0) {
  const std::int64_t size = known_size(call, 0, "size", 0);
  const auto period = static_cast<double>(call.flag("periodic") ? size : size - 1);
  if (period == 0) return as_output(call, call.graph().full({DType::Float64, {size}}, 1));
  const Value angle = iota(call.graph(), DType::Float64, {size}, 0) * (2 * std::numbers::pi) / period;
  return as_output(call, a - b * cos(angle) + c * cos(2 * angle));
}

Value mel_weight_matrix(const Call& call) {
  const std::int64_t bands = known_size(call, 0, "num_mel_bins", 0);
  const std::int64_t length = known_size(call, 1, "dft_length", 0);
  const auto number = [&](std::size_t input) { return cast(reshape(call[input], {}), DType::Float64); };
  const Value rate = require(number(2), number(2) > 0, "the sample_rate is {}, but it must be positive");
  // Mels, but for a factor that cancels.
  const Value low = log1p(number(3) / 700);
  const Value step = (log1p(number(4) / 700) - low) / static_cast<double>(bands + 2);
  const Value hertz = 700 * expm1(low + iota(call.graph(), DType::Float64, {bands + 2}, 0) * step);
  const Value corners = floor(hertz * static_cast<double>(length + 1) / rate);

  const Value bin = iota(call.graph(), DType::Float64, {(length / 2) + 1, 1}, 0);
  const Value peak = slice_axis(corners, 0, 1, bands);
  const Value foot = select(bin < peak, slice_axis(corners, 0, 0, bands), slice_axis(corners, 0, 2, bands));
  return as_output(call, select(equal(bin, peak), 1, relu(1 - abs(bin - peak) / abs(foot - peak))));
}

}  // namespace

void add_signals(OperatorRegistry& ops) {
  const InputRule length = optional_setting("dft_length", kIndices);
  ops.add("DFT", since(17),
          {.inputs = {{"input", kFloats}, length}, .attributes = {{"inverse", 0}, {"onesided", 0}, {"axis", 1}}},
          [](const Call& call) { return dft(call, call.integer("axis")); });
  ops.add("DFT", since(20),
          {.inputs = {{"input", kFloats}, length, optional_setting("axis")},
           .attributes = {{"inverse", 0}, {"onesided", 0}}},
          [](const Call& call) { return dft(call, call[2] ? call.known(2).item<std::int64_t>() : -2); });
  ops.add("STFT", since(17),
          {.inputs = {{"signal", kFloats},
                      setting("frame_step", kIndices),
                      optional_setting("window", like(0)),
                      optional_setting("frame_length", kIndices)},
           .attributes = {{"onesided", 1}}},
          stft);

  Definition window{.inputs = {setting("size", kIndices)},
                    .attributes = {{"periodic", 1}, {"output_datatype", 1}},
                    .result_attribute = "output_datatype",
                    .note = "A symmetric window of size 1 is [1], as in NumPy"};
  ops.add("HannWindow", since(17), window, [](const Call& call) { return cosine_window(call, 0.5, 0.5); });
  ops.add("BlackmanWindow", since(17), window, [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); });
  ops.add("HammingWindow", since(17), window, [](const Call& call) { return cosine_window(call, 25. / 46, 21. / 46); });
  window.attributes.insert(window.attributes.end(), {{"alpha", 0.54}, {"beta", 0.46}});
  ops.add("HammingWindow", since(29), window,
          [](const Call& call) { return cosine_window(call, call.real("alpha"), call.real("beta")); });

  ops.add(
      "MelWeightMatrix", since(17),
      {.inputs = {setting("num_mel_bins", kIndices), setting("dft_length", kIndices), setting("sample_rate", kIndices),
                  setting("lower_edge_hertz", kFloats), setting("upper_edge_hertz", kFloats)},
       .attributes = {{"output_datatype", 1}},
       .result_attribute = "output_datatype"},
      mel_weight_matrix);
}

}  // namespace intaglio
