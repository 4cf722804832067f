#include "compiler/cpu/matmul/Operands.h"

#include "compiler/kernel/Weights.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

Type typeOf(Stored stored, Pool &pool) {
  Builder b(pool.context);
  Type types[] = {b.getI8Type(),   b.getI8Type(),  b.getI16Type(), b.getI32Type(),
                  b.getBF16Type(), b.getF16Type(), b.getF32Type(), b.getF64Type()};
  return types[unsigned(stored)];
}

/// The factor with the same value as `stored`, or null if that cannot hold it.
Expr convert(Expr factor, Stored stored, Pool &pool) {
  Type type = typeOf(stored, pool);
  auto [value, isUnsigned] = narrowed(factor);
  if (isa<FloatType>(type))
    return factor->type == type ? factor : value->type == type ? value : nullptr;
  unsigned bits = value->type.getIntOrFloatBitWidth(), room = type.getIntOrFloatBitWidth();
  bool fits = stored == Stored::U8 ? isUnsigned && bits <= room : bits + isUnsigned <= room;
  return fits ? pool.resize(value, type, !isUnsigned) : nullptr;
}

/// A loop over positions and one over taps that indices use only as `stride*position + step*tap`.
struct Slide {
  Loop position, tap;
  int64_t stride, step;

  Index lowest() const { return (tap.extent - 1) * std::min<int64_t>(step, 0); }
  Index offset() const { return position.index() * stride + tap.index() * step - lowest(); }
  Index span() const {
    return (position.extent - 1) * stride + (tap.extent - 1) * std::abs(step) + 1;
  }
};

std::optional<Slide> slideOf(const Loop &position, const Loop &tap, ArrayRef<Index> indices) {
  std::optional<Slide> slide;
  for (const Index &index : indices) {
    if (!index.uses(position.id) && !index.uses(tap.id))
      continue;
    int64_t stride = index.stride(position.id).value_or(0).valueOr(0);
    int64_t step = index.stride(tap.id).value_or(0).valueOr(0);
    if (stride == 0 || step == 0)
      return std::nullopt;
    int64_t unit = std::gcd(stride, step) * (stride < 0 ? -1 : 1);
    if (slide && (slide->stride != stride / unit || slide->step != step / unit))
      return std::nullopt;
    slide = {position, tap, stride / unit, step / unit};
  }
  return slide;
}

/// Integers x and y with a*x + b*y = 1, for a and b with no common factor.
std::pair<int64_t, int64_t> bezout(int64_t a, int64_t b) {
  if (b == 0)
    return {a, 0};
  auto [x, y] = bezout(b, a % b);
  return {y, x - a / b * y};
}

} // namespace

Operands chooseOperands(const Contraction &matmul, Pool &pool, const Cpu &cpu, bool mayFlush) {
  for (const Kind *kind : kindsOf(cpu)) {
    if (typeOf(kind->accumulator, pool) != matmul.accumulator->type ||
        (kind->lhs == Stored::BF16 && !mayFlush))
      continue;
    Operands operands{kind, convert(matmul.lhs, kind->lhs, pool),
                      convert(matmul.rhs, kind->rhs, pool)};
    if (!operands.lhs && kind->lhs == Stored::U8)
      if (Expr byte = convert(matmul.lhs, Stored::I8, pool)) {
        operands.lhs = pool.combine(Combiner::Xor, byte, pool.integer(byte->type, -128));
        operands.isBiased = true;
      }
    if (operands.lhs && operands.rhs)
      return operands;
  }
  return {nullptr, matmul.lhs, matmul.rhs};
}

bool isWeights(Expr factor, Pool &pool) {
  Exprs loads = loadsOf(factor);
  return !loads.empty() && llvm::all_of(loads, [&](Expr load) { return isWeight(pool, load->id); });
}

bool isConvolutionInput(Expr factor) { return !llvm::all_of(loadsOf(factor), visitsOnce); }

