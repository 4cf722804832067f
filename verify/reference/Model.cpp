#include "verify/reference/Model.h"

#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Element;

/// Small floats that no module holds get the integer type of their width, or else of the next one.
Element storageOf(Type type) {
  if (type.isIndex())
    return Element::Index;
  unsigned width = type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    if (std::optional<Element> element = format::elementNamed(llvm::formatv("{0}", type).str()))
      return *element;
  return *format::elementNamed("i" + std::to_string(llvm::PowerOf2Ceil(width)));
}

class Assembler {
public:
  Assembler(Model &model, ModuleOp program, const runtime::Parameters &parameters)
      : model(model), symbols(program), parameters(parameters),
        builder(program.getLoc(), program.getContext()) {
    model.module = ModuleOp::create(program.getLoc());
    builder.setInsertionPointToEnd(model.module->getBody());
    model.entry = func::FuncOp::create(builder, entryName, builder.getFunctionType({}, {}));
    builder.setInsertionPointToEnd(model.entry.addEntryBlock());
    builder.setInsertionPoint(func::ReturnOp::create(builder));
  }

  void appendCall(func::FuncOp function, std::span<const runtime::Tensor> arguments) {
    IRMapping mapping;
    for (auto [argument, value] : llvm::zip(function.getArguments(), arguments))
      mapping.map(argument, read(builder, addSlot(argument.getType(), value), argument.getType()));
    std::vector<Operation *> copies;
    for (Operation &op : function.front().without_terminator())
      llvm::append_range(copies, collect(builder.clone(op, mapping)));
    for (Value result : function.front().back().getOperands()) {
      model.results.push_back(addSlot(result.getType(), std::nullopt));
      write(builder, model.results.back(), mapping.lookup(result));
    }
    for (Operation *copy : copies)
      useSlots(copy);
  }

private:
  size_t addSlot(Type type, std::optional<runtime::Tensor> initial) {
    Slot slot{std::move(initial), std::nullopt, storageOf(getElementTypeOrSelf(type))};
    if (auto real = dyn_cast<FloatType>(getElementTypeOrSelf(type))) {
      if (!format::isFloat(slot.element))
        slot.encoded = APFloat::SemanticsToEnum(real.getFloatSemantics());
      slot.element = Element::F64;
    }
    model.slots.push_back(std::move(slot));
    return model.slots.size() - 1;
  }

  /// `value` is a constant, a parameter, or null for zeros.
  runtime::Tensor evaluate(Attribute value, Type type) const {
    std::vector<int64_t> dims;
    if (auto shaped = dyn_cast<ShapedType>(type))
      for (int64_t size : shaped.getShape())
        dims.push_back(std::max<int64_t>(size, 0));
    runtime::Type stored = format::tensorType(storageOf(getElementTypeOrSelf(type)), dims);
    if (auto parameter = dyn_cast_if_present<ir::ParameterAttr>(value)) {
      format::ConstantT constant;
      constant.type = std::make_unique<runtime::Type>(stored);
      constant.scope = parameter.getScope();
      constant.key = parameter.getKey();
      return parameters.get(constant);
    }
    runtime::Tensor tensor(stored);
    if (!value)
      return tensor;
    auto dense = dyn_cast<DenseElementsAttr>(value);
    if (!dense)
      dense = DenseElementsAttr::get(RankedTensorType::get({}, type), value);
    if (isa<FloatType>(dense.getElementType()))
      dense = dense.bitcast(
          IntegerType::get(type.getContext(), dense.getElementType().getIntOrFloatBitWidth()));
    for (auto [position, bits] : llvm::enumerate(dense.getValues<APInt>()))
      tensor.setBits(static_cast<int64_t>(position), bits.getZExtValue());
    return tensor;
  }

  size_t slotOfGlobal(StringRef name) {
    auto [entry, isNew] = globals.try_emplace(name);
    if (auto global = symbols.lookup<ir::GlobalOp>(name); isNew)
      entry->second =
          addSlot(global.getType(), evaluate(global.getInitialAttr(), global.getType()));
    return entry->second;
  }

  static Value read(ImplicitLocOpBuilder &at, size_t slot, Type type) {
    if (isa<TensorType>(type))
      return ir::GlobalLoadOp::create(at, type, std::to_string(slot));
    return tensor::ExtractOp::create(at, read(at, slot, RankedTensorType::get({}, type)),
                                     ValueRange());
  }

  static void write(ImplicitLocOpBuilder &at, size_t slot, Value value) {
    if (!isa<TensorType>(value.getType()))
      value = tensor::FromElementsOp::create(at, RankedTensorType::get({}, value.getType()), value);
    ir::GlobalStoreOp::create(at, value, std::to_string(slot));
  }

