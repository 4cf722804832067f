#include "emulator/check/LdsShadow.h"

#include "emulator/exec/Workgroup.h"

#include <algorithm>

namespace tw::emulator {
namespace {

constexpr u64 kByVmem = 16;
constexpr u64 kDefined = 32;
constexpr u64 kAtomic = 64;
constexpr unsigned kInstructionShift = 7;

} // namespace

void LdsShadow::reset(u32 bytes) {
  cells.assign(divideUp(bytes, 16) << (4 - cellShift), {});
  std::ranges::fill(published, 0);
}

void LdsShadow::publish(const Wave &wave) {
  bool ended = wave.state == Wave::Ended;
  published[wave.number] = ended ? ~u32{0} : wave.waits.lds.done;
  published[wave.number | kByVmem] = ended ? ~u32{0} : wave.waits.vm.done;
}

LdsShadow::Access LdsShadow::begin(const Wave &wave, const u32 *addresses, u64 lanes,
                                   unsigned bytes) {
  u32 alignment = bytes | 1u << cellShift;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    alignment |= bit(lanes, lane) ? addresses[lane] : 0;
  if (unsigned shift = std::countr_zero(alignment); shift < cellShift) {
    std::vector<Cell> finer(cells.size() << (cellShift - shift));
    for (size_t cell = 0; cell < finer.size(); ++cell)
      finer[cell] = cells[cell >> (cellShift - shift)];
    cells = std::move(finer);
    cellShift = shift;
  }

  const Instruction &inst = *wave.current;
  std::ranges::copy(published, visible);
  visible[wave.number] = ~u32{0};
  visible[wave.number | kByVmem] = inst.is(ToLds) ? ~u32{0} : wave.waits.vm.done;
  u64 number = inst.is(ToLds) ? wave.waits.vm.issued : wave.waits.lds.issued;
  return number << 32 | field(inst.index, 24, 0) << kInstructionShift |
         (inst.is(Atomic | OpensSwapLoop) ? kAtomic : 0) | (inst.is(ToLds) ? kByVmem : 0) |
         wave.number;
}

void LdsShadow::fail(Wave &wave, Access earlier, bool earlierWrites, u32 address) const {
  unsigned other = earlier & 15;
  const Instruction &first = wave.program().code[field(earlier, 31, kInstructionShift)];
  std::string place = "LDS byte " + std::to_string(address);
  std::string verb = wave.current->is(Load) && !wave.current->is(ToLds) ? "read" : "written";
  if (other == wave.number)
    wave.fail({place + " is " + verb + " before a wait proves that the load into it has finished",
               &first,
               "put s_waitcnt vmcnt(" + std::to_string(wave.waits.vm.issued - (earlier >> 32)) +
                   ") before the second instruction"});
  wave.fail({"race: " + place + " is " + verb + " while wave " + std::to_string(other) +
                 " may still be " + (earlierWrites ? "writing" : "reading") + " it",
             &first,
             std::string("between the two, put s_waitcnt ") +
                 (earlier & kByVmem ? "vmcnt(0)" : "lgkmcnt(0)") + " and then s_barrier",
             FaultKind::Check, static_cast<int>(other)});
}

void LdsShadow::read(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes, u64 *undefined) {
  Access access = begin(wave, addresses, lanes, bytes);
  unsigned count = bytes >> cellShift;
  for (unsigned lane : SetBits{lanes}) {
    Cell *first = &cells[addresses[lane] >> cellShift];
    u64 defined = kDefined;
    for (Cell *cell = first; cell != first + count; ++cell) {
      if (races(cell->write) && !(cell->write & access & kAtomic))
        fail(wave, cell->write, true, (cell - cells.data()) << cellShift);
      defined &= cell->write;
      cell->reads[races(cell->reads[0])] = access;
    }
    if (defined)
      continue;
    // A dword that is partly written counts as defined: the rest is usually padding.
    for (unsigned offset = 0; offset < bytes; offset += 4) {
      Cell *end = first + ((std::min(offset + 4, bytes) - 1) >> cellShift) + 1;
      if (std::none_of(first + (offset >> cellShift), end,
                       [](const Cell &cell) { return cell.write & kDefined; }))
        undefined[offset / 4] |= u64{1} << lane;
    }
  }
}

void LdsShadow::write(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes, const u32 *rows,
                      const u64 *undefined) {
  bool anyUndefined = false;
  for (unsigned dword = 0; dword * 4 < bytes; ++dword)
    anyUndefined |= (undefined[dword] & lanes) != 0;
  Access access = begin(wave, addresses, lanes, anyUndefined ? bytes | 4 : bytes);
  unsigned step = 1u << cellShift;
  const u8 *memory = wave.group.lds.data();
  auto changes = [&](unsigned lane, unsigned offset) {
    for (unsigned byte = offset; byte < offset + step; ++byte)
      if (memory[addresses[lane] + byte] != u8(rows[byte / 4 * kLanes + lane] >> byte % 4 * 8))
        return true;
    return false;
  };
  for (unsigned lane : SetBits{lanes}) {
    for (unsigned offset = 0; offset < bytes; offset += step) {
      u32 address = addresses[lane] + offset;
      Cell &cell = cells[address >> cellShift];
      if (races(cell.write)) {
        // Waves that hold copies of one value may all store it.
        if ((cell.write & kAtomic) || (cell.write & 15) == wave.number || changes(lane, offset))
          fail(wave, cell.write, true, address);
      } else {
        for (Access read : cell.reads)
          if (races(read))
            fail(wave, read, false, address);
      }
      cell.write = access | (bit(undefined[offset / 4], lane) ? 0 : kDefined);
    }
  }
}

u64 LdsShadow::update(Wave &wave, const u32 *addresses, u64 lanes, unsigned bytes) {
  Access access = begin(wave, addresses, lanes, bytes);
  bool replaces = wave.current->mnemonic.find("xchg") != std::string::npos;
  u64 undefined = 0;
  for (unsigned lane : SetBits{lanes}) {
    for (u32 address = addresses[lane]; address < addresses[lane] + bytes;
         address += 1u << cellShift) {
      Cell &cell = cells[address >> cellShift];
      if (races(cell.write) && !(cell.write & kAtomic))
        fail(wave, cell.write, true, address);
      for (Access read : cell.reads)
        if (races(read) && !(read & kAtomic))
          fail(wave, read, false, address);
      if (!(cell.write & kDefined))
        undefined |= u64{1} << lane;
      cell.write = access | (replaces ? kDefined : cell.write & kDefined);
    }
  }
  return undefined;
}

} // namespace tw::emulator
