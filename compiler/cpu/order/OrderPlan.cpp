#include "compiler/cpu/order/CpuOrder.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/cores/Sort.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// Fewer rows than this leave cores idle, so long scans of them are split.
constexpr double fewRows = 8;
/// The elements of a part, and the fewest parts that repay reading each row twice.
constexpr int64_t partElements = 1 << 16, leastParts = 4;
/// The rows of a strip: a few pages of each tensor, with totals that stay in the first cache.
constexpr int64_t stripRows = 1024;
/// Ranking costs the square of the length, in vectors; radix sorting has counters to sweep.
constexpr int64_t rankedVectors = 32;
/// From this length on, wider digits save more in passes than their counters cost.
constexpr int64_t wideDigitLength = 1 << 11;
/// A top-k of a shorter row is ranked at once.
constexpr int64_t groupedLength = 128;
constexpr int64_t plainMergePasses = 8;

/// Two registers of the widest type. A short loop gets fewer lanes, if they spare it a masked step.
int64_t lanesFor(ArrayRef<Expr> tuple, const Index &extent, const Cpu &cpu) {
  unsigned bits = 32;
  for (Expr member : tuple)
    bits = std::max(bits, storageBits(member->type));
  int64_t lanes = 2 * cpu.vectorBytes * 8 / bits, count = extent.valueOr(assumedExtent);
  int64_t dividing = std::gcd(lanes, count);
  if (count < 8 || (count < 3 * lanes && dividing >= 4))
    return dividing;
  return std::min(lanes, int64_t(llvm::bit_ceil(uint64_t(count))));
}

void planScan(Kernel &kernel, const Cpu &cpu) {
  bool isAcross = cpu.optLevel >= 2 && arrangeAcrossRows(kernel);
  Order order = orderOf(kernel);
  Exprs tuple = Scan::of(order.node).terms;
  Index length = order.length();
  if (cpu.optLevel < 2) {
    kernel.plan = Plan(ScanPlan{.block = stepsPerBlock(order, length)},
                       "-O" + Twine(cpu.optLevel) + " asks for it");
  } else if (isAcross) {
    Index rows = order.rows.back().extent;
    int64_t lanes = lanesFor(tuple, rows, cpu);
    int64_t strip = std::min<int64_t>(stripRows, llvm::alignTo(rows.valueOr(stripRows), lanes));
    kernel.plan = Plan(ScanPlan{lanes, strip, stepsPerBlock(order, length)},
                       "each lane scans a row of its own");
  } else {
    int64_t lanes = lanesFor(tuple, length, cpu);
    kernel.plan = Plan(ScanPlan{lanes, 0, stepsPerBlock(order, length.ceilDiv(lanes))},
                       lanes == 1 ? "its rows are too short for vectors"
                                  : "each vector of a row is scanned in registers");
  }
}

/// Nothing unless the rows are too few to share out, and may be long.
std::optional<Index> partsOfScan(Kernel kernel) {
  bool isAcross = arrangeAcrossRows(kernel);
  Order order = orderOf(kernel);
  double together = isAcross ? std::min(estimate(order.rows.back()), double(stripRows)) : 1;
  Index parts = order.length().floorDiv(partElements / int64_t(together)) + 1;
  if (estimate(order.rows) / together >= fewRows || parts.valueOr(INT64_MAX) <= leastParts)
    return std::nullopt;
  return parts;
}

void planSort(Kernel &kernel, Pool &pool, const Cpu &cpu) {
  Order order = orderOf(kernel);
  Expr key = sortKey(order);
  int64_t keyBits = storageBits(key->type);
  SortPlan plan{.lanes = lanesFor(key, order.length(), cpu),
                .rankedUpTo = rankedVectors * cpu.vectorBytes * 8 / std::max<int64_t>(keyBits, 32)};
  if (keyBits > 16 && order.length().valueOr(0) >= wideDigitLength)
    plan.digitBits = 11;
  StringRef reason = "the length of its rows decides between ranking and a radix sort";
  if (std::optional<int64_t> length = order.length().constant())
    reason = *length <= plan.rankedUpTo ? "its rows are short enough to compare all pairs of keys"
                                        : "a thread radix sorts each row";
  kernel.plan = Plan(plan, reason);
  addWorkspace(kernel, pool, plan);
}

/// The kernels that go before `kernel`, which then has less to do. Their name is `role`.
std::vector<Kernel> takeApart(Kernel &kernel, Pool &pool, const Cpu &cpu, StringRef &role) {
  constexpr int64_t granule = 64;
  Order order = orderOf(kernel);
  if (order.node->kind == Node::Scan) {
    role = "scan_parts";
    std::optional<Index> parts = cpu.optLevel >= 3 ? partsOfScan(kernel) : std::nullopt;
    return parts ? splitScan(kernel, pool, *parts, granule) : std::vector<Kernel>();
  }
  if (cpu.optLevel < 2) {
    role = "merge_sort";
    return sortByMerging(kernel, pool, /*run=*/1, plainMergePasses);
  }
  role = "topk_groups";
  std::optional<int64_t> groupSize = groupSizeFor(order);
  if (cpu.optLevel < 3 || !groupSize || order.length().isBelow(groupedLength))
    return {};
  return selectByGroups(kernel, pool, *groupSize);
}

std::vector<Kernel> planAsItIs(Kernel kernel, Pool &pool, const Cpu &cpu) {
  if (!holdsOrder(kernel))
    return planLoops(std::move(kernel), pool, cpu);
  if (orderOf(kernel).node->kind == Node::Scan)
    planScan(kernel, cpu);
  else
    planSort(kernel, pool, cpu);
  return {kernel};
}

} // namespace

std::vector<Kernel> planOrder(Kernel kernel, Pool &pool, const Cpu &cpu) {
  StringRef role;
  std::vector<Kernel> planned;
  for (const Kernel &step : takeApart(kernel, pool, cpu, role))
    llvm::append_range(planned, planAsItIs(step, pool, cpu));
  for (Kernel &step : planned)
    step.plan.role = role;
  llvm::append_range(planned, planAsItIs(kernel, pool, cpu));
  return planned;
}

} // namespace tw::cpu
