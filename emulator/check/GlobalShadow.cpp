#include "emulator/check/GlobalShadow.h"

#include "emulator/exec/Workgroup.h"

#include <algorithm>

namespace tw::emulator {
namespace {

// A record, from the bottom: the mask (16 bits), the workgroup (23), the instruction (17), the
// workgroup's releases before it (5), and flags. Numbers that do not fit wrap or saturate.
constexpr u64 kMask = 0xffff;
constexpr unsigned kGroupShift = 16, kInstructionShift = 39, kEpochShift = 56;
constexpr u64 kGroupBits = lowBits(23) << kGroupShift;
constexpr u32 kUnknownInstruction = lowBits(17), kLastEpoch = lowBits(5);
constexpr u64 kAtomic = u64{1} << 61, kCopy = u64{1} << 62;
/// The cell holds the address of a SharedCell.
constexpr u64 kShared = u64{1} << 63;

constexpr u64 kUnitBytes = 16;
constexpr u64 kChunkCells = 512;
constexpr size_t kMaxLoggedReads = 512;
constexpr u64 kMaxScatteredAccesses = 4096;
constexpr u64 kMaxReleasers = 1 << 16;

using Pieces = GlobalShadow::Pieces;
using Request = GlobalShadow::Request;

/// Makes the object unless another thread has. Its owner deletes it.
template <typename T, typename... Arguments>
T &obtain(std::atomic<T *> &slot, const Arguments &...arguments) {
  T *present = slot.load(std::memory_order_acquire);
  if (present)
    return *present;
  auto made = std::make_unique<T>(arguments...);
  return slot.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

void addPiece(Pieces &pieces, u64 cell, u16 mask, bool coarse) {
  GlobalShadow::Piece *last = pieces.count ? &pieces.list[pieces.count - 1] : nullptr;
  if (last && last->cell == cell && last->coarse == coarse)
    last->mask |= mask;
  else
    pieces.list[pieces.count++] = {cell, mask, coarse, false};
}

/// The ends count bytes for fine cells, and units for coarse ones.
void addPieces(Pieces &pieces, u64 begin, u64 end, bool coarse) {
  for (u64 next = 0; begin < end; begin = next) {
    next = std::min(end, begin / 16 * 16 + 16);
    addPiece(pieces, begin / 16, ((1u << (next - begin)) - 1) << begin % 16, coarse);
  }
}

void addRun(Pieces &pieces, u64 begin, u64 end) {
  u64 first = divideUp(begin, kUnitBytes), last = end / kUnitBytes;
  if (first >= last)
    return addPieces(pieces, begin, end, false);
  addPieces(pieces, begin, first * kUnitBytes, false);
  addPieces(pieces, first, last, true);
  addPieces(pieces, last * kUnitBytes, end, false);
}

/// Neighbouring lanes usually make one run of bytes.
void cut(const Request &request, Pieces &pieces) {
  const u64 *addresses = request.addresses;
  u64 origin = request.region->begin - request.offset, begin = 0, end = 0;
  if (request.lanes == kAllLanes) {
    u64 gaps = 0;
    for (u32 lane = 0; lane < kLanes; ++lane)
      gaps |= addresses[lane] - addresses[0] - u64{lane} * request.bytes;
    if (!gaps)
      return addRun(pieces, addresses[0] - origin, addresses[kLanes - 1] + request.bytes - origin);
  }
  for (unsigned lane : SetBits{request.lanes}) {
    u64 at = addresses[lane] - origin;
    if (at != end) {
      addRun(pieces, begin, end);
      begin = at;
    }
    end = at + request.bytes;
  }
  addRun(pieces, begin, end);
}

/// Whether a store changes any of the bytes `mask` past `start`.
bool changes(const Request &request, const Row *rows, u64 start, u16 mask) {
  for (unsigned lane : SetBits{request.lanes}) {
    u64 first = request.addresses[lane] + request.offset;
    for (u64 at = std::max(first, start); at < std::min(first + request.bytes, start + kUnitBytes);
         ++at) {
      u8 old = std::atomic_ref(*reinterpret_cast<u8 *>(at)).load(std::memory_order_relaxed);
      if (bit(mask, at - start) && old != u8(rows[(at - first) / 4][lane] >> (at - first) % 4 * 8))
        return true;
    }
  }
  return false;
}

/// Two accesses share `bytes` of `unit`, and `earlier` is the record of one.
struct Conflict {
  u64 earlier;
  u64 unit;
  u16 bytes;
};

void reportRace(Wave &wave, const Region &region, const Conflict &conflict, bool earlierWrites) {
  u64 earlier = conflict.earlier;
  static constexpr const char *kRule = "global race";
  if (!wave.wants(Check::GlobalRace, kRule))
    return;
  u64 other = (earlier & kGroupBits) >> kGroupShift;
  u32 instruction = earlier >> kInstructionShift & kUnknownInstruction;
  Report report{
      "race: byte " +
          std::to_string(conflict.unit * kUnitBytes + std::countr_zero(conflict.bytes)) +
          " of the " + std::to_string(region.size) + " at " + hex(region.begin) + " is " +
          (wave.current->is(Load) ? "read" : "written") + " while workgroup " +
          wave.group.dispatch.shape.nameOf(other) + " may be " +
          (earlierWrites ? "writing" : "reading") + " it",
      instruction == kUnknownInstruction ? nullptr : &wave.program().code[instruction],
      "give each workgroup bytes of its own, use atomics, or order the two by a release and an "
      "acquire"};
  wave.report(Check::GlobalRace, kRule, report);
}

} // namespace

/// The cells of one allocation, made in chunks as they are needed.
class GlobalShadow::Cells {
public:
  explicit Cells(u64 bytes)
      : chunks{Chunks(divideUp(bytes, kUnitBytes * kChunkCells)),
               Chunks(divideUp(bytes, 16 * kUnitBytes * kChunkCells))} {}
  ~Cells() {
    for (Chunks &level : chunks)
      for (auto &chunk : level)
        delete chunk.load(std::memory_order_relaxed);
  }

