#include "emulator/check/RacedReads.h"

#include "emulator/exec/Wave.h"

#include <algorithm>

namespace tw::emulator {

bool RacedReads::canHold(const Instruction &read, const std::vector<Instruction> &code) {
  auto jumpsBackOver = [&](const Instruction &inst) { return inst.target <= read.index; };
  return read.unit == Unit::Lds && read.is(Load) && !read.is(Atomic) &&
         std::any_of(code.begin() + read.index, code.end(), jumpsBackOver);
}

void RacedReads::add(const Instruction &read, const Wave &finder, Report report) {
  report.second = finder.current;
  races.push_back({read.writes, &finder, std::move(report)});
}

void RacedReads::follow(const Instruction &inst, u64 exec) {
  bool replacesResult = exec == kAllLanes && !inst.is(PartialWrite | WriteLane | MergesResult) &&
                        inst.encoding != Encoding::Dpp;
  std::erase_if(races, [&](Race &race) {
    if (inst.reads.overlaps(race.registers)) {
      race.finder->report(Check::LdsRace, kRule, race.report);
      return true;
    }
    for (unsigned dword = 0; replacesResult && dword < inst.dst.dwords; ++dword)
      race.registers.remove(inst.dst.first + dword);
    if (race.registers.any() && !inst.is(End))
      return false;
    race.report.cause += "; the value that is read is never used";
    race.finder->report(Check::UnusedLdsRace, kRule, race.report);
    return true;
  });
}

} // namespace tw::emulator
