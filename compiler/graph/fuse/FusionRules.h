// Which fusions pay. Fuse.cpp proposes them, and does the work.
#pragma once

#include "compiler/kernel/cores/Reductions.h"

namespace tw::graph {

enum class Stage {
  /// Fills, views, padding and widening casts go into every consumer.
  Views,
  /// A producer goes into its only consumer, which uses each element at one point of its own space.
  SameSpace,
  /// The same, into reductions, broadcasts and slices.
  AnySpace,
  /// A producer that others need too becomes a second output of its first consumer.
  Shared,
};

/// Whether it only moves, widens or pads its elements.
bool isView(const kernel::Kernel &kernel);
/// Whether it stores a narrower type than it loads.
bool narrows(const kernel::Kernel &kernel);
/// Whether keeping the result would take more memory than its inputs, as after a dequantisation.
bool grows(const kernel::Kernel &kernel);
/// Whether the kernel is attention, and every point of its space needs a result of its own.
bool isWholeAttention(const kernel::Kernel &kernel);

/// Asked before a fusion. `rows` are the producer's, and `loads` the consumer's of its outputs.
bool isAllowed(Stage stage, const kernel::Kernel &producer, const kernel::Rows &rows,
               const kernel::Kernel &consumer, llvm::ArrayRef<kernel::Expr> loads);
/// Asked of its outcome: whether that is small enough, and the producer's core still has a plan.
bool isWorthKeeping(Stage stage, const kernel::Kernel &producer, const kernel::Kernel &consumer,
                    const kernel::Kernel &fused);

} // namespace tw::graph
