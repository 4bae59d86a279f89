// An array that a library cannot take as it lies passes through the scratch memory.
#include <utility>

#include "base/memory.h"
#include "cuda/action.h"
#include "cuda/problems.h"
#include "ir/op.h"

namespace intaglio::cuda {
namespace {

struct LibraryArray {
  Access access;
  bool is_result = false;
  bool is_staged = false;
  std::size_t offset = 0;
  /// Its buffers are the array's own and the one in the scratch memory.
  Action copy;
};

/// The copy writes densely, so for a filter it goes along the axes in the library's order.
Action staging_copy(const LibraryArray& array, const Layout& wanted, const Setting& setting, Assembler& assembler) {
  Access own{0, array.access.dtype, array.access.layout};
  Access staged{1, own.dtype, wanted};
  if (!array.is_result && !wanted.is_dense()) {
    const Ints order = channels_last(std::ssize(wanted.shape));
    own.layout = {permuted(own.layout.shape, order), permuted(own.layout.strides, order), own.layout.offset};
    staged.layout = Layout::dense(own.layout.shape);
  }
  const std::array buffers{Buffer{.bytes = setting.buffers[array.access.buffer].bytes},
                           Buffer{.bytes = Type{own.dtype, wanted.shape}.bytes()}};
  const Setting two{buffers, std::vector<int>(contains(setting.unaligned, array.access.buffer) ? 1 : 0), 1,
                    setting.multiprocessors};
  return assembler.generated(array.is_result ? copy_step(staged, own) : copy_step(own, staged), two);
}

}  // namespace

Action library_action(const Step& step, const Setting& setting, Assembler& assembler) {
  const Node& node = *step.node;
  std::vector<LibraryArray> arrays;
  for (const std::int64_t input : operands_for_library(node)) arrays.push_back({step.inputs[input]});
  for (const Access& output : step.outputs) arrays.push_back({output, true});
  std::vector<Layout> layouts;
  for (LibraryArray& array : arrays) {
    const Layout& given = array.access.layout;
    array.is_staged = !is_aligned(array.access, setting) || layout_for_library(node, layouts.size(), given) != given;
    layouts.push_back(layout_for_library(node, layouts.size(), array.is_staged ? Layout::dense(given.shape) : given));
  }
  const Choice choice = assembler.device.choose(problem_of(node, assembler.precision, layouts));
  if (!choice.routine && node.attributes.has(kForLibrary)) return assembler.generated(step, setting);
  if (!choice.routine) {
    fail<Error>("there is no kernel for {} of {}, because {}{}", node.op->name, node.type(), choice.refusal,
                is_convolution(node) ? "" : "\nSwitch the pattern RecogniseAttention off.");
  }

  std::size_t scratch_bytes = round_up(choice.routine->scratch_bytes(), kDeviceAlignment);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    LibraryArray& array = arrays[i];
    if (!array.is_staged) continue;
    array.copy = staging_copy(array, layouts[i], setting, assembler);
    array.offset = std::exchange(
        scratch_bytes, scratch_bytes + round_up(Type{array.access.dtype, layouts[i].shape}.bytes(), kDeviceAlignment));
  }
  const auto enqueue = [routine = choice.routine, arrays = std::move(arrays)](const Frame& frame) {
    const auto copy_all = [&](bool results) {
      for (const LibraryArray& array : arrays) {
        const std::array buffers{frame.buffers[array.access.buffer], frame.scratch + array.offset};
        if (array.is_result == results) array.copy.enqueue({buffers, nullptr, frame.pass});
      }
    };
    std::vector<std::byte*> addresses;
    for (const LibraryArray& array : arrays) {
      addresses.push_back(array.is_staged ? frame.scratch + array.offset : frame.at(array.access));
    }
    copy_all(false);
    routine->enqueue(addresses, frame.scratch, frame.pass.stream);
    copy_all(true);
  };
  return {enqueue, scratch_bytes};
}

}  // namespace intaglio::cuda
