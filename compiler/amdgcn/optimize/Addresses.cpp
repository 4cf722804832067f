// Each address is taken apart into a sum of scaled terms and a constant, and summed again in the
// order that the hardware and the loops want. For `base + 4 * (64 * i + lane + 3)` in a loop over
// i, the scalar unit gets `base + 256 * i`, the vector unit the invariant `4 * lane`, and the
// instruction the offset 12.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/ir/Builder.h"
#include "compiler/amdgcn/optimize/Analysis.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

constexpr unsigned kDeepestSum = 8;
constexpr int64_t kMaxOffset = 4095, kMaxLdsOffset = 65535, kMaxScalarOffset = 0xfffff;
constexpr int64_t kHalfRange = int64_t(1) << 31, kWidestAccess = 16;

/// A dword in a 64-bit sum stands for its signed extension.
struct Term {
  Operand value;
  int64_t factor;
};

struct Sum {
  unsigned size;
  SmallVector<Term> terms;
  uint64_t constant = 0;
};

class AddressFolder : public Rewriter {
public:
  explicit AddressFolder(Program &program) : Rewriter(program), analysis(program) {}

private:
  /// The operands, with their factors, that `value` is the sum of.
  SmallVector<Term, 2> partsOf(const Operand &value, unsigned size) const {
    if (std::optional<Operand> narrow = analysis.facts.signExtended(value))
      return {{*narrow, 1}};
    const Instr *source = value.isTemp() ? program[value].definition : nullptr;
    if (!source || source->format() != Format::Generic || source->results[0] != value)
      return {};
    ArrayRef<Operand> in = source->operands;
    if ((source->op == Op::bit_or || source->op == Op::bit_xor) &&
        analysis.facts.areDisjoint(in[0], in[1]))
      return {{in[0], 1}, {in[1], 1}};
    bool scales = (source->op == Op::mul || source->op == Op::shl) && in[1].isConst();
    if ((!scales && source->op != Op::add && source->op != Op::sub) ||
        (value.size < size && !analysis.facts.isExact(*source)))
      return {};
    if (scales)
      return {{in[0], source->op == Op::mul ? in[1].signedBits() : int64_t(1ull << in[1].bits)}};
    return {{in[0], 1}, {in[1], source->op == Op::add ? 1 : -1}};
  }

  /// Terms with equal keys gain nothing from being apart.
  std::pair<unsigned, bool> keyOf(const Operand &value, unsigned size) const {
    return {analysis.depthOf(value), size == 2 && !analysis.isScalar(value)};
  }

  bool isWorthSplitting(const Operand &value, unsigned size, unsigned depth) const {
    return depth && llvm::any_of(partsOf(value, size), [&](const Term &part) {
             return part.value.isConst() || keyOf(part.value, size) != keyOf(value, size) ||
                    isWorthSplitting(part.value, size, depth - 1);
           });
  }

  void collect(Sum &sum, const Operand &value, uint64_t factor,
               unsigned depth = kDeepestSum) const {
    if (!value.isTemp())
      sum.constant += factor * value.signedBits();
    else if (!isWorthSplitting(value, sum.size, depth))
      sum.terms.push_back({value, int64_t(factor)});
    else
      for (const Term &part : partsOf(value, sum.size))
        collect(sum, part.value, factor * part.factor, depth - 1);
  }

  /// Whether the sum of the terms always lies between the two numbers.
  bool liesWithin(ArrayRef<Term> terms, int64_t least, int64_t greatest) const {
    __int128 low = 0, high = 0;
    for (const Term &term : terms) {
      Facts range = analysis.facts[term.value];
      if (!range.fitsSigned(34) || !llvm::isInt<34>(term.factor))
        return false;
      low += std::min(__int128(range.min) * term.factor, __int128(range.max) * term.factor);
      high += std::max(__int128(range.min) * term.factor, __int128(range.max) * term.factor);
    }
    return low >= least && high <= greatest;
  }
  bool fitsDword(ArrayRef<Term> terms, int64_t plus = 0) const {
    return llvm::isInt<34>(plus) && liesWithin(terms, -plus, int64_t(UINT32_MAX) - plus);
  }

  unsigned depthOf(ArrayRef<Term> terms) const {
    unsigned deepest = 0;
    for (const Term &term : terms)
      deepest = std::max(deepest, analysis.depthOf(term.value));
    return deepest;
  }

  /// Outer loops' terms first, and at each depth the scalar ones among themselves.
  Operand build(SmallVector<Term> terms, unsigned size, uint64_t constant = 0) {
    auto key = [&](const Term &term) { return keyOf(term.value, 2); };
    stableSort(terms, [&](const Term &a, const Term &b) { return key(a) < key(b); });
    Operand zero = Operand::constant(0, size), total = zero, group = zero;
    for (auto [i, term] : llvm::enumerate(terms)) {
      Operand value = lookup(term.value);
      value = value.size < size ? widen(value, true) : size == 1 ? narrow(value) : value;
      group = add(group, mul(value, Operand::constant(term.factor, size)));
      if (i + 1 == terms.size() || key(terms[i + 1]) != key(term))
        total = add(total, std::exchange(group, zero));
    }
    return add(total, Operand::constant(constant, size));
  }

  /// Takes from the constant what fits the instruction. What is left is round, so that it is
  /// shared.
  static int32_t takeOffset(Sum &sum, int64_t least, int64_t greatest) {
    int64_t constant = Operand::constant(sum.constant, sum.size).signedBits();
    int64_t offset =
        constant < least ? 0 : ((uint64_t(constant) - least) & (greatest - least)) + least;
    sum.constant -= offset;
    return offset;
  }

