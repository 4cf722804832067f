// Finds races on global memory between the workgroups of one launch.
//
// Two accesses race if they come from different workgroups, share a byte, one writes, not both are
// atomic, and nothing orders them. Loads and stores that bypass the cache count as atomic. The
// earlier is ordered if its workgroup has since made an atomic write (a release), and the later's
// workgroup has made an atomic read (an acquire) after that one's first release. The two atomics'
// addresses are not compared: that may hide a race, but never invents one, and needs no vector
// clocks.
//
// Writes and reads each have cells of two sizes. A coarse cell has a bit for each of 16 units of 16
// bytes, and takes the whole units of an access; a fine cell has a bit for each byte of one unit,
// and takes the rest. A cell holds one record, or points to a few where workgroups share it.
// Threads update cells without locks, so a record may be
// lost; each that is there describes an access that did happen. Most allocations are only read,
// and get no cells: their first reads wait in a log until something writes there.
#pragma once

#include "emulator/base/Memory.h"
#include "emulator/exec/Wave.h"

#include <array>
#include <atomic>
#include <deque>

namespace tw::emulator {

class GlobalShadow {
  struct Allocation;
  class Cells;

public:
  /// Each lane in `lanes` accesses `bytes` at `offset` past its address, within `region`.
  struct Request {
    const Region *region;
    const u64 *addresses;
    u64 lanes;
    unsigned offset;
    unsigned bytes;
    bool atomic;
  };

  /// The part of an access that one cell takes.
  struct Piece {
    u64 cell;
    u16 mask;
    bool coarse;
    /// A write of what another workgroup has already put there.
    bool copy;
  };
  struct Pieces {
    std::array<Piece, 2 * kLanes> list;
    unsigned count = 0;
  };

  /// What `beginWrite` hands to `endWrite`.
  struct Write {
    Allocation *allocation = nullptr;
    u64 record;
    Pieces pieces;
  };

  GlobalShadow(const MemoryMap &memory, u64 workgroups);
  ~GlobalShadow();

  void read(Wave &wave, const Request &request);
  /// Call the first before memory changes and the second after. `rows` is the data of a plain
  /// store, or null.
  void beginWrite(Wave &wave, const Request &request, const Row *rows, Write &write);
  void endWrite(Wave &wave, const Write &write);

  /// Call before an atomic write changes memory, and after an atomic read.
  void release(const Workgroup &group);
  void acquire(Workgroup &group) const;

private:
  using Cell = std::atomic<u64>;
  using SharedCell = std::array<Cell, 8>;
  struct Releases {
    /// The value of `releasers` after the first.
    std::atomic<u32> ticket;
    std::atomic<u32> count;
  };

  Allocation *allocationOf(const Region &region);
  Releases &releasesOf(u64 workgroup) { return releases[workgroup & (releases.size() - 1)]; }
  u64 recordOf(const Wave &wave, bool atomic);
  void cutWithinBudget(const Request &request, Pieces &pieces);
  void markWritten(Allocation &allocation);
  void insert(Cell &cell, u64 record, bool writes);
  template <typename Found>
  void findRaces(const Wave &wave, const Cell *cell, u64 record, Found found);
  template <typename Found>
  void findRaces(const Wave &wave, const Cells &cells, const Piece &piece, u64 record, Found found);

  const MemoryMap &memory;
  /// By position in `memory`.
  std::vector<std::atomic<Allocation *>> allocations;
  /// Workgroups of a large grid share these, which only orders more.
  std::vector<Releases> releases;
  std::atomic<u32> releasers = 0;
  std::atomic<u64> scatteredAccesses = 0;
  std::mutex mutex;
  std::deque<SharedCell> sharedCells;
};

} // namespace tw::emulator
