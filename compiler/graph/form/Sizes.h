// Symbolic sizes on the host: computing them, and checking at run time what cannot be proved.
#pragma once

#include "compiler/kernel/expr/Expr.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <map>

namespace tw::graph {

/// A size that overflows is an error at run time, while the user's own integers wrap.
enum class Overflow : uint8_t { Fails, Wraps };

/// Host ops that compute `index`, which has only symbols.
mlir::Value materialize(const kernel::Index &index, mlir::ImplicitLocOpBuilder &b,
                        llvm::function_ref<mlir::Value(unsigned)> symbolValue,
                        Overflow overflow = Overflow::Fails);

/// What is known about sizes at the builder's position. Copy it for a nested block.
class Sizes {
public:
  Sizes(kernel::Pool &pool, mlir::ImplicitLocOpBuilder &b) : pool(&pool), b(&b) {}

  mlir::Value valueOf(const kernel::Index &index, Overflow overflow = Overflow::Fails) const;
  /// `index` with each symbol replaced by what it was required to equal.
  kernel::Index resolve(const kernel::Index &index) const;

  /// Each `{}` in a message takes the next of the two sides.
  void requireEqual(kernel::Index a, kernel::Index other, const llvm::Twine &message);
  /// Only checked when `when` is not zero.
  void requireAtMost(kernel::Index a, kernel::Index limit, const llvm::Twine &message,
                     const kernel::Index &when = 1);

  /// The index algebra wraps around, which would defeat the checks above. These refuse numbers,
  /// known at compile time, that could make it: a shape of more than 2^56 elements, and an index
  /// past 2^60.
  void checkElements(llvm::ArrayRef<kernel::Index> shape) const;
  void checkReach(const kernel::Index &index) const;

  /// `counter` is no size but a loop's counter, which stays below `end` if that is known.
  void declareCounter(const kernel::Index &counter, const std::optional<kernel::Index> &end);
  /// Whether 64-bit arithmetic gives each of `indices` its true value. The proof may take sizes to
  /// be at most 2^48, which the host then checks.
  bool proveNoWrap(llvm::ArrayRef<kernel::Index> indices);

private:
  /// The most that |index| can be, if none of the sizes that are added to `assumed` passes 2^48.
  double largest(const kernel::Index &index, kernel::Shape &assumed) const;
  double largest(const kernel::Atom &atom, kernel::Shape &assumed) const;
  void require(bool equal, const kernel::Index &a, const kernel::Index &other,
               const llvm::Twine &message, const kernel::Index &when);

  kernel::Pool *pool;
  mlir::ImplicitLocOpBuilder *b;
  std::map<unsigned, kernel::Index> equals;
  std::map<unsigned, std::optional<kernel::Index>> counterEnds;
};

} // namespace tw::graph
