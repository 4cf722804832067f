// Seeded values that are the same on every machine. An element depends only on the seed, its type
// and its position.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

/// Floats are uniform in [-1, 1]. Integers of up to 8 bits take all their values, i16 and i32 those
/// of i8, and i64 and index, which are mostly positions, 0 to 127. An integer scalar, which is
/// mostly a size or a count, is 1 to 8. Tensors of different `stream`s are independent.
Tensor randomTensor(const Type &type, uint64_t seed, uint64_t stream = 0);

/// A weight that keeps a model's activations in range: a matrix or filter is scaled by its fan-in,
/// a bias is small, and any other vector is near 1.
Tensor randomParameter(const Type &type, uint64_t seed, std::string_view name);

struct RandomOptions {
  uint64_t seed = 0;
  /// For dynamic sizes that nothing else decides. 0 means 64, or less if a tensor would be huge.
  int64_t dynamicSize = 0;
};

/// A full type for each argument. The first arguments take the sizes that `given` has. A dynamic
/// size that the function requires to equal another size, or a number, does so.
std::vector<Type> chooseInputTypes(const format::FunctionT &function, std::span<const Type> given,
                                   int64_t dynamicSize = 0);

/// `given`, followed by a random tensor for each remaining argument. Argument N uses stream N.
std::vector<Tensor> randomInputs(const format::FunctionT &function,
                                 const RandomOptions &options = {}, std::vector<Tensor> given = {});

} // namespace tw::runtime
