#include "compiler/kernel/plan/Forcing.h"

using namespace mlir;

namespace tw::kernel {
namespace {

constexpr StringLiteral forAllAttrName = "kernel.forced", byKeyAttrName = "kernel.forced_by_key";

void setUnlessEmpty(ModuleOp module, StringRef name, DictionaryAttr entries) {
  if (entries.empty())
    module->removeAttr(name);
  else
    module->setAttr(name, entries);
}

} // namespace

void ForcedChoices::attachTo(ModuleOp module) const {
  MLIRContext *context = module.getContext();
  NamedAttrList keyed;
  for (const auto &[key, choices] : byKey)
    keyed.set(key, choices.toAttribute(context));
  setUnlessEmpty(module, forAllAttrName, forAll.toAttribute(context));
  setUnlessEmpty(module, byKeyAttrName, keyed.getDictionary(context));
}

Fields forcedForAll(ModuleOp module) {
  return Fields(module->getAttrOfType<DictionaryAttr>(forAllAttrName));
}

bool forcesByKey(ModuleOp module) { return module->hasAttr(byKeyAttrName); }

std::optional<Fields> forcedForKey(ModuleOp module, StringRef key) {
  auto keyed = module->getAttrOfType<DictionaryAttr>(byKeyAttrName);
  if (!keyed || !keyed.contains(key))
    return std::nullopt;
  return Fields(keyed.getAs<DictionaryAttr>(key));
}

} // namespace tw::kernel
