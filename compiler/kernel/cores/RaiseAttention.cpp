// From the many ways of writing attention out to the core of Attention.h. The kernel comes as
//
//   sum over keys of weight * v,   where weight = rowSteps(exp(score - max over keys of score))
//
// with casts anywhere. The row steps scale or zero whole rows, as the division by the total does,
// and so move behind the sum. What the program then still asks of the keys, namely their total and
// whether all are hidden, is answered from the softmax's own results.
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Floats.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

bool isSum(Expr expr) { return expr->kind == Node::Reduce && expr->combiner() == Combiner::Add; }

/// The value of `expr` where `test` is `holds`, if that alone makes it 0 or 1.
std::optional<bool> truthOf(Expr expr, Expr test, bool holds) {
  if (expr == test || expr->isZero() || expr->isTrue())
    return expr == test ? holds : expr->isTrue();
  if (expr->is<arith::ExtUIOp>())
    return truthOf(expr->operands[0], test, holds);
  auto predicate = dyn_cast_if_present<arith::CmpIPredicateAttr>(expr->attribute);
  bool equal = predicate && predicate.getValue() == arith::CmpIPredicate::eq;
  if (!equal && !expr->is<arith::XOrIOp>() &&
      !(predicate && predicate.getValue() == arith::CmpIPredicate::ne))
    return std::nullopt;
  auto a = truthOf(expr->operands[0], test, holds), b = truthOf(expr->operands[1], test, holds);
  return a && b ? std::optional((*a == *b) == equal) : std::nullopt;
}

/// Whether `loop` gives what its body gives for the condition that `test` holds in all its steps.
bool asksOfAll(Expr loop, Expr test) {
  if (loop->kind != Node::Reduce)
    return false;
  auto where = [&](bool holds) { return truthOf(loop->operands[0], test, holds); };
  auto is = [&](Combiner logical, Combiner asUnsigned, Combiner asSigned) {
    return loop->combiner() == logical || loop->combiner() == asUnsigned ||
           (loop->combiner() == asSigned && !loop->type.isInteger(1));
  };
  if (is(Combiner::And, Combiner::MinU, Combiner::MinS))
    return where(true) == true && where(false) == false;
  return is(Combiner::Or, Combiner::MaxU, Combiner::MaxS) && where(true) == false &&
         where(false) == true;
}

/// Finds the parts of a written-out attention in one kernel, and then rebuilds it from them.
class Recognizer {
public:
  Recognizer(Kernel &kernel, Pool &pool, LoopSet depth)
      : kernel(kernel), pool(pool), depth(depth) {}

  bool run() {
    if (!findSum() || !findSoftmax() || !findMatmul())
      return false;
    rebuild();
    return true;
  }

private:
  bool variesWithKeys(Expr expr) const { return (expr->varies & sum->bound()).any(); }

  bool findSum() {
    for (Expr loop : loopsIn(kernel.stores)) {
      if (!isSum(loop) || inReduction(loop->varies) || !loop->operands[0]->is<arith::MulFOp>())
        continue;
      weight = loop->operands[0]->operands[0];
      v = loop->operands[0]->operands[1];
      if (loopsIn(weight).empty())
        std::swap(weight, v);
      sum = loop;
    }
    return sum && loopsIn(v).empty() && variesWithKeys(v) && storageBits(sum->type) >= 32;
  }

  /// Takes the casts off the weight, and the steps that could as well come after the sum.
  void stripWeight() {
    for (;;) {
      if (isCast(weight)) {
        isRounded |= weight->operands[0]->type == narrowed(v).value->type;
        weight = weight->operands[0];
        continue;
      }
      bool isZeroed = weight->is<arith::SelectOp>() &&
                      (numberOf(weight->operands[1]) == 0 || numberOf(weight->operands[2]) == 0);
      auto varying =
          llvm::make_filter_range(weight->operands, [&](Expr x) { return variesWithKeys(x); });
      if (!llvm::hasSingleElement(varying))
        return;
      Expr inner = *varying.begin();
      bool isFirst = inner == weight->operands[0];
      if (!weight->is<arith::MulFOp>() && !(weight->is<arith::DivFOp>() && isFirst) &&
          !(isZeroed && !isFirst))
        return;
      rowSteps.push_back(std::exchange(weight, inner));
    }
  }

  bool findSoftmax() {
    if (llvm::any_of(postOrder(weight), [&](Expr e) {
          return e->type && e->type.isF64() && !sum->type.isF64() && variesWithKeys(e);
        }))
      return false;
    stripWeight();
    if (!weight->is<math::ExpOp>() || !uncast(weight->operands[0])->is<arith::SubFOp>())
      return false;
    ArrayRef<Expr> sides = uncast(weight->operands[0])->operands;
    score = uncast(sides[0]);
    Expr maximum = uncast(sides[1]);
    if (isMaximum(combinerOf(maximum))) {
      Expr start = maximum->operands[0];
      double lowest = numberOf(lowestFinite(pool, narrowed(sides[0]).value->type));
      if (uncast(start)->kind != Node::Constant || numberOf(start) > lowest)
        return false;
      startsFinite = std::isfinite(numberOf(start));
      maximum = uncast(maximum->operands[1]);
    }
    return maximum->kind == Node::Reduce && isMaximum(maximum->combiner()) &&
           maximum->loops == sum->loops && uncast(maximum->operands[0]) == score;
  }