Index runOf(Expr factor, ArrayRef<Loop> k) {
  Index run = 1;
  if (factor->kind != Node::Load || !factor->data().empty())
    return 0;
  for (const Loop &loop : llvm::reverse(k)) {
    if (factor->offset().stride(loop.id) != run || factor->guard()->varies[loop.id])
      break;
    run = run * loop.extent;
  }
  return run;
}

std::optional<Kernel> storeImage(Expr &input, Contraction &matmul, Pool &pool) {
  Shape indices;
  for (Expr expr : postOrder(input)) {
    if (expr->isAccess() && !expr->data().empty())
      return std::nullopt;
    llvm::append_range(indices, expr->indices);
  }
  SmallVector<Slide> slides;
  Loops outer = filter(matmul.batch, input->varies), channels = matmul.k, taps;
  for (const Loop &position : matmul.m) {
    std::optional<Slide> slide;
    for (const Loop &tap : channels)
      slide = slide ? slide : slideOf(position, tap, indices);
    if (!slide) {
      outer.push_back(position);
      continue;
    }
    slides.push_back(*slide);
    taps.push_back(slide->tap);
    llvm::erase(channels, slide->tap);
  }
  if (slides.empty())
    return std::nullopt;

  Loops loops;
  Shape at;
  Rewriter toImage(pool);
  auto add = [&](const Index &extent, const Index &index) {
    at.push_back(index);
    return loops.emplace_back(Loop{unsigned(loops.size()), extent}).index();
  };
  for (const Loop &loop : outer)
    toImage.set(loop, add(loop.extent, loop.index()));
  for (const Slide &slide : slides) {
    // Any position and tap with the right sum will do, even outside their loops.
    auto [x, y] = bezout(slide.stride, slide.step);
    Index sum = add(slide.span(), slide.offset()) + slide.lowest();
    toImage.set(slide.position, sum * x).set(slide.tap, sum * y);
  }
  for (const Loop &loop : channels)
    toImage.set(loop, add(loop.extent, loop.index()));
  // A span is negative only for an empty loop, which a size that is not constant may be.
  if (!llvm::all_of(loops, [](const Loop &loop) { return loop.extent.isNonNegative(); }))
    return std::nullopt;

  BufferId buffer = pool.buffer();
  Kernel image = Kernel::filling(pool, buffer, loops, toImage(input));
  input = pool.load(buffer, input->type, extentsOf(loops), at);
  matmul.k = taps;
  llvm::append_range(matmul.k, channels);
  return image;
}

Kernel packFirst(Expr &factor, Pool &pool, const Gemm &gemm, const Loop &side, int64_t tile,
                 int64_t k0) {
  Loops loops{{0, factor->varies[gemm.batch.id] ? gemm.batch.extent : 1},
              {1, side.extent.ceilDiv(tile)},
              {2, gemm.k.extent.ceilDiv(k0)},
              {3, tile},
              {4, k0}};
  Shape at = indicesOf(loops);
  Rewriter rewriter(pool);
  rewriter.set(gemm.batch, at[0]);
  rewriter.setGuarded(side, at[1] * tile + at[3]).setGuarded(gemm.k, at[2] * k0 + at[4]);
  BufferId buffer = pool.buffer();
  Expr value = pool.select(rewriter.valid(), rewriter(factor), pool.zero(factor->type));
  Index i = side.index(), k = gemm.k.index();
  factor = pool.load(buffer, factor->type, extentsOf(loops),
                     {at[0] == 0 ? 0 : gemm.batch.index(), i.floorDiv(tile), k.floorDiv(k0),
                      i.mod(tile), k.mod(k0)});
  return Kernel::filling(pool, buffer, loops, value);
}

void addHelper(std::vector<Kernel> &kernels, Kernel helper, const Kernel &matmul, StringRef role,
               Pool &pool, const Cpu &cpu) {
  helper.origins = matmul.origins;
  splitDividedLoops(helper, pool);
  for (Kernel &planned : planLoops(std::move(helper), pool, cpu)) {
    planned.plan.role = role;
    planned.plan.reason = "it prepares an operand of a matmul";
    kernels.push_back(std::move(planned));
  }
}

} // namespace tw::cpu
