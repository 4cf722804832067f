#include "emulator/check/WaitCounters.h"

#include "emulator/exec/Wave.h"

#include <algorithm>

namespace tw::emulator {
namespace {

using Queue = WaitCounters::Queue;

/// Returns when the last of the retired operations finishes.
Cycle retire(Queue &queue, unsigned outstanding) {
  if (queue.issued - queue.done <= outstanding)
    return 0;
  queue.done = queue.issued - outstanding;
  return queue.flightOf(queue.done).finish;
}

Cycle push(Queue &queue, Queue::Entry entry, unsigned limit) {
  if (queue.issued)
    entry.flight.finish = std::max(entry.flight.finish, queue.flightOf(queue.issued).finish);
  queue.entries[++queue.issued % 64] = entry;
  return retire(queue, limit);
}

} // namespace

void WaitCounters::reset() {
  pending = {};
  vm.issued = vm.done = lds.issued = lds.done = countedByLlvm = provedByLlvm = 0;
  unordered.clear();
}

Cycle WaitCounters::issue(const Instruction &inst, u64 lanes, Flight flight) {
  pending |= inst.writes;
  if (inst.unit == Unit::Lds)
    return push(lds, {&inst, lanes, ++countedByLlvm, flight}, WaitFields::kMaxLgkm);
  countedByLlvm += inst.is(ToLds) && inst.encoding == Encoding::Flat;
  bool flat = inst.is(GenericAddress);
  if (inst.unit == Unit::Vmem && !flat)
    return push(vm, {&inst, lanes, 0, flight}, WaitFields::kMaxVm);
  if (!flat)
    lanes = kAllLanes;
  auto same = std::ranges::find(unordered, &inst, &Unordered::inst);
  if (same != unordered.end())
    *same = {&inst, lanes | same->lanes, flat, true, flight.finish};
  else if (inst.dst)
    unordered.push_back({&inst, lanes, flat, true, flight.finish});
  return 0;
}

void WaitCounters::issueToLds(const Instruction &inst, Cycle now) {
  push(lds, {&inst, 0, ++countedByLlvm, {now, now}}, WaitFields::kMaxLgkm);
}

Cycle WaitCounters::wait(WaitFields fields) {
  Cycle end = std::max(retire(vm, fields.vm), retire(lds, fields.lgkm));
  if (countedByLlvm - provedByLlvm > fields.lgkm)
    provedByLlvm = countedByLlvm - fields.lgkm;
  std::erase_if(unordered, [&](Unordered &entry) {
    entry.needsVm &= fields.vm != 0;
    entry.needsLgkm &= fields.lgkm != 0;
    if (entry.needsVm || entry.needsLgkm)
      return false;
    end = std::max(end, entry.finish);
    return true;
  });
  return end;
}

void WaitCounters::updatePending() {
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
  auto report = [&](const Instruction &load, Cycle age, bool disputed, auto counts) {
    // Only LDS has a latency that code could count on.
    bool timed = load.unit == Unit::Lds && age >= kLdsLatency;
    Check check = disputed ? Check::DisputedWaitCount
                  : timed  ? Check::TimedWaitCount
                           : Check::WaitCount;
    static constexpr const char *kRule = "wait count";
    if (!wave.wants(check, kRule))
      return;
    bool read = load.writes.overlaps(inst.reads);
    unsigned slot = load.writes.firstCommon(read ? inst.reads : inst.writes);
    std::string cause = wave.nameOf(slot) + (read ? " is read" : " is overwritten") +
                        " before a wait proves that its load has finished";
    if (disputed)
      cause += "; sources differ on whether global_load_lds raises lgkmcnt";
    else if (timed)
      cause += "; here it had " + std::to_string(age) + " cycles";
    wave.report(check, kRule,
                {cause, &load, "put s_waitcnt " + counts() + " before the second instruction"});
  };
  for (const Queue *queue : {&vm, &lds}) {
    for (u64 number = queue->issued; number > queue->done; --number) {
      const Queue::Entry &entry = queue->entries[number % 64];
      if (conflicts(*entry.inst, entry.lanes,
                    inst.unit == entry.inst->unit && !inst.is(GenericAddress)))
        report(*entry.inst, wave.now - entry.flight.start,
               queue == &lds && entry.counted <= provedByLlvm, [&] {
                 return (queue == &vm ? "vmcnt(" : "lgkmcnt(") +
                        std::to_string(queue->issued - number) + ")";
               });
    }
  }
  for (const Unordered &entry : unordered)
    if (conflicts(*entry.inst, entry.lanes, false))
      report(*entry.inst, 0, false, [&] {
        return std::string(!entry.needsVm    ? "lgkmcnt(0)"
                           : entry.needsLgkm ? "vmcnt(0) lgkmcnt(0)"
                                             : "vmcnt(0)");
      });
}

} // namespace tw::emulator
