// tw-generalize: every computation on whole tensors becomes linalg.generic, and every computation
// on scalars becomes arith, math or affine.apply.
#include "compiler/input/Rewriting.h"
#include "compiler/ir/SmallFloats.h"
#include "compiler/ir/Tw.h"

#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

using namespace mlir;

namespace tw::input {
namespace {

using Values = SmallVector<Value>;

Values loopIndices(ImplicitLocOpBuilder &builder, int64_t rank) {
  Values indices;
  for (int64_t loop = 0; loop < rank; ++loop)
    indices.push_back(linalg::IndexOp::create(builder, loop));
  return indices;
}

Value fill(ImplicitLocOpBuilder &builder, Value scalar, Value empty) {
  return createGeneric(builder, cast<ShapedType>(empty.getType()).getRank(), scalar, empty,
                       [](ImplicitLocOpBuilder &, ValueRange x) -> Values { return {x[0]}; })
      .getResult(0);
}

void lowerNamed(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics())
    refuse(op, "is supported only on tensors");
  auto builder = before(op);
  auto generic =
      linalg::GenericOp::create(builder, op->getResultTypes(), op.getDpsInputs(), op.getDpsInits(),
                                op.getIndexingMapsArray(), op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  replace(op, generic.getResults());
}

void lower(linalg::SoftmaxOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getInput().getType());
  Type narrow = getElementTypeOrSelf(op.getOutput());
  if (!type || op->getNumResults() != 1 || !isa<FloatType>(narrow) ||
      type.getElementType() != narrow || op.getOutput().getType() != op->getResult(0).getType())
    refuse(op, "needs an input, an output and a result that are tensors of one float type");
  auto builder = before(op);
  Type wide = narrow.getIntOrFloatBitWidth() < 32 ? builder.getF32Type() : narrow;
  int64_t rank = type.getRank();
  AffineMap all = builder.getMultiDimIdentityMap(rank), rows = all.dropResult(op.getDimension());
  Value input = op.getInput();

  auto sizes = tensor::getMixedSizes(builder, op.getLoc(), input);
  Value whole = tensor::EmptyOp::create(builder, sizes, wide);
  sizes.erase(sizes.begin() + op.getDimension());
  auto filledRows = [&](double value) {
    Value scalar = arith::ConstantOp::create(builder, builder.getFloatAttr(wide, value));
    return fill(builder, scalar, tensor::EmptyOp::create(builder, sizes, wide));
  };
  auto widen = [&](ImplicitLocOpBuilder &b, Value x) -> Value {
    return wide == narrow ? x : arith::ExtFOp::create(b, wide, x);
  };
  // A NaN that maxnumf skips still reaches every result, through the sum.
  auto maximum = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Values {
    return {arith::MaxNumFOp::create(b, widen(b, x[0]), x[1])};
  };
  auto exponential = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Values {
    return {math::ExpOp::create(b, arith::SubFOp::create(b, widen(b, x[0]), x[1]))};
  };
  auto sum = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Values {
    return {arith::AddFOp::create(b, x[0], x[1])};
  };
  auto quotient = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Values {
    Value result = arith::DivFOp::create(b, x[0], x[1]);
    return {wide == narrow ? result : arith::TruncFOp::create(b, narrow, result)};
  };
  auto step = [&](ValueRange inputs, Value output, BodyBuilder body,
                  ArrayRef<AffineMap> maps) -> Value {
    return createGeneric(builder, rank, inputs, output, body, maps).getResult(0);
  };
  Value maxima = step(input, filledRows(-INFINITY), maximum, {all, rows});
  Value terms = step({input, maxima}, whole, exponential, {all, rows, all});
  Value sums = step(terms, filledRows(0), sum, {all, rows});
  replace(op, step({terms, sums}, op.getOutput(), quotient, {all, rows, all}));
}

/// An arith or math op, or a bitcast, that is applied to whole tensors.
void lowerElementwise(Operation *op) {
  auto isTensor = [](Value value) { return isa<RankedTensorType>(value.getType()); };
  auto builder = before(op);
  Value model = *llvm::find_if(op->getOperands(), isTensor);
  Values outputs;
  SmallVector<Type> elements;
  for (Type type : op->getResultTypes()) {
    outputs.push_back(emptyLike(builder, cast<RankedTensorType>(type), model));
    elements.push_back(getElementTypeOrSelf(type));
  }
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange arguments) -> Values {
    ValueRange operands = arguments.take_front(op->getNumOperands());
    // This may join signed, unsigned and float types; tw-legalize-types settles it.
    if (isa<tensor::BitcastOp>(op))
      return UnrealizedConversionCastOp::create(b, elements, operands).getResults();
    OperationState state(op->getLoc(), op->getName(), operands, elements, op->getAttrs());
    return b.OpBuilder::create(state)->getResults();
  };
  int64_t rank = cast<RankedTensorType>(model.getType()).getRank();
  replace(op, createGeneric(builder, rank, op->getOperands(), outputs, body).getResults());
}

