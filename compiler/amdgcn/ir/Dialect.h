// The machine dialect. It has an op for each row of the instruction table, and a type for each
// bank.
//
//   amdgcn.program "" with {kernel = "copy", chip = "gfx942", stage = "legal", ...} {
//     %7 = amdgcn.v_add_u32 "16, $[2:2]"(%3) : (!amdgcn.vgpr<4>) -> !amdgcn.vgpr<1>
//
// The string lists the operands: `$` is the next SSA value, perhaps with the dwords that are meant.
// A constant or `undef` may end in `:dwords`, and `neg` and `abs` come first. An allocated value's
// type also gives its first register. Flat code has no values, and reads "v1 = 16, v2".
#pragma once

#include "compiler/amdgcn/ir/Program.h"

#include "mlir/IR/ExtensibleDialect.h"

namespace tw::amdgcn {

class AmdgcnDialect : public mlir::ExtensibleDialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AmdgcnDialect)
  explicit AmdgcnDialect(mlir::MLIRContext *context);
  static llvm::StringRef getDialectNamespace() { return "amdgcn"; }

  mlir::Type parseType(mlir::DialectAsmParser &parser) const override;
  void printType(mlir::Type type, mlir::DialectAsmPrinter &printer) const override;

  mlir::Type typeOf(const ValueInfo &value);
  std::optional<ValueInfo> valueOf(mlir::Type type) const;

private:
  std::array<mlir::DynamicTypeDefinition *, kBanks> banks{};
};

constexpr llvm::StringLiteral programOpName = "amdgcn.program", formAttrName = "form";

/// Creates an `amdgcn.program`.
void writeProgram(const Program &program, mlir::OpBuilder &builder);
/// Throws tw::Refusal for an op that is malformed.
std::unique_ptr<Program> readProgram(mlir::Operation *op);
llvm::StringRef nameOf(Stage stage);

} // namespace tw::amdgcn
