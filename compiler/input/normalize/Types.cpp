// tw-legalize-types: signed and unsigned integers and small floats become signless integers that
// hold the same bits, but where a small float is converted.
#include "compiler/input/Rewriting.h"
#include "compiler/input/normalize/SmallFloats.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

using ir::isSmallFloat;

Type storageOf(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type)) {
    Type element = storageOf(tensor.getElementType());
    return element == tensor.getElementType() ? type : tensor.clone(element);
  }
  if (isSmallFloat(type) || type.isSignedInteger() || type.isUnsignedInteger())
    return IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth());
  return type;
}

Attribute storageOf(Attribute value) {
  auto typed = dyn_cast<TypedAttr>(value);
  Type type = typed ? storageOf(typed.getType()) : Type();
  if (!typed || type == typed.getType())
    return value;
  if (auto dense = dyn_cast<DenseElementsAttr>(value))
    return dense.bitcast(getElementTypeOrSelf(type));
  if (auto real = dyn_cast<FloatAttr>(value))
    return IntegerAttr::get(type, real.getValue().bitcastToAPInt());
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return IntegerAttr::get(type, integer.getValue());
  return value;
}

void legalizeSignature(func::FuncOp function) {
  FunctionType type = function.getFunctionType();
  Builder builder(function.getContext());
  // What tells the port's type from its storage, if anything does.
  auto markOf = [&](Type port) -> std::optional<NamedAttribute> {
    Type element = getElementTypeOrSelf(port);
    if (element.isUnsignedInteger())
      return builder.getNamedAttr(ir::unsignedAttrName, builder.getUnitAttr());
    if (!isSmallFloat(element))
      return std::nullopt;
    if (!ir::isExchangeable(element))
      refuse(function, "cannot take or return " + describe(port) +
                           "; pass integers of that width and bitcast them");
    return builder.getNamedAttr(ir::smallFloatAttrName, TypeAttr::get(element));
  };
  SmallVector<Type> inputs, results;
  for (auto [i, input] : llvm::enumerate(type.getInputs())) {
    if (std::optional<NamedAttribute> mark = markOf(input))
      function.setArgAttr(i, mark->getName(), mark->getValue());
    inputs.push_back(storageOf(input));
  }
  for (auto [i, result] : llvm::enumerate(type.getResults())) {
    if (std::optional<NamedAttribute> mark = markOf(result))
      function.setResultAttr(i, mark->getName(), mark->getValue());
    results.push_back(storageOf(result));
  }
  function.setType(builder.getFunctionType(inputs, results));
}

/// Keeps what legalising would erase, and the runtime needs to check a parameter's file.
void recordParameterTypes(ModuleOp module) {
  SetVector<Type> bitcastTo;
  module.walk([&](Operation *op) {
    if (isa<arith::BitcastOp, UnrealizedConversionCastOp>(op))
      for (Type type : op->getResultTypes())
        if (isSmallFloat(getElementTypeOrSelf(type)))
          bitcastTo.insert(getElementTypeOrSelf(type));
  });
  for (auto global : module.getOps<ir::GlobalOp>()) {
    auto parameter = dyn_cast_if_present<ir::ParameterAttr>(global.getInitialAttr());
    Type element = getElementTypeOrSelf(global.getType());
    if (!parameter || parameter.getSourceTypes() || !isa<IntegerType>(storageOf(element)))
      continue;
    SmallVector<Type> types{element};
    if (isa<IntegerType>(element))
      llvm::append_range(types, bitcastTo);
    global.setInitialAttr(ir::ParameterAttr::get(module.getContext(), parameter.getScope(),
                                                 parameter.getKey(),
                                                 Builder(module).getTypeArrayAttr(types)));
  }
}

void retype(Operation *op) {
  for (Value result : op->getResults())
    if (!isBeingConverted(result))
      result.setType(storageOf(result.getType()));
  for (Region &region : op->getRegions())
    for (Block &block : region)
      for (Value argument : block.getArguments())
        argument.setType(storageOf(argument.getType()));
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    constant.setValueAttr(cast<TypedAttr>(storageOf(constant.getValue())));
  } else if (auto global = dyn_cast<ir::GlobalOp>(op)) {
    global.setType(storageOf(global.getType()));
    if (global.getInitial())
      global.setInitialAttr(storageOf(global.getInitialAttr()));
  }
}

void settleCast(Operation *op) {
  if (op->getNumOperands() != 1 || op->getNumResults() != 1)
    return;
  Value source = op->getOperand(0);
  Type from = source.getType(), to = op->getResult(0).getType();
  if (from == to)
    return replace(op, source);
  auto builder = before(op);
  if (isa<UnrealizedConversionCastOp>(op) && userNameOf(op) == "tensor.bitcast" &&
      from.isIntOrFloat() && to.isIntOrFloat())
    replace(op, arith::BitcastOp::create(builder, to, source).getResult());
}

LogicalResult run(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    legalizeSignature(function);
  recordParameterTypes(module);
  for (Operation *op : opsIn(module))
    isolateSmallFloats(op);
  module.walk(retype);
  for (Operation *op : opsIn(module))
    if (isa<UnrealizedConversionCastOp, arith::BitcastOp>(op))
      settleCast(op);
  return success();
}

} // namespace

const PassInfo typesPass{"tw-legalize-types",
                         "Store signed, unsigned and small float types as signless integers",
                         uses<arith::ArithDialect, math::MathDialect>, run};

} // namespace tw::input
