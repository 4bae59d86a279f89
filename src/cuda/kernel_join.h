// Makes one region of two steps.
#pragma once

#include "cuda/kernel_region.h"

namespace intaglio::cuda {

/// One region that does the work of both, and has all their outputs, if one kernel can do that well. The second may
/// read what the first writes.
std::optional<Step> joined_regions(const Step& first, const Step& second);

/// A reader that does the work of an element-wise region with one output itself, if its views of that output allow it.
std::optional<Step> with_chain(const Step& chain, const Step& reader);

/// Whether a result must be stored anyway, or is only handed to the next kernel, which might as well do the work.
enum class Storing : std::uint8_t { Needed, Optional, Pointless };
/// Lets the readers of such a region do its work again, where that moves fewer bytes than to store the result: for what
/// widens a narrow tensor, and for what an activation keeps for its gradient.
void repeat_in_readers(const Step& chain, std::span<Step* const> readers, Storing storing);

/// An element-wise region with the concat's result as one more output, if each part is as large as the region. It reads
/// the parts that it does not make, and can be joined no further.
std::optional<Step> with_concat(const Step& maker, const Step& concat);
/// Such a region as the generator takes it.
Step with_parts_as_outputs(const Step& step);

bool fits_a_kernel(const Step& first, const Step& second);
std::vector<const Origin*> origins_of(const Step& first, const Step& second);
bool reads_buffer(const Step& step, int buffer);
bool is_broadcast(const Access& access, const Shape& shape);

/// The region over rows that are padded to whole vectors, if its inputs have such rows. `readers` has the only reader
/// of each output, or null. Where an output has the rows, that must be a `pad`, whose output it becomes.
std::optional<Step> over_padded_rows(const Plan& plan, const Step& step, std::span<const Step* const> readers);

}  // namespace intaglio::cuda
