// Weights that stay outside the module.
#pragma once

#include "runtime/core/Allocator.h"
#include "runtime/core/Tensor.h"
#include "runtime/io/ParameterTypes.h"

#include <functional>
#include <map>

namespace tw::runtime {

/// One named entry of a parameter file.
struct StoredParameter {
  std::string file;
  uint64_t bytes = 0;
  /// The bytes, in the mapped file, for copyFromFile; null for a splat.
  std::shared_ptr<const void> data;
  /// For a splat, the bytes that repeat.
  std::string pattern;
  StatedType stated;
  /// Makes the bytes, in place of `data`, of an entry that the file holds in another form.
  std::function<void(std::span<std::byte>)> fill;
  /// These serve a program that declares their element type.
  std::vector<StoredParameter> otherForms;
  /// Why it cannot be read, if it cannot.
  std::string refusal;
};

class Parameters {
public:
  /// Opens a file of any format. A later file's entries replace an earlier one's.
  void addFile(const std::string &scope, const std::string &path);
  /// Makes up, from the seed and its name, every parameter that no file holds.
  void drawMissing(uint64_t seed) { randomSeed = seed; }

  /// Gives a constant's bytes, already on the device, in place of any file's. A program that has
  /// been loaded no longer reads them.
  void lend(const format::ConstantT &constant, Buffer buffer);
  /// Null if it was not lent.
  const Buffer *findLent(const format::ConstantT &constant) const;

  /// Throws tw::Error, naming the parameter, if it is missing or has another size, type or shape.
  void check(const format::ConstantT &constant) const { (void)entryFor(constant); }
  /// Checks it, and makes a copy that no change to its file reaches.
  Tensor get(const format::ConstantT &constant) const;

  /// Called by each `get`, for those who show progress.
  std::function<void()> beforeRead;
  /// What to do about a missing parameter, for those who have no command line.
  std::string advice;

private:
  /// Null if it is to be made up.
  const StoredParameter *entryFor(const format::ConstantT &constant) const;

  /// By scope and key. A file given without a scope serves every scope.
  std::map<std::pair<std::string, std::string>, StoredParameter> entries;
  std::map<std::pair<std::string, std::string>, Buffer> lent;
  std::optional<uint64_t> randomSeed;
};

} // namespace tw::runtime
