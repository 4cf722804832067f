#include "compiler/graph/form/Lowering.h"

#include "compiler/ir/Pass.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {

Tensor Lowering::tensor(Value value) const {
  auto found = tensors.find(value);
  if (found == tensors.end())
    throw Refusal(b.getLoc(), "{op} needs a ranked tensor that is made outside any loop body");
  Tensor result = found->second;
  for (Index &size : result.shape)
    size = sizes.resolve(size);
  return result;
}

const Scalar &Lowering::scalar(Value value) const {
  auto found = scalars.find(value);
  if (found == scalars.end())
    throw Refusal(b.getLoc(), "{op} is not supported on this type");
  return found->second;
}

Value Lowering::hostValue(Value value) {
  Scalar known = scalar(value);
  if (known.host)
    return known.host;
  Tensor stored = fill({}, known.expr);
  readBack.push_back(value);
  Value read = host::ReadOp::create(b, known.expr->type, pool.valueOf(stored.buffer));
  scalars[value].host = read;
  return read;
}

void Lowering::nested(Block &block, function_ref<void()> lower) {
  OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToEnd(&block);
  Sizes outer = sizes;
  size_t reads = readBack.size();
  lower();
  sizes = outer;
  while (readBack.size() > reads)
    scalars[readBack.pop_back_val()].host = nullptr;
}

Index Lowering::indexOf(OpFoldResult size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return *known;
  auto value = cast<Value>(size);
  if (std::optional<Index> form = scalar(value).form)
    return sizes.resolve(*form);
  if (std::optional<Index> form = scalar(value).formAsSize) {
    Value agrees =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, hostValue(value), sizes.valueOf(*form));
    host::RequireOp::create(b, agrees, "a size or offset of {op} overflows 64 bits", ValueRange());
    return sizes.resolve(*form);
  }
  return checkedSymbol(hostValue(value));
}

Index Lowering::checkedSymbol(Value host) {
  Value zero = arith::ConstantIntOp::create(b, 0, 64);
  host::RequireOp::create(b, arith::CmpIOp::create(b, arith::CmpIPredicate::sge, host, zero),
                          "{op} is given the negative size or offset {}", host);
  return sizes.resolve(pool.symbol(host));
}

Shape Lowering::sizesOf(ArrayRef<OpFoldResult> values) {
  Shape shape;
  for (OpFoldResult value : values) {
    Index size = indexOf(value);
    sizes.requireAtMost(0, size, "{op} needs sizes and offsets of at least {}, but got {}");
    shape.push_back(size.valueOr(0) < 0 ? 0 : size);
  }
  return shape;
}

void Lowering::define(Value value, Tensor made) {
  auto type = cast<RankedTensorType>(value.getType());
  sizes.checkElements(made.shape);
  for (auto [i, size] : llvm::enumerate(type.getShape()))
    if (ShapedType::isStatic(size)) {
      sizes.requireEqual(made.shape[i], size,
                         "{op} has size {} in dimension " + Twine(i) + ", but its type says {}");
      made.shape[i] = size;
    }
  tensors[value] = std::move(made);
}

void Lowering::defineHost(Value value, Value host, std::optional<Index> form) {
  Type type = host.getType(), wide = pool.intType(64);
  Expr expr;
  if (IntegerAttr known; matchPattern(host, m_Constant(&known))) {
    expr = pool.constant(known);
    form = known.getValue().getSExtValue();
  } else if (form) {
    expr = pool.resize(pool.indexOf(*form), type);
  } else {
    Value widened = type == wide ? host : arith::ExtSIOp::create(b, wide, host);
    expr = pool.make({.kind = Node::Scalar, .type = wide, .id = pool.number(widened)});
    expr = pool.resize(expr, type);
  }
  scalars[value] = {expr, host, form};
}

SmallVector<Value> Lowering::partsOf(ValueRange values) {
  SmallVector<Value> parts;
  for (Value value : values) {
    if (value.getType().isIntOrIndex()) {
      parts.push_back(hostValue(value));
    } else if (auto type = dyn_cast<RankedTensorType>(value.getType())) {
      Tensor known = tensor(value);
      parts.push_back(pool.valueOf(known.buffer));
      for (auto [size, stated] : llvm::zip_equal(known.shape, type.getShape()))
        if (ShapedType::isDynamic(stated))
          parts.push_back(sizes.valueOf(size));
    } else {
      parts.push_back(pool.valueOf(fill({}, scalar(value).expr).buffer));
    }
  }
  return parts;
}

