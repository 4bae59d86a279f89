#include "ir/host.h"

#include "cpu/kernel.h"

namespace intaglio::cpu {

Kernel compile_host(const Step& step, const Machine& /*machine*/) {
  std::vector<std::pair<Address, Type>> inputs;
  std::vector<Address> outputs;
  for (const Access& input : step.inputs) inputs.emplace_back(Address(input), Type{input.dtype, input.layout.shape});
  for (const Access& output : step.outputs) outputs.emplace_back(output);
  return {[inputs, outputs, kernel = step.node->attributes.kernel("kernel"),
           origin = step.node->origin](const Frame& frame) {
    Tensors operands;
    for (const auto& [address, type] : inputs) operands.push_back(Tensor::borrow(type, frame.at(address)));
    const Tensors results = run(*kernel, origin.get(), operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      std::copy_n(results[i].data(), results[i].bytes(), frame.at(outputs[i]));
      if (results[i].dtype() == DType::String) frame.kept.push_back(results[i]);
    }
  }};
}

}  // namespace intaglio::cpu
