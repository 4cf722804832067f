// The C API's descriptions of tensors, to and from the runtime's.
#pragma once

#include "runtime/c/tilewright.h"
#include "runtime/core/Caller.h"
#include "support/Error.h"

namespace tw::c {

/// Throws tw::UsageError, as `WHAT is null`.
template <typename Pointer>
Pointer required(Pointer pointer, const char *what) {
  if (!pointer)
    throw UsageError(std::string(what) + " is null");
  return pointer;
}

/// It points into `type`.
tw_tensor viewOf(const runtime::Type &type, const void *data);

/// Checks the description. Messages call the tensor `ROLE NUMBER`, as in `argument 1`.
runtime::LentTensor lentBy(const tw_tensor &given, const char *role, size_t number);
runtime::LentTensor lentBy(const tw_buffer &given, const char *role, size_t number);

} // namespace tw::c
