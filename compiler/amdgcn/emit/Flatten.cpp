// From allocated regions to a list of real instructions.
//
// VCC is never allocated. Its low half parks a scalar in a cycle of moves, and its high half
// carries one through a spill or takes a difference that nobody wants. Division passes its flag
// there.
#include "compiler/amdgcn/Stages.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

Operand sgpr(unsigned first, unsigned size = 1) { return Operand::reg(Bank::Sgpr, first, size); }
const Operand exec = sgpr(Exec, 2), vcc = sgpr(Vcc, 2), vccHigh = sgpr(Vcc + 1);

constexpr unsigned kMaxScratchOffset = 4095;
/// A masked region this short is cheaper to run with no lanes than to branch around.
constexpr size_t kShortRegion = 12;

class Flattener {
public:
  explicit Flattener(Program &program)
      : program(program), facts(program.facts), uses(countUses(program)) {}

  void run() {
    if (program.chip == Chip::Gfx90a && facts.scratchBytes)
      setUpScratch();
    flatten(program.top);
    // Nothing runs after the last regions, so their lanes need not be switched on again.
    auto tail = code.end();
    while (tail != code.begin() && (tail[-1]->op == Op::label || restoresExec(*tail[-1])))
      --tail;
    code.erase(
        std::remove_if(tail, code.end(), [](const Instr *instr) { return restoresExec(*instr); }),
        code.end());
    add(Op::s_endpgm, {}, {});
    program.top.body = std::move(code);
    program.stage = Stage::Flat;
  }

private:
  static bool restoresExec(const Instr &instr) {
    return instr.op == Op::s_mov_b64 && instr.results[0] == exec;
  }

  Instr *add(Op op, ArrayRef<Operand> results, ArrayRef<Operand> operands, int32_t imm = 0) {
    Instr *instr = code.emplace_back(program.add(op, results, operands, imm));
    auto isOverwritten = [&](const Operand &tested) {
      return llvm::any_of(results, [&](const Operand &result) { return result.overlaps(tested); });
    };
    if (op == Op::label || (instr->format() == Format::Salu && !instr->has(KeepsScc)) ||
        llvm::any_of(lastTested, isOverwritten))
      lastTest = Op::none;
    llvm::erase_if(constants, [&](const auto &known) {
      return op == Op::label || isOverwritten(known.first);
    });
    return instr;
  }

  /// gfx90a passes the scratch base between the argument pointer and the workgroup ids.
  void setUpScratch() {
    unsigned ids = llvm::popcount(facts.workgroupIds);
    add(Op::s_add_u32, sgpr(FlatScratch), {sgpr(2), sgpr(4 + ids)});
    add(Op::s_addc_u32, sgpr(FlatScratch + 1), {sgpr(3), dword(0)});
    for (unsigned i = 0; i < ids; ++i)
      add(Op::s_mov_b32, sgpr(2 + i), sgpr(4 + i));
    facts.sgprs = std::max(facts.sgprs, 5 + ids);
  }

  void accessScratch(const Operand &slot, const Operand &data, bool stores) {
    unsigned offset = facts.spillOffset + 4 * slot.bits;
    Operands operands{Operand::undef(), Operand::undef()};
    // gfx90a has no form without an address register.
    if (program.chip == Chip::Gfx90a || offset > kMaxScratchOffset)
      add(Op::s_mov_b32, operands[1] = vccHigh, dword(offset & ~kMaxScratchOffset));
    if (stores)
      operands.push_back(data);
    add(stores ? Op::scratch_store_dword : Op::scratch_load_dword,
        ArrayRef(data).take_front(!stores), operands, offset & kMaxScratchOffset);
  }

  void moveScalar(const Operand &to, const Operand &from) {
    if (llvm::is_contained(constants, std::pair(to, from)))
      return;
    add(to.size == 2 ? Op::s_mov_b64 : Op::s_mov_b32, to, from);
    if (from.isConst() && to.bits < kSgprs)
      constants.emplace_back(to, from);
  }

