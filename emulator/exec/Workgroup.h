// The waves of one workgroup and their LDS. One host thread runs them in turn, each as far as the
// next barrier.
#pragma once

#include "emulator/check/LdsShadow.h"
#include "emulator/exec/Dispatch.h"
#include "emulator/exec/Wave.h"

namespace tw::emulator {

class Workgroup {
public:
  Workgroup(const Dispatch &dispatch, Profile &profile);

  /// Becomes workgroup `number` of the grid, counting x first.
  void start(u64 number);

  enum Progress : u8 { Working, Spinning, Done };
  /// Gives each wave one turn, and adds the instructions that it takes to `executed`.
  Progress run(u64 &executed);
  /// Reports the loop that a wave is in. Returns if each wave first reaches a barrier or its end.
  void failRunaway();

  Profile::Events &eventsOf(const Instruction &inst) { return profile.events[inst.index]; }

  const Dispatch &dispatch;
  const Chip &chip;
  const bool counting;
  Profile &profile;
  u64 number = 0;
  std::array<u32, 3> id = {};
  std::vector<u8> lds;
  LdsShadow shadow;
  /// The region that the last global access fell in.
  const Region *recentRegion;
  /// The warnings that have been dealt with.
  std::vector<const char *> warned;

private:
  void setScalarInputs(Wave &wave, bool preload) const;
  void setWorkItems(Wave &wave, const std::array<u32, 3> &size) const;

  std::vector<std::unique_ptr<Wave>> waves;
};

} // namespace tw::emulator
