// lld, in this process. It keeps global state, so every backend goes through this one function.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace tw {

/// Links ELF objects into a shared one. Throws tw::InternalError if they do not link.
std::string linkShared(llvm::ArrayRef<llvm::StringRef> objects);

} // namespace tw
