// Conditionals on one condition become one, on generic code. A masked vector load is a conditional
// for each element, and each would switch EXEC twice and compute its address afresh:
//
//   a = when m { load p }
//   b = when n { load q }     ->     b = when n { load q }
//   c = when m { load r }            a, c = when m { load p; load r }
#include "compiler/amdgcn/Stages.h"

namespace tw::amdgcn {
namespace {

/// The results of a conditional all need their registers at once.
constexpr size_t kMostResults = 16;

/// What an instruction does, with all that is in its regions.
struct Summary {
  explicit Summary(const Instr &outer) {
    auto visit = [&](const Instr &instr) {
      reads |= instr.has(Reads);
      writes |= instr.hasEffect();
      isPinned |= instr.has(Effect | Wave) || (instr.access & Volatile) || instr.op == Opcode::loop;
      for (const Operand &operand : instr.operands)
        if (operand.isTemp())
          uses.push_back(operand.id());
    };
    visit(outer);
    for (const Region &inner : outer.regions)
      walk(inner, visit);
  }

  bool reads = false, writes = false, isPinned = false;
  SmallVector<unsigned> uses;
};

/// A conditional that could still move down to the instruction at hand.
struct Movable {
  Instr **slot;
  bool writes;

  bool feeds(const Summary &later) const {
    return llvm::any_of((*slot)->results, [&](const Operand &result) {
      return llvm::is_contained(later.uses, result.id());
    });
  }
};

void moveInto(Program &program, Instr &earlier, Instr &later) {
  for (auto [from, to] : llvm::zip_equal(earlier.regions, later.regions)) {
    to.terminator().operands.append(from.terminator().operands);
    to.body.insert(to.body.begin(), from.body.begin(), from.body.end() - 1);
  }
  for (const Operand &result : earlier.results)
    program[result].definition = &later;
  later.results.append(earlier.results);
}

void mergeIn(Program &program, Region &region) {
  SmallVector<Movable> movable;
  for (Instr *&instr : region.body) {
    for (Region &inner : instr->regions)
      mergeIn(program, inner);
    if (movable.empty() && instr->op != Opcode::when)
      continue;
    Summary summary(*instr);
    llvm::erase_if(movable, [&](const Movable &earlier) { return earlier.feeds(summary); });
    bool canMerge =
        instr->op == Opcode::when && !summary.isPinned && instr->regions[1].body.size() == 1;
    auto *twin = llvm::find_if(movable, [&](const Movable &earlier) {
      return canMerge && (*earlier.slot)->operands == instr->operands &&
             (*earlier.slot)->results.size() + instr->results.size() <= kMostResults;
    });
    if (twin != movable.end()) {
      moveInto(program, *std::exchange(*twin->slot, nullptr), *instr);
      summary.writes |= twin->writes;
      movable.erase(twin);
    }
    llvm::erase_if(movable, [&](const Movable &earlier) {
      return summary.writes || summary.isPinned || (summary.reads && earlier.writes);
    });
    if (canMerge)
      movable.push_back({&instr, summary.writes});
  }
  std::erase(region.body, nullptr);
}

} // namespace

void mergeConditionals(Program &program) { mergeIn(program, program.top); }

} // namespace tw::amdgcn
