#include "compiler/graph/form/Sizes.h"

#include "compiler/graph/host/Host.h"
#include "compiler/ir/Pass.h"
#include "compiler/kernel/dialect/Dialect.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {

Value materialize(const Index &index, ImplicitLocOpBuilder &b,
                  function_ref<Value(unsigned)> symbolValue, Overflow overflow) {
  auto checked = overflow == Overflow::Fails ? arith::IntegerOverflowFlags::nsw
                                             : arith::IntegerOverflowFlags::none;
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, value, 64);
  };
  Value sum = index.offset() != 0 || index.isConstant() ? constant(index.offset()) : Value();
  for (const Term &term : index.terms()) {
    Value part = term.coefficient != 1 ? constant(term.coefficient) : Value();
    for (const Atom &atom : term.factors) {
      Value factor;
      if (atom.kind == Atom::Symbol) {
        factor = symbolValue(atom.id);
      } else {
        Value divisor = materialize(atom.bound, b, symbolValue, overflow);
        if (!Index(0).isBelow(atom.bound))
          divisor = arith::MaxSIOp::create(b, divisor, constant(1));
        factor = arith::FloorDivSIOp::create(
            b, materialize(atom.numerator, b, symbolValue, overflow), divisor);
      }
      part = part ? arith::MulIOp::create(b, part, factor, checked) : factor;
    }
    sum = sum ? arith::AddIOp::create(b, sum, part, checked) : part;
  }
  return sum;
}

/// A bound on the numbers in `index` once its loops are replaced by their extents.
static double magnitudeOf(const Index &index) {
  double sum = std::abs(double(index.offset()));
  for (const Term &term : index.terms()) {
    double part = std::abs(double(term.coefficient));
    for (const Atom &atom : term.factors)
      if (atom.kind == Atom::Quotient)
        part *= std::max(magnitudeOf(atom.numerator) / double(atom.bound.valueOr(1)), 1.0);
      else if (atom.kind != Atom::Symbol)
        part *= magnitudeOf(atom.bound);
    sum += part;
  }
  return sum;
}

void Sizes::checkElements(ArrayRef<Index> shape) const {
  double count = 1;
  for (const Index &size : shape)
    count *= std::max(magnitudeOf(size), 1.0);
  if (count > 0x1p56)
    throw Refusal(b->getLoc(), "{op} spans more than 2^56 elements");
}

void Sizes::checkReach(const Index &index) const {
  if (magnitudeOf(index) > 0x1p60)
    throw Refusal(b->getLoc(), "{op} has a size, offset or stride that reaches past 2^60");
}

/// No machine addresses more.
constexpr int64_t largestSize = int64_t(1) << 48;

void Sizes::declareCounter(const Index &counter, const std::optional<Index> &end) {
  counterEnds[counter.asAtom()->id] = end;
}

double Sizes::largest(const Atom &atom, Shape &assumed) const {
  if (atom.kind == Atom::Quotient)
    return largest(atom.numerator, assumed) / double(atom.bound.valueOr(1)) + 1;
  if (auto counter = counterEnds.find(atom.id);
      atom.kind == Atom::Symbol && counter != counterEnds.end())
    return counter->second ? largest(*counter->second, assumed) : 0x1p63;
  Index size = atom.kind == Atom::Symbol ? atom.index() : atom.bound;
  if (!size.isConstant())
    assumed.push_back(size);
  return double(size.valueOr(largestSize));
}

double Sizes::largest(const Index &index, Shape &assumed) const {
  if (Interval range = index.interval(); range.isInside(Interval::unbounded))
    return double(std::max(-range.low, range.high));
  double sum = std::abs(double(index.offset()));
  for (const Term &term : index.terms()) {
    double part = std::abs(double(term.coefficient));
    for (const Atom &atom : term.factors)
      part *= largest(atom, assumed);
    sum += part;
  }
  return sum;
}

