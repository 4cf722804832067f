// Two LDS accesses from one address become one `ds_read2` or `ds_write2`, on legal code.
#include "compiler/amdgcn/Stages.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

class LdsPairing {
public:
  explicit LdsPairing(Program &program) : program(program), renamed(program.values.size()) {}

  void run(Region &region) {
    std::vector<Instr *> &body = region.body;
    for (size_t i = 0; i < body.size(); ++i) {
      if (!body[i])
        continue;
      for (Region &inner : body[i]->regions)
        run(inner);
      if (llvm::is_contained({Op::ds_read_b32, Op::ds_read_b64, Op::ds_write_b32, Op::ds_write_b64},
                             body[i]->op))
        pairWithLater(llvm::MutableArrayRef(body).slice(i).take_front(kWindow));
    }
    std::erase(body, nullptr);
  }

  void rename() {
    walk(program.top, [&](Instr &instr) {
      for (Operand &operand : instr.operands)
        if (operand.isTemp() && renamed[operand.id()].isTemp()) {
          const Operand &half = renamed[operand.id()];
          operand.offset += half.offset;
          operand.bits = half.bits;
        }
    });
  }

private:
  static constexpr size_t kWindow = 48;

  /// A read takes the later one up, and a write goes down to the later one.
  void pairWithLater(llvm::MutableArrayRef<Instr *> code) {
    Instr &first = *code[0];
    bool writes = first.has(Writes);
    int size = writes ? first.operands[1].size : first.results[0].size;
    for (Instr *&later : code.drop_front()) {
      if (!later)
        continue;
      Instr &second = *later;
      bool isSibling = second.op == first.op && second.operands[0] == first.operands[0] &&
                       second.access == first.access && second.imm != first.imm;
      for (int stride : {1, 64}) {
        int unit = 4 * size * stride;
        if (!isSibling || (first.access & Volatile) || first.imm % unit || second.imm % unit ||
            std::max(first.imm, second.imm) / unit > 255)
          continue;
        Instr &both = writes ? second : first;
        both.modifiers = program.intern("offset0:" + llvm::Twine(first.imm / unit) +
                                        " offset1:" + llvm::Twine(second.imm / unit));
        both.op = (writes ? Op::ds_write2_b32 : Op::ds_read2_b32) + (2 * (size - 1) + (stride > 1));
        both.imm = 0;
        if (writes) {
          second.operands.insert(second.operands.begin() + 1, first.operands[1]);
        } else {
          Operand pair = program.newValue(Bank::Vgpr, 2 * size);
          renamed.resize(program.values.size());
          renamed[first.results[0].id()] = pair.part(0, size);
          renamed[second.results[0].id()] = pair.part(size, size);
          first.results[0] = pair;
          program[pair].definition = &first;
        }
        if (writes)
          code[0] = nullptr;
        else
          later = nullptr;
        return;
      }
      bool touchesLds =
          second.format() == Format::Lds || second.format() == Format::Flat || second.has(ToLds);
      bool isApart = isSibling && std::abs(second.imm - first.imm) >= 4 * size;
      if (second.has(Effect) || !second.regions.empty() ||
          (touchesLds && !isApart && (writes || second.has(Writes))))
        return;
    }
  }

  Program &program;
  std::vector<Operand> renamed;
};

} // namespace

void pairLdsAccesses(Program &program) {
  LdsPairing pairing(program);
  pairing.run(program.top);
  pairing.rename();
}

} // namespace tw::amdgcn