  const Cell *find(u64 cell, bool coarse) const {
    const Chunk *chunk = chunks[coarse][cell / kChunkCells].load(std::memory_order_acquire);
    return chunk ? &(*chunk)[cell % kChunkCells] : nullptr;
  }
  Cell &operator[](const Piece &piece) {
    return obtain(chunks[piece.coarse][piece.cell / kChunkCells])[piece.cell % kChunkCells];
  }

private:
  using Chunk = std::array<Cell, kChunkCells>;
  using Chunks = std::vector<std::atomic<Chunk *>>;
  Chunks chunks[2];
};

struct GlobalShadow::Allocation {
  struct LoggedRead {
    std::array<u64, kLanes> addresses;
    Request request;
    u64 record;
  };

  explicit Allocation(const Region &region)
      : region(region), writes(region.size), reads(region.size) {}

  const Region &region;
  Cells writes;
  Cells reads;
  std::atomic<bool> written = false;
  std::atomic<bool> logIsFull = false;
  /// Guards the log, and the change of `written`.
  std::mutex mutex;
  std::deque<LoggedRead> log;
};

GlobalShadow::GlobalShadow(const MemoryMap &memory, u64 workgroups)
    : memory(memory), allocations(memory.size()),
      releases(std::bit_ceil(std::min(workgroups, kMaxReleasers))) {}

GlobalShadow::~GlobalShadow() {
  for (auto &allocation : allocations)
    delete allocation.load();
}

GlobalShadow::Allocation *GlobalShadow::allocationOf(const Region &region) {
  std::optional<size_t> position = memory.positionOf(region);
  return position && region.writable ? &obtain(allocations[*position], region) : nullptr;
}

u64 GlobalShadow::recordOf(const Wave &wave, bool atomic) {
  u64 epoch = std::min(releasesOf(wave.group.number).count.load(), kLastEpoch);
  return (wave.group.number << kGroupShift & kGroupBits) |
         u64{std::min(wave.current->index, kUnknownInstruction)} << kInstructionShift |
         epoch << kEpochShift | (atomic ? kAtomic : 0);
}

void GlobalShadow::release(const Workgroup &group) {
  Releases &own = releasesOf(group.number);
  if (u32 none = 0; !own.ticket)
    own.ticket.compare_exchange_strong(none, ++releasers);
  if (own.count < kLastEpoch)
    ++own.count;
}

void GlobalShadow::acquire(Workgroup &group) const { group.acquired = releasers; }

/// Calls `found` with each record in the cell that races with `record`, if one of them writes.
template <typename Found>
void GlobalShadow::findRaces(const Wave &wave, const Cell *cell, u64 record, Found found) {
  auto test = [&](u64 earlier) {
    if (!(earlier & record & kMask) || !((earlier ^ record) & kGroupBits) ||
        (earlier & record & kAtomic))
      return;
    const Releases &theirs = releasesOf(earlier >> kGroupShift);
    u32 epoch = earlier >> kEpochShift & kLastEpoch;
    if (theirs.count <= std::min(epoch, kLastEpoch - 1) || theirs.ticket > wave.group.acquired)
      found(earlier);
  };
  u64 held = cell ? cell->load(std::memory_order_acquire) : 0;
  if (!(held & kShared))
    return test(held);
  for (const Cell &entry : *reinterpret_cast<const SharedCell *>(held & ~kShared))
    test(entry.load(std::memory_order_acquire));
}

/// The same for the cells of both sizes that overlap `piece`; `found` gets a Conflict.
template <typename Found>
void GlobalShadow::findRaces(const Wave &wave, const Cells &cells, const Piece &piece, u64 record,
                             Found found) {
  u64 coarseCell = piece.coarse ? piece.cell : piece.cell / 16;
  u64 units = piece.coarse ? piece.mask : 1 << piece.cell % 16;
  u16 bytes = piece.coarse ? kMask : piece.mask;
  findRaces(wave, cells.find(coarseCell, true), record | units, [&](u64 earlier) {
    for (unsigned unit : SetBits{earlier & units})
      found(Conflict{earlier, 16 * coarseCell + unit, bytes});
  });
  const Cell *fine = cells.find(16 * coarseCell, false);
  for (unsigned unit : SetBits{fine ? units : 0})
    findRaces(wave, fine + unit, record | bytes, [&](u64 earlier) {
      found(Conflict{earlier, 16 * coarseCell + unit, u16(earlier & bytes)});
    });
}

void GlobalShadow::insert(Cell &cell, u64 record, bool writes) {
  // A write replaces the records that it covers, except that a plain write outlasts atomics. Of
  // several readers the first is kept.
  auto absorbs = [&](Cell &entry, u64 held) {
    bool own = !((held ^ record) & (kGroupBits | kAtomic | kCopy));
    bool replaces = writes && !(record & ~held & kAtomic);
    if (!(held & ~record & kMask) && (replaces || own || !held))
      entry.store(record, std::memory_order_release);
    else if (own)
      entry.store(held | (record & kMask), std::memory_order_release);
    else
      return !writes && !(record & ~held & kMask);
    return true;
  };
  u64 held = cell.load(std::memory_order_acquire);
  if (held & kShared) {
    auto &entries = *reinterpret_cast<SharedCell *>(held & ~kShared);
    for (Cell &entry : entries)
      if (absorbs(entry, entry.load(std::memory_order_acquire)))
        return;
    entries[(record >> kGroupShift) % entries.size()].store(record, std::memory_order_release);
  } else if (!absorbs(cell, held)) {
    std::lock_guard lock(mutex);
    SharedCell &entries = sharedCells.emplace_back();
    entries[0].store(held, std::memory_order_relaxed);
    entries[1].store(record, std::memory_order_relaxed);
    cell.store(reinterpret_cast<u64>(&entries) | kShared, std::memory_order_release);
  }
}

/// An access whose lanes lie apart costs twice as much to check as to make, so a launch checks only
/// so many. Leaving one out can hide a race, and cannot invent one.
void GlobalShadow::cutWithinBudget(const Request &request, Pieces &pieces) {
  const u64 *addresses = request.addresses;
  u64 jumps = 0;
  for (unsigned lane = 1; lane < kLanes && request.lanes == kAllLanes; ++lane)
    jumps += addresses[lane] - addresses[lane - 1] > kUnitBytes;
  if (jumps > kLanes / 2) {
    if (scatteredAccesses >= kMaxScatteredAccesses)
      return;
    ++scatteredAccesses;
  }
  cut(request, pieces);
}

void GlobalShadow::markWritten(Allocation &allocation) {
  std::lock_guard lock(allocation.mutex);
  for (auto &[addresses, request, record] : allocation.log) {
    Pieces pieces;
    request.addresses = addresses.data();
    cut(request, pieces);
    for (const Piece &piece : std::span(pieces.list).first(pieces.count))
      insert(allocation.reads[piece], record | piece.mask, false);
  }
  allocation.log.clear();
  allocation.written = true;
}

void GlobalShadow::read(Wave &wave, const Request &request) {
  Allocation *allocation = allocationOf(*request.region);
  if (!allocation || (!allocation->written && allocation->logIsFull))
    return;
  // A compare-and-swap loop begins with a plain load, which is meant to race with the swaps.
  u64 record = recordOf(wave, request.atomic || wave.program().swapsInMemory);
  if (!allocation->written) {
    std::lock_guard lock(allocation->mutex);
    if (!allocation->written) {
      auto &entry = allocation->log.emplace_back(std::array<u64, kLanes>{}, request, record);
      std::copy_n(request.addresses, std::bit_width(request.lanes), entry.addresses.begin());
      if (allocation->log.size() >= kMaxLoggedReads)
        allocation->logIsFull = true;
      return;
    }
  }
  Pieces pieces;
  cutWithinBudget(request, pieces);
  for (const Piece &piece : std::span(pieces.list).first(pieces.count)) {
    insert(allocation->reads[piece], record | piece.mask, false);
    findRaces(wave, allocation->writes, piece, record, [&](const Conflict &conflict) {
      if (!(conflict.earlier & kCopy))
        reportRace(wave, allocation->region, conflict, true);
    });
  }
}

void GlobalShadow::beginWrite(Wave &wave, const Request &request, const Row *rows, Write &write) {
  Allocation *allocation = write.allocation = allocationOf(*request.region);
  if (!allocation)
    return;
  if (!allocation->written)
    markWritten(*allocation);
  write.record = recordOf(wave, request.atomic);
  cutWithinBudget(request, write.pieces);
  for (Piece &piece : std::span(write.pieces.list).first(write.pieces.count)) {
    findRaces(wave, allocation->writes, piece, write.record, [&](const Conflict &conflict) {
      // Workgroups that hold copies of one value may all store it.
      u64 start = allocation->region.begin + conflict.unit * kUnitBytes;
      if (rows && !changes(request, rows, start, conflict.bytes))
        piece.copy = true;
      else
        reportRace(wave, allocation->region, conflict, true);
    });
  }
}

/// The record comes after the data, so that whoever finds it compares with the new value.
void GlobalShadow::endWrite(Wave &wave, const Write &write) {
  Allocation *allocation = write.allocation;
  for (const Piece &piece : std::span(write.pieces.list).first(write.pieces.count)) {
    insert(allocation->writes[piece], write.record | piece.mask | (piece.copy ? kCopy : 0), true);
    if (!piece.copy)
      findRaces(wave, allocation->reads, piece, write.record, [&](const Conflict &conflict) {
        reportRace(wave, allocation->region, conflict, false);
      });
  }
}

} // namespace tw::emulator
