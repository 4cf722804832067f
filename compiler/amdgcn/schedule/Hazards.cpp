// Inserts the wait states that the hardware does not enforce: sections 4.5 and 7.5 of AMD's CDNA
// ISA guides, and what LLVM's hazard recogniser adds to them. Each instruction looks back along
// every path that reaches it. Later insertions only lengthen those paths, so one pass is enough.
#include "compiler/amdgcn/Stages.h"

#include "llvm/ADT/BitVector.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

constexpr int kLongestHazard = 20, kLongestNop = 16;

bool overlap(ArrayRef<Operand> some, ArrayRef<Operand> others) {
  return llvm::any_of(some, [&](const Operand &a) {
    return llvm::any_of(others, [&](const Operand &b) { return a.overlaps(b); });
  });
}

/// A write of one lane keeps, and so reads, the others.
bool reads(const Instr &instr, ArrayRef<Operand> written) {
  return overlap(written, instr.operands) ||
         (instr.op == Op::v_writelane_b32 && overlap(written, instr.results));
}

/// The wait states after a matrix instruction until an ordinary operand may read its result.
int untilResultIsReadable(const Instr &matrix, Chip chip) {
  int passes = matrix.passes(chip);
  if (matrix.has(Double)) {
    if (passes <= 4)
      return 6;
    return chip == Chip::Gfx950 ? 19 : 11;
  }
  if (chip != Chip::Gfx90a && matrix.has(Single))
    return passes + 2;
  return chip == Chip::Gfx950 && passes > 2 ? passes + 4 : passes + 3;
}

/// The same, until the matrix instruction `second` may read it as its accumulator.
int untilResultIsAddable(const Instr &first, const Instr &second, Chip chip) {
  int passes = first.passes(chip);
  bool isLarge = passes > 4;
  bool continuesChain = second.operands[2] == first.results[0] && first.op == second.op;
  if (first.has(Double)) {
    if (!isLarge)
      return 4;
    if (continuesChain)
      return 0;
    return chip == Chip::Gfx950 ? 17 : 9;
  }
  if (continuesChain)
    return chip != Chip::Gfx90a && passes == 2 ? 2 : 0;
  if (chip == Chip::Gfx90a)
    return passes + (second.has(Double) ? 1 : 0);
  if (first.has(Single))
    return passes;
  return passes + (chip == Chip::Gfx950 ? 2 : 1);
}

int afterMatrix(const Instr &first, const Instr &second, Chip chip) {
  int passes = first.passes(chip), toRead = untilResultIsReadable(first, chip);
  bool isDouble = first.has(Double);
  const Operand &result = first.results[0], &accumulator = first.operands[2];
  if (second.format() == Format::Mfma) {
    for (auto [i, operand] : llvm::enumerate(second.operands))
      if (i != 2 && operand.overlaps(result))
        return toRead;
    return second.operands[2].overlaps(result) ? untilResultIsAddable(first, second, chip) : 0;
  }
  if (second.format() != Format::Valu && !second.isMemory())
    return 0;
  if (overlap(result, second.operands) && second.isMemory() && isDouble)
    return std::max(passes > 4 ? 18 : 9, toRead);
  if (overlap(result, second.operands) || overlap(result, second.results))
    return toRead;
  bool readsAccumulatorLate = !isDouble && (chip == Chip::Gfx90a || !first.has(Single));
  if (readsAccumulatorLate && overlap(accumulator, second.results))
    return passes - 1;
  return isDouble && second.op == Op::v_fma_f64 ? 2 : 0;
}

int afterValu(const Instr &first, const Instr &second, Chip chip) {
  bool isNew = chip != Chip::Gfx90a, isValu = second.format() == Format::Valu;
  bool readsLane = second.op == Op::v_readlane_b32 || second.op == Op::v_readfirstlane_b32;
  int states = 0;
  for (const Operand &result : first.results) {
    if (result.bank == Bank::Sgpr) {
      if (!overlap(result, second.operands))
        continue;
      bool isControl = (second.op == Op::v_readlane_b32 || second.has(ReadsVcc)) &&
                       result.overlaps(second.operands.back());
      if (second.isVmem())
        states = std::max(states, 5);
      else if (isControl)
        states = std::max(states, 4);
      else if (isValu && isNew)
        states = std::max(states, 2);
      continue;
    }
    bool isRead = reads(second, result);
    if (first.has(Dot) &&
        (second.op == first.op ? overlap(result, ArrayRef(second.operands).drop_back())
                               : isRead || overlap(result, second.results)))
      return 3;
    if (isRead &&
        (second.format() == Format::Mfma || second.op == Op::v_mov_b32_dpp || second.swapsLanes()))
      return 2;
    bool isLate =
        isRead && (readsLane || (first.has(Transcendental) && !second.has(Transcendental)));
    if (isNew && isValu &&
        (isLate || (first.has(Forwards) && (isRead || overlap(result, second.results)))))
      states = std::max(states, 1);
  }
  return states;
}

/// How many instructions must lie between the two.
int statesBetween(const Instr &first, const Instr &second, Chip chip) {
  if (first.format() == Format::Mfma)
    return afterMatrix(first, second, chip);
  if (first.format() == Format::Valu)
    return afterValu(first, second, chip);
  if (first.format() == Format::Salu)
    return second.has(ToLds) && overlap(first.results, second.operands.back());
  if (second.op == Op::v_mov_b32_dpp && first.isMemory() && reads(second, first.results))
    return 2;
  bool writesVector = second.format() == Format::Valu || second.format() == Format::Mfma;
  if (first.isVmem() && first.has(Writes) && first.operands.back().size > 2 && writesVector &&
      overlap(first.operands.back(), second.results))
    return chip == Chip::Gfx90a ? 1 : 2;
  return 0;
}

