#include "runtime/core/Allocator.h"

#include "format/Types.h"
#include "support/Error.h"

#include <algorithm>

namespace tw::runtime {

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
  auto found = std::ranges::lower_bound(idle, bytes, {}, &Block::bytes);
  if (found != idle.end() && found->bytes - bytes <= (source.exactSizes ? 0 : bytes / 2)) {
    block = *found;
    idle.erase(found);
    idleBytes -= block.bytes;
  } else {
    // Sizes that keep changing must not pile up, yet one call's many sizes must all stay.
    constexpr uint64_t allowance = 256 << 20;
    trimTo(allowance + 2 * peakBytes);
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
  peakBytes = std::max(peakBytes, liveBytes);
  return block;
}

void Allocator::keep(Block block) {
  std::lock_guard lock(mutex);
  block.releasedAt = ++clock;
  idle.insert(std::ranges::lower_bound(idle, block.bytes, {}, &Block::bytes), block);
  liveBytes -= block.bytes;
  idleBytes += block.bytes;
}

void Allocator::trimTo(uint64_t bytes) {
  while (idleBytes > bytes && pins == 0) {
    auto oldest = std::ranges::min_element(idle, {}, &Block::releasedAt);
    source.giveBack(oldest->address, oldest->bytes);
    idleBytes -= oldest->bytes;
    idle.erase(oldest);
  }
}

} // namespace tw::runtime
