// PopART's losses, and the decoder that goes with one of them.
#include "import/ops/graphcore.h"
#include "ir/ctc.h"
#include "ir/indexing.h"

namespace intaglio {
namespace {

/// A mean divides by `count`, or else by the number of losses.
Value reduced(const Call& call, Value losses, Value count = {}) {
  const std::string& reduction = call.choice("reduction", {"Sum", "Mean", "None"});
  if (reduction == "None") return copy(losses);
  if (reduction == "Sum") return sum_all(losses);
  return sum_all(losses) / (count ? count : scalar_like(losses, static_cast<double>(losses.size())));
}

Value negative_log_likelihood(const Call& call) {
  const Value x = call[0];
  const std::int64_t last = x.rank() - 1;
  expect(last >= 0 && call[1].shape() == between(x.shape(), 0, last), "labels of shape {} do not fit {}",
         call[1].shape(), x.shape());
  const Value labels = cast(call[1], DType::Int64);
  const Value is_ignored = call.has("ignoreIndex") ? equal(labels, static_cast<double>(call.integer("ignoreIndex")))
                                                   : call.graph().full({DType::Bool, labels.shape()}, 0);
  const Value classes = checked_range(select(is_ignored, 0, labels), x.shape()[last] - 1, "label");
  Value picked = widen(without_axis(take_along(x, with_axis(classes, last), last), last));
  if (!call.flag("inputIsLogProbability")) {
    picked = log(select(is_ignored, 1, maximum(picked, x.dtype() == DType::Float16 ? 6.104e-5 : 1e-7)));
  }
  const Value count = maximum(sum_all(cast(logical_not(is_ignored), picked.dtype())), 1);
  return cast(reduced(call, select(is_ignored, 0, -picked), count), x.dtype());
}

Values ctc(const Call& call) {
  const Value x = barrier(call[0]);
  const Value losses = ctc_loss(x, call[1], call[2], call[3], call.integer("blank"), call.flag("zeroInfinity"));
  const Value weighted =
      call.string("reduction") == "Mean" ? losses / maximum(cast(call[3], losses.dtype()), 1) : losses;
  const DType dtype = call.flag("outDataType") ? call.dtype("outDataType") : x.dtype();
  expect(is_float(dtype), "the outDataType is {}, but it must be a floating-point type", dtype);
  return {cast(reduced(call, weighted), dtype),
          call.wants(1) ? cast(gradient(losses, full_like(losses, 1), {x})[0], dtype) : Value()};
}

double log_add_exp(double a, double b) {
  return a == -INFINITY ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// Keeps the likeliest spellings of the frames so far. Each sums all the paths to it that stayed in the beam.
class BeamSearch {
 public:
  /// An earlier spelling, as its number, and the label that follows it.
  using Spelling = std::pair<std::int64_t, std::int64_t>;
  static constexpr Spelling kEmpty{-1, -1};

  /// The log-probabilities of the paths that end in a blank, and of those that end in the last label.
  struct Odds {
    double blank = -INFINITY;
    double label = -INFINITY;
    double total() const { return log_add_exp(blank, label); }
  };

  BeamSearch(std::int64_t blank, std::int64_t width) : blank_(blank), width_(width) {}

  void advance(std::span<const double> frame) {
    std::map<Spelling, Odds> next;
    const auto add = [](double& odds, double more) { odds = log_add_exp(odds, more); };
    for (const auto& [spelling, odds] : beam_) {
      const auto [entry, is_new] = numbers_.try_emplace(spelling, std::ssize(spellings_));
      if (is_new) spellings_.push_back(spelling);
      const double total = odds.total();
      add(next[spelling].blank, total + frame[blank_]);
      for (std::int64_t label = 0; label < std::ssize(frame); ++label) {
        // A label is only spelt twice in a row with a blank in between.
        const bool repeats = label == spelling.second;
        if (repeats) add(next[spelling].label, odds.label + frame[label]);
        if (label != blank_) add(next[{entry->second, label}].label, (repeats ? odds.blank : total) + frame[label]);
      }
    }
    beam_.assign(next.begin(), next.end());
    std::erase_if(beam_, [](const auto& entry) { return !(entry.second.total() > -INFINITY); });
    const auto kept = beam_.begin() + std::min(width_, std::ssize(beam_));
    std::ranges::partial_sort(beam_, kept, std::greater(), [](const auto& entry) { return entry.second.total(); });
    beam_.erase(kept, beam_.end());
  }

  /// The labels and the log-probability at a place in the beam.
  std::pair<Ints, double> path(std::int64_t place) const {
    if (place >= std::ssize(beam_)) return {{}, -INFINITY};
    Ints labels;
    for (Spelling at = beam_[place].first; at != kEmpty; at = spellings_[at.first]) labels.push_back(at.second);
    std::ranges::reverse(labels);
    return {labels, beam_[place].second.total()};
  }

 private:
  std::int64_t blank_, width_;
  std::vector<std::pair<Spelling, Odds>> beam_{{kEmpty, {0, -INFINITY}}};
  std::vector<Spelling> spellings_;
  std::map<Spelling, std::int64_t> numbers_;
};

Values decoded(const Call& call) {
  const Shape shape = call[0].shape();
  const std::int64_t blank = call.integer("blank");
  const std::int64_t width = call.integer("beam_width");
  const std::int64_t paths = call.integer("top_paths");
  expect(shape.size() == 3 && call[1].shape() == Shape{shape[1]}, "lengths of shape {} do not fit {}", call[1].shape(),
         shape);
  expect(blank >= 0 && blank < shape[2], "the blank {} is not one of {} classes", blank, shape[2]);
  expect(paths > 0 && paths <= width, "a beam of width {} cannot give {} paths", width, paths);
  const Types types{{call[0].dtype(), {shape[1], paths}},
                    {DType::UInt32, {shape[1], paths}},
                    {DType::UInt32, {shape[1], paths, shape[0]}}};
  const auto run = [=](const Tensors& in) {
    const Reals frames = in[0].to_vector<double>();
    Tensors results{Tensor::zeros(types[0]), Tensor::zeros(types[1]), Tensor::zeros(types[2])};
    for (std::int64_t sequence = 0; sequence < shape[1]; ++sequence) {
      BeamSearch search(blank, width);
      for (std::int64_t time = 0; time < in[1].values<std::int64_t>()[sequence]; ++time) {
        search.advance(std::span(frames).subspan(((time * shape[1]) + sequence) * shape[2], shape[2]));
      }
      for (std::int64_t place = 0, at = sequence * paths; place < paths; ++place, ++at) {
        const auto [labels, odds] = search.path(place);
        set_real(results[0], at, odds);
        set_integer(results[1], at, std::ssize(labels));
        std::ranges::copy(labels, results[2].values<std::uint32_t>().begin() + (at * shape[0]));
      }
    }
    return results;
  };
  return on_host({.name = "beam_search", .types = types, .run = run},
                 {call[0], checked_range(call[1], shape[0], "length")});
}

}  // namespace

void add_graphcore_losses(OperatorRegistry& ops) {
  const InputRule floats{"X", kFloats};
  const AttributeRule reduction{"reduction", "Mean"};
  ops.add("IdentityLoss", graphcore(), {{floats}, {reduction}},
          [](const Call& call) { return cast(reduced(call, widen(call[0])), call[0].dtype()); });
  ops.add("L1", graphcore(), {{floats}, {reduction, required("lambda", 0.0)}}, [](const Call& call) {
    return cast(reduced(call, abs(widen(call[0])) * call.real("lambda")), call[0].dtype());
  });
  ops.add(
      "Nll", graphcore(),
      {{floats, setting("labels", kIntegers)}, {reduction, allowed("ignoreIndex", 0), {"inputIsLogProbability", 0}}},
      negative_log_likelihood);
  ops.add("Ctc", graphcore(),
          {.inputs = {floats, setting("targets", kIntegers), setting("input_lengths", kIntegers),
                      setting("target_lengths", kIntegers)},
           .attributes = {reduction, {"blank", 0}, {"zeroInfinity", 0}, {"outDataType", 0}},
           .outputs = 2,
           .result = kUnknown,
           .note = "The second output is the gradient of the unreduced losses, with no softmax assumed."},
          ctc);
  ops.add("CtcBeamSearchDecoder", graphcore(),
          {.inputs = {floats, setting("lengths", kIntegers)},
           .attributes = {{"blank", 0}, {"beam_width", 100}, {"top_paths", 1}},
           .outputs = 3,
           .is_differentiable = false},
          decoded);
}

}  // namespace intaglio