class HazardFixer {
public:
  explicit HazardFixer(Program &program)
      : program(program), code(program.top.body), padding(code.size()) {
    for (auto [i, instr] : llvm::enumerate(code)) {
      if (instr->isBranch())
        branches[instr->imm].push_back(i);
      for (const Operand &operand : llvm::concat<Operand>(instr->results, instr->operands))
        if (operand.isReg() && operand.bank == Bank::Vgpr)
          usedVgprs.set(operand.bits, operand.bits + operand.size);
    }
  }

  void run() {
    std::vector<Instr *> done;
    for (auto [i, instr] : llvm::enumerate(code)) {
      if (instr->format() >= Format::Valu) {
        visited.clear();
        padding[i] = std::max(lookBack(i, *instr, 0, false), int(breaksClause(i)));
      }
      for (int left = padding[i]; left > 0; left -= kLongestNop)
        done.push_back(program.add(Op::s_nop, {}, dword(std::min(left, kLongestNop) - 1)));
      done.push_back(instr);
      if (misreadsAmount(*instr))
        protectShift(done);
    }
    code = std::move(done);
  }

private:
  /// gfx90a misreads a 64-bit shift's amount from the last VGPR of a block of eight, unless the
  /// next one is the kernel's too. As in LLVM, only a VGPR that the code names counts: no AGPR
  /// does.
  bool misreadsAmount(const Instr &instr) const {
    if (program.chip != Chip::Gfx90a || !instr.has(Shifts64))
      return false;
    const Operand &amount = instr.operands[0];
    return amount.bank == Bank::Vgpr && amount.bits % 8 == 7 && !usedVgprs[amount.bits + 1];
  }

  void protectShift(std::vector<Instr *> &done) {
    Instr *shift = done.back();
    Operand amount = shift->operands[0];
    // Borrows a low register that the shift does not touch.
    Operand other = Operand::reg(Bank::Vgpr, 0);
    while (overlap(other, shift->operands) || overlap(other, shift->results))
      other.bits += 2;
    Operand pair = Operand::reg(Bank::Vgpr, amount.bits - 1, 2), aside = other.part(0, 2);
    auto swapPairs = [&] {
      for (unsigned i : {0, 1})
        done.push_back(program.add(Op::v_swap_b32, {pair.part(i), aside.part(i)},
                                   {aside.part(i), pair.part(i)}));
    };
    done.back() = program.add(Op::s_waitcnt, {}, {dword(0), dword(0)});
    for (int left = kLongestHazard; left > 0; left -= kLongestNop)
      done.push_back(program.add(Op::s_nop, {}, dword(kLongestNop - 1)));
    swapPairs();
    Instr *moved = done.emplace_back(program.add(*shift));
    for (Operand &operand : llvm::concat<Operand>(moved->results, moved->operands))
      if (operand.overlaps(pair))
        operand.bits += aside.bits - pair.bits;
    swapPairs();
    done.push_back(program.add(Op::s_nop, {}, dword(1)));
  }

  /// The wait states that `second` still needs, when `passed` lie between it and `code[index]`'s
  /// start.
  int lookBack(size_t index, const Instr &second, int passed, bool crossedDouble) {
    int needed = 0;
    while (passed < kLongestHazard && index-- > 0) {
      const Instr &first = *code[index];
      if (first.op == Op::label) {
        auto [known, isNew] = visited.try_emplace(2 * index + crossedDouble, passed);
        if (!isNew && known->second <= passed)
          break;
        known->second = passed;
        for (size_t branch : branches.lookup(first.imm))
          needed = std::max(needed, lookBack(branch, second, passed + 1, crossedDouble));
        continue;
      }
      if (first.op == Op::s_branch)
        break;
      if (first.format() == Format::Mfma || passed < 5)
        needed = std::max(needed, statesBetween(first, second, program.chip) - passed);
      // On gfx90a an f64 matrix instruction does not count between a VALU write and a memory read.
      if (crossedDouble && first.format() == Format::Valu && second.isMemory() &&
          reads(second, first.results) && passed < 2)
        needed = std::max(needed, 2);
      crossedDouble |= program.chip == Chip::Gfx90a && first.has(Double);
      passed +=
          padding[index] + (first.op == Op::s_nop ? first.operands[0].bits % kLongestNop + 1 : 1);
    }
    return needed;
  }

  /// A page fault replays a run of adjacent memory instructions, so none may write what any reads.
  bool breaksClause(size_t index) const {
    auto kindOf = [](const Instr &instr) {
      return instr.isVmem() ? 1 : instr.format() == Format::Smem ? 2 : 0;
    };
    const Instr &last = *code[index];
    SmallVector<Operand> written, read;
    bool isAlone = true;
    for (size_t i = index; kindOf(last) && i > 0 && !padding[i];) {
      --i;
      if (code[i]->op == Op::label)
        continue;
      if (kindOf(*code[i]) != kindOf(last))
        break;
      written.append(code[i]->results);
      read.append(code[i]->operands);
      isAlone = false;
    }
    if (isAlone)
      return false;
    // Nor may a replayed load see a later store.
    if (last.has(Writes) && !written.empty())
      return true;
    written.append(last.results);
    read.append(last.operands);
    return overlap(written, read);
  }

  Program &program;
  std::vector<Instr *> &code;
  std::vector<int> padding;
  /// With one more, which is never used.
  llvm::BitVector usedVgprs = llvm::BitVector(kVgprs + 1);
  llvm::DenseMap<int32_t, SmallVector<size_t, 1>> branches;
  llvm::SmallDenseMap<size_t, int> visited;
};

} // namespace

void fixHazards(Program &program) { HazardFixer(program).run(); }

} // namespace tw::amdgcn
