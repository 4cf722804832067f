// Which elements the reference has to compute in order to know some elements of the results.
//
// A tensor's needed elements are a box: a set of indices for each dimension, and every combination
// of them. Rows {0, 7} and columns {3} of a matmul need rows {0, 7} of its left operand and column
// {3} of its right one. Boxes are carried backwards through the ops and only ever grow; an op that
// is not understood needs all of its operands.
#pragma once

#include "verify/reference/Model.h"

namespace tw::verify {

/// Increasing indices, or nothing for all of them.
using Indices = std::optional<std::vector<int64_t>>;
using Box = std::vector<Indices>;

/// For each of Model::observed, its value, unless it took several or has not been seen.
using Observations = std::vector<std::optional<int64_t>>;

struct Demand {
  /// By slot; nothing for one whose elements do not matter.
  std::vector<std::optional<Box>> slots;
  /// By generic, over its loops.
  std::vector<std::optional<Box>> loops;
};

/// `results` has an entry for each of the model's.
Demand findDemand(const Model &model, const Observations &observations,
                  const std::vector<std::optional<Box>> &results);

/// Calls `visit` with the row-major position of each element of `box` in a tensor of `sizes`.
void forEachPosition(const Box &box, llvm::ArrayRef<int64_t> sizes,
                     llvm::function_ref<void(int64_t)> visit);

/// The smallest box that holds the elements at `positions`.
Box enclose(llvm::ArrayRef<int64_t> positions, llvm::ArrayRef<int64_t> sizes);

} // namespace tw::verify
