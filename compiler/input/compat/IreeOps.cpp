// The meaning of those IREE ops that have no one-to-one equivalent.
#include "compiler/input/Rewriting.h"
#include "compiler/input/build/Bits.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

Value constantOf(ImplicitLocOpBuilder &builder, Operation *op) {
  Attribute value = op->getAttr("value");
  if (!isa_and_present<ElementsAttr, IntegerAttr, FloatAttr>(value))
    refuse(op, "needs a constant; a named parameter belongs in a util.global");
  return arith::ConstantOp::create(builder, cast<TypedAttr>(value));
}

void expandConstant(Operation *op, bool hidden) {
  if (op->getNumResults() != 1)
    refuse(op, "has one result");
  auto builder = before(op);
  Value value = constantOf(builder, op);
  Type type = op->getResult(0).getType();
  if (type != value.getType()) {
    if (!tensor::CastOp::areCastCompatible(value.getType(), type))
      refuse(op, "cannot give a " + describe(value.getType()) + " the type " + describe(type));
    value = tensor::CastOp::create(builder, type, value);
  }
  replace(op, hidden ? ir::BarrierOp::create(builder, value.getType(), value).getResult() : value);
}

void expandBarrier(Operation *op) {
  if (!llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    refuse(op, "must return the types it is given");
  auto builder = before(op);
  SmallVector<Value> hidden;
  for (Value value : op->getOperands())
    hidden.push_back(ir::BarrierOp::create(builder, value.getType(), value));
  replace(op, hidden);
}

void expandCheck(Operation *op, StringRef name) {
  Tensors t(op);
  SmallVector<Value> values(op->getOperands());
  if (name.consume_back("_const"))
    values.push_back(constantOf(t.b, op));
  if (op->getNumResults() != 0 || values.size() != (name.ends_with("eq") ? 2 : 1))
    refuse(op, "has the wrong number of values");
  if (name == "all_true") {
    // Compared with ones after mapping every nonzero element to one.
    auto type = dyn_cast<RankedTensorType>(values[0].getType());
    if (!type || !type.getElementType().isSignlessInteger())
      refuse(op, "needs a tensor of integers");
    auto truthAndTrue = [&](ImplicitLocOpBuilder &b, ValueRange x) -> SmallVector<Value> {
      return {Num(b, x[0]).as(b.getI1Type(), b), Num(true).as(b.getI1Type(), b)};
    };
    Value empty = t.empty(t.shapeOf(values[0]), t.b.getI1Type());
    values = createGeneric(t.b, type.getRank(), values, {empty, empty}, truthAndTrue).getResults();
    name = "eq";
  }
  StringRef kind = llvm::StringSwitch<StringRef>(name)
                       .Case("eq", "equal")
                       .Case("almost_eq", "almost_equal")
                       .Default(name);
  auto tolerance = [&](StringRef which, double usual) {
    if (kind != "almost_equal")
      return t.b.getF64FloatAttr(0);
    auto given = op->getAttrOfType<FloatAttr>(which);
    return t.b.getF64FloatAttr(given ? given.getValueAsDouble() : usual);
  };
  Value expected = values.size() > 1 ? values[1] : Value();
  ir::CheckOp::create(t.b, t.b.getStringAttr(kind), values[0], expected, tolerance("atol", 1e-4),
                      tolerance("rtol", 0));
  op->erase();
}

void requireEqual(Tensors &t, const Num &a, const Num &b, StringRef message) {
  cf::AssertOp::create(t.b, equal(a, b).as(t.b.getI1Type(), t.b), message);
}

/// The sizes of `type`. Its dynamic ones are taken from the front of `stated`.
Shape takeShape(Tensors &t, RankedTensorType type, ValueRange &stated) {
  Shape shape;
  for (int64_t size : type.getShape()) {
    if (ShapedType::isStatic(size)) {
      shape.push_back(size);
      continue;
    }
    shape.push_back(Num(t.b, stated.front()).to(t.b.getI64Type()));
    stated = stated.drop_front();
  }
  return shape;
}

/// Booleans that IREE packs into bits, the earliest in the lowest, get a byte each here.
Value unpackBooleans(Tensors &t, Value words, const Shape &shape) {
  if (!elementOf(words).isSignlessInteger())
    reject("needs integers that hold the bits");
  int64_t bits = elementOf(words).getIntOrFloatBitWidth();
  t.require(equal(t.size(words, 0) * bits, productOf(shape)), "a bit for each boolean");
  Value flat = t.generate({productOf(shape)}, t.b.getI1Type(), [&](const Nums &at) {
    return (t.read(words, at[0] / bits).to(t.b.getI64Type()) >> (at[0] % bits)) & 1;
  });
  return t.reshape(flat, shape);
}

/// tie_shape, reshape and bitcast, which state the dynamic sizes of their tensors.
void expandShaped(Operation *op, StringRef name) {
  if (op->getNumOperands() < 1 || op->getNumResults() != 1)
    refuse(op, "takes one tensor and returns one");
  Value source = op->getOperand(0);
  auto from = dyn_cast<RankedTensorType>(source.getType());
  auto to = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  ValueRange sizes = op->getOperands().drop_front();
  bool tie = name == "tie_shape";
  if (!from || !to || (tie && from != to) ||
      sizes.size() != from.getNumDynamicDims() + (tie ? 0 : to.getNumDynamicDims()) ||
      !llvm::all_of(sizes.getTypes(), llvm::IsaPred<IndexType>))
    refuse(op, "needs ranked tensors, and a size for each dynamic dimension");

  Tensors t(op);
  for (auto [dim, size] : llvm::enumerate(takeShape(t, from, sizes)))
    if (from.isDynamicDim(dim))
      requireEqual(t, t.size(source, int64_t(dim)), size,
                   "the tensor does not have the size stated for it");
  if (tie)
    return replace(op, source);
  if (name == "bitcast" && to.getElementType().isInteger(1) &&
      to.getEncoding() == t.b.getStringAttr("packed_storage"))
    return replace(op, unpackBooleans(t, t.flatten(source), takeShape(t, to, sizes)));

  auto bitsOf = [&](RankedTensorType type) -> int64_t {
    Type element = type.getElementType();
    if (from.getElementType() == to.getElementType())
      return 1;
    unsigned bits = element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 0;
    if (name != "bitcast" || !llvm::isPowerOf2_32(bits) || bits < 2 || bits > 64)
      refuse(op, "cannot turn " + describe(from) + " into " + describe(to));
    return bits;
  };
  int64_t fromBits = bitsOf(from), toBits = bitsOf(to);
  Value flat = t.flatten(source);
  Shape shape = takeShape(t, to, sizes);
  Num count = productOf(shape);
  if (!from.hasStaticShape() || !to.hasStaticShape())
    requireEqual(t, t.size(flat, 0) * fromBits, count * toBits,
                 "the source and the result differ in total size");
  else if (from.getNumElements() * fromBits != to.getNumElements() * toBits)
    refuse(op, "cannot turn " + describe(from) + " into " + describe(to) + " of another size");
  if (from.getElementType() != to.getElementType())
    flat = reinterpret(t, flat, {count}, to.getElementType());
  replace(op, t.cast(t.reshape(flat, shape), to));
}

} // namespace

