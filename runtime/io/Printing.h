// Values as text, in the form that IREE's tools print and that inputs are read in.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

/// With enough digits to tell any two elements apart.
std::string elementText(const Tensor &tensor, int64_t index);

/// `2x3xi32=[1 2 3][4 5 6]`. Floats have six digits. Elements past `limit` give way to `...`.
std::string tensorText(const Tensor &tensor, int64_t limit = 1024);

} // namespace tw::runtime
