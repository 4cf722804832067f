// Chooses how many threads share a row, and how much each loads at once.
#include "compiler/gpu/elementwise/Elementwise.h"
#include "compiler/gpu/reduce/RowArithmetic.h"
#include "compiler/gpu/reduce/Rows.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// The most threads of a workgroup that keeps its pieces in registers.
constexpr int64_t keepingThreads = 512;
constexpr int64_t leastThreads = 128, largestTeam = 1024;
/// A team should load this many neighbouring elements, to use whole cache lines.
constexpr int64_t leastRun = 32;

/// The rows that a team takes at once. In a matrix-vector product they share the vector's loads,
/// which matters where those are wider than the matrix's.
int64_t rowsTogether(const Rows &rows, const Chip &chip) {
  if (!rows.columns.empty() || rows.reductions.size() != 1 || rows.rows.empty())
    return 1;
  LoopSet everything = rows.reductions[0]->bound();
  int64_t sharedBits = 0, ownBits = 0;
  for (Expr load : loadsOf(rows.reductions)) {
    if ((load->varies & everything) != everything)
      continue;
    if ((load->varies & setOf(rows.rows)).any())
      ownBits += storageBits(load->type);
    else
      sharedBits += storageBits(load->type);
  }
  if (ownBits == 0)
    return 1;
  int64_t count = std::clamp<int64_t>(llvm::bit_floor(uint64_t(2 * sharedBits / ownBits)), 1, 8);
  while (count > 1 && estimate(rows.rows) < double(2 * count * chip.computeUnits))
    count /= 2;
  return count;
}

/// Small teams need no barrier, but they must read whole cache lines and fill the chip.
int64_t teamFor(const Rows &rows, double pieces, const RowsPlan &plan, const Chip &chip) {
  int64_t busyThreads = plan.rows * chip.computeUnits * (plan.rows > 2 ? 512 : 1024);
  auto isTooSmall = [&](int64_t team) {
    bool mayLoop = team >= chip.waveSize && rows.columns.empty();
    return pieces / double(team) > (mayLoop ? 16 * unrolledPieces : unrolledPieces) ||
           team * plan.width < leastRun || estimate(rows.rows) * double(team) < double(busyThreads);
  };
  int64_t largest = rows.columns.empty() && estimate(rows.rows) > 64 ? 256 : keepingThreads;
  int64_t team = 1;
  while (team < largest && pieces > double(team) && isTooSmall(team))
    team *= 2;
  return team;
}

} // namespace

int64_t rowCluster(const Kernel &kernel, const GpuTarget &target) {
  Rows rows = rowsOf(kernel);
  auto suitsCluster = [](Expr reduce) {
    return storageBits(reduce->type) == 32 && tripCount(reduce->loops).isConstant();
  };
  if (rows.columns.empty() || rows.hasFold || rows.hasNested || kernel.ordered ||
      target.optLevel < 3 || rows.reductions.empty() || loopAcrossRows(kernel, rows) ||
      target.forced.team || !llvm::all_of(rows.reductions, suitsCluster))
    return 1;
  Expr first = rows.reductions[0];
  double pieces = estimate(first->loops) /
                  double(threadWidth(first, densestLoop(first->loops, loadsOf(first))));
  int64_t cluster = 1, most = target.chip.largestCluster;
  if (pieces <= keptPieces * keepingThreads || pieces > double(most * keptPieces * keepingThreads))
    return 1;
  while (cluster < most && pieces > double(cluster * unrolledPieces * keepingThreads))
    cluster *= 2;
  return llvm::bit_floor(std::clamp<uint64_t>(target.forced.cluster.value_or(cluster), 1, most));
}

void planRows(Kernel &kernel, Pool &pool, const GpuTarget &target) {
  simplifyRowArithmetic(kernel, pool);
  Rows rows = rowsOf(kernel);
  Expr first = rows.reductions[0];
  const Loop &along = densestLoop(first->loops, loadsOf(first));
  bool isOneRun = rows.rows.empty() && first->loops.size() == 1;
  RowsPlan plan{.width = threadWidth(first, isOneRun ? Loop{0, 1 << 20} : along),
                .rows = rowsTogether(rows, target.chip)};
  // A piece should pay for its scale and its addresses.
  if (plan.rows > unrolledPieces && along.extent.valueOr(1) % (2 * plan.width) == 0 &&
      plan.width < 16)
    plan.width *= 2;
  double pieces = estimate(rows.columns) / double(plan.width);
  for (Expr reduce : rows.reductions)
    pieces = std::max(pieces, estimate(reduce->loops) / double(plan.width));

  if (int64_t cluster = rowCluster(kernel, target); cluster > 1) {
    plan.threads = keepingThreads;
    plan.team = cluster * keepingThreads;
    // One workgroup loads while the other waits for its partners, if their registers allow.
    bool twoFit = pieces / double(plan.team) <= unrolledPieces + 1;
    plan.occupancy = {.resident = twoFit ? 2 : 1, .cluster = cluster};
  } else {
    int64_t wanted = target.forced.team.value_or(teamFor(rows, pieces, plan, target.chip));
    plan.team = llvm::bit_floor(std::clamp<uint64_t>(wanted, 1, largestTeam));
    plan.threads = std::max(plan.team, leastThreads);
  }
  kernel.plan = Plan(plan, "its reductions read along their own loops");
}

} // namespace tw::gpu
