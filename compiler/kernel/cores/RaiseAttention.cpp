// From the many ways of writing attention out to the one form of Attention.h.
#include "compiler/kernel/cores/AttentionParts.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// Queries of several heads share a tile only while one head has fewer than this.
constexpr double enoughQueries = 256;
/// Fewer would leave most of a tile idle, and their scores take less memory than the keys do.
constexpr double fewestQueries = 8;

Expr real(Pool &pool, Type type, double value) {
  return pool.constant(FloatAttr::get(type, value));
}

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

Expr weightOf(Pool &pool, Expr score, const Loop &key) {
  Expr maximum = pool.combine(Combiner::MaxNum, lowestFinite(pool, score->type),
                              pool.reduce(Combiner::MaxNum, {key}, score));
  return pool.op<math::ExpOp>(score->type, pool.op<arith::SubFOp>(score->type, {score, maximum}));
}

/// Finds the parts of a written-out attention in one kernel, and then rebuilds it from them.
class Recognizer {
public:
  Recognizer(Kernel &kernel, Pool &pool) : kernel(kernel), pool(pool) {}

  bool run() { return findSum() && findSoftmax() && findProduct() && groupLoops() && rebuild(); }

private:
  bool variesWithKeys(Expr expr) const { return (expr->varies & sum->bound()).any(); }

  bool findSum() {
    for (Expr loop : loopsIn(kernel.stores)) {
      if (!isSum(loop) || inReduction(loop->varies) || !loop->operands[0]->is<arith::MulFOp>())
        continue;
      weight = loop->operands[0]->operands[0], v = loop->operands[0]->operands[1];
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

  bool findProduct() {
    Exprs loops = loopsIn(score);
    if (loops.size() != 1 || !isSum(loops[0]) || loops[0]->type != sum->type ||
        loops[0]->loops[0].id.position() < firstDepthLoop ||
        !loops[0]->operands[0]->is<arith::MulFOp>())
      return false;
    product = loops[0];
    q = product->operands[0]->operands[0], k = product->operands[0]->operands[1];
    if (variesWithKeys(q))
      std::swap(q, k);
    // Exporters scale the widened operands, which would keep them off the matrix instructions.
    for (Expr *factor : {&q, &k})
      if (auto scaled = asScaled(*factor))
        *factor = scaled->first, scale *= scaled->second;
    return !variesWithKeys(q) && variesWithKeys(k);
  }

  bool groupLoops() {
    n = filter(kernel.loops, v->varies & ~score->varies);
    m = filter(kernel.loops, score->varies & ~k->varies & ~v->varies);
    if (Exprs loads = loadsOf(q); !loads.empty()) {
      Index offset = largestLoad(loads, m)->offset();
      llvm::sort(m, [&](const Loop &a, const Loop &b) {
        auto stride = [&](const Loop &loop) {
          return offset.stride(loop.id).value_or(0).valueOr(Interval::unbounded);
        };
        return std::pair(stride(b), a.id) < std::pair(stride(a), b.id);
      });
    }
    while (m.size() > 1 && estimate(ArrayRef(m).drop_front()) >= enoughQueries)
      m.erase(m.begin());
    batch = filter(kernel.loops, ~setOf(m) & ~setOf(n));
    return estimate(m) >= fewestQueries && !n.empty() && tripCount(kernel.loops) != 0;
  }

  /// `expr` in the sums' type, without the roundings on its way from the product.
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
    return wide[expr] = result;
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

  bool rebuild() {
    Type type = sum->type;
    Loops loops{{0, tripCount(batch)}, {1, tripCount(m)}, {2, tripCount(n)}};
    Loop key{keyLoop, tripCount(sum->loops)}, depth{depthLoop, tripCount(product->loops)};
    Rewriter outer(pool);
    outer.set(batch, loops[0].index()).set(m, loops[1].index()).set(n, loops[2].index());
    Rewriter inner = outer;
    inner.set(sum->loops, key.index());
    Expr term = pool.combine(Combiner::Mul, q, k);
    Expr dot = pool.reduce(Combiner::Add, {depth},
                           Rewriter(inner).set(product->loops, depth.index())(term));
    inner.replace(product,
                  scale == 1 ? dot : pool.combine(Combiner::Mul, dot, real(pool, type, scale)));

    Expr exact = weightOf(pool, inner(widened(score)), key);
    Expr rounded =
        pool.resize(pool.resize(exact, isRounded ? narrowed(v).value->type : type), type);
    Expr total = pool.reduce(Combiner::Add, {key}, exact);
    Expr weighted =
        pool.reduce(Combiner::Add, {key}, pool.combine(Combiner::Mul, rounded, inner(v)));

    // A maximum of -infinity makes every weight of its row NaN, where ours are zero.
    Expr hasKeys = pool.within(0, key.extent);
    Expr seesNone = pool.op<arith::CmpFOp>(
        pool.intType(1), {total, pool.zero(type)},
        arith::CmpFPredicateAttr::get(pool.context, arith::CmpFPredicate::OEQ));
    Expr isVoid = pool.both(pool.truth(!startsFinite), pool.both(hasKeys, seesNone));
    replaceTests(outer, seesNone);
    auto asWritten = [&](Expr x) { return pool.select(isVoid, real(pool, type, std::nan("")), x); };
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
                              pool.op<arith::DivFOp>(type, {real(pool, type, 1), operands[1]}));
      else
        result = pool.op(step->name->getStringRef(), type, operands);
    }
    kernel.stores =
        outer.replace(sum, pool.select(hasKeys, result, pool.zero(type)))(kernel.stores);
    kernel.loops = loops;
    llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });

    Rewriter rest(pool);
    rest.replace(weighted, pool.zero(type)).replace(total, real(pool, type, 1));
    return loopsIn(rest(kernel.stores)).empty();
  }

  Kernel &kernel;
  Pool &pool;
  Expr sum = nullptr, weight = nullptr, score = nullptr, product = nullptr;
  Expr q = nullptr, k = nullptr, v = nullptr;
  /// The ops that scale or zero whole rows of weights, the last first.
  Exprs rowSteps;
  bool isRounded = false, startsFinite = false;
  double scale = 1;
  Loops batch, m, n;
  DenseMap<Expr, Expr> wide;
};

} // namespace

std::optional<Kernel> toAttention(Kernel kernel, Pool &pool) {
  if (Recognizer(kernel, pool).run() && matchAttention(kernel))
    return kernel;
  return std::nullopt;
}

} // namespace tw::kernel