  void move(const Operand &to, const Operand &from) {
    auto holder = [&](const Operand &lane) {
      return Operand::reg(Bank::Vgpr, facts.laneVgpr + lane.bits / kWaveSize);
    };
    auto through = [&](const Operand &spare) {
      move(spare, from);
      move(to, spare);
    };
    // The first spare may hold a value of a cycle, but constants are written only outside cycles.
    Operand spare = Operand::reg(Bank::Vgpr, facts.spareVgpr + (to.bank == Bank::Scratch));
    bool isVector = from.bank == Bank::Vgpr || from.bank == Bank::Agpr;
    if (from.bank == Bank::Lane && to.bank == Bank::Sgpr)
      add(Op::v_readlane_b32, to, {holder(from), dword(from.bits % kWaveSize)});
    else if (from.bank == Bank::Lane || (to.bank == Bank::Lane && from.isLiteral()))
      through(vccHigh);
    else if (to.bank == Bank::Lane)
      add(Op::v_writelane_b32, holder(to), {from, dword(to.bits % kWaveSize)});
    else if ((to.bank == Bank::Scratch && !isVector) || (to.bank == Bank::Agpr && from.isLiteral()))
      through(spare);
    else if (to.bank == Bank::Scratch)
      accessScratch(to, from, true);
    else if (from.bank == Bank::Scratch)
      accessScratch(from, to, false);
    else if (to.bank == Bank::Sgpr)
      moveScalar(to, from);
    else if (to.bank == Bank::Agpr)
      add(from.bank == Bank::Agpr ? Op::v_accvgpr_mov_b32 : Op::v_accvgpr_write_b32, to, from);
    else
      add(from.bank == Bank::Agpr ? Op::v_accvgpr_read_b32
          : to.size == 2          ? Op::v_mov_b64
                                  : Op::v_mov_b32,
          to, from);
  }

  /// Sets SCC, unless it is set already. Returns whether SCC is the opposite of the condition.
  bool test(const Instr &instr) {
    Operands tested(ArrayRef(instr.operands).take_back(instr.conditionSize()));
    if (lastTest != instr.test || lastTested != tested) {
      if (infoOf(instr.test).traits & TwoSteps) {
        add(Op::s_sub_u32, vccHigh, {tested[0], tested[1]});
        add(Op::s_subb_u32, vccHigh, {tested[2], tested[3]});
      } else {
        add(instr.test, {}, tested);
      }
    }
    lastTest = instr.test;
    lastTested = tested;
    return instr.test == Op::s_cmp_ge_u64;
  }

  static bool isEmpty(const Region &region) {
    return llvm::all_of(region.body, [](const Instr *instr) {
      return instr->op == Op::pack || instr->isTerminator();
    });
  }

  /// Runs a region under the lanes in EXEC, of which there may be none.
  void flattenMasked(const Region &region) {
    size_t start = code.size();
    flatten(region);
    bool isHarmless = llvm::all_of(ArrayRef(code).drop_front(start), [](const Instr *instr) {
      return !instr->has(Wave) && instr->format() != Format::Control &&
             instr->format() != Format::Smem && instr->op != Op::fence;
    });
    if (isHarmless && code.size() - start <= kShortRegion)
      return;
    code.insert(code.begin() + start, program.add(Op::s_cbranch_execz, {}, {}, labels));
    add(Op::label, {}, {}, labels++);
  }

  void flattenWhen(const Instr &instr) {
    const Region &then = instr.regions[0], &otherwise = instr.regions[1];
    if (instr.isMasked()) {
      Operand saved = instr.results.back();
      add(Op::s_and_saveexec_b64, saved, instr.operands[0]);
      flattenMasked(then);
      if (!isEmpty(otherwise)) {
        add(Op::s_andn2_b64, exec, {saved, exec});
        flattenMasked(otherwise);
      }
      add(Op::s_mov_b64, exec, saved);
      return;
    }
    bool swaps = isEmpty(then);
    const Region &first = swaps ? otherwise : then, &second = swaps ? then : otherwise;
    int32_t skip = labels++, end = isEmpty(second) ? skip : labels++;
    add(test(instr) != swaps ? Op::s_cbranch_scc1 : Op::s_cbranch_scc0, {}, {}, skip);
    flatten(first);
    if (end != skip) {
      add(Op::s_branch, {}, {}, end);
      add(Op::label, {}, {}, skip);
      flatten(second);
    }
    add(Op::label, {}, {}, end);
  }

