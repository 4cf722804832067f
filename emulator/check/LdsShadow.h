// Finds races on LDS, and knows which of its bytes were written.
//
// Each access gets the number that its wave's counter gives it. A barrier publishes the accesses
// that their waves had by then proved done. Two accesses race if one writes, they come from
// different waves, and the earlier is not published; so the order in which the emulator happens to
// run the waves does not matter. A load to LDS also races with its own wave until vmcnt proves it.
//
// A cell remembers the last write and two waves' reads. Cells begin at 16 bytes and all split when
// an access covers part of one, so kernels with wide accesses pay little.
#pragma once

#include "emulator/isa/Instruction.h"

#include <vector>

namespace tw::emulator {

class LdsShadow {
public:
  void reset(u32 bytes);
  /// Call for each wave as a barrier opens.
  void publish(const Wave &wave);

  /// Each lane in `lanes` reads `bytes` at its address, which is in bounds. Adds to
  /// `undefined[d]` the lanes whose dword d was never written.
  void read(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes, u64 *undefined);

  /// Call before writing. `rows` holds the data, one row of lanes for each dword.
  void write(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes, const u32 *rows,
             const u64 *undefined);

  /// An atomic update, which races only with plain accesses. Returns the undefined lanes.
  u64 update(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes);

private:
  /// From the top: number (32 bits), instruction (25), atomic, defined, counter, wave (4).
  using Access = u64;
  struct Cell {
    Access write = 0;
    Access reads[2] = {};
  };

  Access begin(const Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes);
  bool races(Access earlier) const { return earlier >> 32 > visible[earlier & 31]; }
  [[noreturn]] void fail(Wave &wave, Access earlier, bool earlierWrites, u32 address) const;

  std::vector<Cell> cells;
  unsigned cellShift = 4;
  /// By counter and wave: the last access that a barrier published, and that this wave may follow.
  u32 published[32];
  u32 visible[32];
};

} // namespace tw::emulator
