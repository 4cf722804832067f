// Whether an entry of a parameter file is what the program takes it for.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

/// What a file says about an entry. An .irpa file may say nothing.
struct StatedType {
  /// As MLIR spells it, with `si` or `ui` for integers. A type that MLIR lacks has the file's name.
  std::string element;
  std::optional<std::vector<int64_t>> dims;
};

/// From the name of a safetensors dtype, or of a PyTorch one.
std::string elementOfDtype(std::string_view dtype);

/// Throws tw::Error at `file` if the constant is declared with another type or shape. `name` says
/// which parameter it is.
void checkStatedType(const StatedType &stated, const format::ConstantT &constant,
                     const std::string &file, const std::string &name);

/// Likewise if `tensor` has i1 elements, and a byte that is neither 0 nor 1.
void checkBooleans(const Tensor &tensor, const std::string &file, const std::string &name);

} // namespace tw::runtime
