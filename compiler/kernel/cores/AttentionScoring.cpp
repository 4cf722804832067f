// Finds the constant scale in a score, and the comparison of positions that hides every key from
// some point on. Emitters fold the scale into `exp`, and skip the keys past that limit.
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Floats.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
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
struct KeyLimit {
  Expr condition;
  /// Its value for the keys that are seen.
  bool holds;
  /// The first key that is not.
  Index first;
};

/// Whether comparing `index` in 64 bits compares its true value, for any sizes that memory holds.
bool cannotWrap(const Index &index) {
  return llvm::all_of(index.terms(), [](const Term &term) {
    return (term.factors.size() == 1 && llvm::isInt<12>(term.coefficient)) ||
           Index::of(term).interval().isInside(int64_t(1) << 48);
  });
}

std::optional<KeyLimit> keyLimitOfCondition(const Attention &a, Expr condition, bool holds) {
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
  bool isLess = name.starts_with("l"), admitsEqual = name.ends_with("e");
  Index margin = (isLess ? sides[1] - sides[0] : sides[0] - sides[1]) + admitsEqual;
  Index first = margin + a.key.index();
  if (first.uses(a.key.id) || first.stride(a.m.id).value_or(-1).valueOr(-1) < 0)
    return std::nullopt;
  return KeyLimit{condition, holds, first};
}

std::optional<KeyLimit> keyLimitOf(const Attention &a, Expr score) {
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

Scoring scoringOf(const Attention &attention, Pool &pool) {
  Scoring scoring{.factor = 1, .keyLimit = attention.key.extent};
  scoring.unscaled = withoutScale(pool, attention.score, scoring.factor);
  scoring.withinLimit = scoring.unscaled;
  if (std::optional<KeyLimit> limit = keyLimitOf(attention, scoring.unscaled)) {
    scoring.keyLimit = limit->first;
    Rewriter seen(pool);
    seen.replace(attention.qk, attention.qk);
    scoring.withinLimit =
        seen.replace(limit->condition, pool.truth(limit->holds))(scoring.unscaled);
  }
  return scoring;
}

} // namespace tw::kernel
