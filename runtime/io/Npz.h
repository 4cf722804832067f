// NumPy's .npz files, which are zip archives of .npy files.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

bool looksLikeNpz(std::string_view bytes);

/// In the archive's order, compressed or not. Throws tw::Error at `place`.
NamedArrays readNpz(std::string_view bytes, const std::string &place);

std::string npzBytes(const NamedArrays &arrays);

} // namespace tw::runtime
