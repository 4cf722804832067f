#include "compiler/kernel/Plan.h"

#include <stdexcept>

using namespace mlir;

namespace tw::kernel {
namespace {

template <typename Map>
const auto &entryOf(const Map &map, StringRef key) {
  auto found = map.find(key);
  if (found == map.end())
    throw std::invalid_argument("the kernel's plan has no '" + key.str() + "'");
  return found->second;
}

} // namespace

Plan::Plan(DictionaryAttr attribute) {
  for (NamedAttribute entry : attribute ? attribute.getValue() : ArrayRef<NamedAttribute>()) {
    if (auto value = dyn_cast<IntegerAttr>(entry.getValue()))
      set(entry.getName(), value.getValue().getSExtValue());
    else if (auto text = dyn_cast<StringAttr>(entry.getValue()))
      set(entry.getName(), Twine(text.getValue()));
  }
}

Plan::Plan(StringRef path, const Twine &reason) { set("path", Twine(path)).set("reason", reason); }

Plan &Plan::set(StringRef key, int64_t value) {
  numbers[key.str()] = value;
  return *this;
}

Plan &Plan::set(StringRef key, const Twine &value) {
  words[key.str()] = value.str();
  return *this;
}

int64_t Plan::number(StringRef key) const { return entryOf(numbers, key); }
const std::string &Plan::word(StringRef key) const { return entryOf(words, key); }
bool Plan::has(StringRef key) const { return numbers.contains(key) || words.contains(key); }

Plan &Plan::include(StringRef prefix, const Plan &other) {
  for (const auto &[key, value] : other.numbers)
    set(prefix.str() + key, value);
  for (const auto &[key, value] : other.words)
    set(prefix.str() + key, value);
  return *this;
}

Plan Plan::part(StringRef prefix) const {
  Plan inner;
  auto take = [&](const auto &entries) {
    for (const auto &[key, value] : entries)
      if (StringRef rest = key; rest.consume_front(prefix))
        inner.set(rest, value);
  };
  take(numbers);
  take(words);
  return inner;
}

DictionaryAttr Plan::toAttribute(MLIRContext *context) const {
  Builder builder(context);
  NamedAttrList entries;
  for (const auto &[key, value] : numbers)
    entries.set(key, builder.getI64IntegerAttr(value));
  for (const auto &[key, value] : words)
    entries.set(key, builder.getStringAttr(value));
  return entries.getDictionary(context);
}

std::string Plan::describe() const {
  SmallVector<std::string> parts;
  for (const auto &[key, value] : numbers)
    parts.push_back(key + "=" + std::to_string(value));
  for (const auto &[key, value] : words)
    if (key != "path" && key != "reason" && key != "instruction")
      parts.push_back(key + "=" + value);
  llvm::erase_if(parts, [](StringRef part) { return part.split('=').first.contains('.'); });
  return llvm::join(parts, " ");
}

} // namespace tw::kernel
