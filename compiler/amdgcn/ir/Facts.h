// What is known of each integer: its range as a signed number, and the bits that it may have.
#pragma once

#include "compiler/amdgcn/ir/Program.h"

namespace tw::amdgcn {

struct Facts {
  int64_t min = INT64_MIN, max = INT64_MAX;
  uint64_t ones = ~0ull;

  static Facts anything(unsigned size) {
    return size == 2 ? Facts{} : Facts{INT32_MIN, INT32_MAX, UINT32_MAX};
  }
  bool within(int64_t least, int64_t greatest) const { return min >= least && max <= greatest; }
  bool fitsSigned(unsigned bits) const {
    return llvm::isIntN(bits, min) && llvm::isIntN(bits, max);
  }
  bool fitsUnsigned(unsigned bits) const { return min >= 0 && llvm::isUIntN(bits, max); }
  bool isNatural() const { return min >= 0; }
};

class FactTable {
public:
  explicit FactTable(const Program &program) : program(program) {}

  Facts operator[](const Operand &operand) const;
  /// Of the instruction's first result, or of its `index`-th if it has regions.
  Facts derive(const Instr &instr, unsigned size, unsigned index = 0) const;
  void record(const Instr &instr);
  /// Whether an add, sub, mul or shl gives its mathematical result on signed operands.
  bool isExact(const Instr &instr) const;
  /// Whether or and xor of the two are their sum.
  bool areDisjoint(const Operand &a, const Operand &b) const {
    return !((*this)[a].ones & (*this)[b].ones);
  }
  /// The dword that a pair of dwords is the signed extension of.
  std::optional<Operand> signExtended(const Operand &pair) const;

private:
  std::optional<Facts> exactly(const Instr &instr, unsigned size) const;
  bool isSignOf(const Operand &high, const Operand &low) const;

  const Program &program;
  std::vector<std::optional<Facts>> known;
};

} // namespace tw::amdgcn
