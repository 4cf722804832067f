// tw-import: one flat module of upstream and `tw` ops, each located by the user's name for it.
#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/IreeWrappers.h"
#include "compiler/input/compat/MlProgram.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/linalg_ext/LinalgExt.h"
#include "compiler/input/normalize/DenseConstants.h"
#include "compiler/input/parse/Limits.h"
#include "compiler/ir/Names.h"
#include "compiler/ir/Tw.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tw::input {
namespace {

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
  auto steps = llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return function->hasAttr(ir::initializerAttrName);
  });
  if (steps.empty())
    return;

  SymbolTable symbols(module);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(steps.front()->getLoc(), module.getBody());
  auto merged = func::FuncOp::create(builder, unusedName(symbols, "__initializer"),
                                     builder.getFunctionType({}, {}));
  merged->setAttr(ir::initializerAttrName, builder.getUnitAttr());
  builder.setInsertionPointToStart(merged.addEntryBlock());
  for (auto [number, function] : llvm::enumerate(steps)) {
    builder.setLoc(function.getLoc());
    if (function.getFunctionType() != merged.getFunctionType())
      refuse(function, "is an initializer, and so has no arguments or results");
    function->removeAttr(ir::initializerAttrName);
    function.setPrivate();
    function.setName(unusedName(symbols, "__initializer." + Twine(number)));
    func::CallOp::create(builder, function);
  }
  func::ReturnOp::create(builder);
}

/// Gives each argument and result that has a name, in any front end's spelling, a `tw.name`.
void namePorts(func::FuncOp function) {
  static constexpr StringLiteral spellings[] = {ir::nameAttrName, "iree.abi.name",
                                                "ml_program.identifier"};
  auto nameAll = [&](unsigned count, auto getAttributes, auto setName) {
    llvm::StringSet<> seen;
    for (unsigned i = 0; i < count; ++i) {
      DictionaryAttr attributes = getAttributes(i);
      const auto *key = llvm::find_if(
          spellings, [&](StringRef each) { return attributes && attributes.contains(each); });
      if (key == std::end(spellings))
        continue;
      auto name = attributes.getAs<StringAttr>(*key);
      if (!name || (!name.empty() && !seen.insert(name).second))
        refuse(function, "needs a different string as each '" + *key + "'");
      setName(i, name);
    }
  };
  nameAll(
      function.getNumArguments(), [&](unsigned i) { return function.getArgAttrDict(i); },
      [&](unsigned i, StringAttr name) { function.setArgAttr(i, ir::nameAttrName, name); });
  nameAll(
      function.getNumResults(), [&](unsigned i) { return function.getResultAttrDict(i); },
      [&](unsigned i, StringAttr name) { function.setResultAttr(i, ir::nameAttrName, name); });
}

LogicalResult run(ModuleOp module) {
  checkLimits(module);
  nameLocations(module);
  convertMlProgram(module);
  flatten(module);
  for (Operation &op : *module.getBody())
    if (!isa<func::FuncOp, ir::GlobalOp>(op) && op.getName().getStringRef() != "tosa.variable")
      refuse(&op, "is not supported outside a function");
  makeConstantsDense(module);
  expandCastInitials(module);
  mergeInitializers(module);
  bool expanded = removeIreeWrappers(module);
  for (auto function : module.getOps<func::FuncOp>())
    namePorts(function);
  for (Operation *op : opsIn(module))
    expanded |= expandIreeOp(op) || expandOlderOp(op) || linalg_ext::expand(op);
  // These spellings have no verifiers of their own, so what they became is the user's to mend.
  return expanded ? verify(module) : success();
}

} // namespace

const PassInfo importPass{
    "tw-import", "Flatten modules, and rewrite IREE's and older ops as upstream and tw ops",
    uses<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
         linalg::LinalgDialect, mlir::math::MathDialect, scf::SCFDialect, tensor::TensorDialect,
         ir::TwDialect>,
    run};

} // namespace tw::input
