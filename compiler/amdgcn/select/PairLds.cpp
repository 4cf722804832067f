// Two LDS accesses from one address become one `ds_read2` or `ds_write2`, on legal code.
//
// A pair's offsets have 8 bits each, and count elements or multiples of 64 elements. A pair that
// lies further out gets an address of its own. That addition can leave the loop, and may serve the
// next pairs too.
#include "compiler/amdgcn/Stages.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

class LdsPairing {
public:
  explicit LdsPairing(Program &program) : program(program), renamed(program.values.size()) {}

  void run(Region &region) {
    for (Instr *instr : region.body)
      for (Region &inner : instr->regions)
        run(inner);
    bases.clear();
    std::vector<Instr *> code = std::exchange(region.body, {});
    for (auto [i, instr] : llvm::enumerate(code)) {
      if (instr &&
          llvm::is_contained({Op::ds_read_b32, Op::ds_read_b64, Op::ds_write_b32, Op::ds_write_b64},
                             instr->op))
        pairWithLater(llvm::MutableArrayRef(code).slice(i).take_front(kWindow), region);
      if (instr)
        region.body.push_back(instr);
    }
  }

  void rename() {
    renamed.resize(program.values.size());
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

  /// `value` is `address + offset`.
  struct Base {
    Operand address;
    int offset;
    Operand value;
  };

  /// In dwords.
  static int sizeOf(const Instr &access) {
    return access.has(Writes) ? access.operands[1].size : access.results[0].size;
  }

  /// The stride, 1 or 64 elements, at which a pair reaches both accesses from `offset`, or 0.
  static int strideFrom(int offset, const Instr &first, const Instr &second) {
    for (int stride : {1, 64}) {
      int unit = 4 * sizeOf(first) * stride;
      auto reaches = [&](int imm) {
        return imm >= offset && (imm - offset) % unit == 0 && (imm - offset) / unit <= 255;
      };
      if (reaches(first.imm) && reaches(second.imm))
        return stride;
    }
    return 0;
  }

  /// A new base is computed at the end of `region`.
  std::optional<Base> baseFor(const Instr &first, const Instr &second, Region &region) {
    Operand address = first.operands[0];
    if (strideFrom(0, first, second))
      return Base{address, 0, address};
    for (const Base &base : bases)
      if (base.address == address && strideFrom(base.offset, first, second))
        return base;
    int offset = std::min(first.imm, second.imm);
    if (!strideFrom(offset, first, second))
      return std::nullopt;
    Operand value = program.newValue(Bank::Vgpr, 1);
    region.body.push_back(program.add(Op::v_add_u32, value, {dword(offset), address}));
    return bases.emplace_back(address, offset, value);
  }

  /// A read takes the later one up, and a write goes down to the later one.
  void pair(Instr *&earlier, Instr *&later, const Base &base) {
    Instr &first = *earlier, &second = *later;
    bool writes = first.has(Writes);
    int size = sizeOf(first), stride = strideFrom(base.offset, first, second);
    int unit = 4 * size * stride;
    Instr &both = writes ? second : first;
    both.modifiers = program.intern("offset0:" + llvm::Twine((first.imm - base.offset) / unit) +
                                    " offset1:" + llvm::Twine((second.imm - base.offset) / unit));
    both.op = (writes ? Op::ds_write2_b32 : Op::ds_read2_b32) + (2 * (size - 1) + (stride > 1));
    both.imm = 0;
    both.operands[0] = base.value;
    (writes ? earlier : later) = nullptr;
    if (writes) {
      second.operands.insert(second.operands.begin() + 1, first.operands[1]);
      return;
    }
    Operand result = program.newValue(Bank::Vgpr, 2 * size);
    renamed.resize(program.values.size());
    renamed[first.results[0].id()] = result.part(0, size);
    renamed[second.results[0].id()] = result.part(size, size);
    first.results[0] = result;
    program[result].definition = &first;
  }

  void pairWithLater(llvm::MutableArrayRef<Instr *> code, Region &region) {
    const Instr &first = *code[0];
    bool writes = first.has(Writes);
    int size = sizeOf(first);
    for (Instr *&later : code.drop_front()) {
      if (!later)
        continue;
      const Instr &second = *later;
      bool isSibling = second.op == first.op && second.operands[0] == first.operands[0] &&
                       second.access == first.access && second.imm != first.imm;
      if (isSibling && !(first.access & Volatile))
        if (std::optional<Base> base = baseFor(first, second, region))
          return pair(code[0], later, *base);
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
  /// Those of the region at hand.
  SmallVector<Base> bases;
};

} // namespace

void pairLdsAccesses(Program &program) {
  LdsPairing pairing(program);
  pairing.run(program.top);
  pairing.rename();
}

} // namespace tw::amdgcn
