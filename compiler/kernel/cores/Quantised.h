// A matmul's operand that is stored in 8 bits or fewer. However a program spells it, its value is
//
//   (storage - zeroPoint) * blockScale * outerScale
//
// and the schemes differ only in which parts they have, and in the loops that those vary with:
//
//   fp8, a scale for each tensor or row     outerScale
//   MXFP4, MXFP8                            blockScale, an E8M0 for each 32 elements of K
//   fp8 in tiles of 128 x 128               blockScale, with a block of 128
//   int4 in groups                          zeroPoint and blockScale, with the group as the block
//
// Each part is an expression, so layouts and padding are in its loads, as for any operand.
// Roundings to 16 bits between the parts are dropped, as docs/reference/numerics.md allows.
#pragma once

#include "compiler/kernel/cores/Contraction.h"

namespace tw::kernel {

/// The E8M0 that stands for 1.
inline constexpr int64_t unitExponent = 127;

struct Quantised {
  /// An element's bits, as an integer.
  Expr storage;
  /// What they are: a small float, or an integer type that is signed or unsigned.
  mlir::Type format;
  /// These are f32, or null where there is none. Of the scales, only the first varies along K.
  Expr zeroPoint = nullptr, blockScale = nullptr, outerScale = nullptr;
  /// Aligned runs of this many elements of K share a `blockScale`. A power of two, at most 128.
  int64_t block = 1;

  bool isFloat() const { return llvm::isa<mlir::FloatType>(format); }
  /// The value as an f32, but for `outerScale`.
  Expr inner(Pool &pool) const;
  /// The byte of a `blockScale` that is an E8M0, or null.
  Expr blockExponent(Pool &pool) const;
};

/// `k` are the loops of the sum, slowest first.
std::optional<Quantised> matchQuantised(Pool &pool, Expr operand, llvm::ArrayRef<Loop> k);

/// Whether the sum is in f32, and some operand is made from a small float.
bool hasSmallFloats(const Contraction &contraction);

/// Orders the loops of K so that blocks, and the two elements of a byte, are neighbours.
void orderForBlocks(Pool &pool, Contraction &contraction);

/// Applies each operand's `outerScale` to the sum in its place, and updates `contraction`.
void factorOutScales(Kernel &kernel, Pool &pool, Contraction &contraction);

/// Gives both operands the type `half` and updates `contraction`, unless that would round them.
bool widenTo16Bits(Kernel &kernel, Pool &pool, Contraction &contraction, mlir::Type half);

/// The bytes of a `storage` of 4 bits, the earlier element in the low half. `bytes` takes the place
/// of `k`, and has half as many steps.
Expr packedPairs(Pool &pool, Expr storage, llvm::ArrayRef<Loop> k, const Loop &bytes);

} // namespace tw::kernel
