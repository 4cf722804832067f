// Which factor of a matmul is the left one, and in which order K is walked.
//
// A microkernel reads its left operand where it lies, an element at a time, and needs the right one
// packed into vectors. Either factor can take either side, if the result is written transposed, so
// the one that is dearer to pack goes left.
#pragma once

#include "compiler/cpu/Cpu.h"

namespace tw::cpu {

/// Terms that are worth the fetching of their row pointers.
inline constexpr int64_t longRun = 16;
/// Smaller matrices stay in the cache, where packing them is cheap.
inline constexpr double largeMatrixElements = 1 << 18;

/// A convolution's input that slides along the result's rows could only be gathered. It becomes the
/// left factor, unless packing the other one costs more still.
void putImageLeft(kernel::Contraction &matmul, kernel::Expr store, kernel::Pool &pool);

/// Makes a large matrix that is contiguous along K, as a linear layer's weight is, the left factor,
/// if transposing the activations and the result costs less than packing it. Returns whether it
/// did.
bool putMatrixLeft(kernel::Contraction &matmul, kernel::Pool &pool, const Cpu &cpu);

/// Whether the factor is a weight of such a size that a second copy of it would matter. Its form in
/// memory must not depend on the number of rows, so that modules for other shapes can share it.
bool isLargeWeight(kernel::Expr factor, double elements, kernel::Pool &pool);

/// An image with its channels last wants K as [tap, channel], and a filter as PyTorch keeps it is
/// [channel, tap]. Cutting K into [block of channels, tap, channel] suits both: the image is still
/// read in runs of channels, and a whole block is one piece of each of the filter's rows.
///
/// `k` must end with the channels. Returns the channels in a block, or nothing if the filter lies
/// otherwise or no block of about `terms` terms divides them.
std::optional<int64_t> blockChannels(kernel::Loops &k, kernel::Expr &image, kernel::Expr &filter,
                                     int64_t terms, kernel::Pool &pool);

} // namespace tw::cpu
