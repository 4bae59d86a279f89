// The kernels that are no regions.
#pragma once

#include "cuda/kernel_code.h"

namespace intaglio::cuda {

void generate_product(Job& job, const Step& step);
/// For a `fused` product with no bounds, whose bias is a row.
void generate_product_with_terms(Job& job, const Step& step);
void generate_gather(Job& job, const Step& step);
void generate_scatter(Job& job, const Step& step);
void generate_require(Job& job, const Step& step);
void generate_max_pool(Job& job, const Step& step);
/// For overlap_add, and for the gradient of max_pool.
void generate_overlap_add(Job& job, const Step& step);

}  // namespace intaglio::cuda
