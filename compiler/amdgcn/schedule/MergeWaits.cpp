// The weakest waits are many, and each takes an issue slot. Long after twelve loads were issued,
//
//   s_waitcnt vmcnt(11); ds_write; s_waitcnt vmcnt(10); ds_write; ...
//
// is no quicker than one `vmcnt(0)`. So a wait's demand is moved up to the previous wait, if the
// clock says that it is met by then. Waits only ever get stronger and earlier, which is safe
// whatever the clock says.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/schedule/Timing.h"

namespace tw::amdgcn {
namespace {

/// A merge may cost this much, as it saves the wait's own slot.
constexpr int kSlack = 2;

bool isEmptyWait(const Instr &instr) {
  return instr.op == Opcode::s_waitcnt && instr.operands[0].bits >= kMaxVmCount &&
         instr.operands[1].bits >= kMaxLgkmCount;
}

/// One of the two counters, within straight-line code.
struct Counter {
  /// The index of its field among the operands of s_waitcnt.
  unsigned field;
  unsigned noWait;
  /// When an operation from before this code is done, at the latest.
  int inherited;
  /// When each operation that was issued is done, and all before it.
  std::vector<int> done;
  /// How many had been issued at the previous wait.
  size_t issuedAtWait = 0;

  void issue(int slot) { done.push_back(std::max(slot, done.empty() ? 0 : done.back())); }
  int whenDownTo(size_t count) const {
    return count < done.size() ? done[done.size() - 1 - count] : inherited;
  }
};

class WaitMerger {
public:
  explicit WaitMerger(Chip chip) : clock(chip) {}

  void visit(Instr &instr) {
    if (instr.op == Opcode::s_waitcnt)
      return visitWait(instr);
    int done = clock.issue(instr, clock.earliestStart(instr));
    if (instr.isVmem() || instr.op == Opcode::buffer_wbl2)
      vm.issue(done);
    if (llvm::is_contained({Format::Lds, Format::Smem, Format::Flat}, instr.format()))
      lgkm.issue(done);
  }

private:
  void visitWait(Instr &wait) {
    for (Counter *counter : {&vm, &lgkm}) {
      uint64_t &count = wait.operands[counter->field].bits;
      if (count >= counter->noWait)
        continue;
      int met = counter->whenDownTo(count);
      size_t since = counter->done.size() - counter->issuedAtWait;
      clock.waitUntil(met);
      if (!previous || count < since || met > previousEnd + kSlack)
        continue;
      uint64_t &earlier = previous->operands[counter->field].bits;
      earlier = std::min(earlier, std::exchange(count, counter->noWait) - since);
    }
    if (isEmptyWait(wait))
      return;
    previous = &wait;
    previousEnd = clock.now();
    for (Counter *counter : {&vm, &lgkm})
      counter->issuedAtWait = counter->done.size();
    clock.issue(wait, clock.now());
  }

  Clock clock;
  Counter vm{0, kMaxVmCount, Clock::kVmemLatency}, lgkm{1, kMaxLgkmCount, Clock::kSmemLatency};
  Instr *previous = nullptr;
  int previousEnd = 0;
};

} // namespace

void mergeWaits(Program &program) {
  WaitMerger merger(program.chip);
  for (Instr *instr : program.top.body)
    if (instr->op == Opcode::label || instr->isBranch())
      merger = WaitMerger(program.chip);
    else
      merger.visit(*instr);
  std::erase_if(program.top.body, [](const Instr *instr) { return isEmptyWait(*instr); });
}

} // namespace tw::amdgcn
