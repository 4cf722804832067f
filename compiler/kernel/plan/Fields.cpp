#include "compiler/kernel/plan/Fields.h"

#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {

Fields::Fields(DictionaryAttr attribute) {
  for (NamedAttribute entry : attribute ? attribute.getValue() : ArrayRef<NamedAttribute>()) {
    if (auto value = dyn_cast<IntegerAttr>(entry.getValue()))
      set(entry.getName(), value.getValue().getSExtValue());
    else if (auto text = dyn_cast<StringAttr>(entry.getValue()))
      set(entry.getName(), Twine(text.getValue()));
  }
}

DictionaryAttr Fields::toAttribute(MLIRContext *context) const {
  Builder builder(context);
  NamedAttrList entries;
  for (const auto &[name, value] : numbers)
    entries.set(name, builder.getI64IntegerAttr(value));
  for (const auto &[name, value] : words)
    entries.set(name, builder.getStringAttr(value));
  return entries.getDictionary(context);
}

Fields &Fields::set(StringRef name, int64_t value) {
  numbers[name.str()] = value;
  return *this;
}

Fields &Fields::set(StringRef name, const Twine &value) {
  words[name.str()] = value.str();
  return *this;
}

std::optional<int64_t> Fields::number(StringRef name) const {
  auto found = numbers.find(name);
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

std::optional<StringRef> Fields::word(StringRef name) const {
  auto found = words.find(name);
  return found == words.end() ? std::nullopt : std::optional<StringRef>(found->second);
}

Fields &Fields::update(const Fields &other) {
  for (const auto &[name, value] : other.numbers)
    set(name, value);
  for (const auto &[name, value] : other.words)
    set(name, value);
  return *this;
}

Fields &Fields::nest(StringRef name, const Fields &inner) {
  for (const auto &[innerName, value] : inner.numbers)
    set(name.str() + "." + innerName, value);
  for (const auto &[innerName, value] : inner.words)
    set(name.str() + "." + innerName, value);
  return *this;
}

Fields Fields::nested(StringRef name) const {
  Fields inner;
  std::string prefix = name.str() + ".";
  auto take = [&](const auto &entries) {
    for (auto entry = entries.lower_bound(prefix);
         entry != entries.end() && entry->first.starts_with(prefix); ++entry)
      inner.set(StringRef(entry->first).drop_front(prefix.size()), entry->second);
  };
  take(numbers);
  take(words);
  return inner;
}

std::string Fields::describe(StringRef separator) const {
  SmallVector<std::string> parts;
  auto add = [&](const auto &entries) {
    for (const auto &[name, value] : entries)
      if (!StringRef(name).contains('.'))
        parts.push_back(llvm::formatv("{0}={1}", name, value));
  };
  add(numbers);
  add(words);
  return llvm::join(parts, separator);
}

std::string Fields::elementName(StringRef name, size_t position) {
  return name.str() + "." + std::to_string(position);
}

bool Fields::contains(StringRef name) const {
  return number(name) || word(name) || !nested(name).empty();
}

size_t Fields::positionOfWord(StringRef name, ArrayRef<StringLiteral> known) const {
  const auto *found = llvm::find(known, *word(name));
  if (found == known.end())
    throw Error("", llvm::formatv("a plan's {0} is one of {1}; not '{2}'", name,
                                  llvm::join(known, ", "), *word(name)));
  return found - known.begin();
}

} // namespace tw::kernel
