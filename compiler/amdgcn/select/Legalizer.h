// From generic code to machine instructions. Internal to Legalize.cpp and Select.cpp.
//
// A value that the analysis calls scalar ends up in SGPRs or as a constant, and so does every mask.
#pragma once

#include "compiler/amdgcn/ir/Builder.h"
#include "compiler/amdgcn/optimize/Analysis.h"

namespace tw::amdgcn {

class Legalizer : public Rewriter {
public:
  explicit Legalizer(Program &program);

private:
  // Legalize.cpp: operands and control flow. These take new operands.
  void rewrite(const Instr &old) override;
  /// Copies each operand to where the instruction can read it, and emits it.
  Instr *emitLegal(Instr instr, ArrayRef<Shape> results);
  Operand machine(Opcode op, ArrayRef<Operand> operands, unsigned size = 1);
  Operand toScalar(Operand operand);
  /// The new operand for an old float source, on which changes of sign are free.
  Operand lookupSigned(Operand source);
  void limitScalarSources(Instr &instr);
  void constrain(Instr &instr);
  void rewriteMachine(const Instr &old);
  void rewriteWhen(const Instr &old);
  void rewriteLoop(const Instr &old);
  Values forEachDistinct(Instr instr, ArrayRef<unsigned> operands, ArrayRef<Shape> results);
  /// Appends the old `condition`, as a scalar test if it is scalar.
  void addCondition(Instr &instr, const Operand &condition);
  void addTest(Instr &instr, const Instr &comparison);

  // Select.cpp: generic operations. These take old operands.
  Operand selectScalar(const Instr &old);
  Operand selectScalarWide(const Instr &old);
  Operand selectVector(const Instr &old);
  Operand selectVectorWide(const Instr &old);
  Operand selectLogic(const Instr &old);
  Operand multiplyAdd(const Instr &product, Operand addend);
  std::optional<Operand> fuse(const Instr &old);
  std::optional<Operand> extractField(const Instr &old);
  /// The instruction behind `value`, if it is `op` and `user` alone needs it.
  const Instr *absorbable(const Operand &value, Opcode op, const Instr &user) const;

  Analysis analysis;
  /// How many vector additions have each constant.
  llvm::DenseMap<uint64_t, unsigned> addends;
};

} // namespace tw::amdgcn
