// The identity of a loop: its role, and its position among the loops of that role.
#pragma once

#include <array>
#include <bitset>
#include <cassert>
#include <compare>
#include <cstdint>
#include <optional>

namespace tw::kernel {

/// The terms of an index are sorted by role in this order, which is roughly outermost first.
enum class LoopRole : uint8_t {
  /// A loop of the kernel's iteration space: `d0` in the IR.
  Parallel,
  /// A loop of a reduction or fold: `r0` in the IR. Reductions side by side may share one.
  Reduction,
  /// No loop but a nesting level of folds. A carried value varies with it as with a loop.
  Carry,
  /// A tile, thread or step that an emitter has made a variable for.
  Emitter,
  /// Never run. It stands for any tile or step in a question to the index algebra.
  Probe,
  /// The one loop whose iterations are the lanes of a vector.
  Lane,
};

class LoopId {
public:
  /// A plain number is a parallel loop, so that `Loop{0, 64}` reads as `d0 < 64` does.
  constexpr LoopId(unsigned position = 0) : LoopId(LoopRole::Parallel, position) {}
  constexpr LoopId(LoopRole role, unsigned position) : slot(firstSlot(role) + position) {
    assert(position < capacity(role));
  }
  static constexpr LoopId reduction(unsigned position) { return {LoopRole::Reduction, position}; }
  static constexpr LoopId carry(unsigned level) { return {LoopRole::Carry, level}; }
  static constexpr LoopId probe(unsigned position) { return {LoopRole::Probe, position}; }

  /// How many loops may have this role.
  static constexpr unsigned capacity(LoopRole role) { return capacities[unsigned(role)]; }

  constexpr LoopRole role() const {
    unsigned role = 0;
    for (unsigned end = capacities[0]; end <= slot; end += capacities[role])
      ++role;
    return LoopRole(role);
  }
  constexpr unsigned position() const { return slot - firstSlot(role()); }

  friend constexpr std::strong_ordering operator<=>(LoopId, LoopId) = default;

private:
  friend class LoopSet;
  friend struct Atom;

  /// All roles together fill 256 slots, so that a set of loops is four words.
  static constexpr unsigned slotCount = 256;
  static constexpr std::array<unsigned, 6> capacities{48, 48, 32, 123, 4, 1};

  static constexpr unsigned firstSlot(LoopRole role) {
    unsigned first = 0;
    for (unsigned earlier = 0; earlier < unsigned(role); ++earlier)
      first += capacities[earlier];
    return first;
  }

  uint8_t slot;
};

inline constexpr LoopId laneLoop{LoopRole::Lane, 0};

class LoopSet {
public:
  /// Every loop that may have this role.
  static LoopSet all(LoopRole role) {
    LoopSet loops = ~LoopSet();
    loops.bits >>= LoopId::slotCount - LoopId::capacity(role);
    loops.bits <<= LoopId::firstSlot(role);
    return loops;
  }

  bool operator[](LoopId loop) const { return bits[loop.slot]; }
  LoopSet &set(LoopId loop, bool isMember = true) {
    bits[loop.slot] = isMember;
    return *this;
  }
  bool any() const { return bits.any(); }
  bool none() const { return bits.none(); }

  /// The first loop of this role that is not in the set.
  std::optional<LoopId> firstUnused(LoopRole role) const {
    for (unsigned position = 0; position < LoopId::capacity(role); ++position)
      if (LoopId loop(role, position); !(*this)[loop])
        return loop;
    return std::nullopt;
  }

  LoopSet &operator&=(const LoopSet &other) {
    bits &= other.bits;
    return *this;
  }
  LoopSet &operator|=(const LoopSet &other) {
    bits |= other.bits;
    return *this;
  }
  friend LoopSet operator&(LoopSet a, const LoopSet &b) { return a &= b; }
  friend LoopSet operator|(LoopSet a, const LoopSet &b) { return a |= b; }
  friend LoopSet operator~(LoopSet loops) {
    loops.bits.flip();
    return loops;
  }
  friend bool operator==(const LoopSet &, const LoopSet &) = default;

private:
  std::bitset<LoopId::slotCount> bits;
};

/// Whether the set has a reduction loop or a carry level.
inline bool inReduction(const LoopSet &loops) {
  static const LoopSet inner = LoopSet::all(LoopRole::Reduction) | LoopSet::all(LoopRole::Carry);
  return (loops & inner).any();
}

} // namespace tw::kernel
