#include "compiler/cpu/matmul/Mmt4dBlocks.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// The largest tensor that a factor reads, if its address is simple to find.
Expr sourceOf(Expr factor, const Loop &side, const Loop &k) {
  Exprs loads = loadsOf(factor);
  Expr load = loads.empty() ? nullptr : largestLoad(loads, {side, k});
  return load && load->data().empty() && storageBits(load->type) >= 8 ? load : nullptr;
}

} // namespace

Mmt4dBlocks::Mmt4dBlocks(const Kernel &kernel, const Mmt4dPlan &plan, codegen::Evaluator &e)
    : plan(plan), e(e), b(e.b), pool(e.pool), gemm(gemmOf(kernel)),
      lhs(narrowedTo(pool, gemm.lhs, plan.lhsBits)), rhs(narrowedTo(pool, gemm.rhs, plan.rhsBits)) {
}

Index Mmt4dBlocks::smaller(const Index &x, const Index &y) {
  if ((x - y).isNonNegative() || (y - x).isNonNegative())
    return (x - y).isNonNegative() ? y : x;
  return e.variable(unknown, arith::MinSIOp::create(b, e.index(x), e.index(y)));
}

Index Mmt4dBlocks::larger(const Index &x, const Index &y) {
  if ((x - y).isNonNegative() || (y - x).isNonNegative())
    return (x - y).isNonNegative() ? x : y;
  return e.variable(unknown, arith::MaxSIOp::create(b, e.index(x), e.index(y)));
}

Index Mmt4dBlocks::offsetOf(Expr load, const Loop &side, const Index &position, const Index &k) {
  return Rewriter(pool).set(gemm.batch, batch).set(side, position).set(gemm.k, k)(load->offset());
}

RegisterTile::Ahead Mmt4dBlocks::lookahead(const Index &firstRow, const Index &nextRow,
                                           const Index &column, const Index &segment,
                                           int64_t atOnce, Value harmless) {
  RegisterTile::Ahead ahead{harmless, e.constant(0), e.constant(0)};
  if (!plan.prefetches)
    return ahead;
  Index across = e.variable(nc / n0, column - nBlock * (nc / n0));
  if (Expr rows = sourceOf(lhs, gemm.m, gemm.k); rows && isContiguous(rows, gemm.k)) {
    int64_t bytes = storageBits(rows->type) / 8;
    if (plan.streamsRows) {
      // The next chunk is one run of memory, and each tile fetches its share of that in turn.
      int64_t columns = nc / n0;
      Index before = firstTerm * mc + (firstRow - chunkRow) * kc + across * (kc * m0 / columns);
      return {e.address(rows->id, rows->type, offsetOf(rows, gemm.m, chunkRow + mc, 0) + before),
              e.constant(stepsPerPass * k0 * bytes * m0 / columns / atOnce),
              e.constant(stepsPerPass * k0 * bytes * m0 / columns)};
    }
    Index row = nextRow + smaller(across * atOnce, std::max<int64_t>(m0 - atOnce, 0));
    Index offset = offsetOf(rows, gemm.m, row, firstTerm);
    ahead = {e.address(rows->id, rows->type, offset),
             e.index(rows->offset().stride(gemm.m.id).value_or(0) * bytes),
             e.constant(stepsPerPass * k0 * bytes)};
  }
  Expr source = sourceOf(rhs, gemm.n, gemm.k);
  if (!source)
    return ahead;

  // The block is `count` rows that are `stride` apart, and a tile goes down a column of pieces,
  // each as long as a pass fetches.
  int64_t bytes = storageBits(source->type) / 8, piece = atOnce * cacheLineBytes / bytes;
  // Packed weights lie in one run, which many panels can fetch in smaller pieces.
  auto panels = uint64_t(std::min<double>(estimate(gemm.m), double(mc))) / m0;
  int64_t slower = packRight == Packing::Kernel
                       ? std::clamp<int64_t>(llvm::bit_floor(panels / stepsPerPass), 1,
                                             llvm::bit_floor(uint64_t(atOnce)))
                       : 1;
  piece /= slower;
  Index down = e.variable(unknown, (firstRow - chunkRow + m0 - 1).floorDiv(m0));
  Index slots = std::max<int64_t>(kc / k0 / stepsPerPass / segmentsPerBlock, 1);
  Index stride = piece, count = kc * n0 / piece,
        offset = across * n0 * gemm.k.extent.ceilDiv(k0) * k0;
  if (packRight != Packing::Kernel) {
    bool alongK = plan.taps || isContiguous(source, gemm.k);
    std::optional<Index> apart = source->offset().stride(alongK ? gemm.n.id : gemm.k.id);
    if (!apart || !(alongK || isContiguous(source, gemm.n)))
      return ahead;
    int64_t pieces = llvm::divideCeil(alongK ? kc : nc, piece);
    Index number = down * (nc / n0) + across;
    stride = *apart;
    count = alongK ? nc : kc;
    offset = number.mod(pieces) * piece;
    down = number.floorDiv(pieces);
  }
  Index row = (down * segmentsPerBlock + segment) * slots;
  auto addressOf = [&](const Index &n, const Index &k) {
    return e.address(source->id, source->type, offsetOf(source, gemm.n, n, k));
  };
  Value next =
      b.createOrFold<arith::SelectOp>(e.value(isLastBlock), addressOf((nBlock + 1) * nc, 0),
                                      addressOf(nBlock * nc, firstTerm + segments * steps * k0));
  next = LLVM::GEPOp::create(b, next.getType(), source->type, next, e.index(offset + row * stride));
  Value isEarly = e.value(pool.within(row, count));
  auto choose = [&](Value early, Value late) {
    return b.createOrFold<arith::SelectOp>(isEarly, early, late);
  };
  return {choose(next, ahead.address), choose(e.constant(cacheLineBytes / slower), ahead.apart),
          choose(e.index(stride * bytes), ahead.step)};
}

} // namespace tw::cpu
