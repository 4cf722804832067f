// Files of raw elements. They state no type or shape, so what can be checked is their length, and
// that they are not files of some other format.
#pragma once

#include "runtime/core/Tensor.h"

namespace tw::runtime {

/// Takes a tensor off the front of `rest`, which is the unread end of `file`. Throws tw::Error at
/// `path` if too little is left, or if the file is of a known format.
Tensor readRaw(const Type &type, std::string_view file, std::string_view &rest,
               const std::string &path);

/// A tensor that is the whole file.
Tensor readRawFile(const Type &type, const std::string &path);

} // namespace tw::runtime
