// The data side of a vector memory instruction. The instruction's own handler works out addresses;
// a Transfer then moves the data between registers and global memory, scratch or LDS.
#pragma once

#include "emulator/exec/Atomics.h"
#include "emulator/exec/Workgroup.h"

namespace tw::emulator {

struct DataShape {
  /// For each lane, in memory.
  unsigned bytes = 4;
  bool signExtends = false;
  /// The value is in one half of its register.
  enum Half : u8 { Whole, Low, High } half = Whole;
  /// Whether a load into one half keeps the other; with ECC on, it is zeroed.
  bool keepsOtherHalf = false;
  AtomicOperation atomic;

  unsigned dwords() const { return divideUp(bytes, 4); }

  /// Reads what follows the family in a global, flat, scratch or buffer mnemonic, such as
  /// `load_sbyte_d16` or `atomic_add_x2`, and sets the instruction's traits.
  static std::optional<DataShape> forMemory(std::string_view name, Instruction &inst,
                                            const CodeObject &object);

  /// Whether the instruction's registers are as wide as this needs; `data` may be absent.
  bool fits(const Instruction &inst, const Operand &data) const;
};

class Transfer {
public:
  /// `data` is what a store or an atomic sends.
  Transfer(Wave &wave, const Instruction &inst, const DataShape &shape, const Operand &data);

  /// Moves `count` dwords from dword `first` on, or all if `count` is 0. The addresses are those of
  /// dword 0.
  void global(const u64 *addresses, u64 lanes, unsigned first = 0, unsigned count = 0);
  /// `offsets` are into the lane's own scratch.
  void scratch(const u32 *offsets, u64 lanes);
  /// `first` is the dword of the data that goes to, or comes from, the address.
  void lds(const u32 *addresses, u64 lanes, unsigned first = 0);

  /// Loads give zero in the lanes that no call above covers. Call before those.
  void clear();
  /// Writes what was loaded to the result register, or to LDS at `ldsOffset` past M0.
  void finish(i32 ldsOffset = 0);

  /// Dword d of every lane.
  Row rows[4];
  Taint undefined[4];

private:
  u64 operand(unsigned position, unsigned lane) const;
  void setReturned(unsigned lane, u64 old, unsigned first);
  void extend();
  void writeToLds(i32 offset);
  u64 requireInLds(const u32 *addresses, u64 lanes, unsigned bytes);
  bool overreads(u64 address, unsigned bytes, unsigned lane, unsigned first);
  void moveGlobal(GlobalShadow::Request request, unsigned first);
  void countGlobal(const u64 *addresses, u64 lanes, unsigned offset, unsigned bytes);

  Wave &wave;
  const Instruction &inst;
  const DataShape &shape;
};

/// Runs `move`, which reads or changes the memory of `request`, under the check for races between
/// workgroups. `stored` is the data of a plain store, or null.
template <typename Move>
void accessGlobal(Wave &wave, const GlobalShadow::Request &request, const Row *stored, Move move) {
  GlobalShadow *shadow = wave.group.dispatch.shadow.get();
  if (!shadow)
    return move();
  if (wave.current->is(Load)) {
    shadow->read(wave, request);
    move();
  } else {
    GlobalShadow::Write write;
    shadow->beginWrite(wave, request, stored, write);
    if (request.atomic)
      shadow->release(wave.group);
    move();
    shadow->endWrite(wave, write);
  }
  if (request.atomic && !wave.current->is(Store) && (wave.current->dst || wave.current->is(ToLds)))
    shadow->acquire(wave.group);
}

/// The host address of device memory; fails unless `bytes` at `address` lie in one allocation.
/// `lane` is for the report, and negative for a scalar access.
u8 *resolveGlobal(Wave &wave, u64 address, unsigned bytes, bool writes, int lane);

/// Fails if an address operand is undefined in any of `lanes`.
inline void requireDefinedAddress(Wave &wave, const Instruction &inst, const Operand &operand,
                                  u64 lanes) {
  if (wave.tainted)
    wave.requireDefined(wave.undefined.lanes(operand, inst) & lanes, "is used as an address");
}

} // namespace tw::emulator
