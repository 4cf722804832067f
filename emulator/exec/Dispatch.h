// One launch of a kernel: its shape, its arguments, and running its workgroups on host threads.
#pragma once

#include "emulator/base/Options.h"
#include "emulator/check/GlobalShadow.h"
#include "emulator/counts/Profile.h"
#include "emulator/exec/Hostcall.h"
#include "emulator/exec/Program.h"
#include "emulator/predict/Samples.h"

#include <array>

namespace tw::emulator {

struct LaunchShape {
  /// In work-items. The last workgroup along an axis may be partial.
  std::array<u64, 3> grid;
  std::array<u32, 3> workgroup;
  u32 dynamicLdsBytes = 0;
  /// Scratch for each lane of a kernel whose stack has no static bound.
  u32 stackBytes = 0;

  u64 groups(unsigned axis) const { return divideUp(grid[axis], workgroup[axis]); }
  u64 groupCount() const { return groups(0) * groups(1) * groups(2); }
  u32 workgroupSize() const { return workgroup[0] * workgroup[1] * workgroup[2]; }
  u32 waves() const { return divideUp(workgroupSize(), kLanes); }

  /// Workgroups are numbered along x first.
  std::array<u32, 3> idOf(u64 number) const;
  /// Such as `(5, 0, 0)`.
  std::string nameOf(u64 number) const;
};

class Dispatch {
public:
  /// `arguments` is the start of the argument segment; the hidden arguments are filled in here.
  Dispatch(const Program &program, const LaunchShape &shape, std::span<const u8> arguments,
           std::shared_ptr<const MemoryMap> memory, const Options &options);

  /// Throws the Fault of the lowest workgroup that was seen to have one.
  Profile run() const;
  /// Runs only the samples, and scales their counts to the grid. What it executes is taken from
  /// `budget`; if that runs out, there is no result.
  std::optional<Profile> runSamples(u64 &budget) const;

  /// The last region that begins at or before `address`.
  const Region *regionBefore(u64 address) const;

  const Program &program;
  const LaunchShape shape;
  const Options &options;
  const u32 ldsBytes;
  const u32 scratchBytes;
  u64 packetAddress = 0;
  u64 queueAddress = 0;
  u64 argumentAddress = 0;
  /// Only if the kernel asks for one.
  std::unique_ptr<Hostcall> hostcall;
  /// Only if workgroups could race, and that is checked.
  std::unique_ptr<GlobalShadow> shadow;
  /// Only if time is predicted. Each is filled by the thread that runs its workgroup.
  std::unique_ptr<Samples> samples;

private:
  void fillHiddenArguments(u8 *segment);
  void fillPacket(u8 *packet) const;

  std::shared_ptr<const MemoryMap> memory;
  /// The dispatch packet, the queue and the arguments.
  std::vector<u8> storage;
  Region constants;
};

} // namespace tw::emulator
