#include "emulator/exec/Dispatch.h"

#include "emulator/exec/Workgroup.h"
#include "emulator/predict/Workload.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <numeric>
#include <thread>

namespace tw::emulator {
namespace {

constexpr u64 kPacketBytes = 64;
constexpr u64 kQueueBytes = 192;

/// Gives this thread IEEE arithmetic, whatever the host program has chosen.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};

/// Hands out workgroups in order. Each thread reuses one Workgroup, so memory does not grow with
/// the grid; it takes on more only while those it has are spinning on memory, as at a grid barrier.
///
/// One of AMD's GEMMs that split K has each workgroup clear part of a tile as it starts, and add to
/// all of it as it ends. Only starting together keeps that right. So for such a kernel a thread
/// takes on several neighbours at once, which then go from barrier to barrier in turn.
class Scheduler {
public:
  explicit Scheduler(const Dispatch &dispatch)
      : dispatch(dispatch),
        batch(dispatch.program.clearsAndAccumulates && !dispatch.options.seed ? kNeighbours : 1),
        idleRounds(std::min<u64>(dispatch.options.threads, dispatch.shape.groupCount())),
        total(dispatch.program.code.size()) {}

  Profile run() {
    {
      std::vector<std::jthread> helpers;
      try {
        while (helpers.size() + 1 < idleRounds.size())
          helpers.emplace_back([this, thread = helpers.size() + 1] { work(thread); });
      } catch (const std::system_error &) {
        // The threads that did start share the work.
        std::fill(idleRounds.begin() + helpers.size() + 1, idleRounds.end(), kGone);
      }
      work(0);
    }
    if (fault)
      std::rethrow_exception(fault);
    return std::move(total);
  }

private:
  /// What one thread has taken on.
  struct Share {
    Profile profile;
    /// The first `live` are unfinished.
    std::vector<std::unique_ptr<Workgroup>> groups;
    size_t live = 0;
    /// The instructions since a workgroup last finished.
    u64 executed = 0;
    u64 running = 0;
    bool paysForSpinning = false;
  };

  /// Counts a round in which a thread only spun, unless it is ahead of another thread. That one may
  /// yet end the wait, however long it works or the host keeps it from running.
  bool countIdleRound(size_t thread) {
    u64 own = idleRounds[thread];
    if (std::ranges::any_of(idleRounds, [&](u64 other) { return other < own; }))
      return false;
    ++idleRounds[thread];
    return true;
  }

  /// With a seed, each whole run of 64 workgroups starts in a random order, and so does the rest.
  u64 shuffled(u64 position) const {
    if (!dispatch.options.seed)
      return position;
    constexpr u64 kRun = 64;
    u64 first = position / kRun * kRun, count = std::min(kRun, dispatch.shape.groupCount() - first);
    std::array<u8, kRun> order;
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.begin() + count,
                 std::minstd_rand(scramble(scramble(*dispatch.options.seed) - first)));
    return first + order[position - first];
  }

  void admit(Share &share) {
    if (share.live && resident >= residentLimit())
      return;
    u64 first = next.fetch_add(batch), end = std::min(first + batch, dispatch.shape.groupCount());
    for (u64 number = first; number < end; ++number) {
      if (share.live == share.groups.size())
        share.groups.push_back(std::make_unique<Workgroup>(dispatch, share.profile));
      share.groups[share.live++]->start(shuffled(number));
      ++resident;
    }
  }

  /// Gives each workgroup a turn. Returns whether any of them is working, as opposed to spinning.
  bool takeTurns(Share &share) {
    bool anyWorking = false;
    for (size_t position = share.live; position-- > 0;) {
      Workgroup &group = *share.groups[position];
      share.running = group.number;
      u64 executed = 0;
      Workgroup::Progress progress = group.run(executed);
      anyWorking |= progress == Workgroup::Working;
      if (progress == Workgroup::Done) {
        std::swap(share.groups[position], share.groups[--share.live]);
        --resident;
        share.executed = 0;
        continue;
      }
      // Spinning is free while another thread may yet end the wait. Otherwise a turn counts as the
      // instructions that would take as long, so that a deadlock is reported soon.
      constexpr u64 kSpinCost = 100;
      if (progress == Workgroup::Working)
        share.executed += divideUp(executed, std::min<u64>(batch, share.live));
      else if (share.paysForSpinning)
        share.executed += std::max(executed, kSpinCost);
      if (share.executed > dispatch.options.instructionLimit)
        group.failRunaway();
    }
    return anyWorking;
  }

