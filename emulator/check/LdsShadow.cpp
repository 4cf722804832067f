#include "emulator/check/LdsShadow.h"

#include "emulator/exec/Workgroup.h"

#include <algorithm>
#include <utility>

namespace tw::emulator {
namespace {

constexpr u64 kByVmem = 16;
constexpr u64 kDefined = 32;
constexpr u64 kAtomic = 64;
constexpr unsigned kInstructionShift = 7;
/// Accesses that finish at least this far apart stay in order unless a wave is held up.
constexpr Cycle kRoom = 96;
constexpr size_t kMaxSpans = 64;
constexpr size_t kMaxLoggedReads = 1024;

/// Whether any lane may have read nothing but kJunk into one of its dwords.
bool mayHoldJunk(const LdsShadow::Request &request, const Row *rows) {
  if (request.addressBits % std::min(request.bytes, 4u))
    return true;
  u32 mask = lowBits(8 * std::min(request.bytes, 4u)), found = 0;
  for (unsigned dword = 0; dword * 4 < request.bytes; ++dword)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      found |= rows[dword][lane] == (kJunk >> request.addresses[lane] % 4 * 8 & mask);
  return found;
}

} // namespace

void LdsShadow::reset(u32 bytes) {
  writes.assign(divideUp(bytes, 16) << (4 - cellShift), 0);
  reads.clear();
  log.clear();
  readSpans.clear();
  writeSpans.clear();
  wroteUndefined = false;
  std::ranges::fill(published, 0);
}

void LdsShadow::publish(const Wave &wave) {
  bool ended = wave.state == Wave::Ended;
  published[wave.number] = ended ? ~u32{0} : wave.waits.lds.done;
  published[wave.number | kByVmem] = ended ? ~u32{0} : wave.waits.vm.done;
}

void LdsShadow::forgetPublished() {
  std::erase_if(log, [&](const LoggedRead &read) { return isPublished(read.access); });
  for (std::vector<Span> *spans : {&readSpans, &writeSpans})
    std::erase_if(*spans, [&](const Span &span) { return isPublished(span.latest); });
}

LdsShadow::Access LdsShadow::begin(const Wave &wave) {
  const Instruction &inst = *wave.current;
  reported = 0;
  std::ranges::copy(published, visible);
  visible[wave.number] = ~u32{0};
  visible[wave.number | kByVmem] = inst.is(ToLds) ? ~u32{0} : wave.waits.vm.done;
  u64 number = inst.is(ToLds) ? wave.waits.vm.issued : wave.waits.lds.issued;
  return number << 32 | field(inst.index, 24, 0) << kInstructionShift |
         (inst.is(Atomic | OpensSwapLoop) ? kAtomic : 0) | (inst.is(ToLds) ? kByVmem : 0) |
         wave.number;
}

bool LdsShadow::mayRace(const std::vector<Span> &spans, const Request &request) const {
  return std::ranges::any_of(spans, [&](const Span &span) {
    return span.begin < request.end && request.begin < span.end && races(span.latest);
  });
}

void LdsShadow::cover(std::vector<Span> &spans, const Request &request, Access access) {
  for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
    bool touches = span->begin <= request.end && request.begin <= span->end;
    if ((span->latest & 31) == (access & 31) && (touches || spans.size() >= kMaxSpans)) {
      *span = {std::min(span->begin, request.begin), std::max(span->end, request.end), access};
      return;
    }
  }
  spans.push_back({request.begin, request.end, access});
}

void LdsShadow::splitCells(u32 alignment) {
  unsigned shift = std::countr_zero(alignment);
  if (shift >= cellShift)
    return;
  auto split = [&](auto &cells) {
    cells.resize(cells.size() << (cellShift - shift));
    for (size_t cell = cells.size(); cell-- > 0;)
      cells[cell] = cells[cell >> (cellShift - shift)];
  };
  split(writes);
  split(reads);
  cellShift = shift;
}

void LdsShadow::replayReads() {
  reads.resize(writes.size());
  for (const auto &[addresses, request, access] : log) {
    splitCells(request.addressBits | request.bytes);
    for (unsigned lane : SetBits{request.lanes}) {
      auto *cell = &reads[addresses[lane] >> cellShift];
      for (auto *end = cell + (request.bytes >> cellShift); cell != end; ++cell)
        (*cell)[((*cell)[0] & 15) != (access & 15) && !isPublished((*cell)[0])] = access;
    }
  }
  log.clear();
}

void LdsShadow::checkReads(Wave &wave, u32 address, Access access) {
  for (Access read : reads[address >> cellShift])
    if (races(read) && !(read & access & kAtomic))
      report(wave, read, false, address);
}

