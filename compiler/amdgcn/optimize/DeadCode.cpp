// Removes the instructions, results and carried values that no effect needs.
#include "compiler/amdgcn/ir/Program.h"

#include "llvm/ADT/DenseSet.h"

namespace tw::amdgcn {
namespace {

/// Marks backwards from the effects. A loop is marked again while that finds new arguments.
class DeadCode {
public:
  explicit DeadCode(Program &program) : live(program.values.size()) {}

  /// Returns whether anything in the region is needed.
  bool mark(const Region &region) {
    bool any = false;
    for (const Instr *instr : llvm::reverse(region.body))
      any |= !instr->isTerminator() && mark(*instr);
    return any;
  }

  void sweep(Region &region) {
    std::erase_if(region.body, [&](Instr *instr) { return !isKept(*instr); });
    for (Instr *instr : region.body) {
      for (size_t i = instr->results.size(); !instr->regions.empty() && i-- > 0;) {
        if (isSlotLive(*instr, i))
          continue;
        auto drop = [i](auto &list) { list.erase(list.begin() + i); };
        drop(instr->results);
        for (Region &inner : instr->regions)
          drop(inner.terminator().operands);
        if (instr->op == Opcode::loop) {
          drop(instr->operands);
          drop(instr->regions[0].arguments);
        }
      }
      for (Region &inner : instr->regions)
        sweep(inner);
    }
  }

private:
  bool isLive(const Operand &value) const { return live[value.id()]; }
  bool isSlotLive(const Instr &instr, size_t i) const {
    return isLive(instr.results[i]) ||
           (instr.op == Opcode::loop && isLive(instr.regions[0].arguments[i]));
  }
  bool isKept(const Instr &instr) const {
    if (!instr.regions.empty())
      return needed.contains(&instr);
    return instr.hasEffect() || instr.isTerminator() ||
           llvm::any_of(instr.results, [&](const Operand &result) { return isLive(result); });
  }

  void use(ArrayRef<Operand> operands) {
    for (const Operand &operand : operands)
      if (operand.isTemp())
        live[operand.id()] = true;
  }

  /// Marks what flows into the live results, and counts them.
  size_t markSlots(const Instr &instr) {
    size_t slots = 0;
    for (size_t i = 0; i < instr.results.size(); ++i) {
      if (!isSlotLive(instr, i))
        continue;
      ++slots;
      for (const Region &inner : instr.regions)
        use(inner.terminator().operands[i]);
      if (instr.op == Opcode::loop)
        use(instr.operands[i]);
    }
    return slots;
  }

  bool mark(const Instr &instr) {
    if (instr.regions.empty()) {
      bool kept = isKept(instr);
      if (kept)
        use(instr.operands);
      return kept;
    }
    size_t slots = markSlots(instr);
    bool any = slots > 0;
    for (const Region &inner : instr.regions)
      any |= mark(inner);
    if (!any)
      return false;
    bool isNew = needed.insert(&instr).second;
    if (instr.op == Opcode::when) {
      use(instr.operands);
      return true;
    }
    use(ArrayRef(instr.regions[0].terminator().operands).drop_front(instr.results.size()));
    for (size_t now; (now = markSlots(instr)) != slots || isNew; slots = now, isNew = false)
      mark(instr.regions[0]);
    return true;
  }

  std::vector<bool> live;
  llvm::DenseSet<const Instr *> needed;
};

} // namespace

void removeDeadCode(Program &program) {
  DeadCode dead(program);
  dead.mark(program.top);
  dead.sweep(program.top);
}

} // namespace tw::amdgcn
