// Where one call's buffers go.
//
// The compiler gives temporaries of static size their places in an arena. For the others that can
// be done only once the sizes are known. So a call keeps a trace of what it allocates and releases,
// and the next call with the same sizes packs all that was released into one arena:
//
//   trace    allocate a, allocate b, release a, allocate c, release b, allocate d, release c
//   arena    a and c at offset 0, and b after the larger of them. d is a result, and stays apart
//
// That call asks its allocator for the arena and the results alone. It checks each of its steps
// against the trace, and allocates one buffer at a time from the first step that differs.
#pragma once

#include "format/Module.h"
#include "runtime/core/Queue.h"

namespace tw::runtime {

/// What one function's calls have allocated. Thread-safe.
class MemoryPlans {
public:
  /// An allocation of that many bytes, or if negative the release of allocation `~step`.
  using Step = int64_t;
  struct Plan {
    std::vector<Step> trace;
    /// By allocation, and `apart` for one that outlives the call. Empty until it is placed.
    std::vector<uint64_t> offsets;
    uint64_t arenaBytes = 0;
  };
  static constexpr uint64_t apart = UINT64_MAX;
  static constexpr int noResult = -1;

  explicit MemoryPlans(const format::FunctionT &function);

  /// The result that memory given to this slot is likely to become.
  int resultOf(uint32_t slot) const { return results[slot]; }

  /// For the arguments' dynamic sizes. Null unless the last call with them is likely to repeat.
  std::shared_ptr<const Plan> find(const std::vector<int64_t> &sizes);
  void remember(std::vector<int64_t> sizes, std::vector<Step> trace);

private:
  struct Entry {
    std::vector<int64_t> sizes;
    std::shared_ptr<const Plan> plan;
    bool isPlaced = false;
    /// False while successive calls with these sizes differ.
    bool isSteady = true;
  };

  std::vector<int> results;
  std::mutex mutex;
  /// The most recently used comes first.
  std::list<Entry> entries;
};

class Workspace : public std::enable_shared_from_this<Workspace> {
public:
  /// Results go into their `destinations` where those have an owner, and else into memory from
  /// `allocateResult`. The arguments must last until `finish`.
  Workspace(MemoryPlans &plans, std::vector<int64_t> sizes, Queue &queue, Allocate allocateResult,
            std::span<const Buffer> destinations);

  /// Whether this call is expected to repeat an earlier one.
  bool isPlanned() const { return plan != nullptr; }
  Buffer allocate(uint32_t slot, uint64_t bytes);
  /// Call this when the host program has ended. Only a complete call is remembered.
  void finish(bool isComplete);

  enum class Origin { Elsewhere, Arena, Temporary, Result, Destination };
  /// Elsewhere for memory that no workspace gave out, and for a part of a buffer.
  static Origin originOf(const Buffer &buffer);
  /// The memory as its allocator gave it. The origin is not Elsewhere.
  static Buffer unwrap(const Buffer &buffer);

private:
  struct Lease;

  void note(MemoryPlans::Step step);
  std::pair<Buffer, Origin> obtain(uint32_t slot, uint64_t bytes);

  MemoryPlans &plans;
  std::vector<int64_t> sizes;
  Queue &queue;
  Allocate allocateResult;
  std::span<const Buffer> destinations;
  std::vector<bool> isDestinationTaken;

  /// Null once this call has strayed from it. Until then the first `steps` of it are the trace.
  std::shared_ptr<const MemoryPlans::Plan> plan;
  std::vector<MemoryPlans::Step> trace;
  size_t steps = 0;
  int64_t allocations = 0;
  Buffer arena;
  bool isFinished = false;
};

} // namespace tw::runtime