bool Sizes::proveNoWrap(ArrayRef<Index> indices) {
  Shape assumed;
  for (const Index &index : indices)
    if (!index.asAtom() && largest(index, assumed) >= 0x1p61)
      return false;
  for (const Index &size : assumed)
    requireAtMost(size, largestSize, "{op} computes with the size {}, which is past 2^48");
  return true;
}

Value Sizes::valueOf(const Index &index, Overflow overflow) const {
  return materialize(index, *b, [&](unsigned symbol) { return pool->valueOf(symbol); }, overflow);
}

Index Sizes::resolve(const Index &index) const {
  if (equals.empty())
    return index;
  return index.substitute([&](const Atom &atom) -> std::optional<Index> {
    auto found = atom.kind == Atom::Symbol ? equals.find(atom.id) : equals.end();
    return found == equals.end() ? std::nullopt : std::optional(resolve(found->second));
  });
}

void Sizes::require(bool equal, const Index &a, const Index &other, const Twine &message,
                    const Index &when) {
  bool certain = a.isConstant() && other.isConstant() && when.isConstant();
  if (certain && isa<func::FuncOp>(b->getBlock()->getParentOp())) {
    std::string text = message.str();
    for (int64_t value : {a.offset(), other.offset()})
      if (size_t at = text.find("{}"); at != std::string::npos)
        text.replace(at, 2, std::to_string(value));
    throw Refusal(b->getLoc(), text);
  }
  SmallVector<Value> sides{valueOf(a), valueOf(other)};
  auto predicate = equal ? arith::CmpIPredicate::eq : arith::CmpIPredicate::sle;
  Value holds = arith::CmpIOp::create(*b, predicate, sides[0], sides[1]);
  if (!when.isConstant()) {
    Value idle = arith::CmpIOp::create(*b, arith::CmpIPredicate::eq, valueOf(when), valueOf(0));
    holds = arith::OrIOp::create(*b, holds, idle);
  }
  std::string text = message.str();
  host::RequireOp::create(*b, holds, text, ArrayRef(sides).take_front(StringRef(text).count("{}")));
}

void Sizes::requireAtMost(Index a, Index limit, const Twine &message, const Index &when) {
  a = resolve(a);
  limit = resolve(limit);
  if (resolve(when) != 0 && !(limit - a).isNonNegative())
    require(false, a, limit, message, resolve(when));
}

void Sizes::requireEqual(Index a, Index other, const Twine &message) {
  a = resolve(a);
  other = resolve(other);
  if (a == other)
    return;
  std::set<unsigned> symbols;
  (a - other).walk([&](const Atom &atom) {
    if (atom.kind == Atom::Symbol)
      symbols.insert(atom.id);
  });
  // From here on the newest symbol is known by the other side's name, if it stands alone.
  Index newest = symbols.empty() ? Index(-1) : Index::symbol(*symbols.rbegin());
  Index known = newest == a ? other : a;
  bool solves = !symbols.empty() && (newest == a || newest == other);
  known.walk([&](const Atom &atom) { solves &= atom.index() != newest; });
  if (solves)
    equals[*symbols.rbegin()] = known;
  if (!solves || !(known.isConstant() || (known.asAtom() && known.asAtom()->kind == Atom::Symbol)))
    return require(true, a, other, message, 1);

  // Earlier kernels of this block take the new name too, or they would not fuse with later ones.
  // For that, the check moves up to where both sides first exist.
  Block *block = b->getBlock();
  OpBuilder::InsertionGuard restore(*b);
  b->setInsertionPointToStart(block);
  Operation *latest = nullptr;
  for (unsigned symbol : symbols) {
    Operation *definition = pool->valueOf(symbol).getDefiningOp();
    if (definition && definition->getBlock() == block &&
        (!latest || latest->isBeforeInBlock(definition)))
      latest = definition;
  }
  if (latest)
    b->setInsertionPointAfter(latest);
  require(true, a, other, message, 1);
  pool->valueOf(*symbols.rbegin()).replaceUsesWithIf(valueOf(known), [&](OpOperand &use) {
    return isa<RunOp>(use.getOwner()) && block->findAncestorOpInBlock(*use.getOwner());
  });
}

} // namespace tw::graph
