#include "compiler/gpu/matmul/PackedWeights.h"

#include "compiler/gpu/layout/CopyAtom.h"
#include "compiler/kernel/cores/Nibbles.h"
#include "compiler/kernel/expr/Accesses.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// How many of the last iterations of `loops` load neighbouring elements.
int64_t runAlong(Expr load, ArrayRef<Loop> loops) {
  int64_t run = 1;
  for (const Loop &loop : llvm::reverse(loops)) {
    if (load->offset().stride(loop.id) != Index(run))
      break;
    run *= loop.extent.valueOr(assumedExtent);
  }
  return run;
}

} // namespace

std::optional<Kernel> readWeightsInOrder(Kernel &kernel, Pool &pool) {
  Kernel unpacked = kernel;
  readAsNibbles(unpacked, pool);
  std::optional<Contraction> c = matchContraction(unpacked);
  if (!c || unpacked.stores == kernel.stores)
    return std::nullopt;
  Expr nibbles = nibblesOf(c->rhs), other = c->lhs;
  if (!nibbles)
    nibbles = nibblesOf(std::exchange(other, c->rhs));
  if (!nibbles)
    return std::nullopt;
  auto strideOf = [&](const Loop &loop) {
    return nibbles->offset().stride(loop.id).value_or(0).valueOr(Interval::unbounded);
  };
  llvm::sort(c->k, [&](const Loop &a, const Loop &b) { return strideOf(a) > strideOf(b); });
  if (runAlong(nibbles, c->k) < chunkElements(storageBits(nibbles->type)))
    return std::nullopt;

  kernel = unpacked;
  Expr sum = pool.reduce(Combiner::Add, c->k, c->accumulator->operands[0]);
  kernel.stores = Rewriter(pool).replace(c->accumulator, sum)(kernel.stores);
  Exprs loads = loadsOf(other);
  if (loads.empty() || nibblesOf(other))
    return std::nullopt;
  Loops loops = filter(kernel.loops, other->varies);
  llvm::append_range(loops, filter(c->k, other->varies));
  Expr rows = largestLoad(loads, loops);
  if (!llvm::all_of(loads, visitsOnce) || runAlong(rows, c->k) >= chunkElements(16))
    return std::nullopt;
  return storeFirst(kernel, pool, narrowed(other).value, loops);
}

} // namespace tw::gpu
