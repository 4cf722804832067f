#include "compiler/input/compat/MlProgram.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/ir/Tw.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;

namespace tw::input {
namespace {

void convertGlobal(ImplicitLocOpBuilder &b, ml_program::GlobalOp global) {
  Attribute initial = global.getValueAttr();
  auto elements = dyn_cast_if_present<ElementsAttr>(initial);
  bool needsCast = elements && elements.getType() != global.getType();
  if (isa_and_present<ml_program::ExternAttr>(initial))
    initial = ir::ParameterAttr::get(b.getContext(), "", global.getName(), ArrayAttr());
  auto made = ir::GlobalOp::create(b, global.getName(), global.getType(), global.getIsMutable(),
                                   needsCast ? nullptr : initial);
  if (needsCast)
    made->setAttr(castInitialAttrName, initial);
}

StringRef globalOf(Operation *op) {
  auto symbol = op->getAttrOfType<SymbolRefAttr>("global");
  if (!symbol.getNestedReferences().empty())
    refuse(op, "needs a global of its own module");
  return symbol.getRootReference();
}

} // namespace

void registerMlProgram(DialectRegistry &registry) {
  registry.insert<ml_program::MLProgramDialect>();
}

void convertMlProgram(ModuleOp module) {
  for (Operation *op : opsIn(module)) {
    auto b = before(op);
    if (auto global = dyn_cast<ml_program::GlobalOp>(op)) {
      convertGlobal(b, global);
    } else if (isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(op)) {
      op->replaceAllUsesWith(ir::GlobalLoadOp::create(b, op->getResult(0).getType(), globalOf(op)));
    } else if (isa<ml_program::GlobalStoreOp>(op)) {
      ir::GlobalStoreOp::create(b, op->getOperand(0), globalOf(op));
    } else if (isa<ml_program::ReturnOp>(op)) {
      func::ReturnOp::create(b, op->getOperands());
    } else if (auto source = dyn_cast<ml_program::FuncOp>(op)) {
      auto function = func::FuncOp::create(b, source.getName(), source.getFunctionType(),
                                           source.getSymVisibilityAttr(), source.getArgAttrsAttr(),
                                           source.getResAttrsAttr());
      function.getBody().takeBody(source.getBody());
    } else {
      continue;
    }
    op->erase();
  }
}

} // namespace tw::input
