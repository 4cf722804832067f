// Making a module that needs no parameter file.
#pragma once

#include "format/Module.h"

namespace tw::runtime {

/// Turns each parameter of `module` into a constant, with the bytes that the file at `path` holds.
void embedParameters(format::ModuleT &module, const std::string &path);

} // namespace tw::runtime
