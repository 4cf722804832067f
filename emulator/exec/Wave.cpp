#include "emulator/exec/Wave.h"

#include "emulator/check/WaitStates.h"
#include "emulator/exec/Workgroup.h"
#include "emulator/isa/Decoder.h"
#include "support/Text.h"

#include <algorithm>

namespace tw::emulator {

Wave::Wave(Workgroup &group, unsigned number)
    : group(group), number(number), checks(group.dispatch.options.checks),
      vectors(program().kernel.vectorRegisters), scratch(divideUp(group.dispatch.scratchBytes, 4)),
      scratchUndefined(scratch.size()) {}

void Wave::reset() {
  state = Running;
  mode = {program().kernel.mode};
  executed = 0;
  lastPoll = {};
  std::ranges::fill(scalars, kJunk);
  scalars[kScc] = 0;
  for (std::vector<Row> *rows : {&vectors, &scratch})
    for (Row &row : *rows)
      row.fill(kJunk);
  now = group.timing.stall();
  waits.reset();
  racedReads.clear();
  if (!checks)
    return;
  undefined.reset(kFirstVector + vectors.size());
  std::ranges::fill(scratchUndefined, Taint{kAllLanes});
}

const Program &Wave::program() const { return group.dispatch.program; }

std::string Wave::nameOf(unsigned slot) const {
  return registerName(slot, program().kernel, *current);
}

const Instruction *Wave::previous() const {
  return executed ? history[(executed - 1) % kHistory] : nullptr;
}

inline void Wave::check(const Instruction &inst) {
  if (inst.touched.overlaps(waits.pending))
    waits.check(*this, inst);
  if (inst.mayLackWaitStates)
    checkWaitStates(inst);
  if (inst.aliasesAgprs)
    warnOfAliasing();
  if (!racedReads.empty()) [[unlikely]]
    racedReads.follow(inst, exec());
  tainted = inst.touched.overlaps(undefined.suspects);
}

void Wave::issueToMemory(const Instruction &inst) {
  // A store first sends its data, a dword of each lane in a slot.
  if (inst.is(Store))
    now += kIssueCycles * (inst.laneBytes / 4);
  now = std::max(now, waits.issue(inst, exec(), {now, group.timing.request(inst, now)}));
}

void Wave::runSampled(const Instruction &inst) {
  const Profile::Events &events = group.eventsOf(inst);
  const u64 &cost = inst.unit == Unit::Lds ? events.ldsCycles : events.transactions;
  u64 before = cost;
  if (inst.unit != Unit::Mfma || !group.dispatch.options.samplesOnly)
    inst.run(*this, inst);
  group.sample->addStep(number, {&inst, static_cast<u16>(cost - before), pc != inst.next});
}

u64 Wave::run(Cycle end) {
  const Instruction *code = program().code.data();
  u64 *executions = group.profile.executions.data();
  u64 start = executed;
  while (state == Running && now < end) {
    const Instruction &inst = code[pc];
    current = &inst;
    ++executions[pc];
    pc = inst.next;
    if ((mode.bits & Mode::kIndexing) && inst.unit == Unit::Valu) [[unlikely]] {
      runIndexed(inst);
    } else {
      if (inst.unit == Unit::Mfma)
        now = group.timing.startMatrix(number, inst, now);
      if (checks)
        check(inst);
      bool toMemory = inst.unit >= Unit::Smem && inst.unit <= Unit::Vmem;
      if (toMemory)
        issueToMemory(inst);
      if (group.sample)
        runSampled(inst);
      else
        inst.run(*this, inst);
      if (toMemory)
        now += group.timing.stall();
    }
    now += kIssueCycles * inst.waitStates;
    history[executed++ % kHistory] = &inst;
  }
  return executed - start;
}

/// After s_set_gpr_idx_on, M0 says which operands move, and by how many registers.
void Wave::runIndexed(const Instruction &inst) {
  if (checks)
    requireDefined(undefined.get(kM0, inst) & 0xff, "indexes registers");
  Instruction moved = inst;
  Operand *operands[] = {&moved.src[0], &moved.src[1], &moved.src[2], &moved.dst};
  for (unsigned position : SetBits{field(scalars[kM0], 15, 12)}) {
    Operand &operand = *operands[position];
    if (operand.kind != Operand::Vector)
      continue;
    operand.first += field(scalars[kM0], 7, 0);
    if (operand.first + operand.dwords > kFirstVector + vectors.size())
      fail({"the index in M0 leads past the vector registers that the kernel declares", nullptr,
            "keep the index within the array"});
  }
  moved.reads = moved.writes = {};
  moved.collectRegisters();
  if (checks)
    check(moved);
  moved.run(*this, moved);
  if (group.sample)
    group.sample->addStep(number, {&inst, 0, false});
}

void Wave::checkWaitStates(const Instruction &inst) {
  const Instruction *before[kMaxWaitStates];
  size_t count = std::min<u64>(executed, kMaxWaitStates);
  for (size_t back = 0; back < count; ++back)
    before[back] = history[(executed - 1 - back) % kHistory];
  std::optional<Hazard> hazard = findHazard({before, count}, inst, program().object);
  if (!hazard || !wants(hazard->check, hazard->rule))
    return;
  unsigned missing = hazard->needed - hazard->present;
  Report found{std::string("missing wait states: ") + hazard->rule + " after " +
                   std::to_string(hazard->present) + " of the " + std::to_string(hazard->needed) +
                   " needed",
               hazard->first,
               (missing > 16 ? "put s_nop 15 and s_nop " : "put s_nop ") +
                   std::to_string((missing - 1) % 16) + " before the second instruction"};
  report(hazard->check, hazard->rule, std::move(found));
}

/// AMD's MISA kernels keep their accumulators there.
void Wave::warnOfAliasing() const {
  static constexpr const char *kRule = "a VGPR is past the declared ones, among the AGPRs";
  if (wants(Check::RegisterAlias, kRule))
    report(
        Check::RegisterAlias, kRule,
        {kRule, nullptr,
         "raise .amdhsa_accum_offset from " + std::to_string(program().kernel.accumulatorOffset)});
}

void Wave::poll(u64 address, u64 value) {
  Poll now{current->index, address, value};
  if (now == lastPoll)
    state = Yielded;
  lastPoll = now;
}

std::string Wave::describe(const char *severity, const Report &report) const {
  auto line = [&](const char *label, const Instruction &inst, int wave) {
    return label + program().place(inst) + ": " + inst.text +
           (wave < 0 ? "" : "  (wave " + std::to_string(wave) + ")") + "\n";
  };
  std::string text = std::string("tilewright-emulator: ") + severity + ": " + report.cause + "\n" +
                     "  kernel " + oneLine(program().kernel.name) + ", workgroup " +
                     group.dispatch.shape.nameOf(group.number) + ", wave " +
                     std::to_string(number) + "\n";
  if (report.first)
    text += line("  first:  ", *report.first, report.firstWave);
  const Instruction &atFault = report.second ? *report.second : *current;
  return text + line(report.first ? "  second: " : "  at:     ", atFault, -1) +
         "  fix:    " + report.fix + "\n";
}

void Wave::fail(const Report &report) const { throw Fault(describe("error", report), report.kind); }

bool Wave::wants(Check check, const char *rule) const {
  Severity severity = group.dispatch.options.severityOf(check);
  if (severity != Severity::Warning)
    return severity == Severity::Error;
  return std::ranges::find(group.warned, std::pair(check, rule)) == group.warned.end();
}

void Wave::report(Check check, const char *rule, Report found) const {
  if (!wants(check, rule))
    return;
  // As compilers do, this names the checks that are not errors by default.
  const CheckInfo &info = kChecks[static_cast<size_t>(check)];
  if (info.byDefault != Severity::Error)
    found.cause += std::string(" [") + info.name + "]";
  if (group.dispatch.options.severityOf(check) == Severity::Error)
    fail(found);
  group.warned.emplace_back(check, rule);
  if (program().isFirstWarning(std::string(info.name) + rule))
    std::fputs(describe("warning", found).c_str(), stderr);
}

void Wave::reportUndefined(const Taint &taint, const char *use) const {
  if (!wants(Check::Uninitialised, use))
    return;
  u32 source = taint.origin.source;
  std::string what = source == Origin::kLds              ? "LDS"
                     : source == Origin::kScratch        ? "scratch memory"
                     : source == Origin::kPastAllocation ? "memory past an allocation"
                                                         : nameOf(source);
  const Instruction *reader = &program().code[taint.origin.reader];
  if (reader == current)
    reader = nullptr;
  report(
      Check::Uninitialised, use,
      {"an uninitialised value from " + what + " " + use, reader,
       "write " + what + " before " + (reader ? "the first" : "this") + " instruction reads it" +
           (source == Origin::kLds ? "; if another wave does, put s_barrier between them" : "")});
}

void Wave::setUndefinedBits(const Operand &operand, const Taint &taint) {
  if (operand.first >= kExec)
    requireDefined(taint & lowBits(32 * operand.dwords), "decides which lanes run");
  undefined.setBits(operand, taint);
}

} // namespace tw::emulator
