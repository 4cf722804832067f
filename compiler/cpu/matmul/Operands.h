// How the factors of a matmul are stored, and how they get there.
#pragma once

#include "compiler/cpu/matmul/Microkernels.h"
#include "compiler/kernel/cores/Nibbles.h"

namespace tw::cpu {

/// The factors in the types that a microkernel, or else generated code, takes.
struct Operands {
  /// Null for generated code.
  const Kind *kind = nullptr;
  kernel::Expr lhs, rhs;
  /// The left factor is signed and has had 128 added, for an instruction that wants it unsigned.
  bool isBiased = false;
};
/// `mayFlush` allows an instruction that flushes denormals, if the emitter can look at the values.
Operands chooseOperands(const kernel::Contraction &matmul, kernel::Pool &pool, const Cpu &cpu,
                        bool mayFlush);

/// Whether the factor is known when the module is loaded.
bool isWeights(kernel::Expr factor, kernel::Pool &pool);
/// Whether the factor reads each element many times, as a convolution reads its image.
bool isConvolutionInput(kernel::Expr factor);

/// How many consecutive terms of K a plain load holds side by side and under one guard.
kernel::Index runOf(kernel::Expr factor, llvm::ArrayRef<kernel::Loop> k);

/// Stores the image that `input`, the left factor, slides over: once, with its padding, and
/// channels last. Makes `input` a load from there, and orders the matmul's K loops to suit. Nothing
/// if the factor is not of that form.
std::optional<kernel::Kernel> storeImage(kernel::Expr &input, kernel::Contraction &matmul,
                                         kernel::Pool &pool);

/// Stores a factor as [batch][panel][step][tile][k0], padded with zeros, and makes it a load from
/// there.
kernel::Kernel packFirst(kernel::Expr &factor, kernel::Pool &pool, const kernel::Gemm &gemm,
                         const kernel::Loop &side, int64_t tile, int64_t k0);

/// Plans a kernel that prepares an operand, and appends it.
void addHelper(std::vector<kernel::Kernel> &kernels, kernel::Kernel helper,
               const kernel::Kernel &matmul, llvm::StringRef role, kernel::Pool &pool,
               const Cpu &cpu);

} // namespace tw::cpu