  void useSlots(Operation *op) {
    ImplicitLocOpBuilder at(op->getLoc(), op);
    if (auto load = dyn_cast<ir::GlobalLoadOp>(op)) {
      replace(op, read(at, slotOfGlobal(load.getGlobal()), load.getType()));
    } else if (auto store = dyn_cast<ir::GlobalStoreOp>(op)) {
      write(at, slotOfGlobal(store.getGlobal()), store.getValue());
      op->erase();
    } else if (isa<ir::BarrierOp>(op)) {
      replace(op, op->getOperands());
    } else if (isa<ir::CheckOp, ir::AssertZeroOp, cf::AssertOp>(op)) {
      // The compiled program has already passed its assertions, and `test` judges the checks.
      op->erase();
    } else if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      if (auto dense = dyn_cast<DenseElementsAttr>(constant.getValue())) {
        at.setInsertionPoint(model.entry.front().findAncestorOpInBlock(*op));
        replace(op, materialize(at, dense));
      }
    }
  }

  Value materialize(ImplicitLocOpBuilder &at, DenseElementsAttr dense) {
    ShapedType type = dense.getType();
    if (!dense.isSplat())
      return read(at, addSlot(type, evaluate(dense, type)), type);
    Type element = type.getElementType();
    Value scalar =
        read(at, addSlot(element, evaluate(dense.getSplatValue<Attribute>(), element)), element);
    return tensor::SplatOp::create(at, type, scalar, ValueRange());
  }

  Model &model;
  SymbolTable symbols;
  const runtime::Parameters &parameters;
  ImplicitLocOpBuilder builder;
  llvm::StringMap<size_t> globals;
};

/// Tells the host the sizes and offsets that it needs to work out which elements matter.
void observe(Model &model) {
  auto report = [&](ImplicitLocOpBuilder &builder, Value value, int64_t dim) {
    auto [entry, isNew] = model.observed.try_emplace({value, dim}, model.observed.size());
    if (isNew)
      callHost(builder, "observe",
               {indexConstant(builder, static_cast<int64_t>(entry->second)),
                dim < 0 ? value : tensor::DimOp::create(builder, value, dim)});
  };
  for (Operation *op : collect(model.entry)) {
    if (!isa<linalg::GenericOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::PadOp,
             tensor::ConcatOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      continue;
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
      ImplicitLocOpBuilder builder(op->getLoc(), op->getContext());
      builder.setInsertionPointAfterValue(value);
      if (value.getType().isIndex() &&
          !value.getParentRegion()->getParentOfType<linalg::GenericOp>())
        report(builder, value, -1);
      else if (auto type = dyn_cast<RankedTensorType>(value.getType()))
        for (int64_t dim = 0; dim < type.getRank(); ++dim)
          if (type.isDynamicDim(dim))
            report(builder, value, dim);
    }
  }
}

} // namespace

Model buildModel(ModuleOp program, StringRef function, std::span<const runtime::Tensor> arguments,
                 const runtime::Parameters &parameters, int calls) {
  program.getContext()
      ->loadDialect<affine::AffineDialect, linalg::LinalgDialect, math::MathDialect,
                    scf::SCFDialect, tensor::TensorDialect, ir::TwDialect>();
  Model model;
  model.allowsTf32 = program->hasAttr(tf32AttrName);
  Assembler assembler(model, program, parameters);
  for (auto candidate : program.getOps<func::FuncOp>())
    if (candidate->hasAttr(ir::initializerAttrName))
      assembler.appendCall(candidate, {});
  for (int call = 0; call < calls; ++call)
    assembler.appendCall(program.lookupSymbol<func::FuncOp>(function), arguments);
  expandAttention(model.entry);
  removeDeadCode(model.entry);
  decompose(*model.module);
  widen(model);
  observe(model);
  return model;
}

size_t slotOf(Operation *loadOrStore) {
  return std::stoul(loadOrStore->getAttrOfType<FlatSymbolRefAttr>("global").getValue().str());
}

Value callHost(ImplicitLocOpBuilder &builder, StringRef name, ValueRange operands, Type result) {
  auto call = func::CallOp::create(builder, ("tw_reference_" + name).str(),
                                   result ? TypeRange(result) : TypeRange(), operands);
  return result ? call.getResult(0) : Value();
}

Value indexConstant(ImplicitLocOpBuilder &builder, int64_t value) {
  return arith::ConstantIndexOp::create(builder, value);
}

} // namespace tw::verify