  void flattenLoop(const Instr &instr) {
    const Instr &repeat = instr.regions[0].terminator();
    int32_t top = labels++;
    if (instr.isMasked())
      add(Op::s_mov_b64, instr.results.back(), exec);
    add(Op::label, {}, {}, top);
    flatten(instr.regions[0]);
    if (!instr.isMasked()) {
      add(test(repeat) ? Op::s_cbranch_scc0 : Op::s_cbranch_scc1, {}, {}, top);
      return;
    }
    add(Op::s_and_b64, exec, {exec, repeat.operands.back()});
    add(Op::s_cbranch_execnz, {}, {}, top);
    add(Op::s_mov_b64, exec, instr.results.back());
  }

  /// Has the flag's source write VCC itself, if nothing else wants the flag or VCC.
  void passInVcc(const Operand &flag, bool isOnlyUse) {
    for (Instr *earlier : llvm::reverse(code)) {
      auto touches = [&](const Operand &place) {
        return llvm::any_of(llvm::concat<Operand>(earlier->results, earlier->operands),
                            [&](const Operand &other) { return other.overlaps(place); });
      };
      if (!isOnlyUse || earlier->op == Op::label || earlier->isBranch() || touches(vcc))
        break;
      if (earlier->format() == Format::Valu && earlier->results.back() == flag) {
        earlier->results.back() = vcc;
        return;
      }
      if (touches(flag))
        break;
    }
    move(vcc, flag);
  }

  /// M0 needs one wait state, so it is set before the previous instruction where that is safe.
  void setM0(const Operand &base, int32_t offset) {
    const Instr *last = code.empty() ? nullptr : code.back();
    if (offset)
      add(Op::s_add_i32, sgpr(M0), {base, dword(offset)});
    else
      move(sgpr(M0), base);
    if (last && last->format() >= Format::Valu && !last->has(ToLds) &&
        llvm::none_of(last->results, [&](const Operand &result) { return result.overlaps(base); }))
      std::swap(code.back(), code.end()[-2]);
  }

  void flattenPlain(Instr &instr, bool ownsLastOperand) {
    Operands &in = instr.operands;
    if (instr.has(TwoSteps)) {
      bool adds = instr.op == Op::s_add_u64;
      add(adds ? Op::s_add_u32 : Op::s_sub_u32, instr.results[0].part(0), {in[0], in[1]});
      add(adds ? Op::s_addc_u32 : Op::s_subb_u32, instr.results[0].part(1), {in[2], in[3]});
    } else if (instr.test != Op::none) {
      bool flips = test(instr);
      add(instr.op, instr.results, {in[flips], in[!flips]});
    } else if (instr.op == Op::ballot) {
      add(Op::s_and_b64, instr.results, {in[0], exec});
    } else if (instr.op == Op::aperture) {
      add(Op::s_mov_b64, instr.results, sgpr(in[0].bits, 2));
    } else {
      if (instr.has(ToLds))
        setM0(std::exchange(in.back(), sgpr(M0)), std::exchange(instr.imm, 0));
      if (instr.has(ReadsVcc))
        passInVcc(std::exchange(in.back(), vcc), ownsLastOperand);
      Instr *made = add(instr.op, instr.results, in, instr.imm);
      made->access = instr.access;
      made->modifiers = instr.modifiers;
    }
  }

  void flatten(const Region &region) {
    for (Instr *instr : region.body) {
      if (llvm::is_contained({Op::pack, Op::entry, Op::order, Op::group}, instr->op))
        continue;
      Operand last = instr->operands.empty() ? Operand() : instr->operands.back();
      bool ownsLast = last.isTemp() && uses[last.id()] == 1 && program[last].definition &&
                      program[last].definition->format() == Format::Valu;
      for (Operand &operand : llvm::concat<Operand>(instr->results, instr->operands))
        operand = program.placeOf(operand);
      if (instr->op == Op::when)
        flattenWhen(*instr);
      else if (instr->op == Op::loop)
        flattenLoop(*instr);
      else if (instr->op == Op::move)
        move(instr->results[0], instr->operands[0]);
      else if (!instr->isTerminator())
        flattenPlain(*instr, ownsLast);
    }
  }

  Program &program;
  KernelFacts &facts;
  std::vector<unsigned> uses;
  std::vector<Instr *> code;
  /// Scalar registers, and the constants that they hold.
  SmallVector<std::pair<Operand, Operand>> constants;
  int32_t labels = 0;
  /// What SCC holds.
  Op lastTest = Op::none;
  Operands lastTested;
};

} // namespace

void flatten(Program &program) { Flattener(program).run(); }

} // namespace tw::amdgcn
