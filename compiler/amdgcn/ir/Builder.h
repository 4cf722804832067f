// Appends instructions to a program. A pure instruction that an enclosing region already has is
// reused, and generic operations are simplified as they are made (Fold.cpp).
#pragma once

#include "compiler/amdgcn/ir/Facts.h"

#include "llvm/ADT/DenseSet.h"

namespace tw::amdgcn {

using Values = SmallVector<Operand, 4>;

class Builder {
public:
  explicit Builder(Program &program) : program(program), facts(program) {}

  struct Shape {
    Bank bank;
    unsigned size;
  };
  /// Adds the instruction as it is, with new results, or returns its earlier twin.
  Instr *emit(Instr instr, ArrayRef<Shape> results);
  /// A machine instruction with one result of `size` dwords, or one lane mask.
  Operand make(Opcode op, unsigned size, ArrayRef<Operand> operands, StringRef modifiers = {});
  void effect(Opcode op, ArrayRef<Operand> operands = {}, int32_t imm = 0,
              StringRef modifiers = {});

  /// Dwords `first` onwards, looking through `pack`.
  Operand part(Operand whole, unsigned first, unsigned count = 1);
  /// A tuple of the operands' dwords. With a bank, the result is in it.
  Operand pack(ArrayRef<Operand> parts, Bank bank = Bank::Any);

  // Generic operations, on one dword or two.
  Operand unary(Opcode op, Operand a);
  Operand binary(Opcode op, Operand a, Operand b);
  Operand add(Operand a, Operand b) { return binary(Opcode::add, a, b); }
  Operand sub(Operand a, Operand b) { return binary(Opcode::sub, a, b); }
  Operand mul(Operand a, Operand b) { return binary(Opcode::mul, a, b); }
  Operand bitAnd(Operand a, Operand b) { return binary(Opcode::bit_and, a, b); }
  Operand bitOr(Operand a, Operand b) { return binary(Opcode::bit_or, a, b); }
  Operand bitXor(Operand a, Operand b) { return binary(Opcode::bit_xor, a, b); }
  Operand shl(Operand a, unsigned by) { return binary(Opcode::shl, a, dword(by)); }
  Operand lshr(Operand a, unsigned by) { return binary(Opcode::lshr, a, dword(by)); }
  Operand ashr(Operand a, unsigned by) { return binary(Opcode::ashr, a, dword(by)); }
  Operand compare(Predicate predicate, Operand a, Operand b);
  Operand select(Operand condition, Operand a, Operand b);
  Operand logic(Opcode op, Operand a, Operand b);
  Operand maskNot(Operand a) { return logic(Opcode::mask_xor, a, Operand::mask(true)); }
  Operand selectMask(Operand condition, Operand a, Operand b);
  Operand bounded(Operand a, Facts bounds);
  Operand widen(Operand a, bool isSigned) { return pack({a, isSigned ? ashr(a, 31) : dword(0)}); }
  /// The low dword, computed without the high one where that is possible.
  Operand narrow(Operand a, unsigned depth = 4);
  /// Division.cpp. Division by zero gives some number.
  Operand divide(Operand a, Operand b, bool isSigned);
  Operand remainder(Operand a, Operand b, bool isSigned);
  /// The upper half of the unsigned product.
  Operand multiplyHigh(Operand x, Operand y);

  /// Runs `fill` to build a region, whose instructions nothing outside it can reuse.
  Region region(llvm::function_ref<void(Region &)> fill);
  /// `banks` says which results are masks; by default none is.
  Values branch(Operand condition, llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise, ArrayRef<Bank> banks = {});
  /// `body` gets the carried values, and returns the next ones followed by whether to repeat.
  Values loop(ArrayRef<Operand> initial, llvm::function_ref<Values(ArrayRef<Operand>)> body,
              ArrayRef<Bank> banks = {});

  Program &program;
  FactTable facts;

protected:
  /// Applies the simplifications to a generic instruction.
  Operand simplify(const Instr &instr);

private:
  struct SameInstr : llvm::DenseMapInfo<Instr *> {
    static unsigned getHashValue(const Instr *instr);
    static bool isEqual(const Instr *a, const Instr *b);
  };
  Operand generic(Opcode op, unsigned size, ArrayRef<Operand> operands, int32_t imm = 0);
  std::optional<Operand> foldWide(Opcode op, Operand a, Operand b);
  std::optional<Operand> foldWithConstant(Opcode op, Operand a, Operand b);
  Operand divideUnsigned(Operand a, Operand b);

  Region *current = nullptr;
  /// The number of the first value that the current region defines.
  size_t firstOwnValue = 0;
  llvm::DenseSet<Instr *, SameInstr> available;
  std::vector<Instr *> availableOrder;
  /// The 64-bit quotients of the enclosing regions: dividend, divisor and result.
  std::vector<std::array<Operand, 3>> quotients;
};

/// Builds a program's code anew from the old, instruction by instruction.
class Rewriter : public Builder {
public:
  explicit Rewriter(Program &program) : Builder(program), replacements(program.values.size()) {}
  virtual ~Rewriter() = default;
  void run();

protected:
  /// By default copies the instruction, simplified.
  virtual void rewrite(const Instr &old);
  /// The new operand for an old one.
  Operand lookup(const Operand &old);
  Values lookupAll(ArrayRef<Operand> old);
  void replace(ArrayRef<Operand> old, ArrayRef<Operand> now);
  /// Emits `instr`, whose operands are new, in the place of `old`.
  void emitFor(const Instr &old, Instr instr);
  /// Rewrites all but the terminator.
  void rewriteBody(const Region &old);
  SmallVector<Bank> banksOf(ArrayRef<Operand> values) const;

private:
  std::vector<Operand> replacements;
};

} // namespace tw::amdgcn