  void work(size_t thread) {
    DefaultFloatEnvironment environment;
    Share share;
    try {
      share.profile = Profile(total.executions.size());
      for (admit(share); share.live && !stop;) {
        bool working = takeTurns(share);
        bool idle = !working && share.live;
        share.paysForSpinning = idle && countIdleRound(thread);
        if (idle)
          std::this_thread::yield();
        if (!working)
          admit(share);
      }
      std::lock_guard lock(mutex);
      total.add(share.profile);
    } catch (...) {
      std::lock_guard lock(mutex);
      if (!fault || share.running < faultyGroup) {
        fault = std::current_exception();
        faultyGroup = share.running;
      }
      stop = true;
    }
    idleRounds[thread] = kGone;
  }

  u64 residentLimit() const {
    return dispatch.options.chip->computeUnits * kSimdsPerComputeUnit * kWavesPerSimd /
           dispatch.shape.waves();
  }

  static constexpr u64 kGone = ~u64{0};
  /// The most parts into which that GEMM splits K.
  static constexpr u64 kNeighbours = 32;

  const Dispatch &dispatch;
  /// How many workgroups a thread takes on at once.
  const u64 batch;
  /// For each thread; kGone once it has ended.
  std::vector<std::atomic<u64>> idleRounds;
  std::atomic<u64> next = 0;
  std::atomic<u64> resident = 0;
  std::atomic<bool> stop = false;
  std::mutex mutex;
  Profile total;
  std::exception_ptr fault;
  u64 faultyGroup = 0;
};

} // namespace

std::array<u32, 3> LaunchShape::idOf(u64 number) const {
  return {u32(number % groups(0)), u32(number / groups(0) % groups(1)),
          u32(number / groups(0) / groups(1))};
}

std::string LaunchShape::nameOf(u64 number) const {
  auto [x, y, z] = idOf(number);
  return "(" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ")";
}

Dispatch::Dispatch(const Program &program, const LaunchShape &shape, std::span<const u8> arguments,
                   std::shared_ptr<const MemoryMap> memory, const Options &options)
    : program(program), shape(shape), options(options),
      ldsBytes(program.kernel.ldsBytes + shape.dynamicLdsBytes),
      scratchBytes(program.kernel.scratchBytes +
                   (program.kernel.dynamicStack ? shape.stackBytes : 0)),
      memory(std::move(memory)) {
  // Compilers round their scalar loads of the arguments up.
  u64 argumentBytes = roundUp(std::max<u64>(program.kernel.argumentBytes, arguments.size()), 64);
  u64 bytes = kPacketBytes + kQueueBytes + argumentBytes;
  storage.resize(bytes + 64);
  packetAddress = roundUp(reinterpret_cast<u64>(storage.data()), 64);
  queueAddress = packetAddress + kPacketBytes;
  argumentAddress = queueAddress + kQueueBytes;
  constants = {packetAddress, bytes, RegionKind::Arguments, /*writable=*/false};

  std::ranges::copy(arguments, reinterpret_cast<u8 *>(argumentAddress));
  fillHiddenArguments(reinterpret_cast<u8 *>(argumentAddress));
  fillPacket(reinterpret_cast<u8 *>(packetAddress));
  // amd_queue_t gives the apertures to code that does not read them from registers.
  storeAs<u32>(reinterpret_cast<u8 *>(queueAddress) + 64, kSharedAperture >> 32);
  storeAs<u32>(reinterpret_cast<u8 *>(queueAddress) + 68, kPrivateAperture >> 32);
  if (shape.groupCount() > 1 && options.severityOf(Check::GlobalRace) != Severity::Off)
    shadow = std::make_unique<GlobalShadow>(*this->memory, shape.groupCount());
  if (options.product && !options.counts.empty())
    samples = std::make_unique<Samples>(samplesFor(*this));
}

