// Checks an allocation by running the program on names in place of numbers.
//
// Each register holds the set of values that it is known to equal. An instruction's result replaces
// the set, a move copies it, and where paths meet the sets are intersected. Every operand must then
// be in the set of its register. Nothing here knows of live ranges, groups or spilling.
#include "compiler/amdgcn/Stages.h"
#include "support/Error.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Name = uint64_t;
using Names = SmallVector<Name, 2>;
using State = std::array<std::vector<Names>, kBanks>;

/// Returns whether `state` lost anything.
bool intersect(State &state, const State &other) {
  bool changed = false;
  for (auto [mine, theirs] : llvm::zip_equal(state, other))
    for (auto [i, names] : llvm::enumerate(mine)) {
      size_t before = names.size();
      llvm::erase_if(names, [&](Name name) {
        return i >= theirs.size() || !llvm::is_contained(theirs[i], name);
      });
      changed |= names.size() != before;
    }
  return changed;
}

class Checker {
public:
  explicit Checker(const Program &program) : program(program) {}

  void run(const Region &region) {
    for (const Instr *instr : region.body) {
      current = instr;
      if (instr->op == Op::when)
        runWhen(*instr);
      else if (instr->op == Op::loop)
        runLoop(*instr);
      else if (instr->op == Op::pack)
        runPack(*instr);
      else if (instr->op == Op::move || instr->op == Op::v_swap_b32)
        runMove(*instr);
      else if (!instr->isTerminator())
        runPlain(*instr);
    }
  }

private:
  [[noreturn]] void fail(const std::string &what) const {
    throw InternalError("in @" + program.name + ", at '" + current->info().name.str() + "', " +
                        what);
  }

  /// A dword of a `pack` is only another name for its source.
  Name nameOf(const Operand &operand, unsigned dword) const {
    Operand part = operand.part(dword);
    while (const Instr *source = part.isTemp() ? program[part].definition : nullptr) {
      if (source->op != Op::pack || source->operands[part.offset].isUndef())
        break;
      part = source->operands[part.offset];
    }
    return part.isConst() ? 1ull << 63 | part.bits : part.bits << 8 | part.offset;
  }

  Names &at(const Operand &operand, unsigned dword) {
    Operand place = program.placeOf(operand);
    std::vector<Names> &bank = state[unsigned(place.bank)];
    if (bank.size() <= place.bits + dword)
      bank.resize(place.bits + dword + 1);
    return bank[place.bits + dword];
  }

  /// The registers of `holder` must contain `value`.
  void expect(const Operand &holder, const Operand &value) {
    for (unsigned i = 0; !value.isUndef() && i < value.size; ++i)
      if (!llvm::is_contained(at(holder, i), nameOf(value, i)))
        fail(spell(program.placeOf(holder).part(i)) + " does not hold the value that is wanted");
  }
  void read(ArrayRef<Operand> operands) {
    for (const Operand &operand : operands)
      if (operand.isTemp())
        expect(operand, operand);
  }
  void write(const Operand &value) {
    for (unsigned i = 0; i < value.size; ++i)
      at(value, i) = {nameOf(value, i)};
  }
  /// `target` is a new name for what its registers must already contain.
  void rename(ArrayRef<Operand> targets, ArrayRef<Operand> sources) {
    for (auto [target, source] : llvm::zip(targets, sources))
      expect(target, source);
    for (auto [target, source] : llvm::zip(targets, sources))
      for (unsigned i = 0; i < target.size; ++i)
        if (!llvm::is_contained(at(target, i), nameOf(target, i)))
          at(target, i).push_back(nameOf(target, i));
  }

  void runPlain(const Instr &instr) {
    read(instr.operands);
    if (int tied = instr.tiedOperand(); tied >= 0) {
      Operand in = program.placeOf(instr.operands[tied]), out = program.placeOf(instr.results[0]);
      if (in != out && (in.overlaps(out) || instr.has(Tied)))
        fail("the tied operand " + spell(in) + " is not " + spell(out));
    }
    if (instr.has(TwoSteps)) {
      write(instr.results[0].part(0));
      read(ArrayRef(instr.operands).drop_front(2));
    }
    for (const Operand &result : instr.results)
      write(result);
  }

  void runPack(const Instr &instr) {
    for (auto [i, operand] : llvm::enumerate(instr.operands))
      rename(instr.results[0].part(i), operand);
  }

  void runMove(const Instr &instr) {
    SmallVector<Names> moved;
    for (const Operand &source : instr.operands)
      for (unsigned i = 0; i < source.size; ++i)
        moved.push_back(source.isConst() ? Names{nameOf(source, i)} : at(source, i));
    Names *next = moved.begin();
    for (const Operand &target : instr.results)
      for (unsigned i = 0; i < target.size; ++i)
        at(target, i) = *next++;
  }

  void runWhen(const Instr &instr) {
    read(instr.operands);
    bool isMasked = instr.isMasked();
    if (isMasked)
      write(instr.results.back());
    State other = state;
    for (const Region &side : instr.regions) {
      run(side);
      current = &side.terminator();
      rename(instr.results, side.terminator().operands);
      if (isMasked)
        read(instr.results.back());
      if (&side == &instr.regions.back())
        break;
      std::swap(state, other);
      // The other lanes' vectors are as they were, but the wave's scalars may have been through
      // both.
      if (isMasked) {
        State scalars = state;
        intersect(scalars, other);
        for (Bank bank : {Bank::Sgpr, Bank::Lane})
          state[unsigned(bank)] = scalars[unsigned(bank)];
      }
    }
    intersect(state, other);
  }

  void runLoop(const Instr &instr) {
    const Region &body = instr.regions[0];
    ArrayRef<Operand> next = body.terminator().operands;
    rename(body.arguments, instr.operands);
    if (instr.isMasked())
      write(instr.results.back());
    for (State header = state;; state = header) {
      run(body);
      current = &body.terminator();
      read(next.drop_front(body.arguments.size()));
      State leaving = state;
      rename(body.arguments, next);
      if (intersect(header, state))
        continue;
      state = std::move(leaving);
      break;
    }
    rename(instr.results, next.take_front(body.arguments.size()));
    if (instr.isMasked())
      read(instr.results.back());
  }

  const Program &program;
  const Instr *current = nullptr;
  State state;
};

} // namespace

void checkAllocation(const Program &program) { Checker(program).run(program.top); }

} // namespace tw::amdgcn
