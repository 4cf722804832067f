#include "compiler/codegen/Backend.h"

using namespace mlir;

namespace tw::codegen {
namespace {

constexpr StringLiteral planAttrName = "kernel.plan", launchAttrName = "kernel.launch";

} // namespace

std::unique_ptr<Backend> backendOf(ModuleOp module) {
  return std::unique_ptr<Backend>(&dynamic_cast<Backend &>(*kernel::targetOf(module).release()));
}

kernel::Fields KernelInfo::choices() const {
  kernel::Fields all = plan.choices();
  if (needsUsualSizes)
    all.set("sizes", "aligned_and_below_2GiB");
  if (gridWidth)
    all.set("grid_x", *gridWidth);
  return all;
}

void KernelInfo::attachTo(Operation *container) const {
  MLIRContext *context = container->getContext();
  container->setAttr(planAttrName, plan.toAttribute(context));
  container->setAttr(launchAttrName, kernel::Fields::of(*this).toAttribute(context));
}

bool KernelInfo::isAttachedTo(Operation *container) { return container->hasAttr(launchAttrName); }

KernelInfo KernelInfo::of(Operation *container) {
  kernel::Fields launch(container->getAttrOfType<DictionaryAttr>(launchAttrName));
  auto info = launch.as<KernelInfo>();
  info.plan = kernel::Plan(container->getAttrOfType<DictionaryAttr>(planAttrName));
  return info;
}

SmallVector<Operation *> containersOf(ModuleOp module) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                [](Operation *op) { return op->hasTrait<OpTrait::SymbolTable>(); });
}

} // namespace tw::codegen
