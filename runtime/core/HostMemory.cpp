#include "runtime/core/HostMemory.h"

#include "format/Types.h"
#include "support/Error.h"
#include "support/Machine.h"
#include "support/Text.h"

#include <atomic>
#include <cstdlib>
#include <sys/mman.h>

namespace tw::runtime {
namespace {

using format::alignTo;

/// From here on, rounding up to huge pages wastes less than it saves in TLB misses.
constexpr uint64_t largeBytes = hugePageBytes / 2;
/// Asking the kernel takes tens of microseconds, so it is done once for this many bytes.
constexpr uint64_t checkInterval = 16 << 20;

std::atomic<uint64_t> heldBytes, uncheckedBytes;

uint64_t footprint(uint64_t bytes) {
  return alignTo(std::max<uint64_t>(bytes, 1),
                 bytes >= largeBytes ? hugePageBytes : format::bufferAlignment);
}

[[noreturn]] void refuse(uint64_t bytes, const std::string &detail) {
  throw Error("", "out of memory: cannot allocate " + bytesText(bytes) + detail);
}

void checkRoom(uint64_t bytes) {
  uncheckedBytes += bytes;
  if (bytes < checkInterval && uncheckedBytes < checkInterval)
    return;
  uncheckedBytes = 0;
  // What we hold and have not yet written to is still counted as available by the kernel.
  uint64_t held = heldBytes, untouched = held - std::min(held, residentMemory());
  uint64_t room = availableMemory();
  room -= std::min(room, untouched);
  if (bytes > room)
    refuse(bytes, "; " + bytesText(room) + " is available");
}

void *mapHugePages(uint64_t bytes) {
  void *mapping = ::mmap(nullptr, bytes + hugePageBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return nullptr;
  auto address = reinterpret_cast<uintptr_t>(mapping);
  uint64_t before = alignTo(address, hugePageBytes) - address;
  char *start = static_cast<char *>(mapping) + before;
  if (before != 0)
    ::munmap(mapping, before);
  ::munmap(start + bytes, hugePageBytes - before);
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

} // namespace

void *obtainHostMemory(uint64_t bytes) {
  checkRoom(bytes);
  uint64_t size = footprint(bytes);
  void *memory =
      bytes >= largeBytes ? mapHugePages(size) : std::aligned_alloc(format::bufferAlignment, size);
  if (!memory)
    refuse(bytes, "");
  heldBytes += size;
  return memory;
}

void releaseHostMemory(void *memory, uint64_t bytes) {
  heldBytes -= footprint(bytes);
  if (bytes >= largeBytes)
    ::munmap(memory, footprint(bytes));
  else
    std::free(memory);
}

std::shared_ptr<void> sharedHostMemory(uint64_t bytes) {
  return {obtainHostMemory(bytes), [bytes](void *memory) { releaseHostMemory(memory, bytes); }};
}

} // namespace tw::runtime