void LdsShadow::report(Wave &wave, Access earlier, bool earlierWrites, u32 address) {
  if (std::exchange(reported, earlier) == earlier)
    return;
  unsigned other = earlier & 15;
  const WaitCounters &theirs = wave.group.wave(other).waits;
  const WaitCounters::Queue &own = wave.current->is(ToLds) ? wave.waits.vm : wave.waits.lds;
  Flight flight = (earlier & kByVmem ? theirs.vm : theirs.lds).flightOf(earlier >> 32);
  Cycle finish = own.flightOf(own.issued).finish;
  // A wave may still be reading the old data when another starts the load that replaces it. With a
  // barrier between the two, it is the new data that was meant.
  bool overtakes = other != wave.number && flight.start >= wave.group.lastBarrier &&
                   wave.current->is(Load) && !wave.current->is(ToLds) && finish < flight.finish;
  Cycle gap = overtakes ? flight.finish - finish : finish - std::min(finish, flight.finish);
  Check check = gap >= kRoom ? Check::TimedLdsRace : Check::LdsRace;
  constexpr const char *kRule = RacedReads::kRule;
  if (!wave.wants(check, kRule))
    return;

  const Instruction &first = wave.program().code[field(earlier, 31, kInstructionShift)];
  std::string access = "LDS byte " + std::to_string(address) + " is " +
                       (wave.current->is(Load) && !wave.current->is(ToLds) ? "read" : "written");
  std::string room =
      check == Check::LdsRace ? "" : "; here they are " + std::to_string(gap) + " cycles apart";
  if (other == wave.number)
    return wave.report(
        check, kRule,
        {access + " before a wait proves that the load into it has finished" + room, &first,
         "put s_waitcnt vmcnt(" + std::to_string(wave.waits.vm.issued - (earlier >> 32)) +
             ") before the second instruction"});
  Report race{"race: " + access + " while wave " + std::to_string(other) + " may still be " +
                  (earlierWrites ? "writing" : "reading") + " it" + room,
              &first,
              std::string("between the two, put s_waitcnt ") +
                  (earlier & kByVmem ? "vmcnt(0)" : "lgkmcnt(0)") + " and then s_barrier",
              FaultKind::Check, static_cast<int>(other)};

  Wave &reader = earlierWrites ? wave : wave.group.wave(other);
  const Instruction &read = earlierWrites ? *wave.current : first;
  // A wave that has waited for its read may have used the value already.
  bool isUnused = earlierWrites || (theirs.lds.done < earlier >> 32 && reader.state != Wave::Ended);
  bool crossesBarrier = flight.start < wave.group.lastBarrier;
  if (check == Check::LdsRace && isUnused && !crossesBarrier &&
      RacedReads::canHold(read, wave.program().code))
    reader.racedReads.add(read, wave, std::move(race));
  else
    wave.report(check, kRule, std::move(race));
}

void LdsShadow::read(Wave &wave, const Request &request, const Row *rows, u64 *undefined) {
  Access access = begin(wave);
  if (log.size() == kMaxLoggedReads)
    replayReads();
  log.emplace_back(loadAs<Row>(request.addresses), request, access);
  cover(readSpans, request, access);
  if (!mayRace(writeSpans, request) && !wroteUndefined && !mayHoldJunk(request, rows))
    return;

  for (unsigned lane : SetBits{request.lanes}) {
    for (unsigned offset = 0; offset < request.bytes; offset += 4) {
      u32 address = request.addresses[lane] + offset;
      u32 last = (address + std::min(request.bytes - offset, 4u) - 1) >> cellShift;
      // A dword that is partly written counts as defined: the rest is usually padding.
      u64 defined = 0;
      for (u32 cell = address >> cellShift; cell <= last; ++cell) {
        if (races(writes[cell]) && !(writes[cell] & access & kAtomic))
          report(wave, writes[cell], true, std::max(address, cell << cellShift));
        defined |= writes[cell] & kDefined;
      }
      undefined[offset / 4] |= u64{!defined} << lane;
    }
  }
}

void LdsShadow::write(Wave &wave, const Request &request, const Row *rows, const u64 *undefined) {
  Access access = begin(wave);
  bool anyUndefined = false;
  for (unsigned dword = 0; dword * 4 < request.bytes; ++dword)
    anyUndefined |= (undefined[dword] & request.lanes) != 0;
  wroteUndefined |= anyUndefined;
  bool afterReads = mayRace(readSpans, request), afterWrites = mayRace(writeSpans, request);
  if (afterReads)
    replayReads();
  cover(writeSpans, request, access);
  splitCells(request.addressBits | request.bytes | (anyUndefined ? 4 : 0));
  unsigned shift = cellShift, step = 1u << shift;
  if (!afterReads && !afterWrites && !anyUndefined) {
    for (unsigned offset = 0; offset < request.bytes; offset += step)
      for (unsigned lane : SetBits{request.lanes})
        writes[(request.addresses[lane] + offset) >> shift] = access | kDefined;
    return;
  }

  auto changes = [&](unsigned lane, unsigned offset) {
    for (unsigned byte = offset; byte < offset + step; ++byte)
      if (wave.group.loads.eventual(wave.group.lds.data(), request.addresses[lane] + byte) !=
          u8(rows[byte / 4][lane] >> byte % 4 * 8))
        return true;
    return false;
  };
  for (unsigned lane : SetBits{request.lanes}) {
    for (unsigned offset = 0; offset < request.bytes; offset += step) {
      u32 address = request.addresses[lane] + offset;
      Access &cell = writes[address >> shift];
      // Waves that hold copies of one value may all store it.
      if (races(cell) && ((cell & kAtomic) || (cell & 15) == wave.number || changes(lane, offset)))
        report(wave, cell, true, address);
      if (afterReads && !races(cell))
        checkReads(wave, address, access);
      cell = access | (bit(undefined[offset / 4], lane) ? 0 : kDefined);
    }
  }
}

u64 LdsShadow::update(Wave &wave, const Request &request) {
  Access access = begin(wave);
  replayReads();
  cover(writeSpans, request, access);
  splitCells(request.addressBits | request.bytes);
  bool replaces = wave.current->mnemonic.find("xchg") != std::string::npos;
  u64 undefined = 0;
  for (unsigned lane : SetBits{request.lanes}) {
    for (unsigned offset = 0; offset < request.bytes; offset += 1u << cellShift) {
      u32 address = request.addresses[lane] + offset;
      Access &cell = writes[address >> cellShift];
      if (races(cell) && !(cell & kAtomic))
        report(wave, cell, true, address);
      checkReads(wave, address, access);
      undefined |= u64{!(cell & kDefined)} << lane;
      cell = access | (replaces ? kDefined : cell & kDefined);
    }
  }
  wroteUndefined |= undefined != 0;
  return undefined;
}

} // namespace tw::emulator
