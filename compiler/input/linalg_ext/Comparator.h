// From a comparator to the keys that `tw.sort` wants.
//
// A comparator takes two elements of each of its operands: a0, b0, a1, b1 and so on. Most compare
// one function of the a's with the same function of the b's, and perhaps break ties with another:
//
//   f(a) < f(b)  or  (f(a) == f(b)  and  g(a) > g(b))      keys: f ascending, g descending
#pragma once

#include "compiler/input/linalg_ext/Rules.h"

namespace tw::input::linalg_ext {

struct Key {
  /// In the comparator: the key of the a's.
  mlir::Value value;
  bool descending = false, isUnsigned = false, isStrict = true;
};

/// The most significant first, or none if the comparator has another form.
llvm::SmallVector<Key> keysOf(mlir::Block &comparator);

/// Of each element of the `operands`, in a type that sorts as the key compares. With `nanLoses`, a
/// NaN comes after every number.
mlir::Value computeKey(Call &c, const Key &key, const Values &operands, bool nanLoses);

} // namespace tw::input::linalg_ext