void lower(tensor::GenerateOp op) {
  auto builder = before(op);
  int64_t rank = op.getType().getRank();
  Value empty = tensor::EmptyOp::create(builder, op.getType(), op.getDynamicExtents());
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange) {
    return splice(b, op.getBody().front(), loopIndices(b, rank));
  };
  replace(op, createGeneric(builder, rank, {}, empty, body).getResults());
}

void lower(tensor::SplatOp op) {
  auto builder = before(op);
  Value empty = tensor::EmptyOp::create(builder, op.getType(), op.getDynamicSizes());
  replace(op, fill(builder, op.getInput(), empty));
}

/// The result's dimensions are the indices' but the last, then the source's, of which the gathered
/// ones have size 1 or are left out.
void lower(tensor::GatherOp op) {
  auto builder = before(op);
  RankedTensorType type = op.getResultType();
  int64_t batch = op.getIndicesType().getRank() - 1, sourceRank = op.getSourceType().getRank();
  bool keepsUnits = type.getRank() == batch + sourceRank;
  ArrayRef<int64_t> gathered = op.getGatherDims();
  Values sizes;
  SmallVector<int64_t> loopOf(sourceRank);
  for (int64_t dim = 0; dim < batch; ++dim)
    if (type.isDynamicDim(dim))
      sizes.push_back(tensor::DimOp::create(builder, op.getIndices(), dim));
  for (int64_t dim = 0, loop = batch; dim < sourceRank; ++dim) {
    if (llvm::is_contained(gathered, dim) && !keepsUnits)
      continue;
    if (type.isDynamicDim(loop))
      sizes.push_back(tensor::DimOp::create(builder, op.getSource(), dim));
    loopOf[dim] = loop++;
  }
  auto body = [&](ImplicitLocOpBuilder &b, ValueRange) -> Values {
    Values loops = loopIndices(b, type.getRank()), position;
    for (int64_t dim = 0; dim < sourceRank; ++dim) {
      const int64_t *which = llvm::find(gathered, dim);
      if (which == gathered.end()) {
        position.push_back(loops[loopOf[dim]]);
        continue;
      }
      Values where(loops.begin(), loops.begin() + batch);
      where.push_back(arith::ConstantIndexOp::create(b, which - gathered.begin()));
      Value index = tensor::ExtractOp::create(b, op.getIndices(), where);
      if (!index.getType().isIndex())
        index = arith::IndexCastOp::create(b, b.getIndexType(), index);
      position.push_back(index);
    }
    return {tensor::ExtractOp::create(b, op.getSource(), position)};
  };
  Value empty = tensor::EmptyOp::create(builder, type, sizes);
  replace(op, createGeneric(builder, type.getRank(), {}, empty, body).getResults());
}

void lower(tensor::RankOp op) {
  auto builder = before(op);
  replace(op, integerConstant(builder, op.getType(), op.getTensor().getType().getRank()));
}

/// Any value will do for poison; zeros keep results repeatable.
void lower(ub::PoisonOp op) {
  if (!getElementTypeOrSelf(op.getType()).isSignlessIntOrIndexOrFloat())
    return;
  auto builder = before(op);
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!type || type.hasStaticShape())
    return replace(
        op, arith::ConstantOp::create(builder, builder.getZeroAttr(op.getType())).getResult());
  Values sizes(type.getNumDynamicDims(), arith::ConstantIndexOp::create(builder, 0));
  replace(op, tensor::EmptyOp::create(builder, type, sizes).getResult());
}

void lowerExtremum(Operation *op, AffineMap map, StringRef combiner) {
  if (map.getNumResults() == 0)
    refuse(op, "needs at least one expression");
  auto builder = before(op);
  Value result;
  for (unsigned i = 0; i < map.getNumResults(); ++i) {
    Value next = affine::AffineApplyOp::create(builder, map.getSubMap(i), op->getOperands());
    result = result ? createNamed(builder, combiner, {result, next}, next.getType()) : next;
  }
  replace(op, result);
}

