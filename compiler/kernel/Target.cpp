#include "compiler/kernel/Target.h"

#include "compiler/ir/Pass.h"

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

std::unique_ptr<Target> targetOf(ModuleOp module, const Plan &forced) {
  TargetAttr target = attributeOf(module);
  MLIRContext *context = module.getContext();
  return familyNamed(context, target.getFamily())
      ->create(Plan(target.getSettings()).include("", forced).toAttribute(context));
}

DictionaryAttr settingsOf(ModuleOp module) { return attributeOf(module).getSettings(); }

int optLevelOf(ModuleOp module) { return numberSetting(settingsOf(module), "O", 3); }

std::string wordSetting(DictionaryAttr settings, StringRef key, StringRef fallback) {
  auto value = settings.getAs<StringAttr>(key);
  return (value ? value.getValue() : fallback).str();
}

int64_t numberSetting(DictionaryAttr settings, StringRef key, int64_t fallback) {
  auto value = settings.getAs<IntegerAttr>(key);
  return value ? int64_t(value.getValue().getZExtValue()) : fallback;
}

} // namespace tw::kernel
