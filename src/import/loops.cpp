#include "import/loops.h"

#include "ir/op.h"

namespace intaglio {
namespace {

class Repetition {
 public:
  Repetition(const Call& call, const Trip& start, std::int64_t trips, bool may_stop, const TripBody& body)
      : context_(call.context()),
        graph_(call.graph()),
        sequences_(start.stacked),
        carried_(start.carried),
        trips_(trips),
        may_stop_(may_stop),
        body_(body) {}

  Trip run() && {
    const Pushed live_carried(context_.live, &carried_);
    const Pushed live_pieces(context_.live, &pieces_);
    // The first trip often gives an empty or a broadcast start its real shape, so one node is tried again after it.
    while (!(done_ < 2 && trace_the_rest()) && done_ < trips_) unroll_one();
    Trip end{carried_};
    for (std::size_t i = 0; i < stacked_; ++i) {
      Values parts;
      for (std::size_t at = i; at < pieces_.size(); at += stacked_) parts.push_back(pieces_[at]);
      end.stacked.push_back(parts.size() == 1 ? parts[0] : concat(std::move(parts), 0));
    }
    return end;
  }

 private:
  Value number() const { return graph_.constant(Tensor::scalar(done_)); }

  TripResult take_trip(Value trip, const Trip& in) {
    const Pushed current(context_.trips, trip);
    TripResult out = body_(trip, in);
    for (const Value value : out.values.stacked) {
      if (is_container(value.dtype())) refuse_dtype(value.dtype());
    }
    return out;
  }

  /// With the trip's number as the last carried value.
  TripResult trace_trip(Trip in) {
    const Value trip = in.carried.back();
    in.carried.pop_back();
    TripResult out = take_trip(trip, in);
    if (!std::ranges::equal(in.carried, out.values.carried, {}, &Value::type, &Value::type)) throw NeedsUnrolling();
    out.values.carried.push_back(trip + 1);
    return out;
  }

  /// A loop that may stop is first run only to count its trips, and the graph is specialised on that number.
  std::int64_t trips_left(const Values& carried) {
    const std::int64_t most = trips_ - done_;
    if (!may_stop_ || most <= 1) return most;
    Value goes_on;
    const Value count = count_trips(graph_, carried, most, [&](const Trip& in) {
      const TripResult out = trace_trip(in);
      goes_on = out.goes_on;
      return Trip{out.values.carried, {goes_on}};
    });
    if (context_.varies(goes_on)) return context_.known(count).item<std::int64_t>();
    if (!context_.known(goes_on).item<bool>()) return 1;
    expect(trips_ <= limits::kElements,
           "it never ends: its condition stays true, and it has no trip count within the limit of {}",
           limits::kElements);
    return most;
  }

  bool trace_the_rest() {
    if (std::ranges::any_of(carried_, is_container, &Value::dtype) || (done_ > 0 && done_ == trips_)) return false;
    try {
      Trip start{carried_, sequences_};
      start.carried.push_back(number());
      const std::int64_t left = trips_left(start.carried);
      for (Value& sequence : start.stacked) sequence = slice_axis(sequence, 0, done_, left);
      Trip end = scan(graph_, start, {left}, [&](const Trip& in) { return trace_trip(in).values; });
      end.carried.pop_back();
      keep(std::move(end));
      return true;
    } catch (const NeedsUnrolling&) {
      return false;
    } catch (const Error&) {
      if (trips_ > 0) throw;
      return false;  // a body that never runs need not fit its inputs
    }
  }

  void unroll_one() {
    Trip in{carried_};
    for (const Value sequence : sequences_) {
      in.stacked.push_back(reshape(slice_axis(sequence, 0, done_, 1), between(sequence.shape(), 1, sequence.rank())));
    }
    auto [out, goes_on] = take_trip(number(), in);
    for (Value& value : out.stacked) value = reshape(value, concatenated({1}, value.shape()));
    keep(std::move(out));
    context_.check_size();
    if (++done_ < trips_ && may_stop_ && !context_.known(goes_on).item<bool>()) trips_ = done_;
  }

  void keep(Trip out) {
    carried_ = std::move(out.carried);
    stacked_ = out.stacked.size();
    pieces_.insert(pieces_.end(), out.stacked.begin(), out.stacked.end());
  }

  Call::Context& context_;
  Graph& graph_;
  const Values& sequences_;
  Values carried_;
  std::int64_t trips_;
  bool may_stop_;
  const TripBody& body_;
  std::int64_t done_ = 0;
  /// A piece of each of the `stacked_` results, for each stretch of trips.
  Values pieces_;
  std::size_t stacked_ = 0;
};

}  // namespace

Trip repeat(const Call& call, const Trip& start, std::int64_t trips, bool may_stop, const TripBody& body) {
  std::optional<Pushed<const Call*>> speculation;
  if (trips == 0) speculation.emplace(call.context().speculating, &call);
  return Repetition(call, start, trips, may_stop, body).run();
}

}  // namespace intaglio
