#include "runtime/core/Parameters.h"

#include "runtime/io/ParameterFiles.h"
#include "runtime/measure/Random.h"
#include "support/Error.h"
#include "support/Text.h"

#include <cstring>

namespace tw::runtime {
namespace {

Tensor repeated(const Type &type, std::string_view pattern) {
  Tensor tensor(type);
  std::span<std::byte> bytes = tensor.mutableBytes();
  if (bytes.empty() || pattern.find_first_not_of('\0') == std::string_view::npos)
    return tensor;
  std::memcpy(bytes.data(), pattern.data(), pattern.size());
  for (size_t done = pattern.size(); done < bytes.size(); done *= 2)
    std::memcpy(bytes.data() + done, bytes.data(), std::min(done, bytes.size() - done));
  return tensor;
}

std::string nameOf(const format::ConstantT &constant) {
  return "the parameter \"" + constant.scope + "\"::\"" + constant.key + "\"";
}

const StoredParameter &formFor(const StoredParameter *entry, Element wanted) {
  for (const StoredParameter &form : entry->otherForms)
    if (form.stated.element == format::elementName(wanted))
      return form;
  return *entry;
}

} // namespace

void Parameters::addFile(const std::string &scope, const std::string &path) {
  for (auto &[key, entry] : readParameterFile(path))
    entries[{scope, key}] = std::move(entry);
}

void Parameters::lend(const format::ConstantT &constant, Buffer buffer) {
  lent[{constant.scope, constant.key}] = std::move(buffer);
}

const Buffer *Parameters::findLent(const format::ConstantT &constant) const {
  auto found = lent.find({constant.scope, constant.key});
  return found == lent.end() ? nullptr : &found->second;
}

Tensor Parameters::get(const format::ConstantT &constant) const {
  if (beforeRead)
    beforeRead();
  const StoredParameter *entry = entryFor(constant);
  if (!entry)
    return randomParameter(*constant.type, randomSeed.value_or(0), constant.key);
  bool isSplat = !entry->pattern.empty();
  Tensor tensor = isSplat ? repeated(*constant.type, entry->pattern) : Tensor(*constant.type);
  if (entry->fill)
    entry->fill(tensor.mutableBytes());
  else if (!isSplat)
    copyFromFile(entry->data, tensor.mutableBytes());
  checkBooleans(tensor, entry->file, nameOf(constant));
  return tensor;
}

const StoredParameter *Parameters::entryFor(const format::ConstantT &constant) const {
  const Type &type = *constant.type;
  std::string name = nameOf(constant);
  auto found = entries.find({constant.scope, constant.key});
  if (found == entries.end())
    found = entries.find({"", constant.key});
  if (found == entries.end()) {
    if (randomSeed)
      return nullptr;
    for (const auto &[other, entry] : entries)
      if (other.second == constant.key)
        throw Error(entry.file,
                    name + " is missing: this file was given the scope \"" + other.first + "\"");
    if (!advice.empty())
      throw Error("", name + " is missing; " + advice);
    throw Error("", name + " is missing; give its file with --parameters=" +
                        (constant.scope.empty() ? "" : constant.scope + "=") +
                        "FILE, or use --parameters=random");
  }

  const StoredParameter &entry = formFor(&found->second, type.element);
  if (!entry.refusal.empty())
    throw Error(entry.file, name + " " + entry.refusal);
  uint64_t bytes = format::byteCount(type).value_or(0);
  if (entry.bytes != bytes)
    throw Error(entry.file, name + " has " + counted(entry.bytes, "byte") + ", but a " +
                                format::typeText(type) + " needs " + std::to_string(bytes));
  checkStatedType(entry.stated, constant, entry.file, name);
  return &entry;
}

} // namespace tw::runtime
