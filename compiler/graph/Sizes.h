// Symbolic sizes on the host: computing them, and checking at run time what cannot be proved.
#pragma once

#include "compiler/kernel/Expr.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <map>

namespace tw::graph {

/// Host ops that compute `index`, which has only symbols. Overflow is an error at run time.
mlir::Value materialize(const kernel::Index &index, mlir::ImplicitLocOpBuilder &b,
                        llvm::function_ref<mlir::Value(unsigned)> symbolValue);

/// What is known about sizes at the builder's position. Copy it for a nested block.
class Sizes {
public:
  Sizes(kernel::Pool &pool, mlir::ImplicitLocOpBuilder &b) : pool(&pool), b(&b) {}

  mlir::Value valueOf(const kernel::Index &index) const;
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

private:
  void require(bool equal, const kernel::Index &a, const kernel::Index &other,
               const llvm::Twine &message, const kernel::Index &when);

  kernel::Pool *pool;
  mlir::ImplicitLocOpBuilder *b;
  std::map<unsigned, kernel::Index> equals;
};

} // namespace tw::graph
