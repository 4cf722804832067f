// Counted references to device memory, and the cache that memory returns to.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>

namespace tw::runtime {

struct Buffer {
  /// Keeps the memory alive; null in a slot that holds nothing.
  std::shared_ptr<const void> owner;
  uint64_t address = 0;
  uint64_t bytes = 0;
  /// False for memory that a tensor or a file lent.
  bool writable = false;
};

/// Where an allocator's memory comes from.
struct MemorySource {
  /// Throws tw::Error if the memory cannot be had.
  std::function<uint64_t(uint64_t bytes)> obtain;
  std::function<void(uint64_t address, uint64_t bytes)> giveBack;
  /// Whether a block serves requests of its own size alone, so that a memory checker that knows
  /// the block's bounds knows the buffer's.
  bool exactSizes = false;
  /// Whether `giveBack` waits for a device. Releasing a buffer then never calls it.
  bool waits = true;
};

/// Every buffer is an allocation of its own. Released ones are kept for reuse, so a repeated call
/// asks the source for nothing. What is kept is bounded by what recent calls needed, not by how
/// many results their caller held. Thread-safe; buffers keep their allocator alive.
class Allocator : public std::enable_shared_from_this<Allocator> {
public:
  explicit Allocator(MemorySource source) : source(std::move(source)) {}
  ~Allocator();

  Buffer allocate(uint64_t bytes);
  void beginCall();
  /// While pinned, no block goes back to the source. Calls nest.
  void pin();
  void unpin();

private:
  struct Block {
    uint64_t bytes;
    uint64_t address;
  };
  struct Lease;

  Block take(uint64_t bytes);
  void keep(Block block);
  uint64_t idleLimit() const;
  void trimTo(uint64_t bytes);

  MemorySource source;
  std::mutex mutex;
  /// The one that was released longest ago comes first.
  std::list<Block> idle;
  /// The same blocks, and in the same order within each size.
  std::multimap<uint64_t, std::list<Block>::iterator> idleBySize;
  uint64_t idleBytes = 0, liveBytes = 0;
  /// The least that has been live since this call began. A call's need is what it adds to that.
  uint64_t heldByCallers = 0;
  /// The greatest need among the calls of this period, and among those of the one before.
  uint64_t need = 0, earlierNeed = 0;
  uint64_t calls = 0;
  int pins = 0;
};

} // namespace tw::runtime
