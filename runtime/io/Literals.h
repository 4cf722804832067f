// Types and values as they are typed on a command line. All throw tw::Error without a place.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

/// `2x3xf32`, `?x4xsi8`, `ui16`.
Type parseShape(std::string_view text);

/// Row-major elements, among any spaces, commas and brackets. None means zeros, and one fills the
/// tensor.
Tensor parseElements(const Type &type, std::string_view text);

/// Whether an integer element takes the value. Those not marked unsigned take both readings.
bool holdsInteger(const Type &type, bool negative, uint64_t magnitude);

} // namespace tw::runtime
