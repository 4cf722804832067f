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

  /// Whether it may be written, and nothing else refers to it.
  bool isExclusive() const { return writable && owner.use_count() == 1; }
  /// Whether only its lender keeps it alive.
  bool isLent() const { return owner && owner.use_count() == 0; }
  /// A reference that keeps the memory alive, but has a count of its own, starting at one.
  Buffer countedApart() const;
};

/// Memory that its lender keeps alive.
Buffer lentMemory(uint64_t address, uint64_t bytes);

/// Which of an allocator's idle blocks may serve a request.
enum class Fit {
  /// One of about that size.
  Close,
  /// Any that is large enough. This is for a call's arena, so that all functions share one.
  Any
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
  /// An allocator that `isForTemporaries` gives back what earlier calls left before it grows, since
  /// only one call's temporaries are needed at a time.
  explicit Allocator(MemorySource source, bool isForTemporaries = false)
      : source(std::move(source)), isForTemporaries(isForTemporaries) {}
  ~Allocator();

  Buffer allocate(uint64_t bytes, Fit fit = Fit::Close);
  void beginCall();
  /// While pinned, no block goes back to the source. Calls nest.
  void pin();
  void unpin();

private:
  struct Block {
    uint64_t bytes;
    uint64_t address;
    /// The count of `calls` when it was last released.
    uint64_t call;
  };
  struct Lease;

  Block take(uint64_t bytes, Fit fit);
  void keep(Block block, uint64_t usedBytes);
  void makeRoom();
  uint64_t idleLimit() const;
  void trimTo(uint64_t bytes);

  MemorySource source;
  const bool isForTemporaries;
  std::mutex mutex;
  /// The one that was released longest ago comes first.
  std::list<Block> idle;
  /// The same blocks, and in the same order within each size.
  std::multimap<uint64_t, std::list<Block>::iterator> idleBySize;
  /// A live block counts with the size that was asked for.
  uint64_t idleBytes = 0, liveBytes = 0;
  /// The least that has been live since this call began. A call's need is what it adds to that.
  uint64_t heldByCallers = 0;
  /// The greatest need among the calls of this period, and among those of the one before.
  uint64_t need = 0, earlierNeed = 0;
  uint64_t calls = 0;
  int pins = 0;
};

} // namespace tw::runtime