void expandCastInitials(ModuleOp module) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
  for (auto global : llvm::to_vector(module.getOps<ir::GlobalOp>())) {
    if (!global->hasAttr(castInitialAttrName))
      continue;
    auto value = dyn_cast<DenseElementsAttr>(global->removeAttr(castInitialAttrName));
    if (!value || !tensor::CastOp::areCastCompatible(value.getType(), global.getType()))
      refuse(global, "has an initial value that is not a " + describe(global.getType()));
    builder.setLoc(global.getLoc());
    auto initializer = func::FuncOp::create(builder, ("initializer of " + global.getName()).str(),
                                            builder.getFunctionType({}, {}));
    initializer->setAttr(ir::initializerAttrName, builder.getUnitAttr());
    auto body = ImplicitLocOpBuilder::atBlockEnd(global.getLoc(), initializer.addEntryBlock());
    Value stored =
        tensor::CastOp::create(body, global.getType(), arith::ConstantOp::create(body, value));
    ir::GlobalStoreOp::create(body, stored, global.getName());
    func::ReturnOp::create(body);
  }
}

bool expandIreeOp(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "util.unfoldable_constant" || name == "flow.tensor.dynamic_constant")
    expandConstant(op, /*hidden=*/true);
  else if (name == "flow.tensor.constant")
    expandConstant(op, /*hidden=*/false);
  else if (name == "util.optimization_barrier")
    expandBarrier(op);
  else if (name.consume_front("check.expect_"))
    runRule(op, [&] { expandCheck(op, name); });
  else if (name.consume_front("flow.tensor."))
    runRule(op, [&] { expandShaped(op, name); });
  else
    return false;
  return true;
}

} // namespace tw::input
