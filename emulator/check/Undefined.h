// Tracks values that come from uninitialised registers, LDS or scratch.
//
// Compilers copy, spill and compute on undefined values on purpose, so reading one is not yet a
// fault. As in MemorySanitizer, the fact travels with the value, and is reported when the value
// reaches global memory, an address or a branch. A vector register has one flag for each lane; a
// scalar register has one for each bit, because its bits may stand for lanes.
#pragma once

#include "emulator/isa/Instruction.h"

namespace tw::emulator {

/// The instruction that first read the uninitialised thing, and what that was.
struct Origin {
  static constexpr u32 kLds = kRegisterCount;
  static constexpr u32 kScratch = kRegisterCount + 1;
  static constexpr u32 kPastAllocation = kRegisterCount + 2;
  u32 reader = kNoInstruction;
  /// A register, or one of the constants.
  u32 source = 0;
};

struct Taint {
  /// Lanes, or bits of a scalar.
  u64 mask = 0;
  Origin origin;

  explicit operator bool() const { return mask; }
  Taint operator&(u64 kept) const { return {mask & kept, origin}; }
  Taint operator|(const Taint &other) const {
    return {mask | other.mask, mask ? origin : other.origin};
  }
  Taint &operator|=(const Taint &other) { return *this = *this | other; }
  /// Everything, if anything.
  Taint spread() const { return {mask ? kAllLanes : 0, origin}; }
};

class UndefinedValues {
public:
  /// Makes the registers below `end` undefined.
  void reset(unsigned end) {
    for (unsigned slot = 0; slot < end; ++slot)
      set(slot, kAllLanes, {kAllLanes});
  }

  Taint get(unsigned slot, const Instruction &reader) const {
    Taint taint = slots[slot];
    if (taint.origin.reader == kNoInstruction)
      taint.origin = {reader.index, slot};
    return taint;
  }

  /// Replaces the flags in `written`.
  void set(unsigned slot, u64 written, const Taint &taint) {
    Taint &old = slots[slot];
    if (taint.mask & written)
      old.origin = taint.origin;
    old.mask = (old.mask & ~written) | (taint.mask & written);
    if (slot < kFirstVector)
      old.mask &= slot == kScc ? 1 : 0xffffffff;
    if (old.mask)
      suspects.add(slot);
    else
      suspects.remove(slot);
  }

  /// The lanes that get an undefined value from one dword of an operand.
  Taint lanes(const Operand &operand, unsigned dword, const Instruction &reader) const {
    if (!operand.isRegister() || dword >= operand.dwords)
      return {};
    Taint taint = get(operand.first + dword, reader);
    return operand.kind == Operand::Vector ? taint : taint.spread();
  }

  /// The same for any of its dwords.
  Taint lanes(const Operand &operand, const Instruction &reader) const {
    Taint taint;
    for (unsigned dword = 0; dword < operand.dwords; ++dword)
      taint |= lanes(operand, dword, reader);
    return taint;
  }

  /// The undefined bits of a scalar operand of at most 64 bits.
  Taint bits(const Operand &operand, const Instruction &reader) const {
    if (operand.kind != Operand::Scalar)
      return {};
    Taint high = operand.dwords > 1 ? get(operand.first + 1, reader) : Taint{};
    return get(operand.first, reader) | Taint{high.mask << 32, high.origin};
  }

  void setBits(const Operand &operand, const Taint &taint) {
    set(operand.first, kAllLanes, taint);
    if (operand.dwords > 1)
      set(operand.first + 1, kAllLanes, {taint.mask >> 32, taint.origin});
  }

  /// The registers with any flag set.
  RegisterSet suspects;

private:
  Taint slots[kRegisterCount];
};

} // namespace tw::emulator
