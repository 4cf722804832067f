// The kernels of a code object, from its metadata note and their descriptors.
#pragma once

#include "emulator/object/CodeObject.h"

namespace tw::emulator {

/// Appends the kernels that one NT_AMDGPU_METADATA note lists. Throws LoadError.
void readKernels(std::string_view note, CodeObject &object);

} // namespace tw::emulator
