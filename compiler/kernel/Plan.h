// A planner's choices as named numbers and words, which travel with the kernel in the IR.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"

#include <map>
#include <string>

namespace tw::kernel {

class Plan {
public:
  Plan() = default;
  explicit Plan(mlir::DictionaryAttr attribute);
  /// `path` names the emitter, and `reason` tells the user why it was chosen.
  Plan(llvm::StringRef path, const llvm::Twine &reason);

  Plan &set(llvm::StringRef key, int64_t value);
  Plan &set(llvm::StringRef key, const llvm::Twine &value);
  /// These throw std::invalid_argument if the entry is missing.
  int64_t number(llvm::StringRef key) const;
  const std::string &word(llvm::StringRef key) const;
  bool has(llvm::StringRef key) const;

  /// A plan may hold another, whose keys then start with a prefix that ends in a dot.
  Plan &include(llvm::StringRef prefix, const Plan &other);
  Plan part(llvm::StringRef prefix) const;

  const std::string &path() const { return word("path"); }
  bool empty() const { return words.empty(); }
  mlir::DictionaryAttr toAttribute(mlir::MLIRContext *context) const;
  /// `key=value` for each choice.
  std::string describe() const;

private:
  std::map<std::string, int64_t, std::less<>> numbers;
  std::map<std::string, std::string, std::less<>> words;
};

} // namespace tw::kernel
