// Inserts the weakest s_waitcnt that proves, on every path, that a load is done.
//
// For each register with a load pending, the state holds that load's age: how many later operations
// its counter has taken. These retire in order, so waiting for the counter to fall to the age
// proves it done. Where paths meet, the smaller age holds. Scalar and flat operations retire in any
// order, so they stay at age 0 and do not age the others.
#include "compiler/amdgcn/Stages.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// After the registers come the things that fences and LDS accesses wait for.
constexpr unsigned kFirstVgpr = 128, kFirstAgpr = kFirstVgpr + kVgprs;
constexpr unsigned kAnyAccess = kFirstAgpr + kVgprs, kLoadToLds = kAnyAccess + 1,
                   kSlots = kAnyAccess + 16;
constexpr uint8_t kDone = 255;

struct Counter {
  std::array<uint8_t, kSlots> ordered, unordered;

  Counter() {
    ordered.fill(kDone);
    unordered.fill(kDone);
  }
  uint8_t need(unsigned slot) const { return std::min(ordered[slot], unordered[slot]); }
  /// A field of all ones means no wait, so ages stop short of it.
  void issue(uint8_t most) {
    for (uint8_t &age : ordered)
      age += age < most - 1;
  }
  void wait(uint8_t count) {
    for (uint8_t &age : ordered)
      age = age >= count ? kDone : age;
    if (count == 0)
      unordered.fill(kDone);
  }
  void merge(const Counter &other) {
    for (unsigned i = 0; i < kSlots; ++i) {
      ordered[i] = std::min(ordered[i], other.ordered[i]);
      unordered[i] = std::min(unordered[i], other.unordered[i]);
    }
  }
  bool operator==(const Counter &) const = default;
};

struct State {
  Counter vm, lgkm;
  void merge(const State &other) {
    vm.merge(other.vm);
    lgkm.merge(other.lgkm);
  }
  bool operator==(const State &) const = default;
};

struct Wait {
  uint8_t vm = kMaxVmCount, lgkm = kMaxLgkmCount;
  bool operator==(const Wait &) const = default;
};

template <typename Visit>
void forEachSlot(ArrayRef<Operand> operands, Visit visit) {
  for (const Operand &operand : operands) {
    unsigned first = operand.bank == Bank::Vgpr   ? kFirstVgpr
                     : operand.bank == Bank::Agpr ? kFirstAgpr
                                                  : 0;
    for (unsigned i = 0; operand.isReg() && (first || operand.bits < kSgprs) && i < operand.size;
         ++i)
      visit(first + operand.bits + i);
  }
}

Wait neededBy(const Instr &instr, const State &state) {
  Wait wait;
  auto vm = [&](unsigned slot) { wait.vm = std::min(wait.vm, state.vm.need(slot)); };
  auto lgkm = [&](unsigned slot) { wait.lgkm = std::min(wait.lgkm, state.lgkm.need(slot)); };
  if (instr.op == Op::s_waitcnt)
    return {uint8_t(instr.operands[0].bits), uint8_t(instr.operands[1].bits)};
  if (instr.op == Op::fence) {
    if (instr.imm & LdsAccesses)
      lgkm(kAnyAccess);
    if (instr.imm & LoadsToLds)
      vm(kLoadToLds);
    if (instr.imm & VectorMemory)
      vm(kAnyAccess);
  }
  bool isFlat = instr.format() == Format::Flat;
  forEachSlot(instr.operands, [&](unsigned slot) {
    vm(slot);
    lgkm(slot);
  });
  forEachSlot(instr.results, [&](unsigned slot) {
    // A later vector load lands later.
    if (!instr.isVmem() || isFlat || state.vm.unordered[slot] != kDone)
      vm(slot);
    lgkm(slot);
  });
  if ((isFlat || instr.format() == Format::Lds) && instr.has(Reads | Writes) &&
      !(instr.access & Unaliased))
    vm(kLoadToLds);
  return wait;
}

void issue(const Instr &instr, State &state) {
  auto start = [&](Counter &counter, bool isOrdered, uint8_t most, bool isAccess) {
    if (isOrdered)
      counter.issue(most);
    auto &ages = isOrdered ? counter.ordered : counter.unordered;
    forEachSlot(instr.results, [&](unsigned slot) { ages[slot] = 0; });
    if (isAccess)
      ages[kAnyAccess] = 0;
    if (instr.has(ToLds))
      ages[kLoadToLds] = 0;
  };
  Format format = instr.format();
  if (instr.isVmem() || instr.op == Op::buffer_wbl2)
    start(state.vm, instr.isVmem() && format != Format::Flat, kMaxVmCount, true);
  if (format == Format::Lds || format == Format::Smem || format == Format::Flat)
    start(state.lgkm, format == Format::Lds, kMaxLgkmCount,
          format != Format::Smem && instr.has(Reads | Writes));
}

} // namespace

void insertWaits(Program &program) {
  std::vector<Instr *> &code = program.top.body;
  std::vector<Wait> waits(code.size());
  // What the branches to each label bring. It only ever gets worse, so the passes end.
  std::map<int32_t, State> arriving;
  for (bool changed = true; std::exchange(changed, false);) {
    State state;
    llvm::DenseSet<int32_t> passed;
    for (auto [instr, wait] : llvm::zip_equal(code, waits)) {
      if (instr->op == Op::label) {
        state.merge(arriving[instr->imm]);
        passed.insert(instr->imm);
      }
      wait = neededBy(*instr, state);
      if (wait.vm < kMaxVmCount)
        state.vm.wait(wait.vm);
      if (wait.lgkm < kMaxLgkmCount)
        state.lgkm.wait(wait.lgkm);
      issue(*instr, state);
      if (instr->isBranch()) {
        State &target = arriving[instr->imm], before = target;
        target.merge(state);
        changed |= passed.contains(instr->imm) && target != before;
      }
      if (instr->op == Op::s_branch)
        state = {};
    }
  }

  std::vector<Instr *> done;
  Wait pending;
  for (auto [instr, wait] : llvm::zip_equal(code, waits)) {
    pending = {std::min(pending.vm, wait.vm), std::min(pending.lgkm, wait.lgkm)};
    if (instr->op == Op::fence || instr->op == Op::s_waitcnt)
      continue;
    if (pending != Wait())
      done.push_back(program.add(Op::s_waitcnt, {}, {dword(pending.vm), dword(pending.lgkm)}));
    pending = {};
    done.push_back(instr);
  }
  code = std::move(done);
}

} // namespace tw::amdgcn
