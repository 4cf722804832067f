// tw-import: one flat module of upstream and `tw` ops, each located by the user's name for it.
#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/normalize/ExpandAttention.h"
#include "compiler/input/parse/Limits.h"
#include "compiler/ir/Tw.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace tw::input {
namespace {

constexpr StringLiteral castInitialAttrName = "cast_initial";

void nameLocations(ModuleOp module) {
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    Operation *parent = op->getParentOp();
    if (op == module)
      return;
    // The user wrote no body for a named op, so the ops in it are not theirs to be told about.
    if (isa<linalg::LinalgOp>(parent) && !isa<linalg::GenericOp>(parent)) {
      op->setLoc(parent->getLoc());
    } else if (!isa<NameLoc>(op->getLoc())) {
      auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
      if (!place)
        place = parent->getLoc()->findInstanceOf<FileLineColLoc>();
      op->setLoc(NameLoc::get(op->getName().getIdentifier(), place ? place : op->getLoc()));
    }
  });
}

DenseElementsAttr fromResource(Operation *op, DenseResourceElementsAttr resource) {
  ShapedType type = resource.getType();
  Type element = type.getElementType();
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  std::string name = "the resource '" + resource.getRawHandle().getKey().str() + "'";
  if (!blob)
    refuse(op, "uses " + name + ", whose data is not in the file");
  if (!element.isIntOrIndexOrFloat() || !type.hasStaticShape())
    refuse(op, "is not supported on " + describe(type));
  ArrayRef<char> data = blob->getData();
  uint64_t bits = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  uint64_t count = type.getNumElements();
  if (data.size() == count * llvm::divideCeil(bits, 8) && bits >= 8)
    return DenseElementsAttr::getFromRawBuffer(type, data);
  // Sub-byte elements come a byte each, or packed with the earlier one in the low bits.
  bool packed = data.size() != count;
  if (bits == 0 || bits >= 8 ||
      (packed && (8 % bits || data.size() != llvm::divideCeil(count * bits, 8))))
    refuse(op,
           "uses " + name + ", whose " + Twine(data.size()) + " bytes are not a " + describe(type));
  SmallVector<char> bytes(count);
  for (uint64_t i = 0; i < count; ++i)
    bytes[i] = (packed ? data[i * bits / 8] >> (i * bits % 8) : data[i]) & ((1 << bits) - 1);
  if (bits == 1)
    return DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

DenseElementsAttr fromSparse(SparseElementsAttr sparse) {
  ShapedType type = sparse.getType();
  Type element = type.getElementType();
  unsigned width = element.isIndex() ? 8 : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
  std::vector<uint8_t> bytes(type.getNumElements() * width);
  auto given = sparse.getValues().value_begin<Attribute>();
  auto coordinate = sparse.getIndices().value_begin<uint64_t>();
  for (int64_t entry = 0; entry < sparse.getValues().size(); ++entry, ++given) {
    uint64_t position = 0;
    for (int64_t size : type.getShape())
      position = position * size + *coordinate++;
    auto real = dyn_cast<FloatAttr>(*given);
    APInt bits = real ? real.getValue().bitcastToAPInt() : cast<IntegerAttr>(*given).getValue();
    llvm::StoreIntToMemory(bits, &bytes[position * width], width);
  }
  if (element.isInteger(1))
    return DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
  return DenseElementsAttr::getFromRawBuffer(
      type, {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
}

void makeConstantsDense(ModuleOp module) {
  SmallVector<std::pair<Operation *, StringRef>> sparseValues;
  int64_t elements = 0;
  for (Operation *op : opsIn(module))
    for (StringRef name : {"value", "values", "initial", "initial_value", "cast_initial"}) {
      Attribute value = op->getAttr(name);
      if (auto resource = dyn_cast_if_present<DenseResourceElementsAttr>(value))
        op->setAttr(name, fromResource(op, resource));
      auto sparse = dyn_cast_if_present<SparseElementsAttr>(value);
      if (!sparse)
        continue;
      Type element = sparse.getElementType();
      if (!element.isIndex() && (!element.isIntOrFloat() || element.isInteger(0) ||
                                 element.getIntOrFloatBitWidth() > 64 || element.isTF32()))
        refuse(op, "is not supported on " + describe(sparse.getType()));
      if (elements += sparse.getNumElements(); elements > maxSparseElements)
        refuse(op, "gives the sparse constants more than " + Twine(maxSparseElements) +
                       " elements in all");
      sparseValues.emplace_back(op, name);
    }
  for (auto [op, name] : sparseValues)
    op->setAttr(name, fromSparse(op->getAttrOfType<SparseElementsAttr>(name)));
}

StringAttr unusedName(SymbolTable &symbols, const Twine &stem) {
  std::string name = stem.str();
  for (unsigned n = 1; symbols.lookup(name); ++n)
    name = (stem + "_" + Twine(n)).str();
  return StringAttr::get(symbols.getOp()->getContext(), name);
}

/// A symbol keeps its name if it can, and otherwise becomes `module.name`. A declaration of
/// `module.name` in any of the modules refers to that definition.
void flatten(ModuleOp outer) {
  auto modules = llvm::to_vector(outer.getOps<ModuleOp>());
  if (modules.empty())
    return;
  SymbolTable symbols(outer);
  llvm::StringMap<StringAttr> definitions;
  for (ModuleOp inner : modules) {
    flatten(inner);
    symbols.remove(inner);
    inner->removeAttr("sym_visibility");
  }
  for (ModuleOp inner : modules) {
    SymbolTable innerSymbols(inner);
    for (Operation &op : *inner.getBody()) {
      auto name = op.getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
      if (!name)
        continue;
      std::string qualified = (inner.getName().value_or("module") + "." + name.getValue()).str();
      if (symbols.lookup(name)) {
        std::string stem = qualified;
        while (innerSymbols.lookup(unusedName(symbols, stem)))
          stem += "_";
        if (failed(innerSymbols.rename(&op, unusedName(symbols, stem))))
          refuse(&op, "has the name of a symbol in another module");
      }
      definitions[qualified] = SymbolTable::getSymbolName(&op);
    }
    for (Operation &op : llvm::make_early_inc_range(*inner.getBody())) {
      op.moveBefore(inner);
      if (op.hasAttr(SymbolTable::getSymbolAttrName()))
        symbols.insert(&op);
    }
    inner.erase();
  }
  outer.walk([&](func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (StringAttr name = definitions.lookup(call.getCallee()); name && callee && callee.empty())
      call.setCallee(name);
  });
}

/// Leaves one initializer, which does the work of all in the order of the source.
void mergeInitializers(ModuleOp module) {
  SmallVector<Operation *> steps;
  for (auto global : module.getOps<ir::GlobalOp>())
    if (global->hasAttr(castInitialAttrName))
      steps.push_back(global);
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(ir::initializerAttrName))
      steps.push_back(function);
  if (steps.empty())
    return;

  SymbolTable symbols(module);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(steps.front()->getLoc(), module.getBody());
  auto merged = func::FuncOp::create(builder, unusedName(symbols, "__initializer"),
                                     builder.getFunctionType({}, {}));
  merged->setAttr(ir::initializerAttrName, builder.getUnitAttr());
  builder.setInsertionPointToStart(merged.addEntryBlock());
  for (auto [number, step] : llvm::enumerate(steps)) {
    builder.setLoc(step->getLoc());
    if (auto global = dyn_cast<ir::GlobalOp>(step)) {
      auto value = dyn_cast<DenseElementsAttr>(step->removeAttr(castInitialAttrName));
      if (!value || !tensor::CastOp::areCastCompatible(value.getType(), global.getType()))
        refuse(step, "has an initial value that is not a " + describe(global.getType()));
      Value constant = arith::ConstantOp::create(builder, value);
      ir::GlobalStoreOp::create(
          builder, tensor::CastOp::create(builder, global.getType(), constant), global.getName());
      continue;
    }
    auto function = cast<func::FuncOp>(step);
    if (function.getFunctionType() != merged.getFunctionType())
      refuse(step, "is an initializer, and so has no arguments or results");
    function->removeAttr(ir::initializerAttrName);
    function.setPrivate();
    function.setName(unusedName(symbols, "__initializer." + Twine(number)));
    func::CallOp::create(builder, function);
  }
  func::ReturnOp::create(builder);
}

LogicalResult run(ModuleOp module) {
  checkLimits(module);
  nameLocations(module);
  flatten(module);
  for (Operation &op : *module.getBody())
    if (!isa<func::FuncOp, ir::GlobalOp>(op) && op.getName().getStringRef() != "tosa.variable")
      refuse(&op, "is not supported outside a function");
  makeConstantsDense(module);
  mergeInitializers(module);
  bool expanded = false;
  for (Operation *op : opsIn(module))
    expanded |= expandIreeOp(op) || expandOlderOp(op);
  module.walk(expandAttention);
  // These spellings have no verifiers of their own, so what they became is the user's to mend.
  return expanded ? verify(module) : success();
}

} // namespace

const PassInfo importPass{
    "tw-import", "Flatten modules, and rewrite IREE's and older ops as upstream and tw ops",
    uses<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
         linalg::LinalgDialect, math::MathDialect, tensor::TensorDialect, ir::TwDialect>,
    run};

} // namespace tw::input
