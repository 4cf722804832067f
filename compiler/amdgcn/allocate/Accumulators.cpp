// Which accumulators go to the AGPRs, when the VGPRs do not hold everything.
//
// A matrix instruction's C and D must be in one bank, so the choice is made for whole chains: the
// values that such instructions, and the loops around them, hand on to each other. The vector ALU
// reaches an AGPR only through a copy. So a GEMM's sums go first, attention's output next, which is
// now and then rescaled, and its scores last.
#include "compiler/amdgcn/allocate/Allocator.h"

#include "llvm/ADT/IntEqClasses.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

struct Chain {
  SmallVector<unsigned> members;
  bool hasMatrix = false;
  /// The copies that it would need in the AGPRs, weighted by the loops around them.
  float copies = 0;
  /// The positions for which it holds a register, over all its dwords.
  unsigned length = 0;
};

class ChainFinder {
public:
  explicit ChainFinder(const Program &program)
      : program(program), classes(program.values.size()), copies(program.values.size()) {}

  std::vector<Chain> run(const Liveness &liveness) {
    visit(program.top, 1);
    classes.compress();
    std::vector<Chain> chains(classes.getNumClasses());
    for (auto [id, value] : llvm::enumerate(program.values)) {
      if (value.bank != Bank::Vgpr)
        continue;
      Chain &chain = chains[classes[id]];
      chain.members.push_back(id);
      chain.hasMatrix |= value.definition && value.definition->format() == Format::Mfma;
      chain.copies += copies[id];
      liveness.forEachSegment(id, [&](const Segment &s) { chain.length += s.to - s.from; });
    }
    std::erase_if(chains, [](const Chain &chain) { return !chain.hasMatrix || !chain.length; });
    return chains;
  }

private:
  /// Whether its definition could as well write an AGPR.
  bool isHandedOn(const Operand &value) const {
    if (!value.isTemp() || program[value].bank != Bank::Vgpr)
      return false;
    const Instr *source = program[value].definition;
    return !source || source->format() == Format::Mfma || !source->regions.empty();
  }

  void handOn(const Operand &from, const Operand &to, float weight) {
    if (program[to].bank != Bank::Vgpr)
      return;
    if (isHandedOn(from))
      classes.join(from.id(), to.id());
    else if (from.isTemp())
      copies[to.id()] += weight * from.size;
  }

  void visitMatrix(const Instr &instr, float weight) {
    const Operand &addend = instr.operands[2], &sum = instr.results[0];
    const Instr *parts = program.definedBy(addend, Op::pack);
    if (!parts || program[addend].bank != Bank::Vgpr || program[sum].bank != Bank::Vgpr)
      return handOn(addend, sum, weight);
    classes.join(addend.id(), sum.id());
    for (const Operand &part : parts->operands)
      handOn(part, sum, weight);
  }

  void visit(const Region &region, float weight) {
    for (const Instr *instr : region.body) {
      if (instr->format() == Format::Mfma)
        visitMatrix(*instr, weight);
      for (auto [i, operand] : llvm::enumerate(instr->operands))
        if (operand.isTemp() && !StringRef("*az").contains(instr->constraintOf(i)))
          copies[operand.id()] += weight * operand.size;
      for (const Region &inner : instr->regions) {
        float within = instr->op == Op::loop ? std::min(8 * weight, 1e9f) : weight / 2;
        visit(inner, within);
        for (unsigned i = 0; i < instr->carriedCount(); ++i) {
          handOn(inner.terminator().operands[i], instr->results[i], within);
          if (instr->op != Op::loop)
            continue;
          classes.join(inner.arguments[i].id(), instr->results[i].id());
          handOn(instr->operands[i], instr->results[i], weight);
        }
      }
    }
  }

  const Program &program;
  llvm::IntEqClasses classes;
  std::vector<float> copies;
};

} // namespace

bool Spiller::moveAccumulators(const Liveness &liveness, int vgprLimit, int agprLimit) {
  std::vector<Chain> chains = ChainFinder(program).run(liveness);
  stableSort(chains, [](const Chain &a, const Chain &b) {
    return a.copies * float(b.length) < b.copies * float(a.length);
  });
  std::vector<int> vgprs = pressureOf(program, liveness, Bank::Vgpr),
                   agprs = pressureOf(program, liveness, Bank::Agpr);
  vgprLimit = std::min(vgprLimit, *llvm::max_element(vgprs) - 1);
  bool hasMoved = false;
  for (const Chain &chain : chains) {
    std::vector<int> own(vgprs.size());
    for (unsigned id : chain.members)
      liveness.forEachSegment(id, [&](const Segment &s) {
        ++own[s.from];
        --own[s.to];
      });
    std::partial_sum(own.begin(), own.end(), own.begin());
    bool helps = false, fits = true;
    for (size_t at = 0; at < own.size(); ++at) {
      helps |= own[at] && vgprs[at] > vgprLimit;
      fits &= agprs[at] + own[at] <= agprLimit;
    }
    if (!helps || !fits)
      continue;
    for (size_t at = 0; at < own.size(); ++at) {
      vgprs[at] -= own[at];
      agprs[at] += own[at];
    }
    for (unsigned id : chain.members)
      program.values[id].bank = Bank::Agpr;
    hasMoved = true;
  }
  repairBanks(program.top);
  return hasMoved;
}

} // namespace tw::amdgcn
