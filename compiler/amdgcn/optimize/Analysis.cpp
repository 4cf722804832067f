#include "compiler/amdgcn/optimize/Analysis.h"

namespace tw::amdgcn {

Analysis::Analysis(const Program &program)
    : facts(program), uses(countUses(program)), spreads(program.values.size()),
      depths(program.values.size()) {
  visit(program.top, 0);
}

bool Analysis::isScalarLoad(const Instr &instr) const {
  bool hasWidth = instr.op == Opcode::global_load_dword ||
                  instr.op == Opcode::global_load_dwordx2 ||
                  instr.op == Opcode::global_load_dwordx4;
  return hasWidth && instr.access == (Invariant | Aligned) && instr.imm >= 0 &&
         instr.imm % 4 == 0 && isScalar(instr.operands[1]) &&
         (instr.operands[1].isUndef() ? isScalar(instr.operands[0]) : instr.operands[0].is(0));
}

Spread Analysis::spreadOfResult(const Instr &instr) const {
  if (instr.info().results == "s" || isScalarLoad(instr))
    return Spread::Scalar;
  if (instr.has(Varies))
    return Spread::Divergent;
  Spread spread = instr.format() <= Format::Generic ? Spread::Scalar : Spread::Uniform;
  for (const Operand &operand : instr.operands)
    spread = std::max(spread, spreadOf(operand));
  return instr.op == Opcode::prefer_scalar && spread == Spread::Uniform ? Spread::Scalar : spread;
}

/// Lanes leave a masked loop at different times, so whatever is read afterwards is divergent.
void Analysis::visitLoop(const Instr &loop, unsigned depth) {
  const Region &body = loop.regions[0];
  ArrayRef<Operand> next = body.terminator().operands;
  auto raise = [&](const Operand &argument, Spread spread) {
    return spread > spreadOf(argument) && (spreads[argument.id()] = spread, true);
  };
  for (auto [argument, initial] : llvm::zip_equal(body.arguments, loop.operands)) {
    raise(argument, spreadOf(initial));
    depths[argument.id()] = depth + 1;
  }
  for (bool changed = true; std::exchange(changed, false);) {
    visit(body, depth + 1);
    for (auto [i, argument] : llvm::enumerate(body.arguments)) {
      bool escapes = !isScalar(next.back()) && usesOf(loop.results[i]);
      changed |= raise(argument, escapes ? Spread::Divergent : spreadOf(next[i]));
    }
  }
  for (auto [argument, result] : llvm::zip_equal(body.arguments, loop.results))
    spreads[result.id()] = spreadOf(argument);
}

void Analysis::visit(const Region &region, unsigned depth) {
  for (const Instr *instr : region.body) {
    if (instr->op == Opcode::loop) {
      visitLoop(*instr, depth);
    } else if (instr->op == Opcode::when) {
      for (const Region &side : instr->regions)
        visit(side, depth);
      for (auto [i, result] : llvm::enumerate(instr->results))
        spreads[result.id()] = !isScalar(instr->operands[0])
                                   ? Spread::Divergent
                                   : std::max(spreadOf(instr->regions[0].terminator().operands[i]),
                                              spreadOf(instr->regions[1].terminator().operands[i]));
    } else if (instr->op == Opcode::entry) {
      spreads[instr->results.back().id()] = Spread::Divergent;
    } else {
      for (const Operand &result : instr->results)
        spreads[result.id()] = spreadOfResult(*instr);
    }
    unsigned own = instr->isPure() ? 0 : depth;
    for (const Operand &operand : instr->operands)
      own = std::max(own, depthOf(operand));
    for (const Operand &result : instr->results)
      depths[result.id()] = own;
    facts.record(*instr);
  }
}

} // namespace tw::amdgcn
