// tw-hoist-weights: kernels that read only parameters and constants move to the initializer, which
// runs once at load, and what the rest needs of them is kept in globals.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/ir/Tw.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// A tensor that is made from nothing, such as a mask, is worth keeping up to this many elements.
constexpr int64_t smallTensor = 1 << 20;

class Hoister {
public:
  explicit Hoister(ModuleOp module) : module(module) {
    module.walk([&](host::StoreGlobalOp store) {
      nextGlobal = std::max<int64_t>(nextGlobal, store.getGlobal() + 1);
    });
    for (auto function : module.getOps<func::FuncOp>())
      if (function->hasAttr(ir::initializerAttrName))
        initializer = function;
  }

  void hoistFrom(func::FuncOp function) {
    if (function == initializer)
      return;
    SmallVector<RunOp> kernels;
    function.walk<WalkOrder::PreOrder>([&](RunOp op) {
      if (isInvariant(op)) {
        kernels.push_back(op);
        moving.insert(op);
      }
      return WalkResult::skip();
    });
    for (RunOp op : kernels)
      move(op);
  }

private:
  bool isInvariant(RunOp op) {
    auto isFixed = [&](Value value) {
      Operation *source = value.getDefiningOp();
      return isa_and_present<host::ConstantOp, arith::ConstantOp>(source) ||
             moving.contains(source);
    };
    // A result that is returned, or updated in place, would have to be copied for each call anyway.
    auto onlyReads = [](OpOperand &use) { return bool(readerOf(use)); };
    if (!llvm::all_of(op->getOperands(), isFixed) || !llvm::all_of(op->getUses(), onlyReads))
      return false;
    Pool pool(module.getContext());
    return !op.getInputs().empty() ||
           llvm::all_of(readKernel(op, pool).outputs, [](const Output &output) {
             return product(output.shape).valueOr(INT64_MAX) <= smallTensor;
           });
  }

  OpBuilder atEndOfInitializer() {
    if (!initializer) {
      auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
      std::string name = ir::initializerAttrName.str();
      while (module.lookupSymbol(name))
        name += "_";
      initializer = func::FuncOp::create(b, name, b.getFunctionType({}, {}));
      initializer->setAttr(ir::initializerAttrName, b.getUnitAttr());
      initializer->setAttr(host::signatureAttrName, initializer.getFunctionTypeAttr());
      b.setInsertionPointToEnd(initializer.addEntryBlock());
      func::ReturnOp::create(b);
    }
    return OpBuilder::atBlockTerminator(&initializer.front());
  }

  void move(RunOp op) {
    OpBuilder b = atEndOfInitializer();
    for (OpOperand &operand : op->getOpOperands())
      if (Operation *source = operand.get().getDefiningOp(); !moving.contains(source))
        operand.set(b.clone(*source)->getResult(0));
    SmallVector<std::pair<Value, host::LoadGlobalOp>> kept;
    auto stays = [&](OpOperand &use) { return !moving.contains(use.getOwner()); };
    for (Value output : op.getOutputs()) {
      if (llvm::none_of(output.getUses(), stays))
        continue;
      // Kernels know the shapes under which they see a buffer, so the global needs none.
      Type type = RankedTensorType::get({0}, getElementTypeOrSelf(output));
      OpBuilder here(op);
      auto load =
          host::LoadGlobalOp::create(here, op.getLoc(), output.getType(), nextGlobal++, type);
      output.replaceUsesWithIf(load.getResult(0), stays);
      kept.emplace_back(output, load);
    }
    op->moveBefore(&*b.getInsertionPoint());
    for (auto [output, load] : kept)
      host::StoreGlobalOp::create(b, op.getLoc(), load.getGlobal(), load.getShaped(), output);
  }

  ModuleOp module;
  func::FuncOp initializer;
  int64_t nextGlobal = 0;
  DenseSet<Operation *> moving;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) == 0)
    return success();
  Hoister hoister(module);
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
    hoister.hoistFrom(function);
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo hoistWeights{"tw-hoist-weights", "Do the work on weights alone once, at load",
                            uses<host::HostDialect, func::FuncDialect>, run};

} // namespace tw::graph
