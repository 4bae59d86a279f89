#pragma once

#include "import/importer.h"

namespace intaglio {

struct TripResult {
  Trip values;
  /// A bool. Unset if the loop never stops early.
  Value goes_on;
};

/// Gets the trip's number as an int64 scalar.
using TripBody = std::function<TripResult(Value, const Trip&)>;

/// A loop of at most `trips` trips, and of none only if that is 0. It is one node if the body allows that: if the
/// carried types stay the same, and no shape depends on the trip. Otherwise the body is imported for each trip.
Trip repeat(const Call& call, const Trip& start, std::int64_t trips, bool may_stop, const TripBody& body);

}  // namespace intaglio
