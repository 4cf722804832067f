#include "emulator/exec/Workgroup.h"

#include <algorithm>

namespace tw::emulator {
namespace {

const Region kNoRegion;

/// About the most instructions that a workgroup runs before others get a turn.
constexpr u64 kTurn = 1 << 16;
/// How far a wave may get ahead of the others. Changing waves at each instruction would be slow.
constexpr Cycle kLead = 64;

} // namespace

Workgroup::Workgroup(const Dispatch &dispatch, Profile &profile)
    : dispatch(dispatch), chip(*dispatch.options.chip), counting(!dispatch.options.counts.empty()),
      profile(profile), lds(roundUp(dispatch.ldsBytes, 16)), recentRegion(&kNoRegion) {
  for (unsigned wave = 0; wave < dispatch.shape.waves(); ++wave)
    waves.push_back(std::make_unique<Wave>(*this, wave));
}

/// "Initial Kernel Execution State" in LLVM's AMDGPUUsage.
void Workgroup::setScalarInputs(Wave &wave, bool preload) const {
  const Kernel &kernel = dispatch.program.kernel;
  unsigned next = 0;
  auto push = [&](u64 value, unsigned dwords) {
    for (; dwords; --dwords, value >>= 32) {
      wave.undefined.set(next, kAllLanes, {});
      wave.scalars[next++] = value;
    }
  };
  // A swizzled buffer of dwords, with 64 lanes side by side and the lane number as index.
  constexpr u64 kScratchDescriptor[] = {kScratchBase | u64{1} << 63, join(~0u, 0x00e27000)};
  const u64 values[] = {0, dispatch.packetAddress, dispatch.queueAddress, dispatch.argumentAddress,
                        0, kScratchBase,           dispatch.scratchBytes};
  for (unsigned group : SetBits{kernel.userSgprGroups}) {
    if (group == 0)
      for (u64 half : kScratchDescriptor)
        push(half, 2);
    else
      push(values[group], kUserSgprGroupSizes[group]);
  }
  const auto *arguments = reinterpret_cast<const u32 *>(dispatch.argumentAddress);
  for (unsigned dword = 0; preload && dword < kernel.preloadDwords; ++dword)
    push(arguments[kernel.preloadOffset + dword], 1);

  next = kernel.userSgprs;
  for (unsigned axis = 0; axis < 3; ++axis)
    if (kernel.workgroupId[axis])
      push(id[axis], 1);
  if (kernel.workgroupInfo)
    push(u32{wave.number == 0} << 31 | wave.number << 6 | waves.size(), 1);
  if (chip.arch == Arch::Gfx90a && kernel.scratchEnabled)
    push(0, 1);
  if (chip.arch != Arch::Gfx90a) {
    next = kFlatScratch;
    push(kScratchBase, 2);
  }
}

void Workgroup::setWorkItems(Wave &wave, const std::array<u32, 3> &size) const {
  u32 first = wave.number * kLanes;
  u32 count = size[0] * size[1] * size[2];
  if (first >= count) {
    wave.state = Wave::Ended;
    return;
  }
  u32 x = first % size[0], y = first / size[0] % size[1], z = first / size[0] / size[1];
  u32 enabled = lowBits(10 * dispatch.program.kernel.workItemDimensions);
  for (u32 &lane : wave.vectors[0].lanes) {
    lane = (x | y << 10 | z << 20) & enabled;
    if (++x == size[0]) {
      x = 0;
      y = y + 1 == size[1] ? 0 : y + 1;
      z += y == 0;
    }
  }
  Operand exec = Operand::scalar(kExec, 2);
  wave.setScalar(exec, lowBits(count - first));
  wave.undefined.setBits(exec, {});
  wave.undefined.set(kFirstVector, kAllLanes, {});
}

void Workgroup::start(u64 which) {
  const LaunchShape &shape = dispatch.shape;
  number = which;
  id = shape.idOf(which);
  bool sampled = dispatch.samples && dispatch.samples->contains(which);
  sample = sampled ? &dispatch.samples->at(which) : nullptr;
  acquired = 0;
  lastBarrier = 0;
  loads.clear();
  timing.reset(dispatch.options.seed, which);
  std::array<u32, 3> size;
  for (unsigned axis = 0; axis < 3; ++axis) {
    size[axis] = std::min<u64>(shape.workgroup[axis],
                               shape.grid[axis] - u64{id[axis]} * shape.workgroup[axis]);
  }
  std::fill_n(reinterpret_cast<u32 *>(lds.data()), lds.size() / 4, kJunk);
  if (dispatch.options.checks)
    shadow.reset(lds.size());

  // Firmware may or may not preload arguments, and a kernel must work with both, so workgroups
  // take turns at its two entries.
  const Kernel &kernel = dispatch.program.kernel;
  bool preload = kernel.preloadDwords && number % 2 == 0;
  u32 entry = dispatch.program.at(kernel.entry + (preload ? kPreloadEntryOffset : 0));
  for (auto &wave : waves) {
    wave->reset();
    wave->pc = entry;
    setScalarInputs(*wave, preload);
    setWorkItems(*wave, size);
    profile.waves += wave->state != Wave::Ended;
  }
}

void Workgroup::failRunaway() {
  for (auto &wave : waves) {
    // Runs on to the branch that closes the loop, which says more than where the count ran out.
    auto closesLoop = [&] { return wave->executed && wave->pc <= wave->current->index; };
    auto runnable = [&] { return wave->state == Wave::Running || wave->state == Wave::Yielded; };
    for (u64 step = 0; step < kTurn && runnable() && !closesLoop(); ++step) {
      wave->state = Wave::Running;
      wave->run(wave->now + 1);
    }
    if (runnable())
      wave->fail(
          {"runaway loop: the workgroup has not ended within the limit of " +
               std::to_string(dispatch.options.instructionLimit) + " instructions",
           closesLoop() ? &dispatch.program.code[wave->pc] : nullptr,
           "check the loop's exit condition; if it does end, raise TILEWRIGHT_EMULATOR_LIMIT",
           FaultKind::Runaway});
  }
}

u64 Workgroup::interleave(u64 budget) {
  u64 executed = 0;
  while (executed < budget) {
    Wave *last = nullptr;
    Cycle others = ~Cycle{0};
    for (auto &wave : waves) {
      if (wave->state != Wave::Running)
        continue;
      if (last)
        others = std::min(others, std::max(last->now, wave->now));
      if (!last || wave->now < last->now)
        last = wave.get();
    }
    if (!last)
      break;
    executed +=
        last->run(std::clamp(others, last->now + kLead, last->now + kLead + kIssueCycles * budget));
  }
  return executed;
}

/// Waves that have ended count as arrived.
void Workgroup::openBarrier() {
  for (auto &wave : waves) {
    shadow.publish(*wave);
    // A wave ends only once its loads have landed.
    if (wave->state == Wave::Ended)
      wave->now = std::max(wave->now, wave->waits.wait(WaitFields(0, 0)));
    lastBarrier = std::max(lastBarrier, wave->now);
  }
  shadow.forgetPublished();
  for (auto &wave : waves) {
    if (wave->state == Wave::AtBarrier) {
      wave->state = Wave::Running;
      wave->now = lastBarrier + timing.stall();
    }
  }
}

Workgroup::Progress Workgroup::run(u64 &executed) {
  Cycle latest = 0;
  for (auto &wave : waves)
    latest = std::max(latest, wave->now);
  for (auto &wave : waves) {
    if (wave->state == Wave::Yielded) {
      wave->state = Wave::Running;
      wave->now = latest;
    }
  }
  executed += interleave(std::min(kTurn, dispatch.options.instructionLimit));
  bool working = false, spinning = false, waiting = false;
  for (auto &wave : waves) {
    working |= wave->state == Wave::Running;
    spinning |= wave->state == Wave::Yielded;
    waiting |= wave->state == Wave::AtBarrier;
  }
  if (sample && spinning && !working)
    sample->waited = true;
  if (working || spinning)
    return working ? Working : Spinning;
  if (!waiting)
    return Done;
  openBarrier();
  return Working;
}

} // namespace tw::emulator
