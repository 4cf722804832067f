// Weights that stay outside the module.
#pragma once

#include "runtime/Tensor.h"

#include <functional>
#include <map>

namespace tw::runtime {

/// One named entry of a parameter file.
struct StoredParameter {
  std::string file;
  uint64_t bytes = 0;
  /// The bytes, in the mapped file; null for a splat.
  std::shared_ptr<const void> data;
  /// For a splat, the bytes that repeat.
  std::string pattern;
  /// The element type, where the file records one that we have.
  std::optional<Element> element;
};

class Parameters {
public:
  /// Maps an `.irpa` or `.safetensors` file. A later file's entries replace an earlier one's.
  void addFile(const std::string &scope, const std::string &path);
  /// Makes up, from the seed and its name, every parameter that no file holds.
  void drawMissing(uint64_t seed) { randomSeed = seed; }

  /// Throws tw::Error, naming the parameter, if it is missing or has another size.
  Tensor get(const format::ConstantT &constant) const;

  /// Called by each `get`, for those who show progress.
  std::function<void()> beforeRead;

private:
  /// By scope and key. A file given without a scope serves every scope.
  std::map<std::pair<std::string, std::string>, StoredParameter> entries;
  std::optional<uint64_t> randomSeed;
};

} // namespace tw::runtime
