#include "runtime/core/Workspace.h"

#include <algorithm>
#include <ranges>

namespace tw::runtime {
namespace {

using Plan = MemoryPlans::Plan;
using Step = MemoryPlans::Step;

/// Placing takes time that is quadratic in the steps, and a loop has no bound on them.
constexpr size_t mostSteps = 1 << 13;
/// For each function.
constexpr size_t mostPlans = 64;

struct Lifetime {
  size_t allocation;
  uint64_t bytes;
  /// Positions in the trace. `last` is 0 for a buffer that outlives it.
  size_t first, last = 0;
  uint64_t offset = 0;
};

std::vector<Lifetime> lifetimesIn(const std::vector<Step> &trace) {
  std::vector<Lifetime> lifetimes;
  for (size_t position = 0; position < trace.size(); ++position) {
    if (Step step = trace[position]; step < 0)
      lifetimes[~step].last = position;
    else
      lifetimes.push_back({lifetimes.size(),
                           format::alignTo(std::max<Step>(step, 1), format::bufferAlignment),
                           position});
  }
  return lifetimes;
}

/// Places the largest first, each in the lowest gap that fits.
Plan place(const std::vector<Step> &trace) {
  std::vector<Lifetime> lifetimes = lifetimesIn(trace), byOffset;
  Plan plan{trace, std::vector(lifetimes.size(), MemoryPlans::apart)};
  std::erase_if(lifetimes, [](const Lifetime &buffer) { return buffer.last == 0; });
  std::ranges::sort(lifetimes, std::greater(), &Lifetime::bytes);
  for (Lifetime &next : lifetimes) {
    for (const Lifetime &placed : byOffset)
      if (placed.first < next.last && next.first < placed.last &&
          placed.offset < next.offset + next.bytes)
        next.offset = std::max(next.offset, placed.offset + placed.bytes);
    byOffset.insert(std::ranges::upper_bound(byOffset, next.offset, {}, &Lifetime::offset), next);
    plan.offsets[next.allocation] = next.offset;
    plan.arenaBytes = std::max(plan.arenaBytes, next.offset + next.bytes);
  }
  return plan;
}

} // namespace

/// Follows each result back through the instructions that pass it on. Jumps are ignored, so where
/// there are branches and loops this is a guess, and a wrong one costs a copy.
MemoryPlans::MemoryPlans(const format::FunctionT &function)
    : results(function.slot_count, noResult) {
  for (size_t index = function.results.size(); index-- != 0;)
    if (const format::PortT &port = *function.results[index]; !format::livesInRegister(*port.type))
      results[port.slot] = static_cast<int>(index);
  for (const auto &instruction : std::views::reverse(function.code))
    if (const format::ShareT *share = instruction->action.AsShare();
        share && results[share->source_slot] == noResult)
      results[share->source_slot] = results[share->slot];
}

std::shared_ptr<const Plan> MemoryPlans::find(const std::vector<int64_t> &sizes) {
  std::lock_guard lock(mutex);
  auto found = std::ranges::find(entries, sizes, &Entry::sizes);
  if (found == entries.end() || !found->isSteady)
    return nullptr;
  entries.splice(entries.begin(), entries, found);
  if (!std::exchange(found->isPlaced, true))
    found->plan = std::make_shared<Plan>(place(found->plan->trace));
  return found->plan;
}

void MemoryPlans::remember(std::vector<int64_t> sizes, std::vector<Step> trace) {
  std::lock_guard lock(mutex);
  auto found = std::ranges::find(entries, sizes, &Entry::sizes);
  if (found != entries.end() && found->plan->trace == trace) {
    found->isSteady = true;
    return;
  }
  Entry entry{std::move(sizes), std::make_shared<Plan>(Plan{std::move(trace)})};
  if (found != entries.end()) {
    entry.isSteady = false;
    entries.erase(found);
  }
  entries.push_front(std::move(entry));
  if (entries.size() > mostPlans)
    entries.pop_back();
}

/// The deleter of the buffers that a workspace gives out. It tells the workspace of their release.
struct Workspace::Lease {
  void operator()(const void *) {
    if (workspace->isFinished)
      return;
    workspace->note(~allocation);
    if (origin == Origin::Destination)
      workspace->isDestinationTaken[result] = false;
    memory = {};
  }

  std::shared_ptr<Workspace> workspace;
  Buffer memory;
  Origin origin;
  int64_t allocation;
  int result;
};

Workspace::Workspace(MemoryPlans &plans, std::vector<int64_t> sizes, Queue &queue,
                     Allocate allocateResult, std::span<const Buffer> destinations)
    : plans(plans), sizes(std::move(sizes)), queue(queue),
      allocateResult(std::move(allocateResult)), destinations(destinations),
      isDestinationTaken(destinations.size()), plan(plans.find(this->sizes)) {}

Buffer Workspace::allocate(uint32_t slot, uint64_t bytes) {
  note(static_cast<Step>(bytes));
  // Launches that are held keep all their memory, which only an arena makes affordable.
  if (!plan)
    queue.releaseLaunches();
  auto [memory, origin] = obtain(slot, bytes);
  const void *handle = memory.owner.get();
  uint64_t address = memory.address;
  Lease lease{shared_from_this(), std::move(memory), origin, allocations++, plans.resultOf(slot)};
  return {{handle, std::move(lease)}, address, bytes, /*writable=*/true};
}

std::pair<Buffer, Workspace::Origin> Workspace::obtain(uint32_t slot, uint64_t bytes) {
  if (plan && plan->offsets[allocations] != MemoryPlans::apart) {
    if (!arena.owner)
      arena = queue.allocateTemporary(plan->arenaBytes, Fit::Any);
    return {{arena.owner, arena.address + plan->offsets[allocations], bytes}, Origin::Arena};
  }
  int result = plans.resultOf(slot);
  if (result == MemoryPlans::noResult && !plan)
    return {queue.allocateTemporary(bytes, Fit::Close), Origin::Temporary};
  if (result != MemoryPlans::noResult && result < std::ssize(destinations) &&
      destinations[result].owner && destinations[result].bytes == bytes &&
      !isDestinationTaken[result]) {
    isDestinationTaken[result] = true;
    return {destinations[result], Origin::Destination};
  }
  if (result == MemoryPlans::noResult)
    return {queue.allocate(bytes), Origin::Temporary};
  return {allocateResult(bytes), Origin::Result};
}

void Workspace::note(Step step) {
  if (plan && (steps == plan->trace.size() || plan->trace[steps] != step)) {
    trace.assign(plan->trace.begin(), plan->trace.begin() + steps);
    plan = nullptr;
  }
  if (!plan && steps < mostSteps)
    trace.push_back(step);
  ++steps;
}

void Workspace::finish(bool isComplete) {
  isFinished = true;
  arena = {};
  if (plan && steps == plan->trace.size())
    return;
  if (plan)
    trace.assign(plan->trace.begin(), plan->trace.begin() + steps);
  if (isComplete && steps <= mostSteps)
    plans.remember(std::move(sizes), std::move(trace));
}

Workspace::Origin Workspace::originOf(const Buffer &buffer) {
  const Lease *lease = std::get_deleter<Lease>(buffer.owner);
  bool isWhole =
      lease && lease->memory.address == buffer.address && lease->memory.bytes == buffer.bytes;
  return isWhole ? lease->origin : Origin::Elsewhere;
}

Buffer Workspace::unwrap(const Buffer &buffer) {
  return std::get_deleter<Lease>(buffer.owner)->memory;
}

} // namespace tw::runtime
