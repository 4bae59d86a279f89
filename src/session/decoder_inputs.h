#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "intaglio/extend/graph.h"
#include "intaglio/model.h"

namespace intaglio {

class Trace;

/// A decoder is exported for generation, with inputs that mean nothing to one who feeds whole sequences.
class DecoderInputs {
 public:
  /// Without a listener, the notice goes to standard error.
  DecoderInputs(bool is_wanted, std::function<void(const std::string&)> on_notice)
      : is_wanted_(is_wanted), on_notice_(std::move(on_notice)) {}

  /// The value of an input that was not fed, if it is one of those. Otherwise it is unset.
  Value fill(Trace& trace, const ValueInfo& input);

 private:
  bool is_wanted_;
  std::function<void(const std::string&)> on_notice_;
  std::atomic<bool> has_told_ = false;
};

}  // namespace intaglio
