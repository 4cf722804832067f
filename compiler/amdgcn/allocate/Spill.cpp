// A spilled value changes its bank. Copies read and write any bank, so they use it as it is; any
// other instruction gets a short-lived register and a copy. Loads, stores and the inputs of matrix
// instructions can also use an AGPR as it is. A constant is made again at each use.
#include "compiler/amdgcn/allocate/Allocator.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace tw::amdgcn {
using Op = Opcode;

std::vector<int> pressureOf(const Program &program, const Liveness &liveness, Bank bank) {
  std::vector<int> pressure(liveness.positions + 1);
  for (auto [id, value] : llvm::enumerate(program.values))
    if (value.bank == bank)
      liveness.forEachSegment(id, [&](const Segment &segment) {
        ++pressure[segment.from];
        --pressure[segment.to];
      });
  std::partial_sum(pressure.begin(), pressure.end(), pressure.begin());
  return pressure;
}

unsigned peakPressure(const Program &program, const Liveness &liveness, Bank bank) {
  return *llvm::max_element(pressureOf(program, liveness, bank));
}

void Spiller::pin(const Operand &value) {
  pinned.resize(program.values.size());
  pinned[value.id()] = true;
}

Operand Spiller::temporary(Bank bank, unsigned size) {
  Operand value = program.newValue(bank, size);
  pin(value);
  return value;
}

bool Spiller::isConstant(const Operand &value) const {
  const Instr *source = program[value].definition;
  return source && source->op == Op::pack &&
         llvm::none_of(source->operands, [](const Operand &o) { return o.isTemp(); });
}

/// First the values that free the most positions for the least traffic.
std::vector<bool> Spiller::choose(const Liveness &liveness, Bank from, int limit) const {
  std::vector<int> pressure = pressureOf(program, liveness, from);
  limit = std::min(limit, *llvm::max_element(pressure) - 1);
  std::vector<std::pair<float, unsigned>> candidates;
  for (auto [id, value] : llvm::enumerate(program.values)) {
    unsigned length = 0;
    if (value.bank == from && !pinned[id])
      liveness.forEachSegment(id, [&](const Segment &s) { length += s.to - s.from; });
    float cost =
        liveness.traffic[id] * (isConstant({.kind = Operand::Temp, .bits = id}) ? 0.1f : 1);
    if (length)
      candidates.emplace_back(cost * value.size / float(length), id);
  }
  llvm::sort(candidates);
  // What a loop carries in one slot is spilled together, or each turn would move it to and fro.
  llvm::EquivalenceClasses<unsigned> slots;
  for (const auto &[argument, result] : liveness.loopSlots)
    slots.unionSets(argument.id(), result.id());
  for (const auto &[result, next] : liveness.backEdges)
    if (program[result].bank == program[next].bank && !pinned[next.id()] && !isConstant(next))
      slots.unionSets(result.id(), next.id());

  std::vector<bool> spilled(program.values.size());
  auto set = [&](unsigned member, bool spills) {
    for (unsigned id : slots.members(member)) {
      spilled[id] = spills;
      // The value still takes a register where an instruction writes it, and last reads it.
      liveness.forEachSegment(id, [&](const Segment &s) {
        unsigned first = s.from + (liveness.onlyCopies[s.from / 4] ? 0 : 2);
        unsigned end = s.to - (liveness.onlyCopies[(s.to - 1) / 4] ? 0 : 1);
        for (unsigned at = first; at < end; ++at)
          pressure[at] += spills ? -1 : 1;
      });
    }
  };
  auto isInTheWay = [&](unsigned id) {
    bool found = false;
    liveness.forEachSegment(id, [&](const Segment &s) {
      found = found || *std::max_element(&pressure[s.from], &pressure[s.to]) > limit;
    });
    return found;
  };
  std::vector<unsigned> taken;
  for (; limit >= 0; limit -= 2) {
    for (auto [cost, id] : candidates)
      if (!spilled[id] && isInTheWay(id)) {
        slots.insert(id);
        set(taken.emplace_back(id), true);
      }
    if (!taken.empty())
      break;
  }
  // Later choices may have made room for earlier ones.
  for (unsigned id : llvm::reverse(taken)) {
    set(id, false);
    if (llvm::any_of(slots.members(id), isInTheWay))
      set(id, true);
  }
  return spilled;
}

