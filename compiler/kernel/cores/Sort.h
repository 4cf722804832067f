// How sorts that are too large for one thread or workgroup become smaller ones, on any target.
// Order.h has the kernel's form.
//
// Each function returns the kernels to run first, and changes `kernel` to finish their work. Their
// number is bounded, so a dynamic size needs no loop on the host. No result depends on timing.
#pragma once

#include "compiler/kernel/cores/Order.h"

namespace tw::kernel {

/// The iteration of `loops` that comes at `position` when they are sorted by the signed integer
/// `key`. Equal keys keep their order.
Expr sortedPlace(Pool &pool, const Loops &loops, Expr key, const Index &position);
inline Expr sortKey(const Order &order) { return order.node->operands[0]; }

/// The narrowest of i32 and i64 that is sure to hold the places in a row, and their sums.
mlir::Type placeType(Pool &pool, const Order &order);

/// A merge sort. Its first kernel sorts runs of at most `run` keys, and is the only one that holds
/// a Sort; with runs of 1, none does, which makes this the plain plan. Then come at most `passes`
/// merges, and `kernel` is left with only its stores.
std::vector<Kernel> sortByMerging(Kernel &kernel, Pool &pool, int64_t run, int64_t passes);

/// For a top-k whose k is static and much less than a row: a power of two for selectByGroups.
std::optional<int64_t> groupSizeFor(const Order &order);

/// A top-k that reads most keys only once, in an ordinary reduction. The k least keys lie in the k
/// groups whose own least keys are least, so only those groups need sorting. With k = 2:
///
///   keys    7 3 9 | 8 6 5 | 4 1 2 | 9 9 7
///   minima    3       5       1       7       groups 2 and 0 are the best
///   sorted  7 3 9           4 1 2             1 and 2 come first
///
/// The kernels are the reduction, a top-k of the minima, and a sort of the chosen groups by their
/// numbers, which keeps equal keys in order. `kernel` becomes a top-k of those groups' keys.
std::vector<Kernel> selectByGroups(Kernel &kernel, Pool &pool, int64_t groupSize);

} // namespace tw::kernel