  bool findMatmul() {
    Exprs loops = loopsIn(score);
    return loops.size() == 1 && loops[0]->bound() == depth && loops[0]->type == sum->type;
  }

  /// `expr` in the accumulators' type, without the roundings on its way from the inner matmul.
  Expr widened(Expr expr) {
    if (Expr known = wide.lookup(expr))
      return known;
    Expr result = pool.resize(expr, sum->type);
    if (isCast(expr) && !loopsIn(expr).empty()) {
      result = widened(expr->operands[0]);
    } else if (expr->is<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
                        arith::SelectOp>() &&
               !loopsIn(expr).empty()) {
      Exprs operands = llvm::map_to_vector<4>(
          expr->operands, [&](Expr x) { return x->type.isInteger(1) ? x : widened(x); });
      result = pool.op(expr->name->getStringRef(), sum->type, operands);
    }
    wide[expr] = result;
    return result;
  }

  /// Makes each test for a row of hidden keys, which a safe softmax has, come out as `seesNone`.
  void replaceTests(Rewriter &outer, Expr seesNone) {
    auto isTest = [](Expr expr) {
      return expr->is<arith::CmpFOp>() && isHidden(expr->operands[1]) &&
             cast<arith::CmpFPredicateAttr>(expr->attribute).getValue() ==
                 arith::CmpFPredicate::OEQ;
    };
    std::vector<Expr> all = postOrder(kernel.stores);
    for (Expr test : llvm::make_filter_range(all, isTest)) {
      Expr tested = uncast(test->operands[0]);
      if (combinerOf(tested) == Combiner::Maximum && isHidden(tested->operands[0]))
        tested = uncast(tested->operands[1]);
      if (tested->loops == sum->loops && tested->kind == Node::Reduce &&
          tested->combiner() == Combiner::Maximum && uncast(tested->operands[0]) == score)
        outer.replace(test, seesNone);
      if (tested != score)
        continue;
      for (Expr loop : loopsIn(kernel.stores))
        if (loop->loops == sum->loops && asksOfAll(loop, test))
          outer.replace(loop, Rewriter(pool).replace(test, seesNone)(loop->operands[0]));
    }
  }

  void rebuild() {
    Type type = sum->type;
    Expr softmax =
        pool.reduce(TupleCombiner::Softmax, sum->loops, {widened(score), pool.real(type, 1), v},
                    isRounded ? narrowed(v).value->type : Type());
    Expr total = pool.result(softmax, 1), weighted = pool.result(softmax, 2);
    Rewriter outer(pool);

    // A maximum of -infinity makes every weight of its row NaN, where ours are zero.
    Expr hasKeys = pool.within(0, tripCount(sum->loops));
    Expr seesNone = pool.op<arith::CmpFOp>(
        pool.intType(1), {total, pool.zero(type)},
        arith::CmpFPredicateAttr::get(pool.context, arith::CmpFPredicate::OEQ));
    Expr isVoid = pool.both(pool.truth(!startsFinite), pool.both(hasKeys, seesNone));
    replaceTests(outer, seesNone);
    auto asWritten = [&](Expr x) { return pool.select(isVoid, pool.real(type, std::nan("")), x); };
    DenseSet<Expr> totals;
    for (Expr loop : loopsIn(kernel.stores))
      if (isSum(loop) && loop->type == type && loop->loops == sum->loops &&
          uncast(loop->operands[0]) == weight) {
        outer.replace(loop, asWritten(total));
        totals.insert(loop);
      }

    Expr result = asWritten(weighted);
    for (Expr step : llvm::reverse(rowSteps)) {
      Exprs operands = llvm::map_to_vector<4>(step->operands, [&](Expr x) {
        if (variesWithKeys(x))
          return result;
        return Rewriter(outer)(x->type.isInteger(1) ? x : pool.resize(x, type));
      });
      // A total is at least 1, so its reciprocal is safe, and one division serves the row.
      if (step->is<arith::DivFOp>() && totals.contains(uncast(step->operands[1])))
        result = pool.combine(Combiner::Mul, result,
                              pool.op<arith::DivFOp>(type, {pool.real(type, 1), operands[1]}));
      else
        result = pool.op(step->name->getStringRef(), type, operands);
    }
    kernel.stores =
        outer.replace(sum, pool.select(hasKeys, result, pool.zero(type)))(kernel.stores);
  }

  Kernel &kernel;
  Pool &pool;
  LoopSet depth;
  Expr sum = nullptr, weight = nullptr, score = nullptr, v = nullptr;
  /// The ops that scale or zero whole rows of weights, the last first.
  Exprs rowSteps;
  bool isRounded = false, startsFinite = false;
  DenseMap<Expr, Expr> wide;
};

} // namespace

std::optional<Kernel> raiseAttention(Kernel kernel, Pool &pool, LoopSet depth) {
  // The match fails if any reduction of the written-out form is left.
  if (Recognizer(kernel, pool, depth).run() && matchAttentionCore(kernel))
    return kernel;
  return std::nullopt;
}

} // namespace tw::kernel
