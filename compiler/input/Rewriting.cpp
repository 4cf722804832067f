#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input {

std::vector<Operation *> opsIn(Operation *root) {
  std::vector<Operation *> ops;
  root->walk([&](Operation *op) { ops.push_back(op); });
  ops.pop_back();
  return ops;
}

std::string describe(Type type) {
  constexpr size_t longest = 120;
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

void refuse(Operation *op, const Twine &cause) {
  throw Refusal(op->getLoc(), "'" + userNameOf(op) + "' " + cause);
}

void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

SmallVector<Value> splice(OpBuilder &builder, Block &block, ValueRange arguments) {
  for (auto [argument, value] : llvm::zip(block.getArguments(), arguments))
    argument.replaceAllUsesWith(value);
  SmallVector<Value> yielded(block.back().getOperands());
  block.back().erase();
  builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                      block.getOperations());
  return yielded;
}

Value createNamed(ImplicitLocOpBuilder &builder, StringRef name, ValueRange operands, Type type) {
  return builder.OpBuilder::create(builder.getLoc(), builder.getStringAttr(name), operands, type)
      ->getResult(0);
}

Value integerConstant(ImplicitLocOpBuilder &builder, Type type, int64_t value) {
  return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, value));
}

Value emptyLike(ImplicitLocOpBuilder &builder, RankedTensorType type, Value model) {
  SmallVector<Value> sizes;
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      sizes.push_back(tensor::DimOp::create(builder, model, dim));
  return tensor::EmptyOp::create(builder, type, sizes);
}

linalg::GenericOp createGeneric(ImplicitLocOpBuilder &builder, int64_t rank, ValueRange inputs,
                                ValueRange outputs, BodyBuilder body, ArrayRef<AffineMap> maps) {
  SmallVector<AffineMap> indexing(maps);
  if (maps.empty())
    for (ValueRange operands : {inputs, outputs})
      for (Type type : operands.getTypes()) {
        auto shaped = dyn_cast<ShapedType>(type);
        indexing.push_back(shaped && shaped.getRank() == rank
                               ? builder.getMultiDimIdentityMap(rank)
                               : AffineMap::get(rank, 0, builder.getContext()));
      }
  SmallVector<utils::IteratorType> iterators;
  for (int64_t loop = 0; loop < rank; ++loop)
    iterators.push_back(indexing[inputs.size()].isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  return linalg::GenericOp::create(builder, outputs.getTypes(), inputs, outputs, indexing,
                                   iterators, [&](OpBuilder &nested, Location at, ValueRange args) {
                                     ImplicitLocOpBuilder inner(at, nested);
                                     linalg::YieldOp::create(inner, body(inner, args));
                                   });
}

} // namespace tw::input
