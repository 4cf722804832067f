// A function rewritten for the reference, still on tensors.
//
// It is one function without arguments or results. Arguments, constants, globals and results are
// all numbered slots that the host keeps, read by tw.global_load and written by tw.global_store.
#pragma once

#include "runtime/core/Parameters.h"
#include "verify/Source.h"
#include "verify/reference/Arithmetic.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace tw::verify {

struct Slot {
  /// Its contents when a trial starts.
  std::optional<runtime::Tensor> initial;
  /// Set if `initial` holds the bits of floats that the runtime has no element type for.
  std::optional<FloatKind> encoded;
  /// How the reference holds an element: an integer type, or f64.
  runtime::Element element;
};

struct Model {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp entry;
  std::vector<Slot> slots;
  /// The slots of the results, call after call.
  std::vector<size_t> results;
  /// Each carries its position here as the attribute `genericAttrName`.
  std::vector<mlir::linalg::GenericOp> generics;
  /// For each generic, whether its reduction loops may run in any order.
  std::vector<bool> isSum;
  /// The numbers under which the host is told a tensor's dynamic size, or, for dimension -1, the
  /// value of an offset or a stride.
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, size_t> observed;

  bool allowsTf32 = false;

  /// Whether the time to compile it matters more than the time to run it.
  bool isLong() const { return generics.size() > 64; }
};

inline constexpr llvm::StringLiteral genericAttrName = "reference.generic";
/// On a program whose f32 matmuls may round their operands to tf32.
inline constexpr llvm::StringLiteral tf32AttrName = "reference.tf32";
inline constexpr llvm::StringLiteral entryName = "reference";

/// The initializer of `program`, then `calls` calls of `function` on `arguments`.
Model buildModel(mlir::ModuleOp program, llvm::StringRef function,
                 std::span<const runtime::Tensor> arguments, const runtime::Parameters &parameters,
                 int calls);

size_t slotOf(mlir::Operation *loadOrStore);

/// Calls one of the host's functions, which Reference.cpp defines. A null `result` means none.
mlir::Value callHost(mlir::ImplicitLocOpBuilder &builder, llvm::StringRef name,
                     mlir::ValueRange operands, mlir::Type result = {});

mlir::Value indexConstant(mlir::ImplicitLocOpBuilder &builder, int64_t value);

/// Writes each `tw.attention` out in linalg.
void expandAttention(mlir::Operation *root);
/// Rewrites the ops that upstream cannot bufferise, and every linalg op as a generic.
void decompose(mlir::ModuleOp module);

/// Makes integers signless and floats f64, with a call to the host wherever a float is rounded.
void widen(Model &model);

/// Lowers a copy of the model to the LLVM dialect.
mlir::OwningOpRef<mlir::ModuleOp> lower(const Model &model);

} // namespace tw::verify
