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
  NamedAttrList entries(Fields::of(*this).toAttribute(context));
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

// TRANSITIONAL
Plan &Plan::set(StringRef name, int64_t value) {
  if (name == "split")
    split = value;
  else if (name == "relayout")
    isRelayout = value;
  else
    text.set(name, value);
  return *this;
}
Plan &Plan::set(StringRef name, const Twine &value) {
  if (name == "key")
    key = value.str();
  else if (name == "instruction")
    instruction = value.str();
  else if (name == "reason")
    reason = value.str();
  else
    text.set(name, value);
  return *this;
}
int64_t Plan::number(StringRef name) const { return choices().number(name).value(); }
std::string Plan::word(StringRef name) const {
  return Fields::of(*this).update(text).word(name).value().str();
}
bool Plan::has(StringRef name) const {
  Fields all = Fields::of(*this).update(text);
  return all.number(name) || all.word(name);
}
Plan &Plan::include(StringRef prefix, const Plan &other) {
  text.nest(prefix.drop_back(), Fields::of(other).nest(choicesName, other.text));
  return *this;
}
Plan Plan::part(StringRef prefix) const {
  Fields inner = text.nested(prefix.drop_back());
  Plan plan = inner.as<Plan>();
  plan.text = inner.nested(choicesName);
  return plan;
}

} // namespace tw::kernel
