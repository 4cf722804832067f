// A kernel: an iteration space, and the stores that happen at each of its points.
#pragma once

#include "compiler/kernel/Dialect.h"
#include "compiler/kernel/Expr.h"

namespace tw::kernel {

struct Output {
  BufferId buffer;
  mlir::Type element;
  Shape shape;
  /// The buffer whose contents the output starts with. Outputs that have one come first.
  std::optional<BufferId> initial;
};

/// A planner's choices as named numbers and words, which travel with the kernel in the IR.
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

struct Kernel {
  /// Independent iterations, except for the last `ordered` loops.
  Loops loops;
  unsigned ordered = 0;
  llvm::SmallVector<Output, 1> outputs;
  /// At each point every value is computed before the first store happens.
  Exprs stores;
  /// The user's ops that went into it, the one that it is built around first.
  llvm::SmallVector<mlir::Location> origins;
  Plan plan;

  mlir::Location location() const;
  /// The buffers that it loads and does not write, in order of first use.
  llvm::SmallVector<BufferId> inputs() const;
  /// A kernel that gives every element of a new `buffer` the value at its point of `loops`.
  static Kernel filling(Pool &pool, BufferId buffer, Loops loops, Expr value);
};

/// Reads `op`. Buffers and symbols get the pool's numbers for the op's operands and results, and
/// symbols that are constants are folded.
Kernel readKernel(RunOp op, Pool &pool);
/// Reads `op` with its inputs, outputs and symbols numbered from 0 in that order, so that kernels
/// which differ only in their operands are equal.
Kernel readAnonymousKernel(RunOp op, Pool &pool);
/// Writes the kernel, and makes the op's results the pool's values for its outputs.
RunOp writeKernel(const Kernel &kernel, Pool &pool, mlir::OpBuilder &builder);

} // namespace tw::kernel
