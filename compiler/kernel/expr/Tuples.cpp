#include "compiler/kernel/expr/Tuples.h"

#include "compiler/kernel/dialect/Dialect.h"
#include "compiler/kernel/expr/Casts.h"

using namespace mlir;

namespace tw::kernel {
namespace {

bool softmaxAccepts(Tuple terms) {
  return terms.size() == 3 && isa<FloatType>(terms[0]->type) &&
         llvm::all_of(terms, [&](Expr term) { return term->type == terms[0]->type; });
}

Exprs softmaxIdentity(Pool &pool, Tuple like) {
  Type type = like[0]->type;
  return {lowestFinite(pool, type), pool.zero(type), pool.zero(type)};
}

Exprs softmaxCombine(Pool &pool, Tuple earlier, Tuple later) {
  Type type = earlier[0]->type;
  Expr maximum = pool.combine(Combiner::MaxNum, earlier[0], later[0]);
  auto rescaled = [&](Tuple side, size_t position) {
    Expr gap = pool.op<arith::SubFOp>(type, {side[0], maximum});
    return pool.combine(Combiner::Mul, pool.op<math::ExpOp>(type, gap), side[position]);
  };
  Exprs result{maximum};
  for (size_t position : {1, 2})
    result.push_back(
        pool.combine(Combiner::Add, rescaled(earlier, position), rescaled(later, position)));
  return result;
}

/// A weight of zero hides any finite total, but the value may be anything.
Exprs softmaxNeutralUnless(Pool &pool, Tuple terms, Expr valid) {
  Expr hidden = pool.identity(Combiner::Maximum, terms[0]->type);
  Expr total = terms[1]->kind == Node::Constant ? terms[1] : zeroUnless(pool, terms[1], valid);
  return {pool.select(valid, terms[0], hidden), total, zeroUnless(pool, terms[2], valid)};
}

/// In the order of the enum.
constexpr TupleRules rules[] = {
    {TupleCombiner::Softmax, "softmax", softmaxAccepts, softmaxIdentity, softmaxCombine,
     softmaxNeutralUnless},
};

} // namespace

ArrayRef<TupleRules> tupleRules() { return rules; }

Expr lowestFinite(Pool &pool, Type type) {
  const llvm::fltSemantics &format = cast<FloatType>(type).getFloatSemantics();
  return pool.constant(FloatAttr::get(type, APFloat::getLargest(format, /*Negative=*/true)));
}

} // namespace tw::kernel
