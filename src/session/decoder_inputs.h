#pragma once

#include <functional>
#include <string>

#include "intaglio/extend/graph.h"
#include "intaglio/model.h"

namespace intaglio {

class Trace;

/// A decoder is exported for generation, with inputs that mean nothing to one who feeds whole sequences.
class DecoderInputs {
 public:
  DecoderInputs(bool is_wanted, std::function<void(const std::string&)> notice)
      : is_wanted_(is_wanted), notice_(std::move(notice)) {}

  /// The value of an input that was not fed, if it is one of those. Otherwise it is unset.
  Value fill(Trace& trace, const ValueInfo& input);

 private:
  bool is_wanted_;
  std::function<void(const std::string&)> notice_;
};

}  // namespace intaglio
