// Upstream's bufferisation and loop lowering, with three additions: nothing may trap or read out
// of bounds, the host chooses the indices that each loop of a generic visits, and slots become
// calls to the host.
#include "compiler/ir/Tw.h"
#include "support/Error.h"
#include "verify/reference/Model.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;

namespace tw::verify {
namespace {

using Builder = ImplicitLocOpBuilder;
using enum arith::CmpIPredicate;

Value clamp(Builder &builder, Value index, Value last) {
  return arith::MaxSIOp::create(builder, arith::MinSIOp::create(builder, index, last),
                                indexConstant(builder, 0));
}

void clampIndices(Builder &builder, Value tensor, MutableOperandRange indices) {
  SmallVector<Value> sizes;
  Value isEmpty = arith::ConstantIntOp::create(builder, 0, 1), zero = indexConstant(builder, 0);
  for (int64_t dim = 0; dim < indices.size(); ++dim) {
    sizes.push_back(tensor::DimOp::create(builder, tensor, dim));
    isEmpty = arith::OrIOp::create(builder, isEmpty,
                                   arith::CmpIOp::create(builder, eq, sizes.back(), zero));
  }
  // An empty tensor has nothing to clamp to, but its allocation has room for one element.
  for (auto [index, size] : llvm::zip(indices, sizes)) {
    Value last = arith::SubIOp::create(builder, size, indexConstant(builder, 1));
    index.set(arith::SelectOp::create(builder, isEmpty, zero, clamp(builder, index.get(), last)));
  }
}

template <typename Slice>
void clampOffsets(Builder &builder, Value whole, Slice slice) {
  auto asValue = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), size);
  };
  OpOperand *offset = slice.getOffsetsMutable().begin();
  for (unsigned dim = 0; dim < slice.getStaticOffsets().size(); ++dim) {
    if (!slice.isDynamicOffset(dim))
      continue;
    Value one = indexConstant(builder, 1);
    Value steps = arith::SubIOp::create(builder, asValue(slice.getMixedSizes()[dim]), one);
    Value reach = arith::MulIOp::create(builder, steps, asValue(slice.getMixedStrides()[dim]));
    reach = arith::MaxSIOp::create(builder, reach, indexConstant(builder, 0));
    Value last = arith::SubIOp::create(builder, tensor::DimOp::create(builder, whole, dim), one);
    offset->set(clamp(builder, offset->get(), arith::SubIOp::create(builder, last, reach)));
    ++offset;
  }
}

void readSlot(ir::GlobalLoadOp op) {
  Builder builder(op.getLoc(), op);
  auto type = cast<RankedTensorType>(op.getType());
  Value slot = indexConstant(builder, static_cast<int64_t>(slotOf(op)));
  SmallVector<Value> sizes;
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      sizes.push_back(
          callHost(builder, "size", {slot, indexConstant(builder, dim)}, builder.getIndexType()));
  Value buffer = memref::AllocOp::create(
      builder, MemRefType::get(type.getShape(), type.getElementType()), sizes);
  callHost(builder, "read", {slot, buffer});
  replace(op, bufferization::ToTensorOp::create(builder, type, buffer, /*restrict=*/true,
                                                /*writable=*/true)
                  .getResult());
}

void writeSlot(ir::GlobalStoreOp op) {
  Builder builder(op.getLoc(), op);
  auto type = cast<RankedTensorType>(op.getValue().getType());
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    callHost(builder, "announce", tensor::DimOp::create(builder, op.getValue(), dim).getResult());
  Value buffer = bufferization::ToBufferOp::create(
      builder, MemRefType::get(type.getShape(), type.getElementType()), op.getValue(),
      /*read_only=*/true);
  callHost(builder, "write", {indexConstant(builder, static_cast<int64_t>(slotOf(op))), buffer});
  op.erase();
}

