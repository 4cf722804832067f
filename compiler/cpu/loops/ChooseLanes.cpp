#include "compiler/cpu/loops/ChooseLanes.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

constexpr int64_t laneLimit = 128;
/// The sides of a tile that is transposed in registers.
constexpr int64_t transposeRun = 8, transposeRows = 16;
/// Bodies up to this cost may take a short loop whole, at several registers for each value.
constexpr int64_t cheapBody = 12;

/// How many consecutive elements of `access` the lanes cover, and the loop that would go on from
/// there, if they cover it not at all.
std::pair<int64_t, std::optional<Loop>> runOf(Expr access, ArrayRef<Loop> loops,
                                              const Lanes &lanes) {
  Index offset = access->offset();
  for (int64_t covered = 1;;) {
    const Loop *next = llvm::find_if(loops, [&](const Loop &loop) {
      return loop.extent != 1 && offset.stride(loop.id) == Index(covered);
    });
    if (next == loops.end())
      return {covered, std::nullopt};
    const auto *part = llvm::find_if(lanes.parts, [&](auto &p) { return p.loop == *next; });
    if (part == lanes.parts.end())
      return {covered, *next};
    covered *= part->width;
    if (next->extent != part->width)
      return {covered, std::nullopt};
  }
}

/// Adds a loop with about `wanted` lanes, or whole if it has at most `whole` iterations.
void addLoop(Lanes &lanes, const Loop &loop, int64_t wanted, int64_t whole) {
  int64_t extent = loop.extent.valueOr(assumedExtent);
  int64_t width = extent <= std::max(whole, wanted) ? extent : wanted;
  // LLVM takes a vector of three registers apart, element by element, where two branches meet.
  if (width % wanted == 0 && !llvm::has_single_bit(uint64_t(width / wanted)) && wanted >= 4)
    width = wanted;
  if (width > 1)
    lanes.parts.insert(lanes.parts.begin(), {loop, width});
}

} // namespace

int64_t naturalWidth(ArrayRef<Expr> roots, const Cpu &cpu) {
  unsigned bits = 16;
  for (Expr expr : postOrder(roots)) {
    if (expr->isAccess())
      bits = std::max(bits, storageBits(expr->type));
    else if (expr->kind == Node::Op && !expr->type.isInteger(1))
      bits = std::max(bits, isa<FloatType>(expr->type) ? std::max(32U, storageBits(expr->type))
                                                       : std::min(32U, storageBits(expr->type)));
  }
  return cpu.vectorBytes * 8 / llvm::bit_ceil(bits);
}

int64_t reductionWidth(const Loop &loop, ArrayRef<Expr> roots, const Cpu &cpu) {
  // Independent vectors that hide the latency of a reduction's steps.
  constexpr int64_t accumulators = 4;
  int64_t natural = naturalWidth(roots, cpu), extent = loop.extent.valueOr(assumedExtent);
  int64_t width = std::min<int64_t>(natural * (costOf(roots) > 16 ? 2 : accumulators), 64);
  while (width > natural && extent % width != 0 && extent < 4 * width)
    width /= 2;
  return std::min<int64_t>(width, llvm::bit_ceil(uint64_t(extent)));
}

Lanes chooseLanes(ArrayRef<Loop> loops, ArrayRef<Expr> stores, const Cpu &cpu) {
  Lanes lanes;
  int64_t natural = naturalWidth(stores, cpu);
  int64_t whole = costOf(stores) <= cheapBody ? laneLimit / 2 : natural;
  Exprs loads = loadsOf(stores);
  DenseSet<Expr> guards;
  for (Expr load : loads)
    if (!load->guard()->isTrue())
      guards.insert(load->guard());
  // Steps over several loops are scalar where a guard fails, and in a concatenation one always
  // does.
  bool mayTile = guards.size() <= 1;

  for (auto run = runOf(stores[0], loops, lanes); run.second && run.first < natural;) {
    size_t before = lanes.parts.size();
    addLoop(lanes, *run.second, llvm::bit_ceil(uint64_t(llvm::divideCeil(natural, run.first))),
            whole / run.first);
    if (!mayTile || lanes.parts.size() == before || lanes.width() > 4)
      break;
    run = runOf(stores[0], loops, lanes);
  }
  if (lanes.parts.empty() && !loops.empty())
    addLoop(lanes, densestLoop(loops, loads), natural, natural);
  if (loads.empty() || !mayTile || lanes.parts.empty())
    return lanes;

  Expr widest = largestLoad(loads, loops);
  auto [covered, next] = runOf(widest, loops, lanes);
  if (!next || covered >= transposeRun / 2 || (widest->varies & setOf(lanes.parts[0].loop)).none())
    return lanes;
  if (int64_t excess = lanes.width() / (transposeRows * covered); excess > 1)
    lanes.parts[0].width =
        std::max<int64_t>(llvm::bit_floor(uint64_t(lanes.parts[0].width / excess)), 2);
  if (lanes.width() == transposeRows && lanes.parts[0].loop.extent != transposeRows)
    lanes.parts[0].width = std::max<int64_t>(lanes.parts[0].width / 2, 2);
  addLoop(lanes, *next, std::min(transposeRun, laneLimit / lanes.width()), 0);
  return lanes;
}

} // namespace tw::cpu
