// What the passes on generic code ask about a value: whether lanes agree on it, which loops change
// it, and its range.
#pragma once

#include "compiler/amdgcn/ir/Facts.h"

namespace tw::amdgcn {

/// `Scalar` is computed by the scalar unit. `Uniform` is the same in all active lanes, but comes
/// from the vector unit. A scalar lane mask is all ones or all zeros.
enum class Spread : uint8_t { Scalar, Uniform, Divergent };

class Analysis {
public:
  explicit Analysis(const Program &program);

  Spread spreadOf(const Operand &operand) const {
    return operand.isTemp() ? spreads[operand.id()] : Spread::Scalar;
  }
  bool isScalar(const Operand &operand) const { return spreadOf(operand) == Spread::Scalar; }
  /// How many loops enclose the outermost place where the value could be computed.
  unsigned depthOf(const Operand &operand) const {
    return operand.isTemp() ? depths[operand.id()] : 0;
  }
  unsigned usesOf(const Operand &operand) const { return uses[operand.id()]; }
  /// A load that the scalar unit can do.
  bool isScalarLoad(const Instr &instr) const;

  FactTable facts;

private:
  void visit(const Region &region, unsigned depth);
  void visitLoop(const Instr &loop, unsigned depth);
  Spread spreadOfResult(const Instr &instr) const;

  std::vector<unsigned> uses;
  std::vector<Spread> spreads;
  std::vector<unsigned> depths;
};

} // namespace tw::amdgcn
