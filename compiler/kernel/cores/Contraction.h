// A contraction as a kernel's core. Matmuls, einsums and convolutions are all this one form, and
// differ only in the indices of their loads:
//
//   accumulator[batch, m, n] = sum over k of lhs[batch, m, k] * rhs[batch, k, n]
//
// The operands are any expressions, and the kernel's stores are the epilogue. A matmul may have
// siblings, which Siblings.h describes.
#pragma once

#include "compiler/kernel/cores/Reductions.h"
#include "compiler/kernel/expr/Casts.h"

namespace tw::kernel {

/// A right operand, and the sum of its products with the left one.
struct Product {
  Expr accumulator, rhs;
};
using Products = llvm::SmallVector<Product, 2>;

/// `n` is the side along which the output is contiguous, and only `m` may be empty.
struct Contraction {
  Expr accumulator, lhs, rhs;
  Loops batch, m, n, k;
  Products siblings = {};

  bool isMatmul() const { return !m.empty(); }
  /// Its own, and then its siblings.
  Products products() const;
  double multiplyAdds() const;
};
/// Only for a kernel with a single accumulator.
std::optional<Contraction> matchContraction(const Kernel &kernel);
/// Only for a matmul with siblings.
std::optional<Contraction> matchSiblings(const Kernel &kernel);
std::optional<Contraction> matchContractionOrSiblings(const Kernel &kernel);
/// Whether the Reduce has two operands that are each reused, so that tiling it pays.
bool isMatmulReduction(Expr reduce);

/// A contraction with one loop of each kind, any of which may have extent 1.
struct Gemm {
  Expr accumulator, lhs, rhs;
  Loop batch, m, n, k;
  Products siblings = {};

  Products products() const;
  int64_t productCount() const { return 1 + std::ssize(siblings); }
};
/// Makes one loop of each of the contraction's four groups.
Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &contraction);
/// The parts of a kernel that toGemm has rewritten.
Gemm gemmOf(const Kernel &kernel);
/// Gives the matmul other operands. Its siblings get the new left one too.
Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs);

/// Takes the zero points out of a matmul of bytes, and reads an unsigned byte as a signed one plus
/// 128, which leaves a matmul of signed bytes. Returns the kernels that sum the operands for the
/// correction; none if the matmul is small, of another form, or of signed bytes already.
std::vector<Kernel> removeZeroPoints(Kernel &kernel, Pool &pool, const Contraction &contraction);

} // namespace tw::kernel
