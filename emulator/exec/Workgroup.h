// The waves of one workgroup and their LDS. One host thread runs them, always the one whose clock
// is furthest behind, so they interleave about as on hardware.
#pragma once

#include "emulator/check/LdsShadow.h"
#include "emulator/exec/Dispatch.h"
#include "emulator/exec/LoadsInFlight.h"

namespace tw::emulator {

class Workgroup {
public:
  Workgroup(const Dispatch &dispatch, Profile &profile);

  /// Becomes workgroup `number` of the grid, counting x first.
  void start(u64 number);

  enum Progress : u8 { Working, Spinning, Done };
  /// Runs for a while, at most to the next barrier, and adds the instructions to `executed`.
  Progress run(u64 &executed);
  /// Reports the loop that a wave is in. Returns if each wave first reaches a barrier or its end.
  void failRunaway();

  Wave &wave(unsigned which) const { return *waves[which]; }
  Profile::Events &eventsOf(const Instruction &inst) { return profile.events[inst.index]; }

  const Dispatch &dispatch;
  const Chip &chip;
  const bool counting;
  Profile &profile;
  /// Null unless this workgroup is one of the samples.
  Sample *sample = nullptr;
  u64 number = 0;
  std::array<u32, 3> id = {};
  std::vector<u8> lds;
  LoadsInFlight loads;
  Timing timing;
  /// When the last barrier opened.
  Cycle lastBarrier = 0;
  LdsShadow shadow;
  /// How many workgroups had released their writes at this one's last acquire.
  u32 acquired = 0;
  /// The region that the last global access fell in.
  const Region *recentRegion;
  /// The warnings that have been dealt with.
  std::vector<std::pair<Check, const char *>> warned;

private:
  void setScalarInputs(Wave &wave, bool preload) const;
  void setWorkItems(Wave &wave, const std::array<u32, 3> &size) const;
  u64 interleave(u64 budget);
  void openBarrier();

  std::vector<std::unique_ptr<Wave>> waves;
};

} // namespace tw::emulator
