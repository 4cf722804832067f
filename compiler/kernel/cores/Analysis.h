// The forms that fusion and the planners recognise in a kernel.
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::kernel {

/// What planners take a size to be when it is known only at run time.
inline constexpr int64_t assumedExtent = 1024;
/// The product of the extents, with that assumption.
double estimate(llvm::ArrayRef<Loop> loops);

/// A kernel's reductions run once for each row. The remaining loops, the columns, use the results.
struct Rows {
  /// The Reduce and Fold nodes that lie in no other's loops, in the order they are needed.
  Exprs reductions;
  Loops rows, columns;
  /// Whether there is a Fold, whose order of evaluation is fixed.
  bool hasFold = false;
  /// Whether there is a Fold whose trip count depends on data.
  bool hasWhile = false;
  /// Whether some loop node runs again for each iteration of another.
  bool hasNested = false;
};
Rows rowsOf(const Kernel &kernel);
/// The loops that threads share out, and those that run in order inside each of their steps.
std::pair<Loops, Loops> divideLoops(const Kernel &kernel);
/// The kernel's loop of that number. A kernel leaves out its loops of extent 1.
Loop loopNumbered(const Kernel &kernel, unsigned id);

/// One sum of products: out[batch, m, n] uses sum over k of lhs[batch, m, k] * rhs[batch, k, n].
/// `n` is the side along which the output is contiguous, and only `m` may be empty.
struct Contraction {
  Expr sum, lhs, rhs;
  Loops batch, m, n, k;
  bool isMatmul() const { return !m.empty(); }
  double multiplyAdds() const { return estimate(batch) * estimate(m) * estimate(n) * estimate(k); }
};
std::optional<Contraction> matchContraction(const Kernel &kernel);
/// Whether the Reduce has two factors that are each reused, so that tiling it pays.
bool isMatmulReduction(Expr reduce);

/// A contraction with one loop of each kind, any of which may have extent 1.
struct Gemm {
  Expr sum, lhs, rhs;
  Loop batch, m, n, k;
};
/// The parts of a kernel that toGemm (Transforms.h) has rewritten.
Gemm gemmOf(const Kernel &kernel);

/// A factor before it was widened.
struct Narrow {
  Expr value;
  bool isUnsigned;
};
Narrow narrowed(Expr value);

/// A factor with the same value in a type of `bits` bits, which must be able to hold it.
Expr narrowedTo(Pool &pool, Expr factor, int64_t bits);

/// The loads that `roots` need.
Exprs loadsOf(llvm::ArrayRef<Expr> roots);
/// Whether a step of the loop moves the access to the next element.
bool isContiguous(Expr access, const Loop &loop);
/// The loop along which the accesses are most contiguous; the last of equals.
const Loop &densestLoop(llvm::ArrayRef<Loop> loops, llvm::ArrayRef<Expr> accesses);
/// The load that reads the most elements over `loops`.
Expr largestLoad(llvm::ArrayRef<Expr> loads, llvm::ArrayRef<Loop> loops);
/// The row loop that lanes should lie along, each reducing a row of its own. Nothing if there is
/// none, or if the reductions read better along their own loops and may be reordered.
std::optional<Loop> loopAcrossRows(const Kernel &kernel, const Rows &rows);
/// Whether iterations that differ in a loop that the access uses reach different elements.
bool visitsOnce(Expr access);
/// A rough count of the instructions for one evaluation, with loop bodies counted once.
int64_t costOf(llvm::ArrayRef<Expr> roots);

/// Those of `loops` that are in `set`.
Loops filter(llvm::ArrayRef<Loop> loops, LoopSet set);

} // namespace tw::kernel