/// Upstream's stride computation for expand_shape and collapse_shape crashes on some dynamic
/// shapes; a reshape makes its source contiguous and needs none.
void useReshape(Builder &builder, Operation *op) {
  Value source = op->getOperand(0);
  SmallVector<Value> sizes;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    sizes = getValueOrCreateConstantIndexOp(builder, op->getLoc(), expand.getMixedOutputShape());
  else
    for (const auto &group : cast<tensor::CollapseShapeOp>(op).getReassociationIndices()) {
      Value &size = sizes.emplace_back(indexConstant(builder, 1));
      for (int64_t dim : group)
        size = arith::MulIOp::create(builder, size, tensor::DimOp::create(builder, source, dim));
    }
  if (!sizes.empty() && cast<ShapedType>(source.getType()).getRank() > 0)
    replace(op, tensor::ReshapeOp::create(builder, op->getResult(0).getType(), source,
                                          tensor::FromElementsOp::create(builder, sizes))
                    .getResult());
}

void prepareTensorOp(Operation *op) {
  Builder builder(op->getLoc(), op);
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    clampIndices(builder, extract.getTensor(), extract.getIndicesMutable());
  } else if (auto insert = dyn_cast<tensor::InsertOp>(op)) {
    clampIndices(builder, insert.getDest(), insert.getIndicesMutable());
  } else if (auto read = dyn_cast<tensor::ExtractSliceOp>(op)) {
    clampOffsets(builder, read.getSource(), read);
    // Upstream takes a view with dynamic strides for a dense buffer, so give it one.
    builder.setInsertionPointAfter(op);
    auto copy = bufferization::AllocTensorOp::create(builder, read.getType(), ValueRange(), read);
    read.getResult().replaceAllUsesExcept(copy, copy);
  } else if (auto write = dyn_cast<tensor::InsertSliceOp>(op)) {
    clampOffsets(builder, write.getDest(), write);
  } else if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op)) {
    useReshape(builder, op);
  } else if (isa<scf::ForOp, scf::WhileOp>(op)) {
    // Under another rounding a loop may never end.
    builder.setInsertionPointToStart(&op->getRegion(0).front());
    callHost(builder, "tick", {});
  }
}

/// The host answers with null for all indices in order, or with a count and then the indices.
void steer(scf::ForOp loop, Operation *nest, int64_t generic, int64_t position) {
  Builder builder(loop.getLoc(), nest);
  Type pointer = builder.getType<LLVM::LLVMPointerType>(), index = builder.getIndexType();
  Value list = callHost(
      builder, "indices",
      {indexConstant(builder, generic), indexConstant(builder, position), loop.getUpperBound()},
      pointer);
  Value isListed = LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::ne, list,
                                        LLVM::ZeroOp::create(builder, pointer));
  auto lookUp = [&](Value at, Value otherwise) {
    auto listed = [&](OpBuilder &nested, Location location) {
      Builder inner(location, nested);
      Value offset = arith::IndexCastOp::create(inner, inner.getI64Type(), at);
      Value address = LLVM::GEPOp::create(inner, pointer, inner.getI64Type(), list, offset);
      Value entry = LLVM::LoadOp::create(inner, inner.getI64Type(), address);
      scf::YieldOp::create(inner, arith::IndexCastOp::create(inner, index, entry).getResult());
    };
    auto plain = [&](OpBuilder &nested, Location at) {
      scf::YieldOp::create(nested, at, otherwise);
    };
    return scf::IfOp::create(builder, isListed, listed, plain).getResult(0);
  };
  loop.setUpperBound(lookUp(indexConstant(builder, 0), loop.getUpperBound()));
  Value step = loop.getInductionVar();
  auto uses = llvm::to_vector(llvm::make_pointer_range(step.getUses()));
  builder.setInsertionPointToStart(loop.getBody());
  Value visited = lookUp(arith::AddIOp::create(builder, step, indexConstant(builder, 1)), step);
  for (OpOperand *use : uses)
    use->set(visited);
}

/// Gives `op` a function of its own: lowering many loops in one block takes quadratic time.
void outline(Operation *op, ModuleOp module, size_t number) {
  SetVector<Value> inputs = inputsOf(op);
  Builder builder(op->getLoc(), op);
  auto function = func::FuncOp::create(
      op->getLoc(), "nest" + std::to_string(number),
      builder.getFunctionType(ValueRange(inputs.getArrayRef()).getTypes(), {}));
  module.push_back(function);
  func::CallOp::create(builder, function, inputs.getArrayRef());
  builder.setInsertionPointToStart(function.addEntryBlock());
  IRMapping mapping;
  mapping.map(inputs, function.getArguments());
  builder.clone(*op, mapping);
  func::ReturnOp::create(builder);
  op->erase();
}

