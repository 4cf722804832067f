#include "compiler/kernel/plan/Target.h"

#include "compiler/ir/Pass.h"
#include "compiler/kernel/plan/Forcing.h"

using namespace mlir;

namespace tw::kernel {
namespace {

const TargetFamily *familyNamed(MLIRContext *context, StringRef name) {
  return context->getOrLoadDialect<KernelDialect>()->families.lookup(name);
}

TargetAttr attributeOf(ModuleOp module) {
  auto target = module->getAttrOfType<TargetAttr>(targetAttrName);
  if (!target)
    throw Refusal(module.getLoc(), "the module names no target; run tw-set-target first");
  return target;
}

struct FamilyExtension : DialectExtension<FamilyExtension, KernelDialect> {
  explicit FamilyExtension(const TargetFamily &family) : family(&family) {}
  void apply(MLIRContext *, KernelDialect *dialect) const override {
    dialect->families[family->name] = family;
  }
  const TargetFamily *family;
};

} // namespace

void registerTargetFamily(DialectRegistry &registry, const TargetFamily &family) {
  registry.insert<KernelDialect>();
  registry.addExtension(TypeID::getFromOpaquePointer(&family),
                        std::make_unique<FamilyExtension>(family));
  family.dialects(registry);
}

TargetAttr makeTargetAttr(StringRef name, DictionaryAttr settings) {
  MLIRContext *context = settings.getContext();
  const TargetFamily *family = familyNamed(context, name);
  if (!family)
    return {};
  DialectRegistry declared;
  family->dialects(declared);
  for (StringRef dialect : declared.getDialectNames())
    context->getOrLoadDialect(dialect);
  return TargetAttr::get(context, name, settings);
}

std::unique_ptr<Target> targetOf(ModuleOp module, const Fields &forced) {
  const TargetFamily *family = familyNamed(module.getContext(), attributeOf(module).getFamily());
  return family->create(settingsOf(module), forcedForAll(module).update(forced));
}

Settings settingsOf(ModuleOp module) {
  return Fields(attributeOf(module).getSettings()).as<Settings>();
}

int optLevelOf(ModuleOp module) { return settingsOf(module).optLevel; }

} // namespace tw::kernel
