// Parallel copies, one move at a time.
#include "compiler/amdgcn/allocate/Allocator.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

class MoveWriter {
public:
  explicit MoveWriter(Program &program) : program(program) {}

  /// `owner` is the instruction whose region this is.
  void run(Region &region, const Instr *owner) {
    std::vector<Instr *> body;
    for (Instr *instr : region.body) {
      for (auto [i, operand] : llvm::enumerate(instr->operands)) {
        if (instr->op == Op::pack)
          request(instr->results[0].part(i), operand);
        else if (instr->op == Op::loop)
          request(instr->results[i], operand);
        else if (instr->isTerminator() && i < owner->carriedCount())
          request(owner->results[i], operand);
      }
      Instr *tie = tieOperand(*instr);
      flush(body);
      if (tie)
        body.push_back(tie);
      body.push_back(instr);
      for (Region &inner : instr->regions)
        run(inner, instr);
    }
    region.body = std::move(body);
  }

private:
  struct Move {
    Operand to, from;
  };

  void request(const Operand &target, const Operand &source) {
    for (unsigned i = 0; !source.isUndef() && i < source.size; ++i)
      if (Move move{program.placeOf(target).part(i), program.placeOf(source).part(i)};
          move.to != move.from)
        pending.push_back(move);
  }

  /// A matrix instruction's C may also lie wholly apart from its D.
  Instr *tieOperand(Instr &instr) {
    int tied = instr.tiedOperand();
    if (tied < 0)
      return nullptr;
    Operand &operand = instr.operands[tied];
    Operand source = program.placeOf(operand), target = program.placeOf(instr.results[0]);
    if (source == target || (instr.format() == Format::Mfma && !source.overlaps(target)))
      return nullptr;
    Operand copy = program.newValue(target.bank, target.size);
    program[copy].reg = target.bits;
    request(copy, operand);
    return program.addCopy(copy, std::exchange(operand, copy));
  }

  bool isRead(const Operand &place) const {
    return llvm::any_of(pending, [&](const Move &move) { return move.from == place; });
  }

  /// Takes in the move of the next register, if one instruction can do both.
  void widen(Move &move) {
    bool hasWideMove = move.to.bank == Bank::Sgpr ||
                       (move.to.bank == Bank::Vgpr && existsOn(Op::v_mov_b64, program.chip));
    auto *other = llvm::find_if(pending, [&](const Move &m) { return m.to == move.to.part(1); });
    if (!hasWideMove || move.to.bits % 2 || other == pending.end() || isRead(other->to))
      return;
    Operand both =
        move.from.isConst() ? qword(move.from.bits | other->from.bits << 32) : move.from.part(0, 2);
    bool isWhole =
        both.isConst() ? !both.isLiteral() : both.bits % 2 == 0 && both.bank <= Bank::Vgpr;
    if (!isWhole || both.part(1) != other->from)
      return;
    move = {move.to.part(0, 2), both};
    pending.erase(other);
  }

  void flush(std::vector<Instr *> &body) {
    while (!pending.empty()) {
      auto *ready = llvm::find_if(pending, [&](const Move &move) { return !isRead(move.to); });
      if (ready != pending.end()) {
        Move move = *ready;
        pending.erase(ready);
        widen(move);
        body.push_back(program.add(Op::move, move.to, move.from));
        continue;
      }
      // Only cycles are left. One that is not all in VGPRs goes through a spare register.
      Move move = pending.front();
      bool swaps = move.to.bank == Bank::Vgpr && move.from.bank == Bank::Vgpr;
      Operand aside = swaps                    ? move.from
                      : isScalar(move.to.bank) ? Operand::reg(Bank::Sgpr, Vcc)
                                               : Operand::reg(Bank::Vgpr, program.facts.spareVgpr);
      if (swaps) {
        body.push_back(program.add(Op::v_swap_b32, {move.to, move.from}, {move.from, move.to}));
        pending.erase(pending.begin());
      } else {
        body.push_back(program.add(Op::move, aside, move.to));
      }
      for (Move &reader : pending)
        if (reader.from == move.to)
          reader.from = aside;
      llvm::erase_if(pending, [](const Move &left) { return left.to == left.from; });
    }
  }

  Program &program;
  SmallVector<Move> pending;
};

} // namespace

void insertMoves(Program &program) { MoveWriter(program).run(program.top, nullptr); }

} // namespace tw::amdgcn
