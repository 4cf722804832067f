#include "compiler/input/build/Tensors.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/parse/Limits.h"

using namespace mlir;

namespace tw::input {
namespace {

RankedTensorType typeFor(const Shape &shape, Type element) {
  SmallVector<int64_t> sizes;
  uint64_t count = 1;
  for (const Num &size : shape) {
    if (size.isFloat() || size.integer().value_or(0) < 0)
      reject("would give a tensor a size that is negative or not whole");
    sizes.push_back(size.integer().value_or(ShapedType::kDynamic));
    count = llvm::SaturatingMultiply<uint64_t>(count, std::max<int64_t>(sizes.back(), 1));
  }
  if (shape.size() > maxRank || count > uint64_t{1} << maxElementsLog2)
    reject("would make a tensor whose rank or size is above the limit");
  return RankedTensorType::get(sizes, element);
}

SmallVector<ReassociationIndices> oneGroup(int64_t rank) {
  if (rank == 0)
    return {};
  return {llvm::to_vector<2>(llvm::seq(rank))};
}

Nums computable(ArrayRef<Num> values) {
  return llvm::map_to_vector<4>(values, [](const Num &x) { return x.to(computeType(x.type())); });
}

/// Whether the two may differ only in their size along `axis`.
bool canJoin(RankedTensorType a, RankedTensorType b, int64_t axis) {
  return a.getRank() == b.getRank() && llvm::all_of(llvm::seq(a.getRank()), [&](int64_t i) {
           return i == axis || succeeded(verifyCompatibleDims({a.getDimSize(i), b.getDimSize(i)}));
         });
}

} // namespace

Axes axesBetween(int64_t first, int64_t end) {
  return llvm::to_vector(llvm::seq(first, std::max(first, end)));
}

Num Tensors::size(Value x, int64_t axis) {
  if (axis < 0 || axis >= rankOf(x))
    reject("needs a tensor of higher rank than " + describe(x.getType()));
  if (!typeOf(x).isDynamicDim(axis))
    return typeOf(x).getDimSize(axis);
  return Num(b, tensor::DimOp::create(b, x, axis)).to(b.getI64Type());
}

Shape Tensors::shapeOf(Value x) {
  return llvm::map_to_vector<4>(llvm::seq(rankOf(x)), [&](int64_t i) { return size(x, i); });
}

void Tensors::require(const Num &condition, const Twine &what) {
  if (condition.is(0))
    reject("needs " + what);
  if (!condition.isLiteral())
    cf::AssertOp::create(b, condition.as(b.getI1Type(), b), ("{op} needs " + what).str());
}

void Tensors::requireReadable(Value x, int64_t axis, const Shape &shape) {
  Num hasElements = size(x, axis) > 0;
  if (!hasElements.is(1))
    require(hasElements | equal(productOf(shape), 0),
            "elements in dimension " + Twine(axis) + ", whose size is 0");
}

SmallVector<OpFoldResult> Tensors::folded(ArrayRef<Num> sizes) {
  return llvm::map_to_vector(sizes, [&](const Num &size) -> OpFoldResult {
    if (size.integer().value_or(ShapedType::kDynamic) != ShapedType::kDynamic)
      return b.getIndexAttr(*size.integer());
    return size.as(b.getIndexType(), b);
  });
}

Subscripts Tensors::loops(int64_t first, int64_t end) {
  return llvm::map_to_vector(axesBetween(first, end),
                             [&](int64_t i) { return b.getAffineDimExpr(i); });
}

Access Tensors::broadcast(Value x, ArrayRef<AffineExpr> at) {
  if (rankOf(x) > int64_t(at.size()))
    reject("cannot broadcast " + describe(x.getType()) + " to rank " + Twine(at.size()));
  Access access{x, Subscripts(at.take_back(rankOf(x)))};
  for (auto [subscript, size] : llvm::zip_equal(access.at, typeOf(x).getShape()))
    if (size == 1)
      subscript = b.getAffineConstantExpr(0);
  return access;
}

Shape Tensors::broadcastShape(ArrayRef<Shape> shapes) {
  Shape result;
  for (const Shape &shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    for (auto [known, size] : llvm::zip(llvm::reverse(result), llvm::reverse(shape))) {
      if (size.is(1))
        continue;
      if (known.isLiteral() && size.isLiteral() && !known.is(1) &&
          known.integer() != size.integer())
        reject("cannot broadcast sizes " + Twine(*known.integer()) + " and " +
               Twine(*size.integer()));
      if (known.is(1) || size.isLiteral())
        known = size;
    }
  }
  return result;
}

Shape Tensors::broadcastShape(ArrayRef<Value> inputs) {
  return broadcastShape(llvm::map_to_vector(inputs, [&](Value x) { return shapeOf(x); }));
}

Value Tensors::generic(int64_t loopCount, ArrayRef<Access> inputs, const Access &output,
                       Formula body) {
  SmallVector<AffineMap> maps;
  Values operands;
  SmallVector<int64_t> extents(loopCount, ShapedType::kDynamic);
  for (const Access &access : llvm::concat<const Access>(inputs, ArrayRef(output))) {
    if (rankOf(access.tensor) != int64_t(access.at.size()))
      reject("needs a tensor of rank " + Twine(access.at.size()) + ", not " +
             describe(access.tensor.getType()));
    for (auto [subscript, size] : llvm::zip_equal(access.at, typeOf(access.tensor).getShape())) {
      auto loop = dyn_cast<AffineDimExpr>(subscript);
      if (!loop || ShapedType::isDynamic(size))
        continue;
      int64_t other = std::exchange(extents[loop.getPosition()], size);
      if (ShapedType::isStatic(other) && other != size)
        reject("has sizes that disagree: " + Twine(other) + " and " + Twine(size));
    }
    maps.push_back(AffineMap::get(loopCount, 0, access.at, b.getContext()));
    operands.push_back(access.tensor);
  }
  SmallVector<utils::IteratorType> iterators;
  for (int64_t loop = 0; loop < loopCount; ++loop)
    iterators.push_back(maps.back().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                                          : utils::IteratorType::reduction);
  auto op = linalg::GenericOp::create(b, output.tensor.getType(), ValueRange(operands).drop_back(),
                                      output.tensor, maps, iterators);
  OpBuilder::InsertionGuard outside(b);
  Block *block = b.createBlock(&op.getRegion());
  Nums arguments;
  for (Value operand : operands)
    arguments.emplace_back(b, block->addArgument(elementOf(operand), b.getLoc()));
  linalg::YieldOp::create(b, body(arguments).as(elementOf(output.tensor), b));
  return op.getResult(0);
}

Nums Tensors::position(int64_t count) {
  return llvm::map_to_vector<4>(llvm::seq(count), [&](int64_t loop) {
    return Num(b, linalg::IndexOp::create(b, loop)).to(b.getI64Type());
  });
}

Num Tensors::read(Value x, ArrayRef<Num> at) {
  if (rankOf(x) != int64_t(at.size()))
    reject("needs a tensor of rank " + Twine(at.size()) + ", not " + describe(x.getType()));
  auto indices = llvm::map_to_vector(at, [&](const Num &i) { return i.as(b.getIndexType(), b); });
  return {b, tensor::ExtractOp::create(b, x, indices)};
}

Value Tensors::map(ArrayRef<Value> inputs, Type element, Formula formula) {
  return map(inputs, broadcastShape(inputs), element, formula);
}

Value Tensors::map(ArrayRef<Value> inputs, const Shape &shape, Type element, Formula formula) {
  auto rank = int64_t(shape.size());
  Subscripts all = loops(0, rank);
  auto reads = llvm::map_to_vector(inputs, [&](Value x) { return broadcast(x, all); });
  Value result = generic(rank, reads, {empty(shape, element), all}, [&](const Nums &x) {
    return formula(computable(ArrayRef(x).drop_back()));
  });
  // Exporters write many copies, and multiplications by 1.
  auto op = result.getDefiningOp<linalg::GenericOp>();
  if (inputs.size() != 1 || inputs[0].getType() != result.getType() ||
      !typeOf(result).hasStaticShape() ||
      op.getBody()->getTerminator()->getOperand(0) != op.getBody()->getArgument(0))
    return result;
  op.erase();
  return inputs[0];
}

Value Tensors::mapStored(Value x, Type element, function_ref<Num(const Num &)> formula) {
  Subscripts all = loops(0, rankOf(x));
  return generic(rankOf(x), {{x, all}}, {empty(shapeOf(x), element), all},
                 [&](const Nums &v) { return formula(v[0]); });
}

Value Tensors::generate(const Shape &shape, Type element, Formula formula) {
  return map({}, shape, element,
             [&](const Nums &) { return formula(position(int64_t(shape.size()))); });
}

Value Tensors::reduce(ArrayRef<Value> inputs, ArrayRef<int64_t> axes, Type element,
                      const Num &identity, Combine combine, Formula term) {
  // The first input spans every loop, those of size 1 too.
  int64_t rank = rankOf(inputs[0]);
  Subscripts all = loops(0, rank), rows;
  SmallVector<Access> reads{{inputs[0], all}};
  for (Value x : inputs.drop_front())
    reads.push_back(broadcast(x, all));
  Shape kept = shapeOf(inputs[0]), shape;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (llvm::is_contained(axes, axis)) {
      kept[axis] = 1;
    } else {
      rows.push_back(all[axis]);
      shape.push_back(kept[axis]);
    }
  Value result = generic(rank, reads, {full(shape, element, identity), rows}, [&](const Nums &x) {
    return combine(x.back(), term(computable(ArrayRef(x).drop_back())).to(element));
  });
  return reshape(result, kept);
}

Values Tensors::repeat(const Values &state, function_ref<Num(const Values &)> test,
                       function_ref<Values(const Values &)> step) {
  SmallVector<Type> types(ValueRange(state).getTypes());
  SmallVector<Location> places(types.size(), b.getLoc());
  auto loop = scf::WhileOp::create(b, types, state);
  OpBuilder::InsertionGuard outside(b);
  Values before(b.createBlock(&loop.getBefore(), {}, types, places)->getArguments());
  scf::ConditionOp::create(b, test(before).as(b.getI1Type(), b), before);
  Values after(b.createBlock(&loop.getAfter(), {}, types, places)->getArguments());
  scf::YieldOp::create(b, step(after));
  return Values(loop.getResults());
}

Value Tensors::branch(const Num &condition, function_ref<Value()> whenTrue,
                      function_ref<Value()> whenFalse) {
  RankedTensorType type;
  auto region = [&](function_ref<Value()> make) {
    return [&, make](OpBuilder &inside, Location) {
      OpBuilder::InsertionGuard outside(b);
      b.setInsertionPointToStart(inside.getBlock());
      Value made = make();
      type = type ? type : typeOf(made);
      scf::YieldOp::create(b, cast(made, type));
    };
  };
  Value taken = condition.as(b.getI1Type(), b);
  return scf::IfOp::create(b, taken, region(whenTrue), region(whenFalse)).getResult(0);
}

Value Tensors::doubling(Value x, const Num &limit, function_ref<Value(Value, const Num &)> step) {
  Type i64 = b.getI64Type();
  auto test = [&](const Values &state) { return Num(b, state[1]) < limit; };
  return repeat({x, Num(1).as(i64, b)}, test, [&](const Values &state) -> Values {
    Num distance(b, state[1]);
    return {cast(step(state[0], distance), typeOf(x)), (distance * 2).as(i64, b)};
  })[0];
}

Value Tensors::empty(const Shape &shape, Type element) {
  typeFor(shape, element);
  return tensor::EmptyOp::create(b, folded(shape), element);
}

Value Tensors::full(const Shape &shape, Type element, const Num &value) {
  return map({}, shape, element, [&](const Nums &) { return value; });
}

Value Tensors::castElements(Value x, Type element) {
  return elementOf(x) == element ? x : mapStored(x, element, [](const Num &v) { return v; });
}

Value Tensors::expand(Value x, const Shape &shape) {
  return map(x, shape, elementOf(x), [](const Nums &v) { return v[0]; });
}

Value Tensors::cast(Value x, RankedTensorType type) {
  if (x.getType() == type)
    return x;
  if (!tensor::CastOp::areCastCompatible(x.getType(), type))
    reject("gives a " + describe(x.getType()) + " where a " + describe(type) + " is needed");
  return tensor::CastOp::create(b, type, x);
}

Value Tensors::reshape(Value x, const Shape &shape) {
  RankedTensorType from = typeOf(x), to = typeFor(shape, elementOf(x));
  if (from.hasStaticShape() && to.hasStaticShape()) {
    if (from.getNumElements() != to.getNumElements())
      reject("cannot reshape " + describe(from) + " to " + describe(to));
    if (from == to)
      return x;
  }
  if (from.getRank() == 0)
    x = tensor::ExpandShapeOp::create(b, from.clone({1}), x, oneGroup(0));
  else if (from.getRank() > 1)
    x = tensor::CollapseShapeOp::create(b, x, oneGroup(from.getRank()));
  x = cast(x, to.clone({to.hasStaticShape() ? to.getNumElements() : ShapedType::kDynamic}));
  if (to.getRank() == 0)
    return tensor::CollapseShapeOp::create(b, to, x, oneGroup(0));
  if (to.getRank() == 1)
    return x;
  return tensor::ExpandShapeOp::create(b, to, x, oneGroup(to.getRank()), folded(shape));
}

Value Tensors::squeeze(Value x, ArrayRef<int64_t> axes) {
  Shape shape;
  for (int64_t axis = 0; axis < rankOf(x); ++axis)
    if (!llvm::is_contained(axes, axis))
      shape.push_back(size(x, axis));
  return reshape(x, shape);
}

Value Tensors::unsqueeze(Value x, int64_t axis, int64_t count) {
  if (axis < 0 || axis > rankOf(x) || count < 0)
    reject("is not supported on a " + describe(x.getType()));
  Shape shape = shapeOf(x);
  shape.insert(shape.begin() + axis, count, 1);
  return reshape(x, shape);
}

Value Tensors::permute(Value x, ArrayRef<int64_t> order) {
  int64_t rank = rankOf(x);
  if (!std::ranges::is_permutation(order, axesBetween(0, rank)))
    reject("needs each of the " + Twine(rank) + " dimensions once");
  if (llvm::is_sorted(order))
    return x;
  Subscripts all = loops(0, rank), at(rank);
  Shape shape;
  for (auto [loop, axis] : llvm::zip_equal(all, order)) {
    at[axis] = loop;
    shape.push_back(size(x, axis));
  }
  return generic(rank, {{x, at}}, {empty(shape, elementOf(x)), all},
                 [](const Nums &v) { return v[0]; });
}

Value Tensors::slice(Value x, int64_t axis, const Num &start, const Num &count, const Num &step) {
  Shape shape = shapeOf(x);
  Num whole = size(x, axis);
  if (start.is(0) && step.is(1) && count.isLiteral() && count.integer() == whole.integer())
    return x;
  if (llvm::all_of(Nums{start, count, step, whole}, [](const Num &n) { return n.isLiteral(); }))
    require(equal(count, 0) | ((start >= 0) & (start + (count - 1) * step < whole)),
            "a range within the size " + Twine(*whole.integer()));
  Nums offsets(shape.size(), 0), steps(shape.size(), 1);
  offsets[axis] = count.is(0) ? 0 : start;
  shape[axis] = count;
  steps[axis] = step;
  typeFor(shape, elementOf(x));
  if (llvm::any_of(shape, [](const Num &size) { return size.is(0); }))
    return empty(shape, elementOf(x));
  return tensor::ExtractSliceOp::create(b, x, folded(offsets), folded(shape), folded(steps));
}

Value Tensors::insert(Value part, Value whole, const Nums &offsets, const Nums &steps) {
  if (rankOf(part) != rankOf(whole) || elementOf(part) != elementOf(whole))
    reject("cannot put a " + describe(part.getType()) + " into a " + describe(whole.getType()));
  if (llvm::is_contained(typeOf(part).getShape(), 0))
    return whole;
  return tensor::InsertSliceOp::create(b, part, whole, folded(offsets), folded(shapeOf(part)),
                                       folded(steps));
}

Value Tensors::pad(Value x, Nums low, Nums high, const Num &value) {
  int64_t rank = rankOf(x);
  if (int64_t(low.size()) > rank)
    reject("pads more dimensions than " + describe(x.getType()) + " has");
  low.insert(low.begin(), rank - low.size(), 0);
  high.insert(high.begin(), rank - high.size(), 0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    int64_t front = std::min<int64_t>(low[axis].integer().value_or(0), 0);
    int64_t back = std::min<int64_t>(high[axis].integer().value_or(0), 0);
    if (front == 0 && back == 0)
      continue;
    x = slice(x, axis, -Num(front), size(x, axis) + front + back);
    low[axis] = low[axis] - front;
    high[axis] = high[axis] - back;
  }
  if (llvm::all_of(llvm::concat<Num>(low, high), [](const Num &n) { return n.is(0); }))
    return x;
  Value padding = value.as(elementOf(x), b);
  return tensor::PadOp::create(b, Type(), x, folded(low), folded(high), padding);
}

Value Tensors::concat(ArrayRef<Value> parts, int64_t axis) {
  for (Value part : parts)
    if (!canJoin(typeOf(parts[0]), typeOf(part), axis))
      reject("cannot join " + describe(parts[0].getType()) + " and " + describe(part.getType()));
  return parts.size() == 1 ? parts[0] : tensor::ConcatOp::create(b, axis, parts);
}

} // namespace tw::input
