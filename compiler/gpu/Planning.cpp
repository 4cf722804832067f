// Which path a kernel takes, and the kernels that go before it.
#include "compiler/gpu/GpuTarget.h"
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/attention/AttentionPlan.h"
#include "compiler/gpu/elementwise/Elementwise.h"
#include "compiler/gpu/matmul/ChannelsLast.h"
#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/matmul/PackedWeights.h"
#include "compiler/gpu/matmul/Padding.h"
#include "compiler/gpu/order/GpuOrder.h"
#include "compiler/gpu/reduce/Rows.h"
#include "compiler/gpu/stencil/Stencil.h"
#include "compiler/kernel/cores/Siblings.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// Threads of one compute unit that are needed to keep its memory pipeline busy.
constexpr double busyThreads = 512;
/// The least that a part of a split reduction leaves each of its threads.
constexpr double stepsPerThread = 16;

/// If the rows give the chip too few threads, takes the first reduction out into a kernel that
/// gives it more.
std::optional<Kernel> spreadReduction(Kernel &kernel, Pool &pool, const Rows &rows,
                                      const Chip &chip) {
  if (rows.reductions.empty() || rows.hasFold || kernel.ordered)
    return std::nullopt;
  Expr reduce = rows.reductions[0];
  // tw-merge-checks has cut a long check into parts already.
  if (kernel.reports() && reduce->combiner() == Combiner::MaxU)
    return std::nullopt;
  bool across = loopAcrossRows(kernel, rows).has_value();
  double threadsPerRow = across ? 0.25 : 256, length = estimate(reduce->loops);
  // Few rows of unknown length are probably long.
  if (!tripCount(reduce->loops).isConstant() && tripCount(rows.rows).isConstant())
    length *= assumedExtent;
  double wanted = double(chip.computeUnits) * busyThreads / (estimate(rows.rows) * threadsPerRow);
  double possible = length / (std::max(4 * threadsPerRow, 1.0) * stepsPerThread);
  double parts = std::min(wanted, possible);
  if (parts < (length < 512 ? 32 : 4))
    return std::nullopt;
  if (!rows.columns.empty() || rows.reductions.size() > 1)
    return storeFirst(kernel, pool, reduce, filter(kernel.loops, reduce->varies));
  return splitReduction(kernel, pool, reduce, int64_t(std::min(parts, across ? 256.0 : 1024.0)),
                        across ? 1 : 64, !across);
}

/// The planners prepare computed or unsigned operands only for a matmul that is alone.
bool readsPlainOperands(const Contraction &c) {
  auto isPlain = [](Expr factor) {
    auto [value, isUnsigned] = narrowed(factor);
    return value->kind == Node::Load && value->data().empty() && !isUnsigned;
  };
  return (isa<FloatType>(c.lhs->type) || isPlain(c.lhs)) &&
         llvm::all_of(c.products(), [&](const Product &product) { return isPlain(product.rhs); });
}

/// Copies of a contraction's operands that it can read in whole chunks, and from then on does.
std::vector<Kernel> relayOperands(Kernel &kernel, Pool &pool, bool isForced) {
  std::vector<Kernel> copies = putChannelsLast(kernel, pool, isForced);
  return copies.empty() ? padOperands(kernel, pool, isForced) : copies;
}

} // namespace

std::vector<Kernel> GpuTarget::plan(Kernel kernel, Pool &pool) const {
  if (holdsOrder(kernel))
    return planOrder(std::move(kernel), pool, *this);
  if (!matchAttention(kernel))
    splitDividedLoops(kernel, pool);
  if (std::optional<Contraction> c = matchContraction(kernel); optLevel >= 2 && c)
    if (std::vector<Kernel> parts = removeZeroPoints(kernel, pool, *c); !parts.empty()) {
      parts.push_back(kernel);
      return planEach(parts, pool);
    }
  if (std::optional<Kernel> rows = optLevel >= 2 ? readWeightsInOrder(kernel, pool) : std::nullopt)
    return planEach({*rows, kernel}, pool);
  std::optional<Contraction> siblings = matchSiblings(kernel);
  if (siblings && (optLevel < 2 || forced.siblings == 0 || !readsPlainOperands(*siblings)))
    return planEach(separateSiblings(kernel, pool, *siblings), pool);
  if (optLevel >= 3 && planStencil(kernel, *this))
    return {kernel};
  if (optLevel >= 3 && forced.relayout != 0)
    if (std::vector<Kernel> parts = relayOperands(kernel, pool, forced.relayout == 1);
        !parts.empty()) {
      parts = planEach(parts, pool);
      for (Kernel &copy : parts)
        copy.plan.isRelayout = true;
      llvm::append_range(parts, plan(kernel, pool));
      return parts;
    }
  if (optLevel >= 2)
    if (std::vector<Kernel> tiled = planTiled(kernel, pool); !tiled.empty())
      return tiled;
  if (siblings)
    return planEach(separateSiblings(kernel, pool, *siblings), pool);
  flatten(kernel, pool);
  Rows rows = rowsOf(kernel);
  if (optLevel >= 3 && tripCount(kernel.loops) != 0 && rowCluster(kernel, *this) == 1)
    if (std::optional<Kernel> first = spreadReduction(kernel, pool, rows, chip))
      return planEach({*first, kernel}, pool);
  bool threadsShareRows = optLevel >= 2 && !rows.reductions.empty() && !rows.hasFold &&
                          !kernel.ordered && !loopAcrossRows(kernel, rows);
  if (threadsShareRows)
    planRows(kernel, pool, *this);
  else
    planElementwise(kernel, *this);
  return {kernel};
}

std::optional<Detour> GpuTarget::planDetour(const Kernel &kernel, Pool &pool) const {
  if (optLevel < 3 || forced.relayout == 0)
    return std::nullopt;
  std::optional<Detour> detour = padForAnySize(kernel, pool, forced.relayout == 1);
  if (!detour)
    return std::nullopt;
  detour->kernels = planEach(detour->kernels, pool);
  for (Kernel &part : detour->kernels) {
    std::optional<Index> excess = excessOverNarrow(part);
    if (!excess || excess->offset() != 0)
      return std::nullopt;
    detour->mismatch = detour->mismatch + *excess + alternativesOf(part).sumExcess;
    part.plan.role = detourRole;
  }
  return detour;
}

std::vector<Kernel> GpuTarget::planEach(ArrayRef<Kernel> kernels, Pool &pool) const {
  std::vector<Kernel> planned;
  for (const Kernel &kernel : kernels)
    llvm::append_range(planned, plan(kernel, pool));
  return planned;
}

std::vector<Kernel> GpuTarget::planTiled(const Kernel &kernel, Pool &pool) const {
  if (matchAttention(kernel))
    return planAttention(kernel, pool, *this);
  return planMatmul(kernel, pool, *this, /*mayAddKernels=*/true);
}

} // namespace tw::gpu
