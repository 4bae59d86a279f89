#pragma once

namespace intaglio {

/// While one lives, SIGINT and SIGTERM are only noted. A second one, a second or more later, has its usual effect.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  /// The signal that has come, or 0.
  static int caught();
};

}  // namespace intaglio
