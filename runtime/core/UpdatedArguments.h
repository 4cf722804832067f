// The arguments that one call writes where they lie.
//
// To the host program a buffer is a value that never changes while anything refers to it. The
// memory of an updated argument must end up with the new value, so here it is the old value that
// moves away, and only if some slot still holds it. For `old = x.clone(); x[0] = 1; return old`:
//
//   Share  s1 = s0            both slots refer to the caller's memory
//   Own    s1, argument 0     s1 stays there, and s0 gets a copy
//   Launch                    writes one row of s1
//   StoreArgument 0, s1       has nothing to do
#pragma once

#include "format/Module.h"
#include "runtime/core/Queue.h"

namespace tw::runtime {

/// An `argument` is a position among the function's arguments. A negative one stands for none.
class UpdatedArguments {
public:
  UpdatedArguments(Queue &queue, std::vector<Buffer> &slots) : queue(queue), slots(slots) {}

  /// Call this once the slots hold the arguments. One that is only read is copied if it overlaps an
  /// updated one. Throws tw::Error if two updated ones overlap.
  void bind(const format::FunctionT &function);

  /// The argument's memory, if it has that size and no slot refers to it.
  const Buffer *vacant(int64_t argument, uint64_t bytes) const;
  /// If `slot` refers to the argument's memory, makes it the only slot that does, and returns true.
  bool claim(int64_t argument, const Buffer &slot);
  /// Makes `value` the contents of the argument's memory.
  void store(int64_t argument, const Buffer &value);
  /// Whether this is an updated argument's memory, which nothing may keep after the call.
  bool contains(const Buffer &buffer) const;

private:
  void separateOverlaps(const format::FunctionT &function);
  /// Gives one copy of `memory` to all the slots that refer to it, other than `staying`.
  void evict(const Buffer &memory, const Buffer *staying);

  Queue &queue;
  std::vector<Buffer> &slots;
  /// By argument, and empty for one that is only read. Each has an owner of its own, whose count is
  /// one more than that of the slots. None is `writable`, so an ordinary `Own` copies it.
  std::vector<Buffer> memories;
};

} // namespace tw::runtime
