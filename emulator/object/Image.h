// Finds the code object for a chip in what a program hands to HIP: an ELF file, or a clang offload
// bundle, compressed or not.
#pragma once

#include "emulator/object/CodeObject.h"

namespace tw::emulator {

/// Both throw LoadError.
CodeObject loadImage(std::span<const u8> image, const Chip &chip);

/// HIP passes an image without its length. Its headers give that, and memory is read in a way
/// that turns a length beyond the mapped pages into an error.
CodeObject loadImage(const void *image, const Chip &chip);

} // namespace tw::emulator
