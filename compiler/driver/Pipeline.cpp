#include "compiler/driver/Pipeline.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/codegen/Backend.h"
#include "compiler/cpu/Cpu.h"
#include "compiler/driver/SetTarget.h"
#include "compiler/gpu/amd/Amd.h"
#include "compiler/gpu/nvidia/Nvidia.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/input/Input.h"

#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace tw::driver {

std::vector<const PassInfo *> pipeline() {
  // Any accepted source becomes linalg on tensors.
  std::vector<const PassInfo *> passes = input::passes();
  passes.insert(passes.end(),
                {
                    &graph::formKernels,
                    // Before fusion, which a check that reads an op's indices would hold up.
                    &graph::simplifyChecks,
                    // Before fusion, while each view is still a kernel of its own.
                    &graph::updateThroughViews,
                    &graph::fuseKernels,
                    &graph::chooseLayouts,
                    &graph::mergeMatmuls,
                    // Late, as other passes do not look into its nested reductions.
                    &graph::fuseAttention,
                    &graph::hoistEpilogues,
                    // After the fusions, since a kernel that updates a buffer fuses into no other.
                    &graph::reuseBuffers,
                    // A kernel that reports a failure takes part in no fusion, and must know all
                    // the updates that it guards.
                    &graph::mergeChecks,
                    // After all the passes that leave small kernels.
                    &graph::batchKernels,
                    // Plans add kernels and buffers, so memory is given out only after them.
                    &graph::planKernels,
                    // After the plans, whose packing of weights is such work too.
                    &graph::hoistWeights,
                    &graph::emitKernels,
                    &graph::allocateBuffers,
                    // The host program is now final, and the rest works on the kernels' code.
                    &codegen::lowerTargetOps,
                    // After the target's ops, whose lowering may convert narrow floats.
                    &codegen::expandMathOps,
                    &codegen::convertToLlvm,
                    // Last, as only LLVM's backends want branches in place of loops.
                    &codegen::flattenControlFlow,
                });
  return passes;
}

void registerDialects(DialectRegistry &registry) {
  input::registerDialects(registry);
  amdgcn::registerDialects(registry);
  registry.insert<host::HostDialect, memref::MemRefDialect, DLTIDialect>();
  for (const auto *family : {&cpu::family, &gpu::amd::family, &gpu::nvidia::family})
    kernel::registerTargetFamily(registry, *family);
}

void registerPasses() {
  registerSetTargetPass();
  for (const std::vector<const PassInfo *> &passes : {pipeline(), amdgcn::passes()})
    for (const PassInfo *info : passes)
      registerPass([info] { return createPass(*info); });
  PassPipelineRegistration<>("tw-input", "All passes from tw-import to tw-check-core-form",
                             [](OpPassManager &manager) {
                               for (const PassInfo *info : input::passes())
                                 manager.addPass(createPass(*info));
                             });
}

} // namespace tw::driver
