#include "compiler/kernel/Attention.h"

#include "compiler/kernel/Rewriter.h"
#include "compiler/kernel/Transforms.h"

using namespace mlir;

namespace tw::kernel {
namespace {

constexpr unsigned keyLoop = firstReductionLoop, depthLoop = keyLoop + 1;
/// Queries of several heads share a tile only while one head has fewer than this.
constexpr double enoughQueries = 256;
/// Fewer would leave most of a tile idle, and their scores take less memory than the keys do.
constexpr double fewestQueries = 8;

bool isCast(Expr expr) { return expr->is<arith::ExtFOp, arith::TruncFOp>(); }

Expr uncast(Expr expr) { return isCast(expr) ? uncast(expr->operands[0]) : expr; }

Expr real(Pool &pool, Type type, double value) {
  return pool.constant(FloatAttr::get(type, value));
}

/// NaN unless `expr` is a constant.
double numberOf(Expr expr) {
  if (isCast(expr))
    return FloatAttr::get(expr->type, numberOf(expr->operands[0])).getValueAsDouble();
  auto known = dyn_cast_if_present<FloatAttr>(expr->attribute);
  return known ? known.getValueAsDouble() : std::nan("");
}

bool isHidden(Expr expr) { return numberOf(expr) == -std::numeric_limits<double>::infinity(); }

/// `expr` as a value times a positive constant.
std::optional<std::pair<Expr, double>> asScaled(Expr expr) {
  auto isScale = [](Expr x) { return numberOf(x) > 0x1p-40 && numberOf(x) < 0x1p40; };
  if (expr->is<arith::DivFOp>() && isScale(expr->operands[1]))
    return std::pair(expr->operands[0], 1 / numberOf(expr->operands[1]));
  for (int side : {0, 1})
    if (expr->is<arith::MulFOp>() && isScale(expr->operands[side]))
      return std::pair(expr->operands[!side], numberOf(expr->operands[side]));
  return std::nullopt;
}

Exprs loopsIn(ArrayRef<Expr> roots) {
  return llvm::filter_to_vector<4>(postOrder(roots), [](Expr e) { return e->isLoop(); });
}

bool isSum(Expr expr) { return expr->kind == Node::Reduce && expr->combiner() == Combiner::Add; }

bool isMaximum(std::optional<Combiner> combiner) {
  return combiner == Combiner::MaxNum || combiner == Combiner::Maximum;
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

  /// Takes the casts off the weight, and the factors that are the same for all keys.
  void stripWeight() {
    for (;;) {
      if (isCast(weight)) {
        isRounded |= weight->operands[0]->type == narrowed(v).value->type;
        weight = weight->operands[0];
        continue;
      }
      if (!weight->is<arith::MulFOp, arith::DivFOp>())
        return;
      bool divides = weight->is<arith::DivFOp>();
      int side = divides || variesWithKeys(weight->operands[0]);
      if (variesWithKeys(weight->operands[side]))
        return;
      rowFactors.emplace_back(pool.resize(weight->operands[side], sum->type), divides);
      weight = weight->operands[!side];
    }
  }

  bool findSoftmax() {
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
        loops[0]->loops[0].id < firstDepthLoop || !loops[0]->operands[0]->is<arith::MulFOp>())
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
    Expr isVoid = pool.op<arith::CmpFOp>(
        pool.intType(1), {total, pool.zero(type)},
        arith::CmpFPredicateAttr::get(pool.context, arith::CmpFPredicate::OEQ));
    isVoid = pool.both(pool.truth(!startsFinite), pool.both(hasKeys, isVoid));
    auto asWritten = [&](Expr x) { return pool.select(isVoid, real(pool, type, std::nan("")), x); };
    DenseSet<Expr> totals;
    for (Expr loop : loopsIn(kernel.stores))
      if (isSum(loop) && loop->type == type && loop->loops == sum->loops &&
          uncast(loop->operands[0]) == weight) {
        outer.replace(loop, asWritten(total));
        totals.insert(loop);
      }

    Expr result = asWritten(weighted);
    for (auto [factor, divides] : rowFactors) {
      Expr own = Rewriter(outer)(factor);
      // A total is at least 1, so its reciprocal is safe, and one division serves the row.
      if (divides && !totals.contains(uncast(factor))) {
        result = pool.op<arith::DivFOp>(type, {result, own});
        continue;
      }
      own = divides ? pool.op<arith::DivFOp>(type, {real(pool, type, 1), own}) : own;
      result = pool.combine(Combiner::Mul, result, own);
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
  /// What the weights were multiplied by, or else divided by.
  SmallVector<std::pair<Expr, bool>> rowFactors;
  bool isRounded = false, startsFinite = false;
  double scale = 1;
  Loops batch, m, n;
  DenseMap<Expr, Expr> wide;
};

/// Takes the constant factors out of a score, from under its masks too.
Expr withoutScale(Pool &pool, Expr score, double &factor) {
  if (auto scaled = asScaled(score); scaled) {
    factor = scaled->second;
    return scaled->first;
  }
  if (!score->is<arith::SelectOp>())
    return score;
  Node node = *score;
  for (int side : {1, 2})
    if (isHidden(node.operands[3 - side]))
      node.operands[side] = withoutScale(pool, node.operands[side], factor);
  return pool.make(node);
}

/// A comparison of positions that hides every key from some point on.
struct Horizon {
  Expr condition;
  /// Its value for the keys that are seen.
  bool holds;
  Index first;
};

std::optional<Horizon> horizonOfCondition(const Attention &a, Expr condition, bool holds) {
  if (holds ? condition->is<arith::AndIOp>() : condition->is<arith::OrIOp>()) {
    auto found = horizonOfCondition(a, condition->operands[0], holds);
    return found ? found : horizonOfCondition(a, condition->operands[1], holds);
  }
  if (condition->is<arith::XOrIOp>() && condition->operands[1]->isTrue())
    return horizonOfCondition(a, condition->operands[0], !holds);
  if (!condition->is<arith::CmpIOp>())
    return std::nullopt;
  Shape sides;
  for (Expr side : condition->operands) {
    if (side->kind == Node::IndexOf && side->data().empty())
      sides.push_back(side->indices[0]);
    else if (side->isZero())
      sides.push_back(0);
    else
      return std::nullopt;
  }
  arith::CmpIPredicate predicate = cast<arith::CmpIPredicateAttr>(condition->attribute).getValue();
  StringRef name = stringifyEnum(holds ? predicate : arith::invertPredicate(predicate));
  if (!name.consume_front("s") &&
      !(name.consume_front("u") && sides[0].isNonNegative() && sides[1].isNonNegative()))
    return std::nullopt;
  // Positive for the keys that are seen.
  Index margin = (name[0] == 'l' ? sides[1] - sides[0] : sides[0] - sides[1]) + (name[1] == 'e');
  Index first = margin + a.key.index();
  if (first.uses(a.key.id) || first.stride(a.m.id).value_or(-1).valueOr(-1) < 0)
    return std::nullopt;
  return Horizon{condition, holds, first};
}

std::optional<Horizon> horizonOf(const Attention &a, Expr score) {
  score = uncast(score);
  if (auto scaled = asScaled(score))
    return horizonOf(a, scaled->first);
  if (score->is<arith::AddFOp>()) {
    auto found = horizonOf(a, score->operands[1]);
    return found ? found : horizonOf(a, score->operands[0]);
  }
  for (int side : {1, 2})
    if (score->is<arith::SelectOp>() && isHidden(score->operands[3 - side])) {
      auto found = horizonOfCondition(a, score->operands[0], side == 1);
      return found ? found : horizonOf(a, score->operands[side]);
    }
  return std::nullopt;
}

} // namespace

Expr lowestFinite(Pool &pool, Type type) {
  const llvm::fltSemantics &format = cast<FloatType>(type).getFloatSemantics();
  return pool.constant(FloatAttr::get(type, APFloat::getLargest(format, /*Negative=*/true)));
}

std::optional<Attention> matchAttention(const Kernel &kernel) {
  // Operands come first, so these are the product, the maximum, and then the sums.
  Exprs loops = loopsIn(kernel.stores);
  if (kernel.ordered || loops.size() != 4 ||
      llvm::any_of(loops, [](Expr e) { return e->kind != Node::Reduce || e->loops.size() != 1; }))
    return std::nullopt;
  auto loop = [&](unsigned id) {
    Loops found = filter(kernel.loops, LoopSet().set(id));
    return found.empty() ? Loop{id, 1} : found[0];
  };
  Attention a{loop(0), loop(1), loop(2), loops[1]->loops[0], loops[0]->loops[0]};
  bool totalFirst = loops[2]->operands[0]->is<math::ExpOp>();
  a.product = loops[0], a.score = loops[1]->operands[0];
  a.total = loops[totalFirst ? 2 : 3], a.weighted = loops[totalFirst ? 3 : 2];
  Expr term = a.product->operands[0], share = a.weighted->operands[0],
       weight = a.total->operands[0];
  if (a.key.id != keyLoop || a.depth.id != depthLoop || !term->is<arith::MulFOp>() ||
      !share->is<arith::MulFOp>() || !weight->is<math::ExpOp>() ||
      uncast(share->operands[0]) != weight)
    return std::nullopt;
  a.q = term->operands[0], a.k = term->operands[1], a.v = share->operands[1];
  a.element = narrowed(share->operands[0]).value->type;
  for (Expr factor : {a.q, a.k, a.v})
    if (narrowed(factor).value->type != a.element)
      a.element = a.product->type;
  return a;
}

Attention attentionOf(const Kernel &kernel) {
  if (std::optional<Attention> attention = matchAttention(kernel))
    return *attention;
  throw std::invalid_argument("the kernel's plan is for attention, and it holds none");
}

std::optional<Kernel> toAttention(Kernel kernel, Pool &pool) {
  if (Recognizer(kernel, pool).run() && matchAttention(kernel))
    return kernel;
  return std::nullopt;
}

Kernel storeOperand(Kernel &kernel, Pool &pool, Expr Attention::*which) {
  Attention a = attentionOf(kernel);
  Expr value = narrowed(a.*which).value;
  return storeFirst(kernel, pool, value,
                    filter({a.batch, a.m, a.key, a.depth, a.n}, value->varies));
}

Scoring scoringOf(const Attention &attention, Pool &pool) {
  Scoring scoring{.factor = 1, .horizon = attention.key.extent};
  scoring.inSight = scoring.unscaled = withoutScale(pool, attention.score, scoring.factor);
  if (std::optional<Horizon> horizon = horizonOf(attention, scoring.unscaled)) {
    scoring.horizon = horizon->first;
    Rewriter seen(pool);
    seen.replace(attention.product, attention.product);
    scoring.inSight =
        seen.replace(horizon->condition, pool.truth(horizon->holds))(scoring.unscaled);
  }
  return scoring;
}

} // namespace tw::kernel