void lowerIndexOp(Operation *op) {
  static constexpr std::pair<StringLiteral, StringLiteral> names[] = {{"add", "addi"},
                                                                      {"sub", "subi"},
                                                                      {"mul", "muli"},
                                                                      {"divs", "divsi"},
                                                                      {"divu", "divui"},
                                                                      {"ceildivs", "ceildivsi"},
                                                                      {"rems", "remsi"},
                                                                      {"remu", "remui"},
                                                                      {"ceildivu", "ceildivui"},
                                                                      {"maxs", "maxsi"},
                                                                      {"maxu", "maxui"},
                                                                      {"floordivs", "floordivsi"},
                                                                      {"mins", "minsi"},
                                                                      {"minu", "minui"},
                                                                      {"shl", "shli"},
                                                                      {"shrs", "shrsi"},
                                                                      {"shru", "shrui"},
                                                                      {"and", "andi"},
                                                                      {"or", "ori"},
                                                                      {"xor", "xori"},
                                                                      {"casts", "index_cast"},
                                                                      {"castu", "index_castui"}};
  auto builder = before(op);
  Type type = op->getResult(0).getType();
  if (op->hasTrait<OpTrait::ConstantLike>())
    return replace(
        op, arith::ConstantOp::create(builder, op->getAttrOfType<TypedAttr>("value")).getResult());
  if (isa<index::SizeOfOp>(op))
    return replace(op, integerConstant(builder, type, 64));
  if (auto compare = dyn_cast<index::CmpOp>(op)) {
    auto predicate = *arith::symbolizeCmpIPredicate(stringifyEnum(compare.getPred()));
    return replace(
        op,
        arith::CmpIOp::create(builder, predicate, compare.getLhs(), compare.getRhs()).getResult());
  }
  // The index dialect also casts to and from signed and unsigned types, which arith does not.
  auto signless = [&](Type t) -> Type {
    return t.isIndex() ? t : builder.getIntegerType(t.getIntOrFloatBitWidth());
  };
  auto as = [&](Value value, Type t) {
    return value.getType() == t
               ? value
               : UnrealizedConversionCastOp::create(builder, t, value).getResult(0);
  };
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(as(operand, signless(operand.getType())));
  for (auto [from, to] : names)
    if (op->getName().stripDialect() == from)
      return replace(
          op, as(createNamed(builder, ("arith." + to).str(), operands, signless(type)), type));
}

void lowerLinearization(Operation *op) {
  IRRewriter rewriter(op);
  if (auto split = dyn_cast<affine::AffineDelinearizeIndexOp>(op))
    (void)affine::lowerAffineDelinearizeIndexOp(rewriter, split);
  else
    (void)affine::lowerAffineLinearizeIndexOp(rewriter, cast<affine::AffineLinearizeIndexOp>(op));
}

/// The runtime compares no small floats, and widening them is exact.
void widenSmallFloats(ir::CheckOp op) {
  auto builder = before(op);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!ir::isSmallFloat(getElementTypeOrSelf(operand.get())))
      continue;
    auto tensor = dyn_cast<RankedTensorType>(operand.get().getType());
    Type wide = tensor ? Type(tensor.clone(builder.getF32Type())) : builder.getF32Type();
    auto widened = arith::ExtFOp::create(builder, wide, operand.get());
    operand.set(widened);
    if (tensor)
      lowerElementwise(widened);
  }
}

/// A table inside a body is read from outside it.
void hoistTable(arith::ConstantOp op) {
  for (Operation *parent = op->getParentOp(); parent; parent = parent->getParentOp())
    if (isa<linalg::LinalgOp, tensor::PadOp, tensor::GenerateOp, ir::ScanOp>(parent))
      op->moveBefore(parent);
}

bool isElementwiseOnTensors(Operation *op) {
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return isa<RankedTensorType>(select.getCondition().getType());
  return (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
          isa<tensor::BitcastOp>(op)) &&
         llvm::any_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>);
}

LogicalResult run(ModuleOp module) {
  for (Operation *op : opsIn(module)) {
    auto isForeign = llvm::IsaPred<UnrankedTensorType, VectorType, BaseMemRefType>;
    if (llvm::any_of(op->getOperandTypes(), isForeign) ||
        llvm::any_of(op->getResultTypes(), isForeign))
      continue;
    if (isElementwiseOnTensors(op)) {
      lowerElementwise(op);
    } else if (isa_and_present<index::IndexDialect>(op->getDialect())) {
      lowerIndexOp(op);
    } else {
      llvm::TypeSwitch<Operation *>(op)
          .Case([](linalg::GenericOp) {})
          .Case(lowerNamed)
          .Case<linalg::SoftmaxOp, tensor::GenerateOp, tensor::SplatOp, tensor::GatherOp,
                tensor::RankOp, ub::PoisonOp>([](auto typed) { lower(typed); })
          .Case([](affine::AffineMinOp min) { lowerExtremum(min, min.getMap(), "arith.minsi"); })
          .Case([](affine::AffineMaxOp max) { lowerExtremum(max, max.getMap(), "arith.maxsi"); })
          .Case<affine::AffineDelinearizeIndexOp, affine::AffineLinearizeIndexOp>(
              lowerLinearization)
          .Case(widenSmallFloats)
          .Case([](arith::ConstantOp constant) {
            if (isa<TensorType>(constant.getType()))
              hoistTable(constant);
          });
    }
  }
  return success();
}

} // namespace

const PassInfo generalizePass{
    "tw-generalize", "Turn named ops, softmax and elementwise ops on tensors into linalg.generic",
    uses<affine::AffineDialect, arith::ArithDialect, linalg::LinalgDialect, math::MathDialect,
         tensor::TensorDialect>,
    run};

} // namespace tw::input
