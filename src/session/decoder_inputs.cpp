#include "session/decoder_inputs.h"

#include <algorithm>

#include "intaglio/extend/ops.h"
#include "session/trace.h"

namespace intaglio {
namespace {

/// The first of these that was fed as [batch, length, ...].
Value fed_sequence(Trace& trace, const Names& names) {
  for (const std::string& name : names) {
    const auto found = trace.feeds().find(name);
    if (found != trace.feeds().end() && found->second.shape().size() >= 2) return trace.feed(name);
  }
  return {};
}

bool is_past(std::string_view name) { return name.starts_with("past_key_values."); }

/// A cache is [batch, heads, past length, width], and the length is its last open size.
Value empty_past(Graph& graph, const ValueInfo& input, std::int64_t batch) {
  if (!input.shape) return {};
  Shape shape;
  Ints open;
  for (const Dimension& size : *input.shape) {
    const auto* fixed = std::get_if<std::int64_t>(&size);
    if (!fixed) open.push_back(std::ssize(shape));
    shape.push_back(fixed ? *fixed : batch);
  }
  if (open.empty() || open.size() > 2 || open.back() == 0) return {};
  shape[open.back()] = 0;
  return graph.constant(Tensor::zeros({input.dtype, shape}));
}

/// Counts the tokens that the mask keeps, from 0. The mask also covers the past.
Value positions_from(Value mask, std::int64_t length) {
  const std::int64_t total = mask.shape()[1];
  const Shape pairs{total, length};
  const Value counts = iota(mask.graph(), DType::Int64, pairs, 0) <=
                       iota(mask.graph(), DType::Int64, pairs, 1) + static_cast<double>(total - length);
  return relu(matmul(cast(cast(mask, DType::Bool), DType::Float32), cast(counts, DType::Float32)) - 1);
}

Value filled_input(Trace& trace, const ValueInfo& input) {
  const Value tokens = fed_sequence(trace, {"decoder_input_ids", "input_ids", "inputs_embeds"});
  if (!tokens) return {};
  const std::int64_t batch = tokens.shape()[0];
  const std::int64_t length = tokens.shape()[1];
  // Half a cache is a mistake, and a whole one says that the caller is generating.
  const bool has_past = std::ranges::any_of(trace.feeds(), [](const auto& feed) { return is_past(feed.first); });
  if (is_past(input.name) && !has_past) return empty_past(trace.graph, input, batch);
  if (input.name == "use_cache_branch" && !has_past) {
    return trace.graph.constant(Tensor::zeros({input.dtype, Shape(input.shape ? input.shape->size() : 1, 1)}));
  }
  if (input.name != "position_ids" || (input.shape && input.shape->size() != 2)) return {};
  const Value mask =
      fed_sequence(trace, {trace.feeds().contains("decoder_input_ids") ? "decoder_attention_mask" : "attention_mask"});
  if (!mask) return has_past ? Value() : broadcast(iota(trace.graph, input.dtype, {batch, length}, 1), {batch, length});
  return mask.rank() == 2 && mask.shape()[1] >= length ? cast(positions_from(mask, length), input.dtype) : Value();
}

}  // namespace

Value DecoderInputs::fill(Trace& trace, const ValueInfo& input) {
  const Value value = is_wanted_ ? filled_input(trace, input) : Value();
  if (value) {
    notice_(
        "a decoder's missing past_key_values.* are fed empty, use_cache_branch false, and position_ids from the mask. "
        "fill_decoder_inputs=False makes it an error to leave them out.");
  }
  return value;
}

}  // namespace intaglio