void lowerToLoops(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  // A strided copy would otherwise call into MLIR's support library.
  for (memref::CopyOp copy : collect<memref::CopyOp>(module)) {
    rewriter.setInsertionPoint(copy);
    rewriter.replaceOpWithNewOp<linalg::CopyOp>(copy, copy.getSource(), copy.getTarget());
  }
  size_t nests = 0;
  for (linalg::LinalgOp op : collect<linalg::LinalgOp>(module))
    outline(op, module, nests++);
  for (linalg::LinalgOp op : collect<linalg::LinalgOp>(module)) {
    rewriter.setInsertionPoint(op);
    FailureOr<linalg::LinalgLoops> loops = linalg::linalgOpToLoops(rewriter, op);
    if (failed(loops))
      throw InternalError("MLIR cannot lower " + op->getName().getStringRef().str() + " to loops");
    // They come in no stated order; nesting gives it.
    llvm::sort(*loops, [](Operation *a, Operation *b) { return a->isProperAncestor(b); });
    if (auto number = op->getAttrOfType<IntegerAttr>(genericAttrName))
      for (auto [position, loop] : llvm::enumerate(*loops))
        steer(cast<scf::ForOp>(loop), loops->front(), number.getInt(),
              static_cast<int64_t>(position));
    op->erase();
  }
}

/// Where `op` has no defined result it gets harmless operands, and the trial's arbitrary value.
void guard(Operation *op) {
  StringRef name = op->getName().stripDialect();
  bool isConversion = isa<arith::FPToSIOp, arith::FPToUIOp>(op);
  bool isShift = name.starts_with("shl") || name.starts_with("shr");
  bool isDivision = (name.contains("div") || name.starts_with("rem")) && !name.ends_with("f");
  if (!isConversion && !isShift && !isDivision && !isa<math::IPowIOp>(op))
    return;
  Builder builder(op->getLoc(), op);
  Type type = op->getResult(0).getType(), i64 = builder.getI64Type();
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  auto constant = [&](const APInt &value) -> Value {
    return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, value));
  };
  auto test = [&](arith::CmpIPredicate predicate, unsigned operand, const APInt &value) -> Value {
    return arith::CmpIOp::create(builder, predicate, op->getOperand(operand), constant(value));
  };
  auto convert = [&](Value value, Type to) {
    return convertScalarToDtype(builder, op->getLoc(), value, to, /*isUnsignedCast=*/false);
  };
  if (isa<math::IPowIOp>(op)) {
    Value power = callHost(builder, "power",
                           {convert(op->getOperand(0), i64), convert(op->getOperand(1), i64)}, i64);
    return replace(op, convert(power, type));
  }

  Value undefined;
  if (isConversion) {
    bool isSigned = isa<arith::FPToSIOp>(op);
    double limit = std::ldexp(1, static_cast<int>(width) - isSigned);
    Value whole = math::TruncOp::create(builder, op->getOperand(0));
    auto beyond = [&](arith::CmpFPredicate predicate, double bound) -> Value {
      return arith::CmpFOp::create(
          builder, predicate, whole,
          arith::ConstantOp::create(builder, builder.getF64FloatAttr(bound)));
    };
    undefined = arith::OrIOp::create(builder, beyond(arith::CmpFPredicate::UGE, limit),
                                     beyond(arith::CmpFPredicate::ULT, isSigned ? -limit : 0));
  } else {
    undefined = isShift ? test(ugt, 1, APInt(width, width - 1)) : test(eq, 1, APInt(width, 0));
    if (isDivision && !name.contains('u')) {
      Value overflows = arith::AndIOp::create(builder, test(eq, 0, APInt::getSignedMinValue(width)),
                                              test(eq, 1, APInt::getAllOnes(width)));
      undefined = arith::OrIOp::create(builder, undefined, overflows);
      op->setOperand(0, arith::SelectOp::create(builder, undefined, constant(APInt(width, 0)),
                                                op->getOperand(0)));
    }
    op->setOperand(1,
                   arith::SelectOp::create(builder, undefined, constant(APInt(width, isDivision)),
                                           op->getOperand(1)));
  }
  builder.setInsertionPointAfter(op);
  Value arbitrary = convert(callHost(builder, "arbitrary", {}, i64), type);
  auto result = arith::SelectOp::create(builder, undefined, arbitrary, op->getResult(0));
  op->getResult(0).replaceAllUsesExcept(result, result);
}

