// NumPy's .npy files.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

bool looksLikeNpy(std::string_view bytes);

/// Takes one array off the front of `bytes`: any header version, byte order and axis order. A
/// two-byte void type, which is how ml_dtypes saves it, is bf16. Throws tw::Error at `place`.
Tensor readNpy(std::string_view &bytes, const std::string &place);

/// Elements of 2 and 4 bits become bytes. bf16 and the small floats are written as void types.
std::string npyBytes(const Tensor &tensor);

} // namespace tw::runtime
