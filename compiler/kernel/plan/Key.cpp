#include "compiler/kernel/plan/Key.h"

#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/transform/Transforms.h"

#include "llvm/Support/SHA256.h"

using namespace mlir;

namespace tw::kernel {
namespace {

using Words = SmallVector<std::string>;

std::string typeWord(Type type) {
  return (type.isBF16()          ? "bf"
          : isa<FloatType>(type) ? "f"
                                 : "i") +
         std::to_string(type.getIntOrFloatBitWidth());
}

std::string sizeWord(ArrayRef<Loop> loops) {
  Index count = tripCount(loops);
  return std::to_string(count.alignment()) + (count.isConstant() ? "" : "?");
}

/// How the largest operand of `values` lies in memory, as seen from a sum over `summed`.
std::string orderWord(ArrayRef<Expr> values, const Kernel &kernel, ArrayRef<Loop> summed) {
  Exprs loads = loadsOf(values);
  if (loads.empty())
    return "along";
  Expr load = largestLoad(loads, llvm::to_vector(llvm::concat<const Loop>(kernel.loops, summed)));
  bool isAlong = llvm::any_of(summed, [&](const Loop &loop) { return isContiguous(load, loop); });
  return !visitsOnce(load) ? "window" : isAlong ? "along" : "across";
}

/// Siblings have the key of the matmul with their first weight, so all of its parts count.
Loops columnsOf(const Contraction &c) {
  Exprs first = loadsOf(c.rhs);
  auto isPart = [&](const Product &sibling) {
    Exprs loads = loadsOf(sibling.rhs);
    return !first.empty() && !loads.empty() && loads[0]->id == first[0]->id;
  };
  Loops columns = c.n;
  columns.back().extent = columns.back().extent * (1 + llvm::count_if(c.siblings, isPart));
  return columns;
}

Words wordsOf(Kernel kernel, Pool &pool) {
  if (std::optional<Attention> a = matchAttention(kernel))
    return {"attention",    typeWord(a->element), sizeWord(a->batch), sizeWord(a->m),
            sizeWord(a->n), sizeWord(a->key),     sizeWord(a->depth)};
  splitDividedLoops(kernel, pool);
  if (std::optional<Contraction> c = matchContractionOrSiblings(kernel))
    return {"product",
            typeWord(narrowed(c->lhs).value->type),
            typeWord(narrowed(c->rhs).value->type),
            sizeWord(c->batch),
            sizeWord(c->m),
            sizeWord(columnsOf(*c)),
            sizeWord(c->k),
            orderWord(c->lhs, kernel, c->k),
            orderWord(c->rhs, kernel, c->k)};
  Rows rows = rowsOf(kernel);
  if (rows.reductions.empty())
    return {"points", sizeWord(kernel.loops)};
  Expr longest = *llvm::max_element(
      rows.reductions, [](Expr a, Expr b) { return estimate(a->loops) < estimate(b->loops); });
  return {"rows",
          typeWord(kernel.outputs.front().element),
          sizeWord(rows.rows),
          sizeWord(longest->loops),
          sizeWord(rows.columns),
          orderWord(longest, kernel, longest->loops)};
}

} // namespace

std::string keyOf(const Kernel &kernel, Pool &pool) {
  std::string text = "1 " + llvm::join(wordsOf(kernel, pool), " ");
  auto digest = llvm::SHA256::hash(llvm::arrayRefFromStringRef(text));
  return llvm::toHex(ArrayRef(digest).take_front(6), /*LowerCase=*/true);
}

} // namespace tw::kernel
