#include "compiler/kernel/plan/Plan.h"

#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// In the IR the struct's own fields are a dictionary inside the plan's.
constexpr StringLiteral choicesName = "choices";

} // namespace

Plan::Plan(DictionaryAttr attribute) : Plan(Fields(attribute).as<Plan>()) {
  if (attribute)
    text = Fields(attribute.getAs<DictionaryAttr>(choicesName));
}

DictionaryAttr Plan::toAttribute(MLIRContext *context) const {
  Plan common = *this;
  common.text = {};
  NamedAttrList entries(Fields::of(common).toAttribute(context));
  if (!text.empty())
    entries.set(choicesName, text.toAttribute(context));
  return entries.getDictionary(context);
}

void Plan::refuseKind() const {
  throw Error("", "the target has no plans of the kind '" + kindName + "'");
}

Fields Plan::choices() const {
  Fields all = text;
  if (split > 1)
    all.set("split", split);
  if (isRelayout)
    all.set("relayout", 1);
  if (!key.empty())
    all.set("key", key);
  if (!role.empty())
    all.set("role", role);
  return all;
}

Plan Plan::inPlaceOf(const Plan &outer) const {
  Plan plan = *this;
  plan.role = outer.role;
  plan.key = outer.key;
  plan.split = outer.split;
  plan.isRelayout = outer.isRelayout;
  return plan;
}

} // namespace tw::kernel
