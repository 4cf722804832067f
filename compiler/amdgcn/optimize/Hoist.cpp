// Loop-invariant motion, on legal code.
#include "compiler/amdgcn/Stages.h"

#include "llvm/ADT/DenseSet.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// A hoisted value holds its registers for the whole loop, so each loop has a budget for them.
class Hoister {
public:
  Hoister(Program &program, Instr &loop) : program(program), loop(loop) {
    int held[2] = {};
    auto define = [&](ArrayRef<Operand> values) {
      for (const Operand &value : values)
        inside.insert(value.id());
    };
    define(loop.regions[0].arguments);
    for (const Operand &argument : loop.regions[0].arguments)
      held[isVector(argument)] += argument.size;
    walk(loop.regions[0], [&](const Instr &instr) {
      define(instr.results);
      for (const Region &inner : instr.regions)
        define(inner.arguments);
      for (const Operand &operand : instr.operands)
        if (operand.isTemp() && !uses[operand.id()]++ && !inside.contains(operand.id()))
          held[isVector(operand)] += operand.size;
    });
    // The loop's own temporaries get the rest.
    budget[0] = (int(program.scalarLimit()) - held[0]) * 2 / 3;
    budget[1] = (int(program.vectorLimit()) - held[1]) / 4;
  }

  /// Appends the instructions that leave the loop.
  void run(std::vector<Instr *> &before) { hoist(loop.regions[0], before); }

private:
  bool isVector(const Operand &value) const { return program.bankOf(value) == Bank::Vgpr; }

  bool take(const Instr &instr) {
    auto varies = [&](const Operand &o) { return o.isTemp() && inside.contains(o.id()); };
    if (!instr.isPure() || llvm::any_of(instr.operands, varies))
      return false;
    int growth[2] = {};
    for (const Operand &result : instr.results)
      growth[isVector(result)] += uses.lookup(result.id()) ? result.size : 0;
    for (const Operand &operand : instr.operands)
      if (operand.isTemp() && !--uses[operand.id()])
        growth[isVector(operand)] -= program[operand].size;
    if (growth[0] > std::max(budget[0], 0) || growth[1] > std::max(budget[1], 0)) {
      for (const Operand &operand : instr.operands)
        if (operand.isTemp())
          ++uses[operand.id()];
      return false;
    }
    budget[0] -= growth[0];
    budget[1] -= growth[1];
    for (const Operand &result : instr.results)
      inside.erase(result.id());
    return true;
  }

  /// A buffer resource whose base moves keeps its size and flags in place from before the loop.
  void keepConstantWords(Instr &instr, std::vector<Instr *> &before) {
    if (instr.op != Op::pack || instr.operands.size() != 4 || isVector(instr.results[0]) ||
        !instr.operands[2].isConst() || !instr.operands[3].isConst() || budget[0] < 4)
      return;
    budget[0] -= 4;
    Operand words = program.newValue(Bank::Sgpr, 2);
    before.push_back(program.add(Op::pack, words, ArrayRef(instr.operands).take_back(2)));
    instr.operands[2] = words.part(0);
    instr.operands[3] = words.part(1);
  }

  void hoist(Region &region, std::vector<Instr *> &before) {
    std::erase_if(region.body, [&](Instr *instr) {
      if (instr->op == Op::when)
        for (Region &side : instr->regions)
          hoist(side, before);
      if (take(*instr)) {
        before.push_back(instr);
        return true;
      }
      keepConstantWords(*instr, before);
      return false;
    });
  }

  Program &program;
  Instr &loop;
  llvm::DenseSet<unsigned> inside;
  llvm::DenseMap<unsigned, unsigned> uses;
  int budget[2];
};

void hoistIn(Program &program, Region &region) {
  std::vector<Instr *> body;
  for (Instr *instr : region.body) {
    for (Region &inner : instr->regions)
      hoistIn(program, inner);
    if (instr->op == Op::loop)
      Hoister(program, *instr).run(body);
    body.push_back(instr);
  }
  region.body = std::move(body);
}

} // namespace

void hoistInvariants(Program &program) { hoistIn(program, program.top); }

} // namespace tw::amdgcn
