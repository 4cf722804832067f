#include "runtime/Parameters.h"

#include "runtime/Random.h"
#include "runtime/io/ParameterFiles.h"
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

std::vector<int64_t> withoutOnes(std::vector<int64_t> dims) {
  std::erase(dims, 1);
  return dims;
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
  if (!entry->pattern.empty())
    return repeated(*constant.type, entry->pattern);
  Tensor tensor(*constant.type);
  copyFromFile(entry->data, tensor.mutableBytes());
  return tensor;
}

const StoredParameter *Parameters::entryFor(const format::ConstantT &constant) const {
  const Type &type = *constant.type;
  std::string name = "the parameter \"" + constant.scope + "\"::\"" + constant.key + "\"";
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

  const StoredParameter &entry = found->second;
  uint64_t bytes = format::byteCount(type).value_or(0);
  if (entry.bytes != bytes)
    throw Error(entry.file, name + " has " + counted(entry.bytes, "byte") + ", but a " +
                                format::typeText(type) + " needs " + std::to_string(bytes));
  // Integers are often stored as other integers: i4 as bytes, say.
  if (entry.element && *entry.element != type.element &&
      (format::isFloat(*entry.element) || format::isFloat(type.element)))
    throw Error(entry.file, name + " holds " + std::string(format::elementName(*entry.element)) +
                                ", but the program wants a " + format::typeText(type));
  // A transposed matrix has the right size. Under another rank, the bytes are taken as reshaped.
  if (entry.element == type.element && entry.dims.size() == type.dims.size() &&
      withoutOnes(entry.dims) != withoutOnes(type.dims))
    throw Error(entry.file, name + " is a " +
                                format::typeText(format::tensorType(type.element, entry.dims)) +
                                ", but the program wants a " + format::typeText(type));
  return &entry;
}

} // namespace tw::runtime
