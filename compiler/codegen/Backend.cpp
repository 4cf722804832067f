#include "compiler/codegen/Backend.h"

using namespace mlir;

namespace tw::codegen {
namespace {

constexpr StringLiteral planAttrName = "kernel.plan", launchAttrName = "kernel.launch";

} // namespace

std::unique_ptr<Backend> backendOf(ModuleOp module) {
  return std::unique_ptr<Backend>(&dynamic_cast<Backend &>(*kernel::targetOf(module).release()));
}

void KernelInfo::attachTo(Operation *container) const {
  kernel::Plan launch;
  launch.set("workgroup_size", workgroupSize).set("shared_bytes", sharedBytes);
  launch.set("scratch_bytes", scratchBytes);
  container->setAttr(planAttrName, plan.toAttribute(container->getContext()));
  container->setAttr(launchAttrName, launch.toAttribute(container->getContext()));
}

bool KernelInfo::isAttachedTo(Operation *container) { return container->hasAttr(launchAttrName); }

KernelInfo KernelInfo::of(Operation *container) {
  kernel::Plan launch(container->getAttrOfType<DictionaryAttr>(launchAttrName));
  return {kernel::Plan(container->getAttrOfType<DictionaryAttr>(planAttrName)),
          launch.number("workgroup_size"), launch.number("shared_bytes"),
          launch.number("scratch_bytes")};
}

SmallVector<Operation *> containersOf(ModuleOp module) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                [](Operation *op) { return op->hasTrait<OpTrait::SymbolTable>(); });
}

} // namespace tw::codegen
