#include "compiler/kernel/cores/AttentionParts.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"
#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {

bool isCast(Expr expr) { return expr->is<arith::ExtFOp, arith::TruncFOp>(); }

Expr uncast(Expr expr) { return isCast(expr) ? uncast(expr->operands[0]) : expr; }

double numberOf(Expr expr) {
  if (isCast(expr))
    return FloatAttr::get(expr->type, numberOf(expr->operands[0])).getValueAsDouble();
  auto known = dyn_cast_if_present<FloatAttr>(expr->attribute);
  return known ? known.getValueAsDouble() : std::nan("");
}

bool isHidden(Expr expr) { return numberOf(expr) == -std::numeric_limits<double>::infinity(); }

std::optional<std::pair<Expr, double>> asScaled(Expr expr) {
  auto isScale = [](Expr x) { return numberOf(x) > 0x1p-40 && numberOf(x) < 0x1p40; };
  if (expr->is<arith::DivFOp>() && isScale(expr->operands[1]))
    return std::pair(expr->operands[0], 1 / numberOf(expr->operands[1]));
  for (int side : {0, 1})
    if (expr->is<arith::MulFOp>() && isScale(expr->operands[side]))
      return std::pair(expr->operands[!side], numberOf(expr->operands[side]));
  return std::nullopt;
}

namespace {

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

/// Whether comparing `index` in 64 bits compares its true value, for any sizes that memory holds.
bool cannotWrap(const Index &index) {
  return llvm::all_of(index.terms(), [](const Term &term) {
    return term.factors.size() == 1 && llvm::isInt<12>(term.coefficient);
  });
}

std::optional<Horizon> keyLimitOfCondition(const Attention &a, Expr condition, bool holds) {
  if (holds ? condition->is<arith::AndIOp>() : condition->is<arith::OrIOp>()) {
    auto found = keyLimitOfCondition(a, condition->operands[0], holds);
    return found ? found : keyLimitOfCondition(a, condition->operands[1], holds);
  }
  if (condition->is<arith::XOrIOp>() && condition->operands[1]->isTrue())
    return keyLimitOfCondition(a, condition->operands[0], !holds);
  if (!condition->is<arith::CmpIOp>())
    return std::nullopt;
  Shape sides;
  for (Expr side : condition->operands) {
    if (side->kind == Node::IndexOf && side->data().empty() && cannotWrap(side->indices[0]))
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

std::optional<Horizon> keyLimitOf(const Attention &a, Expr score) {
  score = uncast(score);
  if (auto scaled = asScaled(score))
    return keyLimitOf(a, scaled->first);
  if (score->is<arith::AddFOp>()) {
    auto found = keyLimitOf(a, score->operands[1]);
    return found ? found : keyLimitOf(a, score->operands[0]);
  }
  for (int side : {1, 2})
    if (score->is<arith::SelectOp>() && isHidden(score->operands[3 - side])) {
      auto found = keyLimitOfCondition(a, score->operands[0], side == 1);
      return found ? found : keyLimitOf(a, score->operands[side]);
    }
  return std::nullopt;
}

} // namespace

std::optional<Attention> matchAttention(const Kernel &kernel) {
  // Operands come first, so these are the product, the maximum, and then the sums.
  Exprs loops = loopsIn(kernel.stores);
  if (kernel.ordered || loops.size() != 4 ||
      llvm::any_of(loops, [](Expr e) { return e->kind != Node::Reduce || e->loops.size() != 1; }))
    return std::nullopt;
  auto loop = [&](LoopId id) { return loopNumbered(kernel, id); };
  Attention a{loop(0), loop(1), loop(2), loops[1]->loops[0], loops[0]->loops[0]};
  bool totalFirst = loops[2]->operands[0]->is<math::ExpOp>();
  a.qk = loops[0], a.score = loops[1]->operands[0];
  a.total = loops[totalFirst ? 2 : 3], a.weighted = loops[totalFirst ? 3 : 2];
  Expr term = a.qk->operands[0], share = a.weighted->operands[0], weight = a.total->operands[0];
  if (a.key.id != keyLoop || a.depth.id != depthLoop || !term->is<arith::MulFOp>() ||
      !share->is<arith::MulFOp>() || !weight->is<math::ExpOp>() ||
      uncast(share->operands[0]) != weight)
    return std::nullopt;
  a.q = term->operands[0], a.k = term->operands[1], a.v = share->operands[1];
  a.element = narrowed(share->operands[0]).value->type;
  for (Expr factor : {a.q, a.k, a.v})
    if (narrowed(factor).value->type != a.element)
      a.element = a.qk->type;
  return a;
}

Attention attentionOf(const Kernel &kernel) {
  if (std::optional<Attention> attention = matchAttention(kernel))
    return *attention;
  throw InternalError("the kernel's plan is for attention, and it holds none");
}

Kernel storeOperand(Kernel &kernel, Pool &pool, Expr Attention::*which) {
  Attention a = attentionOf(kernel);
  Expr value = narrowed(a.*which).value;
  return storeFirst(kernel, pool, value,
                    filter({a.batch, a.m, a.key, a.depth, a.n}, value->varies));
}

Scoring scoringOf(const Attention &attention, Pool &pool) {
  Scoring scoring{.factor = 1, .keyLimit = attention.key.extent};
  scoring.withinLimit = scoring.unscaled = withoutScale(pool, attention.score, scoring.factor);
  if (std::optional<Horizon> horizon = keyLimitOf(attention, scoring.unscaled)) {
    scoring.keyLimit = horizon->first;
    Rewriter seen(pool);
    seen.replace(attention.qk, attention.qk);
    scoring.withinLimit =
        seen.replace(horizon->condition, pool.truth(horizon->holds))(scoring.unscaled);
  }
  return scoring;
}

} // namespace tw::kernel
