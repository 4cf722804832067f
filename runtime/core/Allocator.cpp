#include "runtime/core/Allocator.h"

#include "format/Types.h"
#include "support/Error.h"

#include <algorithm>
#include <utility>

namespace tw::runtime {
namespace {

/// So much may always stay idle.
constexpr uint64_t allowance = 256 << 20;
/// A call's need is remembered for one to two periods, which spans the decoding steps between a
/// language model's prompts.
constexpr uint64_t callsPerPeriod = 1024;

} // namespace

/// What a Buffer's owner points to.
struct Allocator::Lease {
  Lease(std::shared_ptr<Allocator> allocator, uint64_t bytes)
      : allocator(std::move(allocator)), block(this->allocator->take(bytes)) {}
  Lease(const Lease &) = delete;
  ~Lease() { allocator->keep(block); }

  std::shared_ptr<Allocator> allocator;
  Block block;
};

Allocator::~Allocator() { trimTo(0); }

Buffer Allocator::allocate(uint64_t bytes) {
  auto lease = std::make_shared<Lease>(
      shared_from_this(), format::alignTo(std::max<uint64_t>(bytes, 1), format::bufferAlignment));
  uint64_t address = lease->block.address;
  return {std::move(lease), address, bytes, true};
}

void Allocator::beginCall() {
  std::lock_guard lock(mutex);
  if (++calls % callsPerPeriod == 0)
    earlierNeed = std::exchange(need, 0);
  heldByCallers = liveBytes;
  trimTo(idleLimit());
}

void Allocator::pin() {
  std::lock_guard lock(mutex);
  ++pins;
}

void Allocator::unpin() {
  std::lock_guard lock(mutex);
  --pins;
}

Allocator::Block Allocator::take(uint64_t bytes) {
  std::lock_guard lock(mutex);
  Block block{bytes};
  auto found = idleBySize.lower_bound(bytes);
  if (found != idleBySize.end() && found->first - bytes <= (source.exactSizes ? 0 : bytes / 2)) {
    // The most recently released block of that size is the likeliest to be in a cache.
    found = std::prev(idleBySize.upper_bound(found->first));
    block = *found->second;
    idle.erase(found->second);
    idleBySize.erase(found);
    idleBytes -= block.bytes;
  } else {
    trimTo(idleLimit());
    try {
      block.address = source.obtain(bytes);
    } catch (const Error &) {
      if (idle.empty())
        throw;
      trimTo(0);
      block.address = source.obtain(bytes);
    }
  }
  liveBytes += block.bytes;
  need = std::max(need, liveBytes - heldByCallers);
  return block;
}

void Allocator::keep(Block block) {
  std::lock_guard lock(mutex);
  idleBySize.emplace(block.bytes, idle.insert(idle.end(), block));
  liveBytes -= block.bytes;
  idleBytes += block.bytes;
  heldByCallers = std::min(heldByCallers, liveBytes);
  if (!source.waits)
    trimTo(idleLimit());
}

/// Sizes that keep changing must not pile up, yet one call's many sizes must all stay.
uint64_t Allocator::idleLimit() const { return allowance + 2 * std::max(need, earlierNeed); }

void Allocator::trimTo(uint64_t bytes) {
  while (idleBytes > bytes && pins == 0) {
    Block oldest = idle.front();
    source.giveBack(oldest.address, oldest.bytes);
    idleBytes -= oldest.bytes;
    idleBySize.erase(idleBySize.lower_bound(oldest.bytes));
    idle.pop_front();
  }
}

} // namespace tw::runtime
