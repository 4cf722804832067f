// Puts each operand where its instruction can read it, and gives control flow its scalar tests or
// lane masks.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/select/Legalizer.h"

namespace tw::amdgcn {

using Op = Opcode;

/// Keeps the negation and the absolute value on the copy.
static void copyTo(Builder &b, Bank bank, Operand &operand) {
  Operand copy =
      b.pack(operand.isUndef() ? Operand::constant(0, operand.size) : operand.plain(), bank);
  copy.neg = operand.neg;
  copy.abs = operand.abs;
  operand = copy;
}

/// What an inline constant means depends on the operand's type: `2.0` is 0x4000 to an f16 source,
/// and 0x40000000 in the low half to a pair of f32. Only zero is the same to all.
static bool isInlineAs(char constraint, const Operand &constant) {
  if (constraint == 'h' || (constraint == 'p' && constant.size == 2))
    return constant.bits == 0;
  return !constant.isLiteral();
}

Operand Legalizer::toScalar(Operand operand) {
  if (program.bankOf(operand) != Bank::Vgpr)
    return operand;
  Values dwords;
  for (unsigned i = 0; i < operand.size; ++i) {
    Operand own = part(operand, i);
    dwords.push_back(program.bankOf(own) == Bank::Vgpr ? machine(Op::v_readfirstlane_b32, own)
                                                       : own);
  }
  return pack(dwords);
}

/// A VALU instruction reads one SGPR or one literal, and a literal only as the first source of a
/// four-byte instruction.
void Legalizer::limitScalarSources(Instr &instr) {
  llvm::MutableArrayRef<Operand> in = instr.operands;
  if (in.size() == 2 && instr.has(Commutes) && program.bankOf(in[1]) != Bank::Vgpr)
    std::swap(in[0], in[1]);
  bool takesLiteral = instr.has(Short) && instr.modifiers.empty() &&
                      llvm::all_of(in, [](const Operand &o) { return o == o.plain(); }) &&
                      (in.size() == 1 || program.bankOf(in[1]) == Bank::Vgpr);
  std::optional<Operand> bus;
  if (instr.info().operands.ends_with("m"))
    bus = Operand::undef();
  // Registers first: a constant's copy is the likelier to be shared.
  for (bool constants : {false, true})
    for (auto [i, operand] : llvm::enumerate(in)) {
      char letter = instr.constraintOf(i);
      bool isCostly = constants ? operand.isConst() && !isInlineAs(letter, operand)
                                : program.bankOf(operand) == Bank::Sgpr;
      if (!StringRef("xfhp").contains(letter) || !isCostly || (constants && takesLiteral))
        continue;
      Operand source = operand.plain();
      if (bus && *bus != source)
        copyTo(*this, Bank::Vgpr, operand);
      else if (bus = source; constants)
        copyTo(*this, Bank::Sgpr, operand);
    }
}

void Legalizer::constrain(Instr &instr) {
  std::optional<Operand> literal;
  for (auto [i, operand] : llvm::enumerate(instr.operands)) {
    char letter = instr.constraintOf(i);
    bool isGlobal = instr.isVmem() && instr.format() != Format::Buffer;
    if (letter == '*' || letter == 'i' || (isGlobal && i == 1 && operand.isUndef()))
      continue;
    if (instr.format() == Format::Buffer && i == 0 && !operand.isTemp() && !operand.bits) {
      operand = Operand::undef();
      continue;
    }
    if (operand.isUndef())
      operand = Operand::constant(0, operand.size);
    bool isInline = operand.isConst() && !operand.isLiteral();
    if (letter == 'v' || letter == 'a' || (letter == 'z' && !isInline))
      copyTo(*this, Bank::Vgpr, operand);
    else if (letter == 's' || letter == 'm' || ((letter == 'c' || letter == 'u') && !isInline))
      operand = instr.has(ToLds) && letter == 'u' ? toScalar(operand)
                                                  : pack(toScalar(operand), Bank::Sgpr);
    else if (letter == 'k' && operand.isLiteral() &&
             (operand.size == 2 || (literal && *literal != operand)))
      copyTo(*this, Bank::Sgpr, operand);
    else if (letter == 'k' && operand.isLiteral())
      literal = operand;
    // A test, and each half of a 64-bit step, is an instruction with a literal of its own.
    if (i == 1)
      literal.reset();
  }
  if (instr.format() == Format::Valu)
    limitScalarSources(instr);
}

Instr *Legalizer::emitLegal(Instr instr, ArrayRef<Shape> results) {
  constrain(instr);
  return emit(std::move(instr), results);
}

Operand Legalizer::machine(Op op, ArrayRef<Operand> operands, unsigned size) {
  SmallVector<Shape, 2> shapes;
  for (char letter : infoOf(op).results)
    shapes.push_back({letter == 'v' ? Bank::Vgpr : Bank::Sgpr, letter == 'm' ? 2 : size});
  return emitLegal({.op = op, .operands = Operands(operands)}, shapes)->results[0];
}

void Legalizer::addTest(Instr &instr, const Instr &comparison) {
  auto predicate = Predicate(comparison.imm);
  Operand a = lookup(comparison.operands[0]), b = lookup(comparison.operands[1]);
  if (a.size == 1 || predicate <= Predicate::Ne) {
    instr.test = (a.size == 1 ? Op::s_cmp_eq_u32 : Op::s_cmp_eq_u64) + unsigned(predicate);
    instr.operands.append({a, b});
    return;
  }
  // The scalar unit orders 64-bit numbers only by the borrow of a subtraction.
  bool flips =
      predicate < Predicate::Ult &&
      !llvm::all_of(
          comparison.operands, [&](const Operand &o) { return analysis.facts[o].isNatural(); });
  unsigned relation = (unsigned(predicate) - unsigned(Predicate::Lt)) % 4;
  if (relation >= 2)
    std::swap(a, b);
  instr.test = Op::s_cmp_lt_u64 + relation % 2;
  instr.operands.append({part(a, 0), part(b, 0)});
  for (Operand high : {part(a, 1), part(b, 1)})
    instr.operands.push_back(!flips          ? high
                             : high.isTemp() ? machine(Op::s_xor_b32, {high, dword(INT32_MIN)})
                                             : dword(high.bits ^ INT32_MIN));
}

void Legalizer::addCondition(Instr &instr, const Operand &condition) {
  if (!analysis.isScalar(condition))
    return instr.operands.push_back(lookup(condition));
  if (const Instr *comparison = program.definedBy(condition, Op::compare))
    return addTest(instr, *comparison);
  instr.test = Op::s_cmp_lg_u64;
  instr.operands.append({lookup(condition), qword(0)});
}

/// Where lanes part, a mask is carried as a vector of zeros and ones.
void Legalizer::rewriteWhen(const Instr &old) {
  Instr instr{.op = Op::when};
  addCondition(instr, old.operands[0]);
  constrain(instr);
  auto isExpanded = [&](size_t i) {
    return instr.test == Op::none && program[old.results[i]].bank == Bank::Mask;
  };
  for (const Region &side : old.regions)
    instr.regions.push_back(region([&](Region &) {
      rewriteBody(side);
      Values yields = lookupAll(side.terminator().operands);
      for (auto [i, value] : llvm::enumerate(yields))
        if (isExpanded(i))
          value = value.isTemp() ? machine(Op::v_cndmask_b32, {dword(0), dword(1), value})
                                 : dword(value.bits != 0);
      effect(Op::yield, yields);
    }));
  SmallVector<Shape> shapes;
  for (auto [i, result] : llvm::enumerate(old.results)) {
    bool inSgprs = program[result].bank == Bank::Mask || analysis.isScalar(result);
    shapes.push_back(isExpanded(i) ? Shape{Bank::Vgpr, 1}
                                   : Shape{inSgprs ? Bank::Sgpr : Bank::Vgpr, result.size});
  }
  Values results(ArrayRef(emit(std::move(instr), shapes)->results));
  for (auto [value, before] : llvm::zip_equal(results, old.results))
    if (value.size != before.size)
      value = machine(Op::v_cmp_ne_u32, {dword(0), value});
  replace(old.results, results);
}

void Legalizer::rewriteLoop(const Instr &old) {
  const Region &body = old.regions[0];
  Operand condition = body.terminator().operands.back();
  SmallVector<Shape> shapes;
  for (const Operand &result : old.results) {
    bool isMask = program[result].bank == Bank::Mask;
    if (isMask && !analysis.isScalar(condition) && analysis.usesOf(result))
      shapes.push_back({Bank::Vgpr, 1});
    else
      shapes.push_back(
          {isMask || analysis.isScalar(result) ? Bank::Sgpr : Bank::Vgpr, result.size});
  }
  auto carried = [&](ArrayRef<Operand> values) {
    Operands all(ArrayRef(lookupAll(values)));
    for (auto [value, shape] : llvm::zip_equal(all, shapes))
      if (value.size != shape.size)
        value = value.isTemp() ? machine(Op::v_cndmask_b32, {dword(0), dword(1), value})
                               : dword(value.bits != 0);
    return all;
  };
  auto receive = [&](ArrayRef<Operand> before, ArrayRef<Operand> now) {
    for (auto [value, own] : llvm::zip_equal(before, now))
      replace(value, value.size == own.size ? own : machine(Op::v_cmp_ne_u32, {dword(0), own}));
  };
  Instr instr{.op = Op::loop, .operands = carried(old.operands)};
  instr.regions.push_back(region([&](Region &inner) {
    for (Shape shape : shapes)
      inner.arguments.push_back(program.newValue(shape.bank, shape.size));
    receive(body.arguments, inner.arguments);
    rewriteBody(body);
    Instr repeat{.op = Op::repeat,
                 .operands = carried(ArrayRef(body.terminator().operands).drop_back())};
    addCondition(repeat, condition);
    emitLegal(std::move(repeat), {});
  }));
  receive(old.results, emit(std::move(instr), shapes)->results);
}

/// For operands that must be scalar but differ between lanes: runs the instruction once for each
/// distinct value, with the lanes that have it.
Values Legalizer::forEachDistinct(Instr instr, ArrayRef<unsigned> operands,
                                  ArrayRef<Shape> results) {
  Operands undefined;
  for (Shape shape : results)
    undefined.push_back(Operand::undef(shape.size));
  Instr outer{.op = Op::loop, .operands = undefined};
  outer.regions.push_back(region([&](Region &inner) {
    for (Shape shape : results)
      inner.arguments.push_back(program.newValue(shape.bank, shape.size));
    Operand same;
    for (unsigned index : operands) {
      Operand own = instr.operands[index], first = instr.operands[index] = toScalar(own);
      for (unsigned i = 0; i < own.size; ++i)
        if (program.bankOf(part(own, i)) == Bank::Vgpr) {
          Operand equal = machine(Op::v_cmp_eq_u32, {part(first, i), part(own, i)});
          same = same.isUndef() ? equal : machine(Op::s_and_b64, {same, equal}, 2);
        }
    }
    Instr turn{.op = Op::when, .operands = {same}};
    turn.regions.push_back(
        region([&](Region &) { effect(Op::yield, emitLegal(instr, results)->results); }));
    turn.regions.push_back(region([&](Region &) { effect(Op::yield, undefined); }));
    Values next(ArrayRef(emit(std::move(turn), results)->results));
    next.push_back(machine(Op::s_xor_b64, {same, Operand::mask(true)}, 2));
    effect(Op::repeat, next);
  }));
  return Values(ArrayRef(emit(std::move(outer), results)->results));
}

Operand Legalizer::lookupSigned(Operand source) {
  for (auto [op, bits] : {std::pair(Op::bit_xor, INT32_MIN), {Op::bit_and, INT32_MAX}})
    if (const Instr *change = program.definedBy(source.plain(), op);
        change && source.size == 1 && change->operands[1].is(bits)) {
      bool neg = source.neg ^ (op == Op::bit_xor && !source.abs),
           abs = source.abs || op == Op::bit_and;
      source = change->operands[0];
      source.neg = neg;
      source.abs = abs;
    }
  return lookup(source);
}

void Legalizer::rewriteMachine(const Instr &old) {
  Instr instr = old;
  SmallVector<unsigned> divergent;
  for (auto [i, operand] : llvm::enumerate(instr.operands)) {
    char letter = old.constraintOf(i);
    Operand source = operand;
    operand = letter == 'f' ? lookupSigned(source) : lookup(source);
    if ((letter == 's' || letter == 'c') && analysis.spreadOf(source) == Spread::Divergent &&
        program.bankOf(operand) == Bank::Vgpr)
      divergent.push_back(i);
  }
  if (const Instr *sum = old.has(ToLds) ? program.definedBy(old.operands.back(), Op::add) : nullptr;
      sum && sum->operands[1].isConst()) {
    instr.operands.back() = lookup(sum->operands[0]);
    instr.imm = int32_t(sum->operands[1].bits);
  }
  if (old.op == Op::v_readfirstlane_b32)
    return replace(old.results, toScalar(instr.operands[0]));
  if (analysis.isScalarLoad(old)) {
    instr.op = Op::s_load_dword + llvm::Log2_32(old.results[0].size);
    instr.operands = {instr.operands[instr.operands[1].isUndef() ? 0 : 1]};
    instr.modifiers = {};
  }
  for (auto [two, three] :
       {std::pair(Op::v_min_f32, Op::v_min3_f32), {Op::v_max_f32, Op::v_max3_f32}})
    for (unsigned i = 0; instr.op == two && i < 2; ++i)
      if (const Instr *inner = program.definedBy(instr.operands[i], two);
          inner && absorbable(old.operands[i], two, old)) {
        instr.op = three;
        instr.operands = {inner->operands[0], inner->operands[1], instr.operands[1 - i]};
      }
  SmallVector<Shape> shapes;
  for (auto [letter, result] : llvm::zip(instr.info().results, old.results))
    shapes.push_back({letter == 'v' ? Bank::Vgpr : Bank::Sgpr, result.size});
  if (!divergent.empty())
    return replace(old.results, forEachDistinct(std::move(instr), divergent, shapes));
  replace(old.results, emitLegal(std::move(instr), shapes)->results);
}

void Legalizer::rewrite(const Instr &old) {
  if (old.op == Op::when)
    return rewriteWhen(old);
  if (old.op == Op::loop)
    return rewriteLoop(old);
  if (old.op == Op::pack)
    return replace(old.results, pack(lookupAll(old.operands)));
  if (old.format() != Format::Generic)
    return rewriteMachine(old);
  Operand result = old.results[0];
  bool isScalar = analysis.isScalar(result);
  if (old.op == Op::bounded || old.op == Op::prefer_scalar)
    return replace(result, isScalar ? toScalar(lookup(old.operands[0])) : lookup(old.operands[0]));
  if (old.info().operands == "mm")
    return replace(result, selectLogic(old));
  if (result.size == 2 && old.op != Op::compare)
    return replace(result, isScalar ? selectScalarWide(old) : selectVectorWide(old));
  replace(result, isScalar ? selectScalar(old) : selectVector(old));
}

void legalize(Program &program) {
  Legalizer legalizer(program);
  program.stage = Stage::Legal;
  legalizer.run();
}

} // namespace tw::amdgcn
