#include "runtime/core/Allocator.h"

#include "format/Types.h"
#include "support/Error.h"

#include <algorithm>
#include <utility>

namespace tw::runtime {
namespace {

/// So much may always stay idle.
constexpr uint64_t allowance = 256 << 20;
/// So little is not worth giving back to make room for other temporaries.
constexpr uint64_t negligibleBytes = 16 << 20;
/// A call's need is remembered for one to two periods, which spans the decoding steps between a
/// language model's prompts.
constexpr uint64_t callsPerPeriod = 1024;

} // namespace

Buffer Buffer::countedApart() const {
  auto keeper = std::make_shared<std::shared_ptr<const void>>(owner);
  return {{keeper, owner.get()}, address, bytes, writable};
}

Buffer lentMemory(uint64_t address, uint64_t bytes) {
  // An owner that counts no references costs nothing to copy.
  static const char lender = 0;
  return {{std::shared_ptr<void>(), &lender}, address, bytes};
}

/// What a Buffer's owner points to.
struct Allocator::Lease {
  Lease(std::shared_ptr<Allocator> allocator, uint64_t bytes, Fit fit)
      : allocator(std::move(allocator)), block(this->allocator->take(bytes, fit)), bytes(bytes) {}
  Lease(const Lease &) = delete;
  ~Lease() { allocator->keep(block, bytes); }

  std::shared_ptr<Allocator> allocator;
  Block block;
  uint64_t bytes;
};

Allocator::~Allocator() { trimTo(0); }

Buffer Allocator::allocate(uint64_t bytes, Fit fit) {
  uint64_t padded = format::alignTo(std::max<uint64_t>(bytes, 1), format::bufferAlignment);
  auto lease = std::make_shared<Lease>(shared_from_this(), padded, fit);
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

Allocator::Block Allocator::take(uint64_t bytes, Fit fit) {
  std::lock_guard lock(mutex);
  Block block{bytes};
  auto found = idleBySize.lower_bound(bytes);
  uint64_t slack = fit == Fit::Any ? UINT64_MAX : source.exactSizes ? 0 : bytes / 2;
  if (found != idleBySize.end() && found->first - bytes <= slack) {
    // The most recently released block of that size is the likeliest to be in a cache.
    found = std::prev(idleBySize.upper_bound(found->first));
    block = *found->second;
    idle.erase(found->second);
    idleBySize.erase(found);
    idleBytes -= block.bytes;
  } else {
    makeRoom();
    try {
      block.address = source.obtain(bytes);
    } catch (const Error &) {
      if (idle.empty())
        throw;
      trimTo(0);
      block.address = source.obtain(bytes);
    }
  }
  liveBytes += bytes;
  need = std::max(need, liveBytes - heldByCallers);
  return block;
}

void Allocator::keep(Block block, uint64_t usedBytes) {
  std::lock_guard lock(mutex);
  block.call = calls;
  idleBySize.emplace(block.bytes, idle.insert(idle.end(), block));
  liveBytes -= usedBytes;
  idleBytes += block.bytes;
  heldByCallers = std::min(heldByCallers, liveBytes);
  if (!source.waits)
    trimTo(idleLimit());
}

void Allocator::makeRoom() {
  trimTo(idleLimit());
  while (isForTemporaries && pins == 0 && idleBytes > negligibleBytes && idle.front().call != calls)
    trimTo(idleBytes - 1);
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
