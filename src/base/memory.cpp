#include "base/memory.h"

#include <sys/mman.h>

#include <new>

#include "base/text.h"

namespace intaglio {

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  const std::align_val_t alignment{huge ? kHugePage : kAlignment};
  auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
  if (!memory) fail<Error>("out of memory: cannot allocate {} bytes", bytes);
#ifdef MADV_HUGEPAGE
  // Fewer page faults in the first step, and fewer TLB misses in all. It is only advice, so failure is fine.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {memory, [alignment](std::byte* block) { ::operator delete(block, alignment); }};
}

}  // namespace intaglio
