// From tensor ops to kernels and the host program that launches them.
#pragma once

#include "compiler/ir/Pass.h"
#include "format/Module.h"

namespace tw::graph {

extern const PassInfo formKernels;
extern const PassInfo simplifyChecks;
extern const PassInfo updateThroughViews;
extern const PassInfo fuseKernels;
extern const PassInfo chooseLayouts;
extern const PassInfo mergeMatmuls;
extern const PassInfo fuseAttention;
extern const PassInfo hoistEpilogues;
extern const PassInfo batchKernels;
extern const PassInfo mergeChecks;
extern const PassInfo reuseBuffers;
extern const PassInfo planKernels;
extern const PassInfo hoistWeights;
extern const PassInfo emitKernels;
extern const PassInfo allocateBuffers;

/// Writes the functions, constants, globals and places of `module`. A launch's kernel index is the
/// position of its name in `kernels`. Throws a Refusal for an op that the host cannot run.
void writeHostProgram(mlir::ModuleOp module, llvm::ArrayRef<mlir::StringAttr> kernels,
                      format::ModuleT &result);

/// Merges equal host computations and erases what is unused.
void tidyHostProgram(mlir::ModuleOp module);

} // namespace tw::graph
