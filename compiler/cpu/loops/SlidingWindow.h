// Sums over a small window, as in pooling and depthwise convolutions.
#pragma once

#include "compiler/codegen/Lanes.h"
#include "compiler/cpu/Cpu.h"

namespace tw::cpu {

/// Whether the reduction is as short as a filter's taps. Written out, its tests for padding are
/// made once for a whole step.
bool isWindowSum(kernel::Expr expr);
kernel::Exprs unrollWindows(llvm::ArrayRef<kernel::Expr> stores, kernel::Pool &pool,
                            const Cpu &cpu);

/// Where lanes lie along `channels`: the loop that the window slides along, and how many of its
/// positions a step should take, so that they share their loads.
std::optional<codegen::Lanes::Part> slidingPart(const kernel::Kernel &kernel,
                                                const kernel::Loop &channels);
/// One step of those two loops, which are the parts of `lanes`.
void emitSlidingStep(codegen::Evaluator &e, const kernel::Kernel &kernel,
                     const codegen::Lanes &lanes, const kernel::Rewriter &position);

} // namespace tw::cpu