void Spiller::rewrite(Region &region, const std::vector<bool> &spilled, Bank from) {
  auto isSpilled = [&](const Operand &o) {
    return o.isTemp() && o.id() < spilled.size() && spilled[o.id()];
  };
  std::vector<Instr *> body;
  for (Instr *instr : region.body) {
    if (instr->op == Op::pack && isSpilled(instr->results[0]) && isConstant(instr->results[0]))
      continue;
    // Two mentions of one SGPR must stay one, for the constant bus.
    SmallVector<std::pair<Operand, Operand>> reloads;
    for (auto [i, operand] : llvm::enumerate(instr->operands)) {
      if (!isSpilled(operand))
        continue;
      const Instr *constants = isConstant(operand) ? program[operand].definition : nullptr;
      if (instr->constraintOf(i) == 'a' && !constants && program[operand].bank == Bank::Agpr)
        continue;
      if (instr->constraintOf(i) == '*' && (!constants || operand.size == 1)) {
        operand = constants ? constants->operands[operand.offset] : operand;
        continue;
      }
      auto *known =
          llvm::find_if(reloads, [&](const auto &pair) { return pair.first == operand.plain(); });
      if (known == reloads.end()) {
        known = &reloads.emplace_back(operand.plain(), temporary(from, operand.size));
        body.push_back(
            constants
                ? program.add(Op::pack, known->second,
                              ArrayRef(constants->operands).slice(operand.offset, operand.size))
                : program.addCopy(known->second, operand));
      }
      operand.bits = known->second.bits;
      operand.offset = 0;
    }
    body.push_back(instr);
    for (Region &inner : instr->regions)
      rewrite(inner, spilled, from);
    bool isLoad = instr->has(Reads) && !instr->has(Writes);
    for (Operand &result : instr->results)
      if (isSpilled(result) && instr->op != Op::pack && instr->regions.empty() &&
          !(isLoad && program[result].bank == Bank::Agpr)) {
        Operand home = std::exchange(result, temporary(from, result.size));
        program[result].definition = instr;
        body.push_back(program.addCopy(home, result));
      }
  }
  region.body = std::move(body);
}

bool Spiller::spill(const Liveness &liveness, Bank from, Bank to, int limit) {
  pinned.resize(program.values.size());
  std::vector<bool> spilled = choose(liveness, from, limit);
  // Decided before the rewrite, which turns the operands of some packs into constants.
  walk(program.top, [&](Instr &instr) {
    for (Operand &operand : instr.operands)
      if (instr.op == Op::pack && operand.isTemp() && spilled[operand.id()] && isConstant(operand))
        operand = program[operand].definition->operands[operand.offset];
  });
  for (auto [id, value] : llvm::enumerate(program.values))
    if (spilled[id] && !isConstant({.kind = Operand::Temp, .bits = id})) {
      value.bank = to;
      if (to == Bank::Lane)
        program.facts.spilledSgprs += value.size;
      else if (to != Bank::Agpr)
        program.facts.spilledVgprs += value.size;
    }
  rewrite(program.top, spilled, from);
  return llvm::is_contained(spilled, true);
}

/// Copies an operand that is in the wrong one of the two vector banks.
void Spiller::repairBanks(Region &region) {
  std::vector<Instr *> body;
  for (Instr *instr : region.body) {
    for (auto [i, operand] : llvm::enumerate(instr->operands)) {
      char letter = instr->constraintOf(i);
      Bank bank = program.bankOf(operand),
           wanted = letter == 'z' ? program.bankOf(instr->results[0]) : Bank::Vgpr;
      if ((bank != Bank::Vgpr && bank != Bank::Agpr) || bank == wanted || letter == '*' ||
          letter == 'a')
        continue;
      Operand copy = temporary(wanted, operand.size);
      body.push_back(program.addCopy(copy, operand));
      operand.bits = copy.bits;
      operand.offset = 0;
    }
    body.push_back(instr);
    for (Region &inner : instr->regions)
      repairBanks(inner);
  }
  region.body = std::move(body);
}

} // namespace tw::amdgcn