  void foldGlobal(Instr &instr, Sum sum) {
    SmallVector<Term> scalar, vector;
    for (const Term &term : sum.terms)
      (analysis.isScalar(term.value) ? scalar : vector).push_back(term);
    if (analysis.isScalarLoad(instr))
      instr.imm = sum.constant % 4 ? 0 : takeOffset(sum, 0, kMaxScalarOffset);
    else if (!instr.has(ToLds))
      instr.imm = takeOffset(sum, -kMaxOffset - 1, kMaxOffset);
    // The vector part is unsigned. One that may be negative is raised, and the base lowered.
    int64_t raised = fitsDword(vector) ? 0 : kHalfRange;
    if (scalar.empty() || !fitsDword(vector, raised)) {
      instr.operands[0] = build(sum.terms, 2, sum.constant);
      return;
    }
    // A small term is one addition on the vector side, and two on the scalar side.
    unsigned vectorDepth = depthOf(vector);
    llvm::erase_if(scalar, [&](const Term &term) {
      if (vector.empty() || analysis.depthOf(term.value) > vectorDepth)
        return false;
      vector.push_back(term);
      return fitsDword(vector, raised) || (vector.pop_back(), false);
    });
    // So is the constant, unless the scalar side can add it once before the loop.
    if (!vector.empty() && depthOf(scalar) == loopDepth && fitsDword(vector, raised + sum.constant))
      raised += sum.constant;
    instr.operands[0] = build(vector, 1, raised);
    instr.operands[1] = build(scalar, 2, sum.constant - raised);
  }

  /// The bytes of a plain buffer, if they are known.
  int64_t lengthOf(const Operand &resource) const {
    constexpr uint32_t kSwizzles = 1u << 31, kAddsLane = 1 << 23;
    const Instr *words = program.definedBy(resource, Op::pack);
    if (!words || !words->operands[2].isConst() ||
        (analysis.facts[words->operands[1]].ones & kSwizzles) ||
        (analysis.facts[words->operands[3]].ones & kAddsLane))
      return 0;
    return words->operands[2].bits;
  }

  /// Gives a buffer's scalar offset the terms that change more often than any vector term. Whether
  /// the range check counts that offset is disputed, so the access must be known to be in range.
  void takeScalarOffset(Instr &instr, const Operand &resource, Sum &sum) {
    SmallVector<Term> scalar, vector;
    for (const Term &term : sum.terms)
      (analysis.isScalar(term.value) ? scalar : vector).push_back(term);
    unsigned vectorDepth = depthOf(vector);
    llvm::erase_if(scalar, [&](const Term &term) {
      return analysis.depthOf(term.value) <= vectorDepth && (vector.push_back(term), true);
    });
    int64_t constant = int32_t(sum.constant), last = lengthOf(resource) - kWidestAccess;
    if (scalar.empty() || !instr.operands[2].is(0) || !fitsDword(scalar) ||
        !fitsDword(vector, constant) || !liesWithin(sum.terms, -constant, last - constant))
      return;
    instr.operands[2] = build(scalar, 1);
    sum.terms = vector;
  }

  uint64_t unsignedMaxOf(const Operand &value) const {
    if (const Instr *choice = program.definedBy(value, Op::select);
        choice && choice->operands[1].isConst())
      return std::max(analysis.facts[choice->operands[0]].ones, choice->operands[1].bits);
    return analysis.facts[value].ones;
  }

  void rewrite(const Instr &old) override {
    bool hasAddress = old.isMemory() && old.has(Reads | Writes) && old.imm == 0 &&
                      (old.format() != Format::Global || old.operands[1].isUndef());
    if (!hasAddress) {
      llvm::SaveAndRestore inside(loopDepth, loopDepth + (old.op == Op::loop));
      return Rewriter::rewrite(old);
    }
    Sum sum{old.operands[0].size};
    collect(sum, old.operands[0], 1);
    Instr instr = old;
    for (Operand &operand : llvm::drop_begin(instr.operands))
      operand = lookup(operand);
    if (old.format() == Format::Global) {
      foldGlobal(instr, sum);
      return emitFor(old, std::move(instr));
    }
    int64_t greatest = old.format() == Format::Lds    ? kMaxLdsOffset
                       : old.format() == Format::Smem ? kMaxScalarOffset
                                                      : kMaxOffset;
    if (old.format() == Format::Buffer)
      takeScalarOffset(instr, old.operands[1], sum);
    // Scratch memory adds the offset to an address that must be valid by itself, and a load to LDS
    // adds it to both of its addresses.
    if (!old.has(ToLds) && (old.format() != Format::Scratch || fitsDword(sum.terms)))
      instr.imm = takeOffset(sum, 0, greatest);
    instr.operands[0] = build(sum.terms, sum.size, sum.constant);
    // The instruction's offset wraps around with the vector one, but the scalar offset does not.
    if (old.format() == Format::Buffer && !old.has(ToLds) && instr.operands[2].isLiteral() &&
        instr.imm == 0 && unsignedMaxOf(old.operands[0]) + kMaxOffset <= UINT32_MAX) {
      instr.imm = instr.operands[2].bits & kMaxOffset;
      instr.operands[2].bits -= instr.imm;
    }
    emitFor(old, std::move(instr));
  }

  Analysis analysis;
  unsigned loopDepth = 0;
};

} // namespace

void foldAddresses(Program &program) { AddressFolder(program).run(); }

} // namespace tw::amdgcn
