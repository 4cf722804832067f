#include "emulator/check/WaitCounters.h"

#include "emulator/exec/Wave.h"

#include <algorithm>

namespace tw::emulator {
namespace {

using Queue = WaitCounters::Queue;

void retire(Queue &queue, unsigned outstanding) {
  if (queue.issued - queue.done > outstanding)
    queue.done = queue.issued - outstanding;
}

void push(Queue &queue, const Instruction &inst, u64 lanes, unsigned limit, u64 counted = 0) {
  queue.entries[++queue.issued % 64] = {&inst, lanes, counted};
  retire(queue, limit);
}

} // namespace

void WaitCounters::reset() {
  pending = {};
  vm.issued = vm.done = lds.issued = lds.done = countedByLlvm = provedByLlvm = 0;
  unordered.clear();
}

void WaitCounters::issue(const Instruction &inst, u64 lanes) {
  pending |= inst.writes;
  if (inst.unit == Unit::Lds)
    return push(lds, inst, lanes, WaitFields::kMaxLgkm, ++countedByLlvm);
  countedByLlvm += inst.is(ToLds) && inst.encoding == Encoding::Flat;
  bool flat = inst.is(GenericAddress);
  if (inst.unit == Unit::Vmem && !flat)
    return push(vm, inst, lanes, WaitFields::kMaxVm);
  if (!flat)
    lanes = kAllLanes;
  auto same = std::ranges::find(unordered, &inst, &Unordered::inst);
  if (same != unordered.end())
    *same = {&inst, lanes | same->lanes, flat, true};
  else if (inst.dst)
    unordered.push_back({&inst, lanes, flat, true});
}

void WaitCounters::issueToLds(const Instruction &inst) {
  push(lds, inst, 0, WaitFields::kMaxLgkm, ++countedByLlvm);
}

void WaitCounters::wait(WaitFields fields) {
  retire(vm, fields.vm);
  retire(lds, fields.lgkm);
  if (countedByLlvm - provedByLlvm > fields.lgkm)
    provedByLlvm = countedByLlvm - fields.lgkm;
  std::erase_if(unordered, [&](Unordered &entry) {
    entry.needsVm &= fields.vm != 0;
    entry.needsLgkm &= fields.lgkm != 0;
    return !entry.needsVm && !entry.needsLgkm;
  });
  pending = {};
  for (const Queue *queue : {&vm, &lds})
    for (u64 number = queue->done + 1; number <= queue->issued; ++number)
      pending |= queue->entries[number % 64].inst->writes;
  for (const Unordered &entry : unordered)
    pending |= entry.inst->writes;
}

void WaitCounters::check(Wave &wave, const Instruction &inst) const {
  u64 lanes = inst.is(CrossLane) ? kAllLanes : wave.exec();
  // Two loads that retire in order may write one register.
  auto conflicts = [&](const Instruction &load, u64 loadLanes, bool ordered) {
    return (load.unit == Unit::Smem || (lanes & loadLanes)) &&
           load.writes.overlaps(ordered ? inst.reads : inst.touched);
  };
  auto report = [&](const Instruction &load, const std::string &counts) -> Report {
    bool read = load.writes.overlaps(inst.reads);
    unsigned slot = load.writes.firstCommon(read ? inst.reads : inst.writes);
    return {wave.nameOf(slot) + (read ? " is read" : " is overwritten") +
                " before a wait proves that its load has finished",
            &load, "put s_waitcnt " + counts + " before the second instruction"};
  };
  static constexpr const char *kDisputed =
      "; sources differ on whether global_load_lds raises lgkmcnt";
  for (const Queue *queue : {&vm, &lds}) {
    for (u64 number = queue->issued; number > queue->done; --number) {
      const Queue::Entry &entry = queue->entries[number % 64];
      bool disputed = queue == &lds && entry.counted <= provedByLlvm;
      if (!conflicts(*entry.inst, entry.lanes,
                     inst.unit == entry.inst->unit && !inst.is(GenericAddress)) ||
          (disputed && !wave.wantsWarning(kDisputed)))
        continue;
      Report found = report(*entry.inst, (queue == &vm ? "vmcnt(" : "lgkmcnt(") +
                                             std::to_string(queue->issued - number) + ")");
      if (!disputed)
        wave.fail(found);
      found.cause += kDisputed;
      wave.warn(kDisputed, found);
    }
  }
  for (const Unordered &entry : unordered)
    if (conflicts(*entry.inst, entry.lanes, false))
      wave.fail(report(*entry.inst, !entry.needsVm    ? "lgkmcnt(0)"
                                    : entry.needsLgkm ? "vmcnt(0) lgkmcnt(0)"
                                                      : "vmcnt(0)"));
}

} // namespace tw::emulator