static unsigned rankOf(const LaunchShape &shape) {
  return shape.grid[2] > 1 ? 3 : shape.grid[1] > 1 ? 2 : 1;
}

void Dispatch::fillHiddenArguments(u8 *segment) {
  for (const Argument &argument : program.kernel.arguments) {
    if (!argument.hidden())
      continue;
    std::string_view kind = argument.kind;
    unsigned axis = std::clamp(kind.back(), 'x', 'z') - 'x';
    u64 value = 0;
    if (kind.starts_with("hidden_block_count_"))
      value = shape.grid[axis] / shape.workgroup[axis];
    else if (kind.starts_with("hidden_group_size_"))
      value = shape.workgroup[axis];
    else if (kind.starts_with("hidden_remainder_"))
      value = shape.grid[axis] % shape.workgroup[axis];
    else if (kind == "hidden_grid_dims")
      value = rankOf(shape);
    else if (kind == "hidden_dynamic_lds_size")
      value = shape.dynamicLdsBytes;
    else if (kind == "hidden_shared_base")
      value = kSharedAperture >> 32;
    else if (kind == "hidden_private_base")
      value = kPrivateAperture >> 32;
    else if (kind == "hidden_queue_ptr")
      value = queueAddress;
    else if (kind == "hidden_hostcall_buffer")
      value = (hostcall = std::make_unique<Hostcall>())->region.begin;
    std::memcpy(segment + argument.offset, &value, std::min<size_t>(argument.size, sizeof value));
  }
}

/// hsa_kernel_dispatch_packet_t.
void Dispatch::fillPacket(u8 *packet) const {
  constexpr u16 kKernelDispatch = 2;
  storeAs<u16>(packet, kKernelDispatch);
  storeAs<u16>(packet + 2, rankOf(shape));
  for (unsigned axis = 0; axis < 3; ++axis) {
    storeAs<u16>(packet + 4 + 2 * axis, shape.workgroup[axis]);
    storeAs<u32>(packet + 12 + 4 * axis, shape.grid[axis]);
  }
  storeAs<u32>(packet + 24, scratchBytes);
  storeAs<u32>(packet + 28, ldsBytes);
  storeAs<u64>(packet + 32, program.object.base() + program.kernel.descriptor);
  storeAs<u64>(packet + 40, argumentAddress);
}

const Region *Dispatch::regionBefore(u64 address) const {
  const Region *region = memory->before(address);
  for (const Region *own : {&constants, hostcall ? &hostcall->region : &constants})
    if (own->begin <= address && (!region || region->begin < own->begin))
      region = own;
  return region;
}

/// A workgroup stops once it has nothing more to record, or waits for one that will not run.
std::optional<Profile> Dispatch::runSamples(u64 &budget) const {
  constexpr unsigned kPatience = 4;
  DefaultFloatEnvironment environment;
  // Those that record only cache lines stop early, so their counts are of no use.
  Profile profile(program.code.size()), ofLinesOnly(program.code.size());
  Workgroup withSteps(*this, profile), linesOnly(*this, ofLinesOnly);
  unsigned counted = 0;
  for (auto &[number, sample] : *samples) {
    bool recordsSteps = !sample.waves.empty();
    counted += recordsSteps;
    Workgroup &group = recordsSteps ? withSteps : linesOnly;
    group.start(number);
    u64 executed = 0;
    for (unsigned spins = 0; spins < kPatience && (recordsSteps || sample.wantsLines());) {
      Workgroup::Progress progress = group.run(executed);
      if (progress == Workgroup::Done || executed >= budget)
        break;
      spins = progress == Workgroup::Spinning ? spins + 1 : 0;
      if (executed > options.instructionLimit)
        group.failRunaway();
    }
    budget -= std::min(budget, executed);
    if (!budget)
      return std::nullopt;
  }
  profile.scale(double(shape.groupCount()) / counted);
  return profile;
}

Profile Dispatch::run() const { return Scheduler(*this).run(); }

} // namespace tw::emulator
