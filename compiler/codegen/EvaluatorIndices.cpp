// Indices, tests of their bounds, and addresses, as integer arithmetic.
#include "compiler/codegen/Evaluator.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {
namespace {

bool hasData(const Index &index) {
  bool found = false;
  index.walk([&](const Atom &atom) { found |= atom.kind == Atom::Data; });
  return found;
}

Value splat(ImplicitLocOpBuilder &b, Type type, int64_t number) {
  TypedAttr value = b.getIntegerAttr(getElementTypeOrSelf(type), number);
  if (auto vector = dyn_cast<VectorType>(type))
    value = DenseElementsAttr::get(vector, value);
  return arith::ConstantOp::create(b, value);
}

Value floorDivide(ImplicitLocOpBuilder &b, const Atom &atom, Value numerator, Value divisor) {
  Type type = numerator.getType();
  if (int64_t known = atom.bound.valueOr(0);
      llvm::isPowerOf2_64(known) &&
      llvm::isIntN(getElementTypeOrSelf(type).getIntOrFloatBitWidth(), known))
    return b.createOrFold<arith::ShRSIOp>(numerator, splat(b, type, llvm::Log2_64(known)));
  // The divisor is zero only in a space that is empty, but the division may have moved out of it.
  if (!atom.bound.isConstant())
    divisor = arith::MaxSIOp::create(b, divisor, splat(b, type, 1));
  if (atom.numerator.isNonNegative())
    return b.createOrFold<arith::DivUIOp>(numerator, divisor);
  // floor(n / d) is ~(~n / d) for negative n.
  Value sign = arith::ShRSIOp::create(
      b, numerator, splat(b, type, getElementTypeOrSelf(type).getIntOrFloatBitWidth() - 1));
  Value quotient = arith::DivUIOp::create(b, arith::XOrIOp::create(b, numerator, sign), divisor);
  return arith::XOrIOp::create(b, quotient, sign);
}

/// LLVM's strength reduction rebuilds addresses from their formulas, and leaves any that hold a
/// division by a variable inside the innermost loop. This ends the formula.
Value opaque(ImplicitLocOpBuilder &b, Value value) {
  return LLVM::InlineAsmOp::create(b, value.getType(), value, "", "=r,0", false, false,
                                   LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr)
      .getResult(0);
}

/// Whether 0 <= first + stride * lane < bound. Clamping the scalars lets lanes compare in 32 bits.
Value lanesWithin(ImplicitLocOpBuilder &b, Value first, int64_t stride, int64_t width,
                  Value bound) {
  Type word = b.getI32Type();
  auto type = VectorType::get(width, word);
  SmallVector<int32_t> places;
  for (int64_t lane = 0; lane < width; ++lane)
    places.push_back(int32_t(lane * stride));
  auto compare = [&](arith::CmpIPredicate predicate, Value limit) -> Value {
    Value distance = arith::SubIOp::create(b, limit, first);
    distance = arith::MaxSIOp::create(b, distance, splat(b, first.getType(), 0));
    distance = arith::MinSIOp::create(b, distance, splat(b, first.getType(), stride * width));
    Value all = vector::BroadcastOp::create(b, type, arith::TruncIOp::create(b, word, distance));
    return arith::CmpIOp::create(
        b, predicate, arith::ConstantOp::create(b, DenseIntElementsAttr::get(type, places)), all);
  };
  return arith::AndIOp::create(b, compare(arith::CmpIPredicate::sge, splat(b, first.getType(), 0)),
                               compare(arith::CmpIPredicate::slt, bound));
}

} // namespace

Evaluator::Placed Evaluator::evaluate(const Atom &atom, ArrayRef<Expr> data) {
  switch (atom.kind) {
  case Atom::Symbol:
    return apply(arguments.at(atom.id), [&](ValueRange v) { return resize(v[0], indexType); });
  case Atom::Loop:
    if (atom.is(laneLoop))
      return at(0, [&]() -> Value {
        SmallVector<Attribute> numbers;
        for (int64_t lane = 0; lane < atom.bound.offset(); ++lane)
          numbers.push_back(b.getIntegerAttr(indexType, lane));
        return arith::ConstantOp::create(
            b, DenseElementsAttr::get(VectorType::get(numbers.size(), indexType), numbers));
      });
    if (auto bound = lookup(&Scope::loops, atom.loop()))
      return *bound;
    throw InternalError("the kernel uses a loop that its plan does not run");
  case Atom::Data:
    return apply({evaluate(data[atom.id]), evaluate(atom.bound - 1, {})}, [&](ValueRange v) {
      Value below = arith::MinSIOp::create(b, v[0], resize(v[1], b.getI64Type()));
      return resize(arith::MaxSIOp::create(b, below, splat(b, below.getType(), 0)), indexType);
    });
  case Atom::Quotient:
    break;
  }
  return apply({evaluate(atom.numerator, data), evaluateDivisor(atom.bound)}, [&](ValueRange v) {
    Value quotient = floorDivide(b, atom, v[0], v[1]);
    bool hides = !memory.maxAccessBytes && !atom.bound.isConstant();
    return hides && widthOf(quotient) == 1 ? opaque(b, quotient) : quotient;
  });
}

/// Two divisions in a row become one, whose divisor may pass 32 bits where no dividend does. The
/// largest 32-bit number then gives the same quotient.
Evaluator::Placed Evaluator::evaluateDivisor(const Index &divisor) {
  constexpr int64_t largest = std::numeric_limits<int32_t>::max();
  if (!indexType.isInteger(32) || divisor.asAtom() || divisor.interval().isInside(largest))
    return evaluate(divisor, {});
  if (divisor.isConstant())
    return evaluate(largest, {});
  Type wide = pool.intType(64);
  Expr sum = pool.integer(wide, divisor.offset());
  for (const Term &term : divisor.terms()) {
    Expr part = pool.integer(wide, term.coefficient);
    for (const Atom &atom : term.factors)
      part = pool.combine(Combiner::Mul, part, pool.indexOf(atom.index()));
    sum = pool.combine(Combiner::Add, sum, part);
  }
  return evaluate(
      pool.resize(pool.combine(Combiner::MinS, sum, pool.integer(wide, largest)), indexType));
}