void Lowering::take(ValueRange values, ValueRange parts) {
  auto next = parts.begin();
  for (Value value : values) {
    if (value.getType().isIntOrIndex()) {
      defineHost(value, *next++);
      continue;
    }
    Tensor made{pool.buffer(*next++), host::storedType(getElementTypeOrSelf(value))};
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type) {
      scalars[value] = {load(made, {})};
      continue;
    }
    for (int64_t size : type.getShape())
      made.shape.push_back(ShapedType::isDynamic(size) ? pool.symbol(*next++) : size);
    tensors[value] = made;
  }
}

Expr Lowering::load(const Tensor &from, const Shape &indices, Expr guard) {
  return pool.load(from.buffer, from.element, from.shape, indices, guard);
}

Expr Lowering::clampedAccess(const Tensor &tensor, ArrayRef<Expr> positions, Expr stored) {
  Shape indices;
  Exprs data;
  Expr guard = pool.truth(true);
  for (auto [position, size] : llvm::zip_equal(positions, tensor.shape)) {
    std::optional<Index> index = polynomialOf(position);
    if (index)
      index = sizes.resolve(*index);
    if (index && index->isWithin(size)) {
      indices.push_back(*index);
      continue;
    }
    indices.push_back(Index::data(data.size(), size));
    data.push_back(position);
    guard = pool.both(guard, pool.within(0, size));
  }
  if (stored)
    return pool.store(tensor.buffer, stored, tensor.shape, indices, guard, data);
  return pool.load(tensor.buffer, tensor.element, tensor.shape, indices, guard, data);
}

Loops Lowering::loopsOver(const Shape &shape) const {
  if (unsigned most = LoopId::capacity(LoopRole::Parallel); shape.size() > most)
    throw Refusal(b.getLoc(), "{op} has more than " + Twine(most) + " loops");
  sizes.checkElements(shape);
  Loops loops;
  for (const Index &size : shape)
    loops.push_back({unsigned(loops.size()), sizes.resolve(size)});
  return loops;
}

void Lowering::run(Kernel kernel) {
  auto isUnit = [](const Loop &loop) { return loop.extent == 1; };
  kernel.ordered -= llvm::count_if(ArrayRef(kernel.loops).take_back(kernel.ordered), isUnit);
  llvm::erase_if(kernel.loops, isUnit);
  kernel.origins = {b.getLoc()};
  writeKernel(kernel, pool, b);
}

Tensor Lowering::fill(const Loops &loops, Expr value) {
  Tensor made{pool.buffer(), value->type, extentsOf(loops), value->varies.none()};
  run(Kernel::filling(pool, made.buffer, loops, value));
  return made;
}

Tensor Lowering::update(const Tensor &initial, const Loops &loops,
                        function_ref<Expr(const Tensor &)> makeStore) {
  Tensor made{pool.buffer(), initial.element, initial.shape};
  run({.loops = loops,
       .outputs = {{made.buffer, made.element, made.shape, initial.buffer}},
       .stores = {makeStore(made)}});
  return made;
}

Tensor Lowering::constant(Attribute value, RankedTensorType type) {
  Shape shape(type.getShape().begin(), type.getShape().end());
  Type element = host::storedType(type.getElementType());
  auto dense = dyn_cast_if_present<DenseElementsAttr>(value);
  if (!value || type.getNumElements() == 0)
    return fill(loopsOver(shape), pool.zero(element));
  if (dense && dense.isSplat()) {
    if (isa<FloatType>(element))
      return fill(loopsOver(shape), pool.constant(dense.getSplatValue<FloatAttr>()));
    return fill(loopsOver(shape),
                pool.integer(element, dense.getSplatValue<APInt>().getSExtValue()));
  }
  Value buffer = host::ConstantOp::create(b, UnrankedTensorType::get(element), value, type);
  return {pool.buffer(buffer), element, shape};
}

} // namespace tw::graph