/// LLVM has no intrinsic for these, or upstream would compute them from exp and log.
void callLibm(Operation *op) {
  Builder builder(op->getLoc(), op);
  replace(op, func::CallOp::create(builder, op->getName().stripDialect(), op->getResultTypes(),
                                   op->getOperands())
                  .getResults());
}

/// Has the host count the references to each buffer: every memref value holds one from its
/// definition to its last use. Upstream's deallocation takes time cubic in the number of buffers.
void countReferences(ModuleOp module) {
  std::vector<std::pair<Value, Operation *>> lifetimes;
  auto note = [&](Value value) {
    if (!isa<MemRefType>(value.getType()))
      return;
    Operation *last = nullptr;
    for (Operation *user : value.getUsers()) {
      Operation *outer = value.getParentBlock()->findAncestorOpInBlock(*user);
      if (!last || last->isBeforeInBlock(outer))
        last = outer;
    }
    lifetimes.emplace_back(value, last);
  };
  module.walk([&](Block *block) {
    llvm::for_each(block->getArguments(), note);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), note);
  });
  for (auto [value, last] : lifetimes) {
    Builder builder(value.getLoc(), module.getContext());
    builder.setInsertionPointAfterValue(value);
    callHost(builder, "retain", value);
    if (last && last->hasTrait<OpTrait::IsTerminator>())
      builder.setInsertionPoint(last);
    else if (last)
      builder.setInsertionPointAfter(last);
    callHost(builder, "release", value);
  }
}

/// Buffers go to the host as addresses.
void declareHostFunctions(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::CallOp call : collect<func::CallOp>(module)) {
    Builder builder(call.getLoc(), call);
    for (OpOperand &operand : call->getOpOperands())
      if (isa<MemRefType>(operand.get().getType()) && call.getCallee().starts_with("tw_reference_"))
        operand.set(memref::ExtractAlignedPointerAsIndexOp::create(builder, operand.get()));
    if (symbols.lookup(call.getCallee()))
      continue;
    auto declaration = func::FuncOp::create(call.getLoc(), call.getCallee(), call.getCalleeType());
    declaration.setPrivate();
    symbols.insert(declaration);
  }
}

} // namespace

OwningOpRef<ModuleOp> lower(const Model &model) {
  OwningOpRef<ModuleOp> module = model.module.get().clone();
  module->getContext()
      ->loadDialect<bufferization::BufferizationDialect, LLVM::LLVMDialect,
                    memref::MemRefDialect>();
  for (Operation *op : collect(*module))
    if (op != *module)
      prepareTensorOp(op);
  runStockPasses(*module, "lower-affine");
  for (Operation *op : collect(*module))
    if (isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp, math::ErfOp, math::ErfcOp,
            math::ExpM1Op, math::Log1pOp>(op))
      callLibm(op);
    else
      guard(op);
  // Nothing may fold between here and bufferisation: a buffer read back through its tensor would
  // become the buffer itself, and the read would be hidden from the analysis.
  for (ir::GlobalLoadOp load : collect<ir::GlobalLoadOp>(*module))
    readSlot(load);
  for (ir::GlobalStoreOp store : collect<ir::GlobalStoreOp>(*module))
    writeSlot(store);
  // Finding where a write may happen in place is cubic in the length of a chain of ops.
  std::string copying = model.isLong() ? " copy-before-write" : "";
  runStockPasses(*module, "one-shot-bufferize{allow-return-allocs-from-loops" + copying +
                              "},scf-forall-to-for");
  countReferences(*module);
  lowerToLoops(*module);
  declareHostFunctions(*module);
  runStockPasses(*module,
                 "func.func(memref-expand,expand-strided-metadata),lower-affine,arith-expand,"
                 "convert-scf-to-cf,convert-math-to-llvm,"
                 "finalize-memref-to-llvm{use-generic-functions},convert-arith-to-llvm,"
                 "convert-index-to-llvm,convert-func-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,"
                 "reconcile-unrealized-casts");
  return module;
}

} // namespace tw::verify
