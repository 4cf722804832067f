// What the input passes share. They rewrite op by op and never run MLIR's canonicaliser, whose
// folds assume that sizes agree and so erase the disagreements that must be errors at run time.
#pragma once

#include "compiler/ir/Pass.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Builders.h"

namespace tw::input {

extern const PassInfo importPass, tosaPass, controlFlowPass, inlinePass, generalizePass, typesPass,
    coreFormPass;

void registerTosa(mlir::DialectRegistry &registry);

/// The ops under `root`, each after those nested in it. A loop over them may throw, which a walk's
/// callback may not.
std::vector<mlir::Operation *> opsIn(mlir::Operation *root);

std::string describe(mlir::Type type);

/// Throws a Refusal that starts with the user's name for `op`.
[[noreturn]] void refuse(mlir::Operation *op, const llvm::Twine &cause);

/// A builder that inserts before `op` and gives everything its location.
inline mlir::ImplicitLocOpBuilder before(mlir::Operation *op) { return {op->getLoc(), op}; }

void replace(mlir::Operation *op, mlir::ValueRange values);

/// Moves the ops of `block` to the builder's place, with `arguments` for the block's own, and
/// returns what its terminator yielded.
llvm::SmallVector<mlir::Value> splice(mlir::OpBuilder &builder, mlir::Block &block,
                                      mlir::ValueRange arguments);

/// An op of one result, by its name.
mlir::Value createNamed(mlir::ImplicitLocOpBuilder &builder, llvm::StringRef name,
                        mlir::ValueRange operands, mlir::Type type);

mlir::Value integerConstant(mlir::ImplicitLocOpBuilder &builder, mlir::Type type, int64_t value);

/// An uninitialised tensor of `type` whose dynamic sizes are those of `model`.
mlir::Value emptyLike(mlir::ImplicitLocOpBuilder &builder, mlir::RankedTensorType type,
                      mlir::Value model);

using BodyBuilder = llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::ImplicitLocOpBuilder &,
                                                                      mlir::ValueRange)>;

/// A generic over `rank` loops. Without `maps`, operands of that rank are read element for element
/// and the others broadcast. Loops that the first output's map lacks are reductions.
mlir::linalg::GenericOp createGeneric(mlir::ImplicitLocOpBuilder &builder, int64_t rank,
                                      mlir::ValueRange inputs, mlir::ValueRange outputs,
                                      BodyBuilder body, llvm::ArrayRef<mlir::AffineMap> maps = {});

} // namespace tw::input
