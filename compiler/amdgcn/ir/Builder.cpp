#include "compiler/amdgcn/ir/Builder.h"

namespace tw::amdgcn {

unsigned Builder::SameInstr::getHashValue(const Instr *instr) {
  uint64_t hash = unsigned(instr->op) + (uint64_t(instr->imm) << 16);
  for (const Operand &operand : instr->operands)
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + operand.bits * 64 + operand.offset;
  return hash * 0x9e3779b97f4a7c15 >> 32;
}

bool Builder::SameInstr::isEqual(const Instr *a, const Instr *b) {
  for (const Instr *key : {getEmptyKey(), getTombstoneKey()})
    if (a == key || b == key)
      return a == b;
  return a->op == b->op && a->test == b->test && a->imm == b->imm && a->operands == b->operands &&
         a->modifiers == b->modifiers;
}

Instr *Builder::emit(Instr instr, ArrayRef<Shape> results) {
  // All of a region runs with the same lanes.
  bool needsSameLanes = instr.op == Opcode::v_readfirstlane_b32;
  bool shared = instr.isPure() || (instr.access & Invariant) || needsSameLanes;
  // While a pack can be found, its `imm` tells copies to different banks apart.
  if (instr.op == Opcode::pack)
    instr.imm = int32_t(results[0].bank);
  if (auto twin = shared ? available.find(&instr) : available.end(); twin != available.end()) {
    if (!needsSameLanes || (*twin)->results[0].id() >= firstOwnValue)
      return *twin;
    shared = false;
  }
  instr.results.clear();
  for (Shape shape : results)
    instr.results.push_back(program.newValue(shape.bank, shape.size));
  Instr *added = program.add(std::move(instr));
  current->body.push_back(added);
  facts.record(*added);
  if (shared) {
    available.insert(added);
    availableOrder.push_back(added);
  }
  return added;
}

Operand Builder::make(Opcode op, unsigned size, ArrayRef<Operand> operands, StringRef modifiers) {
  SmallVector<Shape, 2> shapes;
  for (char letter : infoOf(op).results)
    shapes.push_back(letter == 'm' ? Shape{Bank::Mask, 2} : Shape{Bank::Any, size});
  return emit({.op = op, .modifiers = modifiers, .operands = Operands(operands)}, shapes)
      ->results[0];
}

void Builder::effect(Opcode op, ArrayRef<Operand> operands, int32_t imm, StringRef modifiers) {
  emit({.op = op, .imm = imm, .modifiers = modifiers, .operands = Operands(operands)}, {});
}

Operand Builder::part(Operand whole, unsigned first, unsigned count) {
  Operand piece = whole.part(first, count);
  if (!whole.isTemp() || count == program[whole].size)
    return piece;
  if (const Instr *source = program[whole].definition; source && source->op == Opcode::pack)
    return count == 1 ? source->operands[piece.offset]
                      : pack(ArrayRef(source->operands).slice(piece.offset, count));
  if (Facts known = facts[piece]; count == 1 && known.min == known.max)
    return dword(known.min);
  return piece;
}

Operand Builder::pack(ArrayRef<Operand> parts, Bank bank) {
  Operands dwords;
  for (const Operand &whole : parts)
    for (unsigned i = 0; i < whole.size; ++i)
      dwords.push_back(part(whole, i));
  unsigned size = dwords.size();
  const Operand first = dwords[0];
  auto all = [&](auto test) { return llvm::all_of(llvm::seq(size), test); };
  if (bank == Bank::Any) {
    if (size == 1)
      return first;
    if (all([&](unsigned i) { return dwords[i].isUndef(); }))
      return Operand::undef(size);
    if (size == 2 && first.isConst() && dwords[1].isConst())
      return qword(first.bits | dwords[1].bits << 32);
  }
  // Tuples start at even registers, and the wider scalar ones at multiples of four.
  bool isRun = first.isTemp() && first.offset + size <= program[first].size &&
               (size == 1 || first.offset % (size == 2 ? 2 : 4) == 0) &&
               (bank == Bank::Any || bank == program[first].bank) &&
               all([&](unsigned i) { return dwords[i].isUndef() || dwords[i] == part(first, i); });
  if (isRun)
    return first.part(0, size);
  if (bank == Bank::Any && program.stage != Stage::Generic) {
    bool vector = llvm::any_of(dwords, [&](auto &d) { return program.bankOf(d) == Bank::Vgpr; });
    bank = vector ? Bank::Vgpr : Bank::Sgpr;
  }
  return emit({.op = Opcode::pack, .operands = std::move(dwords)}, {{bank, size}})->results[0];
}

Region Builder::region(llvm::function_ref<void(Region &)> fill) {
  Region inner;
  Region *outer = std::exchange(current, &inner);
  size_t instrs = availableOrder.size(), divisions = quotients.size();
  size_t outerValues = std::exchange(firstOwnValue, program.values.size());
  fill(inner);
  firstOwnValue = outerValues;
  for (; availableOrder.size() > instrs; availableOrder.pop_back()) {
    Instr *instr = availableOrder.back();
    available.erase(instr);
    if (instr->op == Opcode::pack)
      instr->imm = 0;
  }
  quotients.resize(divisions);
  current = outer;
  return inner;
}

Values Builder::branch(Operand condition, llvm::function_ref<Values()> then,
                       llvm::function_ref<Values()> otherwise, ArrayRef<Bank> banks) {
  if (!condition.isTemp())
    return condition.bits ? then() : otherwise();
  Instr instr{.op = Opcode::when, .operands = {condition}};
  Values yields[2];
  for (unsigned side : {0, 1})
    instr.regions.push_back(region([&](Region &) { yields[side] = side ? otherwise() : then(); }));
  auto bankAt = [&](size_t i) { return banks.empty() ? Bank::Any : banks[i]; };

  // A few pure instructions and selects cost less than a branch.
  constexpr size_t kBranchCost = 6;
  size_t cost = 0;
  for (const Region &side : instr.regions)
    for (const Instr *inner : side.body)
      cost += !inner->isPure() ? kBranchCost + 1 : inner->op != Opcode::pack;
  for (auto [a, b] : llvm::zip_equal(yields[0], yields[1]))
    cost += cost && a != b && !a.isUndef() && !b.isUndef();
  Values results;
  if (cost <= kBranchCost) {
    for (const Region &side : instr.regions)
      llvm::append_range(current->body, side.body);
    for (auto [i, a, b] : llvm::enumerate(yields[0], yields[1]))
      results.push_back(bankAt(i) == Bank::Mask ? selectMask(condition, a, b)
                                                : select(condition, a, b));
    return results;
  }

  SmallVector<Shape> shapes;
  for (auto [i, value] : llvm::enumerate(yields[0]))
    shapes.push_back({bankAt(i), value.size});
  for (unsigned side : {0, 1})
    instr.regions[side].body.push_back(program.add(Opcode::yield, {}, yields[side]));
  results.append(emit(std::move(instr), shapes)->results);
  for (auto [i, a, b] : llvm::enumerate(yields[0], yields[1]))
    if (a == b || (a.isConst() && b.isConst()))
      results[i] = bankAt(i) == Bank::Mask ? selectMask(condition, a, b) : select(condition, a, b);
  return results;
}

Values Builder::loop(ArrayRef<Operand> initial, llvm::function_ref<Values(ArrayRef<Operand>)> body,
                     ArrayRef<Bank> banks) {
  SmallVector<Shape> shapes;
  for (auto [i, value] : llvm::enumerate(initial))
    shapes.push_back({banks.empty() ? Bank::Any : banks[i], value.size});
  Instr instr{.op = Opcode::loop, .operands = Operands(initial)};
  instr.regions.push_back(region([&](Region &inner) {
    for (Shape shape : shapes)
      inner.arguments.push_back(program.newValue(shape.bank, shape.size));
    effect(Opcode::repeat, body(inner.arguments));
  }));
  return Values(ArrayRef(emit(std::move(instr), shapes)->results));
}

void Rewriter::run() {
  Region old = std::move(program.top);
  program.top = region([&](Region &) { rewriteBody(old); });
  removeDeadCode(program);
}

Operand Rewriter::lookup(const Operand &old) {
  if (!old.isTemp())
    return old;
  Operand now = replacements[old.id()];
  if (now.size != old.size)
    now = part(now, old.offset, old.size);
  if (now.isConst() && old.abs)
    now.bits &= ~(1ull << (32 * now.size - 1));
  else if (now.isTemp())
    now.abs = old.abs;
  return old.neg ? now.negated() : now;
}

Values Rewriter::lookupAll(ArrayRef<Operand> old) {
  Values now;
  for (const Operand &operand : old)
    now.push_back(lookup(operand));
  return now;
}

void Rewriter::replace(ArrayRef<Operand> old, ArrayRef<Operand> now) {
  for (auto [value, replacement] : llvm::zip(old, now))
    replacements[value.id()] = replacement;
}

SmallVector<Bank> Rewriter::banksOf(ArrayRef<Operand> values) const {
  return llvm::to_vector_of<Bank>(
      llvm::map_range(values, [&](const Operand &value) { return program[value].bank; }));
}

void Rewriter::emitFor(const Instr &old, Instr instr) {
  SmallVector<Shape, 2> shapes;
  for (const Operand &result : old.results)
    shapes.push_back({program[result].bank, result.size});
  replace(old.results, emit(std::move(instr), shapes)->results);
}

void Rewriter::rewriteBody(const Region &old) {
  for (const Instr *instr : old.body)
    if (!instr->isTerminator())
      rewrite(*instr);
}

void Rewriter::rewrite(const Instr &old) {
  auto rewriteAll = [&](const Region &inner) {
    rewriteBody(inner);
    return lookupAll(inner.terminator().operands);
  };
  if (old.op == Opcode::when) {
    auto then = [&] { return rewriteAll(old.regions[0]); };
    auto otherwise = [&] { return rewriteAll(old.regions[1]); };
    return replace(old.results,
                   branch(lookup(old.operands[0]), then, otherwise, banksOf(old.results)));
  }
  if (old.op == Opcode::loop) {
    auto body = [&](ArrayRef<Operand> arguments) {
      replace(old.regions[0].arguments, arguments);
      return rewriteAll(old.regions[0]);
    };
    return replace(old.results, loop(lookupAll(old.operands), body, banksOf(old.results)));
  }
  Instr instr = old;
  for (Operand &operand : instr.operands)
    operand = lookup(operand);
  if (old.op == Opcode::pack)
    replace(old.results, pack(instr.operands));
  else if (old.format() == Format::Generic)
    replace(old.results, simplify(instr));
  else
    emitFor(old, std::move(instr));
}

} // namespace tw::amdgcn
