#include "compiler/input/Input.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/MlProgram.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/linalg_ext/LinalgExt.h"
#include "compiler/input/torch/Torch.h"
#include "compiler/ir/Tw.h"

#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

using namespace mlir;

namespace tw::input {

void registerDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, index::IndexDialect, linalg::LinalgDialect, math::MathDialect,
                  scf::SCFDialect, tensor::TensorDialect, ub::UBDialect, ir::TwDialect>();
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
  registerTosa(registry);
  registerOlderOps(registry);
  registerIreeOps(registry);
  registerMlProgram(registry);
  linalg_ext::registerSyntax(registry);
  torch::registerSyntax(registry);
}

std::vector<const PassInfo *> passes() {
  return {
      &importPass,
      &torch::lowerPass,
      &tosaPass,
      // Inlining copies a single block, so branches go first.
      &controlFlowPass,
      &inlinePass,
      &generalizePass,
      // After generalising, only scalar ops compute, so only they need rewriting for a new type.
      &typesPass,
      &coreFormPass,
  };
}

} // namespace tw::input
