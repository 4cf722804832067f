#include "compiler/gpu/elementwise/Elementwise.h"
#include "compiler/gpu/order/GpuOrder.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/cores/Sort.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

using Kernels = std::vector<Kernel>;

/// Threads of one compute unit that are needed to keep its memory pipeline busy.
constexpr double busyThreads = 512;
constexpr int64_t usualThreads = 256, mostSortThreads = 512;
/// More shared memory than this would leave some chips room for only one workgroup.
constexpr int64_t mostSortBytes = 48 << 10;
/// Fewer parts than this do not repay a split scan's two further launches.
constexpr int64_t leastParts = 8;
/// The tiles in each part of a row of unknown length.
constexpr int64_t dynamicPartTiles = 4;
/// The loads that a thread with a row of its own has in flight.
constexpr int64_t acrossWidth = 8;
constexpr int64_t mergePasses = 4, plainMergePasses = 8;

int64_t powerOfTwoFor(int64_t count) { return int64_t(llvm::bit_ceil(uint64_t(count))); }

/// Whole teams, in workgroups that are small enough to spread over the chip.
int64_t threadsFor(const Order &order, int64_t team, const Chip &chip) {
  int64_t threads = usualThreads;
  while (threads > chip.waveSize &&
         estimate(order.rows) * double(team) < double(threads * chip.computeUnits))
    threads /= 2;
  return std::max(threads, team);
}

void appendAs(StringRef role, Kernels &planned, Kernels more) {
  for (Kernel &kernel : more) {
    if (kernel.plan.role.empty())
      kernel.plan.role = role;
    planned.push_back(std::move(kernel));
  }
}

/// Gives `kernel` its plan, and returns that.
ScanPlan planWholeScan(Kernel &kernel, const GpuTarget &target) {
  bool isAcross = arrangeAcrossRows(kernel);
  Order order = orderOf(kernel);
  int64_t length = order.length().valueOr(assumedExtent);
  ScanPlan plan;
  std::string reason;
  if (target.optLevel < 2) {
    reason = "-O" + std::to_string(target.optLevel) + " asks for it";
  } else if (isAcross) {
    plan.width = std::min(acrossWidth, powerOfTwoFor(length));
    reason = "each thread scans a row of its own";
  } else {
    // A width that does not divide the row still saves shuffles.
    plan.width = std::min(threadWidth(kernel.stores, {0, assumedExtent}), powerOfTwoFor(length));
    plan.width = std::min(plan.width, acrossWidth);
    // A row of unknown length may be short, and is split if it is long.
    int64_t largest = order.length().isConstant() ? usualThreads : target.chip.waveSize;
    plan.team = std::min(powerOfTwoFor(llvm::divideCeilSigned(length, plan.width)), largest);
    reason = "threads share each row, and join their totals by shuffles";
  }
  plan.threads = threadsFor(order, plan.team, target.chip);
  plan.block = stepsPerBlock(order, order.length().ceilDiv(plan.team * plan.width));
  kernel.plan = Plan(plan, reason);
  return plan;
}

/// Nothing if the rows alone keep the chip busy, or are short.
std::optional<Index> partsOfScan(const Order &order, const ScanPlan &plan, const Chip &chip) {
  int64_t tile = plan.team * plan.width;
  if (!order.length().isConstant())
    return order.length().floorDiv(dynamicPartTiles * std::max(tile, chip.waveSize)) + 1;
  double missing =
      double(chip.computeUnits) * busyThreads / (estimate(order.rows) * double(plan.team));
  int64_t tiles = order.length().offset() / tile;
  if (missing < 2 || tiles < leastParts)
    return std::nullopt;
  return std::min(tiles, std::max(int64_t(missing), leastParts));
}

Kernels planScan(Kernel kernel, Pool &pool, const GpuTarget &target) {
  ScanPlan plan = planWholeScan(kernel, target);
  std::optional<Index> parts = partsOfScan(orderOf(kernel), plan, target.chip);
  if (target.optLevel < 3 || !parts)
    return {kernel};
  Kernels planned;
  for (Kernel &step : splitScan(kernel, pool, *parts, plan.team * plan.width)) {
    bool isScan = holdsOrder(step);
    if (isScan)
      planWholeScan(step, target);
    appendAs("scan_parts", planned, isScan ? Kernels{step} : target.plan(step, pool));
  }
  planWholeScan(kernel, target);
  planned.push_back(kernel);
  return planned;
}

/// The longest row or run that one team sorts.
int64_t mostSlots(const Order &order, const Chip &chip) {
  // Many rows of unknown length may well be short, and would each occupy a large workgroup.
  if (!order.length().isConstant() && estimate(order.rows) >= double(chip.computeUnits))
    return chip.waveSize * SortPlan::threadKeys;
  int64_t threads = mostSortThreads;
  while (sortSharedBytes(sortKey(order)->type, threads) > std::min(chip.sharedBytes, mostSortBytes))
    threads /= 2;
  return threads * SortPlan::threadKeys;
}

/// For a sort whose rows are known to be at most `longest`.
Kernel sortedInWorkgroups(Kernel kernel, int64_t longest, const Chip &chip) {
  arrangeAcrossRows(kernel);
  SortPlan plan{.slots = std::max(powerOfTwoFor(longest), SortPlan::threadKeys)};
  plan.threads = threadsFor(orderOf(kernel), plan.slots / SortPlan::threadKeys, chip);
  kernel.plan = Plan(plan, plan.slots == SortPlan::threadKeys
                               ? "each thread sorts a row in its registers"
                               : "a bitonic network sorts each row or run in shared memory");
  return kernel;
}

Kernels planWholeSort(Kernel kernel, Pool &pool, const GpuTarget &target) {
  if (!holdsOrder(kernel))
    return target.plan(kernel, pool);
  Order order = orderOf(kernel);
  bool isPlain = target.optLevel < 2;
  int64_t run = isPlain ? 1 : mostSlots(order, target.chip);
  if (!isPlain && order.length().valueOr(INT64_MAX) <= run)
    return {sortedInWorkgroups(kernel, order.length().offset(), target.chip)};
  Kernels planned;
  for (Kernel &step : sortByMerging(kernel, pool, run, isPlain ? plainMergePasses : mergePasses)) {
    if (holdsOrder(step))
      appendAs("sort_runs", planned, {sortedInWorkgroups(step, run, target.chip)});
    else
      appendAs("merge_sort", planned, target.plan(step, pool));
  }
  llvm::append_range(planned, target.plan(kernel, pool));
  return planned;
}

Kernels planSort(Kernel kernel, Pool &pool, const GpuTarget &target) {
  Order order = orderOf(kernel);
  std::optional<int64_t> groupSize = groupSizeFor(order);
  bool isLong = order.length().valueOr(INT64_MAX) > mostSlots(order, target.chip);
  Kernels planned;
  if (target.optLevel >= 3 && groupSize && isLong)
    for (const Kernel &step : selectByGroups(kernel, pool, *groupSize))
      appendAs("topk_groups", planned, planWholeSort(step, pool, target));
  llvm::append_range(planned, planWholeSort(kernel, pool, target));
  return planned;
}

} // namespace

std::vector<Kernel> planOrder(Kernel kernel, Pool &pool, const GpuTarget &target) {
  if (orderOf(kernel).node->kind == Node::Scan)
    return planScan(std::move(kernel), pool, target);
  return planSort(std::move(kernel), pool, target);
}

} // namespace tw::gpu