Evaluator::Placed Evaluator::evaluate(const Index &index, ArrayRef<Expr> data) {
  bool remember = data.empty() || !hasData(index);
  if (auto known = remember ? lookup(&Scope::indices, index) : std::nullopt)
    return *known;
  // A part may wrap where the whole does not: 1000 * (i % 8) is 1000*i - 8000*(i/8).
  auto flagsFor = [&](const Index &first, const Index &second) {
    int64_t limit = indexType.isInteger(32) ? int64_t(1) << 31 : Interval::unbounded;
    bool fits = index.interval().isInside(limit) && first.interval().isInside(limit) &&
                second.interval().isInside(limit);
    return fits ? arith::IntegerOverflowFlags::nsw : arith::IntegerOverflowFlags::none;
  };
  auto add = [&](const Index &first, const Index &second) {
    return apply({evaluate(first, data), evaluate(second, data)}, [&](ValueRange v) {
      return b.createOrFold<arith::AddIOp>(v[0], v[1], flagsFor(first, second));
    });
  };
  auto multiply = [&](const Index &first, const Index &second) {
    return apply({evaluate(first, data), evaluate(second, data)}, [&](ValueRange v) {
      return b.createOrFold<arith::MulIOp>(v[0], v[1], flagsFor(first, second));
    });
  };
  // The part that changes most often goes in last, so that the rest is shared and hoisted.
  auto latest = [&](ArrayRef<Index> parts) {
    auto rank = [&](const Index &part) {
      return std::pair(part.uses(laneLoop), evaluate(part, data).depth);
    };
    return *llvm::max_element(parts, [&](auto &x, auto &y) { return rank(x) < rank(y); });
  };

  Placed result;
  if (index.isConstant()) {
    result = at(0, [&] { return splat(b, indexType, index.offset()); });
  } else if (const Atom *atom = index.asAtom()) {
    result = evaluate(*atom, data);
  } else if (index.offset() != 0) {
    result = add(index - index.offset(), index.offset());
  } else if (index.terms().size() > 1) {
    Index last = latest(llvm::map_to_vector(index.terms(), Index::of));
    result = add(index - last, last);
  } else {
    Term term = index.terms()[0];
    Index last = latest(llvm::map_to_vector(term.factors, std::mem_fn(&Atom::index)));
    term.factors.erase(llvm::find(term.factors, *last.asAtom()));
    result = multiply(last, Index::of(term));
  }
  if (remember)
    scopes[result.depth].indices[index] = result.value;
  return result;
}

Evaluator::Placed Evaluator::evaluateWithin(Expr expr) {
  if (int64_t stride = expr->indices[0].stride(laneLoop).value_or(0).valueOr(0);
      memory.maxAccessBytes == 0 && stride > 0 && stride < (1 << 16) &&
      !expr->indices[1].uses(laneLoop))
    return apply(
        {evaluate(expr->indices[0].substitute(laneLoop, 0), {}), evaluate(expr->indices[1], {})},
        [&](ValueRange v) { return lanesWithin(b, v[0], stride, expr->width, v[1]); });
  return apply({evaluate(expr->indices[0], {}), evaluate(expr->indices[1], {})}, [&](ValueRange v) {
    return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, v[0], v[1]);
  });
}

Evaluator::Placed Evaluator::locate(BufferId buffer, Type element, const Index &offset,
                                    ArrayRef<Expr> data) {
  std::tuple key(buffer, element.getAsOpaquePointer(), offset);
  if (auto known = data.empty() ? lookup(&Scope::addresses, key) : std::nullopt)
    return *known;
  if (offset == 0)
    return arguments.at(buffer);
  // A constant goes in last, where it becomes the instruction's own offset.
  Index last = offset.offset() != 0 ? offset.offset() : offset;
  Placed base = locate(buffer, element, offset - last, data), step = evaluate(last, data);
  Placed result = at(std::max(base.depth, step.depth), [&] {
    return LLVM::GEPOp::create(b, base.value.getType(), element, base.value, step.value);
  });
  if (data.empty())
    scopes[result.depth].addresses[key] = result.value;
  return result;
}

Value Evaluator::address(BufferId buffer, Type element, const Index &offset) {
  return locate(buffer, element, offset, {}).value;
}

std::optional<SplitAddress> Evaluator::splitAddress(BufferId buffer, Type element,
                                                    const Index &offset) {
  if (buffer >= argumentCount || hasData(offset))
    return std::nullopt;
  int64_t bytes = storageBits(element) / 8;
  Index own;
  for (const Term &term : offset.terms())
    if (Index part = Index::of(term); (part.loops() & divergent).any())
      own = own + part;
  // With 32-bit indices every buffer is below 2 GiB, and so is any offset that its guard lets pass.
  bool small = indexType.isInteger(32), separate = own.isNonNegative();
  int64_t constant = separate && llvm::isUInt<24>(offset.offset()) ? offset.offset() : 0;
  if (!small && !(separate && own.interval().high < (int64_t(1) << 30) / bytes))
    return std::nullopt;
  if (!separate)
    own = offset;
  return SplitAddress{address(buffer, element, offset - own - constant),
                      resize(index(own * bytes), b.getI32Type()), constant * bytes};
}

} // namespace tw::codegen
