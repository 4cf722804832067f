// The rules are those of the CDNA ISA guides ("Manually Inserted Wait States" and "Dependency
// Resolution" for matrix instructions). Where only LLVM's hazard recogniser asks for a wait, or
// only the guides do, the rule is disputed.
#include "emulator/check/WaitStates.h"

#include "emulator/exec/Timing.h"

#include <algorithm>

namespace tw::emulator {
namespace {

/// Collects the rules that two instructions break when `present` wait states lie between them.
/// `elapsed` also counts the time for which those instructions hold the wave up, and `rewritten`
/// is what the scalar ones among them write.
class Pair {
public:
  Pair(const Instruction &first, const Instruction &second, unsigned present, unsigned elapsed,
       const RegisterSet &rewritten, Arch arch, std::optional<Hazard> &worst)
      : first(first), second(second), present(present), elapsed(elapsed), rewritten(rewritten),
        arch(arch), worst(worst) {}

  /// `superseded`: a later MFMA writes the same operands of `second`, and its rules apply instead.
  void check(bool superseded) {
    if (first.unit == Unit::Mfma) {
      need(first.is(DoublePrecision) && second.is(Fma64), 2, "an f64 FMA follows an f64 MFMA");
      if (!superseded)
        afterMatrixWrite();
      afterMatrixRead();
    } else if (present >= 5) {
      return;
    } else if (first.unit == Unit::Valu) {
      afterScalarResult();
      afterVectorResult();
    } else if (first.unit == Unit::Vmem || first.unit == Unit::Lds) {
      dispute(second.encoding == Encoding::Dpp && first.writes.overlapsInVectors(second.touched), 2,
              "DPP uses a VGPR that a load wrote");
      if (first.unit == Unit::Vmem)
        afterWideStore();
    } else if (first.unit == Unit::Salu) {
      afterScalarAlu();
    }
  }

private:
  void record(bool applies, unsigned states, const char *rule, Check check) {
    if (!applies || states <= present)
      return;
    auto rank = [](const Hazard &hazard) {
      return std::pair(hazard.check == Check::WaitStates, hazard.needed - hazard.present);
    };
    Hazard hazard{&first, rule, states, present, check};
    if (!worst || rank(hazard) > rank(*worst))
      worst = hazard;
  }

  void need(bool applies, unsigned states, const char *rule, bool disputed = false) {
    record(applies, states, rule,
           disputed            ? Check::DisputedWaitStates
           : states <= elapsed ? Check::TimedWaitStates
                               : Check::WaitStates);
  }

  void dispute(bool applies, unsigned states, const char *rule) {
    need(applies, states, rule, true);
  }

  bool cdna3() const { return arch != Arch::Gfx90a; }
  bool secondIsMemory() const { return second.unit == Unit::Vmem || second.unit == Unit::Lds; }

  void afterScalarResult() {
    bool writesExec = first.writes.has(kExec) || first.writes.has(kExec + 1);
    bool writesVcc = first.writes.has(kVcc) || first.writes.has(kVcc + 1);
    bool read = first.writes.overlapsInScalars(second.reads);
    if (second.unit == Unit::Vmem) {
      need(read, 5, "a memory instruction reads an SGPR that a VALU instruction wrote");
      dispute(writesExec, 5, "a memory instruction follows a VALU write to EXEC");
    }
    if (!second.isVectorAlu())
      return;
    bool laneAccess = second.is(ReadLane | WriteLane);
    need(laneAccess && second.src[1].kind == Operand::Scalar &&
             first.writes.overlaps(second.src[1]),
         4, "a lane is selected by an SGPR that a VALU instruction wrote");
    need(writesVcc && second.is(DivFmas), 4,
         "v_div_fmas reads the VCC that a VALU instruction wrote");
    need(writesExec && second.encoding == Encoding::Dpp, 5, "DPP follows a VALU write to EXEC");
    dispute(writesExec && second.unit == Unit::Mfma, 4, "an MFMA follows a VALU write to EXEC");
    need(writesExec && second.is(LaneSwap), 4, "a lane swap follows a VALU write to EXEC");
    need(writesExec && laneAccess && cdna3(), 4, "a lane access follows a VALU write to EXEC");
    bool takesMask =
        second.mnemonic == "v_cndmask_b32" ||
        (second.dst2 && second.sourceCount == 3 && second.mnemonic.ends_with("co_u32"));
    for (unsigned position = 0; position < second.sourceCount; ++position) {
      const Operand &source = second.src[position];
      dispute((source.kind == Operand::VccZero && writesVcc) ||
                  (source.kind == Operand::ExecZero && writesExec),
              5, "VCCZ or EXECZ is read as data after a VALU write");
      if (!cdna3() || source.kind != Operand::Scalar || !first.writes.overlaps(source))
        continue;
      if (takesMask && position == 2)
        dispute(true, 2, "a VALU instruction reads a mask or carry that another wrote");
      else if (source.dwords == 1 && rewritten.overlaps(source))
        dispute(true, 2, "an SGPR that the VALU and then the SALU wrote is read");
      else
        need(true, 2, "a VALU instruction reads an SGPR that another wrote");
    }
  }

  /// On gfx950 AMD's kernels wait less before the second half of a factor of eight registers, and
  /// before C.
  bool isReadLate() const {
    if (arch != Arch::Gfx950 || second.unit != Unit::Mfma)
      return false;
    return std::ranges::none_of(second.src, [&](const Operand &source) {
      Operand early = source;
      early.dwords = &source == &second.src[2] ? (present ? 0 : source.dwords)
                                               : std::min<u8>(source.dwords, 4);
      return early.dwords && first.dst.overlaps(early);
    });
  }

  void afterVectorResult() {
    bool read = first.writes.overlapsInVectors(second.reads);
    bool written = first.writes.overlapsInVectors(second.writes);
    if (!read && !written)
      return;
    if (first.is(Dot) && (second.isVectorAlu() || secondIsMemory())) {
      bool chained = second.mnemonic == first.mnemonic && second.encoding == first.encoding;
      bool asFactor = first.dst.overlaps(second.src[0]) || first.dst.overlaps(second.src[1]);
      need(chained ? asFactor : read || second.unit != Unit::Mfma, 3,
           "the result of a dot product is used",
           second.unit == Unit::Mfma || (!read && secondIsMemory()));
    }
    if (!second.isVectorAlu())
      return;
    if (second.encoding == Encoding::Dpp) {
      // Only the first source comes from other lanes. AMD's kernels do not wait for the rest.
      bool shuffled = first.writes.overlaps(second.src[0]);
      need(read, 2, "DPP reads a VGPR that a VALU instruction wrote", !shuffled);
      dispute(written, 2, "DPP keeps lanes of a VGPR that a VALU instruction wrote");
    }
    need(read && second.unit == Unit::Mfma && !first.is(Dot), 2,
         "an MFMA reads a register that a VALU instruction wrote", isReadLate());
    need(read && second.is(LaneSwap), 2, "a lane swap reads a VGPR that a VALU instruction wrote");
    if (!cdna3())
      return;
    need(read && second.is(ReadLane), 1,
         "a lane is read from a VGPR that a VALU instruction wrote");
    need((read || second.is(MergesResult)) && first.is(Transcendental) &&
             !second.is(Transcendental),
         1, "the result of a transcendental instruction is read", !read);
    need(first.is(PartialWrite), 1, "a partly written VGPR is used",
         (!read && !second.is(PartialWrite)) || isReadLate());
    dispute(first.is(DisputedPartialWrite), 1, "the result of a packed instruction is used");
  }

  void afterWideStore() {
    if (!first.is(Store | Atomic) || !second.isVectorAlu())
      return;
    // Binding puts the data first, and a buffer's scalar offset last.
    const Operand &data = first.src[0];
    bool exempt = first.encoding == Encoding::Buffer && first.src[3].kind == Operand::Scalar;
    need(data.dwords > 2 && !exempt && second.writes.overlaps(data), cdna3() ? 2 : 1,
         "the data of a store wider than 64 bits is overwritten");
  }

  void afterScalarAlu() {
    need(first.writes.has(kM0) && second.is(EarlyM0), 1, "M0 is used after a scalar write",
         second.is(ToLds));
    need(first.is(SetHardwareRegister) && second.is(SetHardwareRegister | GetHardwareRegister) &&
             field(first.words[0], 5, 0) == field(second.words[0], 5, 0),
         2, "a hardware register is used after s_setreg");
  }

  /// Before a VALU instruction or an MFMA's A or B may use the result.
  unsigned resultLatency() const {
    unsigned passes = first.passes;
    if (first.is(DoublePrecision))
      return !first.is(WideDouble) ? 6 : arch == Arch::Gfx950 ? 19 : 11;
    if (cdna3() && !first.is(NarrowInputs))
      return passes + 2;
    return passes + 3 + (arch == Arch::Gfx950 && passes != 2);
  }

  /// Before an MFMA's C may overlap the result.
  unsigned accumulatorLatency() const {
    unsigned passes = first.passes;
    // The unit for narrow inputs, which on gfx90a also does f32, waits by itself for the other.
    auto onNarrowUnit = [&](const Instruction &inst) {
      return cdna3() ? inst.is(NarrowInputs) : !inst.is(DoublePrecision);
    };
    if (onNarrowUnit(second) && !onNarrowUnit(first))
      return 0;
    if (first.is(DoublePrecision))
      return !first.is(WideDouble) ? 4 : arch == Arch::Gfx950 ? 17 : 9;
    if (!cdna3())
      return passes + second.is(DoublePrecision);
    return !first.is(NarrowInputs)
               ? passes
               : passes + 1 + (arch == Arch::Gfx950 && (passes != 2 || onNarrowUnit(second)));
  }

  void betweenMatrices() {
    const Operand &result = first.dst;
    for (unsigned position : {0, 1, 3, 4})
      need(result.overlaps(second.src[position]), resultLatency(),
           "an MFMA multiplies the result of another");
    if (!result.overlaps(second.src[2]))
      return;
    if (result != second.src[2])
      return need(true, accumulatorLatency(),
                  "an MFMA's accumulator overlaps the result of another");
    bool smallDouble = first.is(DoublePrecision) && !first.is(WideDouble);
    need(smallDouble && second.mnemonic == first.mnemonic, 4,
         "a 4x4 MFMA accumulates onto another");
    need(cdna3() && first.passes == 2, 2, "an MFMA accumulates onto one of two passes");
    dispute(first.passes != second.passes, accumulatorLatency(),
            "an MFMA accumulates onto one with another number of passes");
  }

  /// AMD's kernels give a narrow MFMA's result to the VALU as soon as its passes are over.
  void needResult(unsigned states, const char *rule) {
    bool early = second.unit == Unit::Valu && first.is(NarrowInputs) && elapsed + 1 >= first.passes;
    record(true, states, rule,
           early || elapsed >= states ? Check::TimedWaitStates : Check::WaitStates);
  }

  void afterMatrixWrite() {
    if (!first.writes.overlapsInVectors(second.touched))
      return;
    if (second.unit == Unit::Mfma)
      return betweenMatrices();
    unsigned latency = resultLatency();
    if (first.writes.overlapsInVectors(second.reads)) {
      if (secondIsMemory() && first.is(DoublePrecision))
        latency = first.is(WideDouble) ? 18 : 9;
      needResult(latency, "the result of an MFMA is read");
    }
    if (first.writes.overlapsInVectors(second.writes)) {
      const char *rule = "the result of an MFMA is overwritten";
      unsigned states = first.is(WideDouble) ? 11 : resultLatency();
      if (secondIsMemory())
        return dispute(true, states, rule);
      needResult(states, rule);
      dispute(true, resultLatency(), rule);
    }
  }

  void afterMatrixRead() {
    if (second.unit == Unit::Mfma || first.is(DoublePrecision) ||
        (cdna3() && !first.is(NarrowInputs)))
      return;
    need(first.src[2].kind == Operand::Vector && second.writes.overlaps(first.src[2]),
         first.passes - 1, "the accumulator input of an MFMA is overwritten", secondIsMemory());
  }

  const Instruction &first;
  const Instruction &second;
  unsigned present;
  unsigned elapsed;
  const RegisterSet &rewritten;
  Arch arch;
  std::optional<Hazard> &worst;
};

bool mayReplay(const Instruction &first, const Instruction &second, const CodeObject &object) {
  return (object.xnack == Feature::On || object.xnack == Feature::Any) &&
         first.unit == second.unit && (second.unit == Unit::Smem || second.unit == Unit::Vmem);
}

/// With XNACK a run of memory instructions may be replayed, so none may write what any reads.
std::optional<Hazard> findReplayHazard(std::span<const Instruction *const> before,
                                       const Instruction &second, const CodeObject &object) {
  // LLVM looks no further back than this, and its code is taken to be right.
  constexpr size_t kLongestRun = 5;
  RegisterSet reads = second.reads;
  RegisterSet writes = second.writes;
  bool loads = false;
  for (const Instruction *first : before.first(std::min(before.size(), kLongestRun))) {
    if (!mayReplay(*first, second, object))
      break;
    reads |= first->reads;
    writes |= first->writes;
    loads |= static_cast<bool>(first->dst);
    if (loads && reads.overlaps(writes))
      return Hazard{first, "a run of loads that XNACK may replay overwrites its own input", 1, 0,
                    object.xnack == Feature::Any ? Check::DisputedWaitStates : Check::WaitStates};
    // LLVM also keeps a store out of such a run, in case it changes what a load would read again.
    if (loads && second.is(Store | Atomic | ToLds))
      return Hazard{first, "a store follows a run of loads that XNACK may replay", 1, 0,
                    Check::DisputedWaitStates};
  }
  return std::nullopt;
}

/// On gfx90a an f64 MFMA hides a VALU write from the memory instruction right after it.
std::optional<Hazard> findHiddenWrite(std::span<const Instruction *const> before,
                                      const Instruction &second, Arch arch) {
  if (arch == Arch::Gfx90a && before.size() >= 2 &&
      (second.unit == Unit::Vmem || second.unit == Unit::Lds) && before[0]->unit == Unit::Mfma &&
      before[0]->is(DoublePrecision) && before[1]->isVectorAlu() &&
      before[1]->writes.overlapsInVectors(second.reads))
    return Hazard{before[1], "an f64 MFMA lies between a VALU write and a memory read", 2, 1,
                  Check::WaitStates};
  return std::nullopt;
}

} // namespace

std::optional<Hazard> findHazard(std::span<const Instruction *const> before,
                                 const Instruction &second, const CodeObject &object) {
  Arch arch = object.chip->arch;
  std::optional<Hazard> worst = findHiddenWrite(before, second, arch);
  if (!worst)
    worst = findReplayHazard(before, second, object);
  RegisterSet matrixResults, scalarResults;
  unsigned present = 0, elapsed = 0;
  const Instruction *after = &second;
  bool drainsMatrixUnit = false;
  for (const Instruction *first : before) {
    if (present >= kMaxWaitStates)
      break;
    bool matrix = first->unit == Unit::Mfma;
    auto covered = [&](const Operand &operand) {
      return !first->dst.overlaps(operand) || matrixResults.overlaps(operand);
    };
    bool superseded = matrix && first->writes.overlaps(second.touched) &&
                      (second.unit == Unit::Mfma || covered(second.dst)) &&
                      std::ranges::all_of(second.src, covered);
    drainsMatrixUnit |= after->unit == Unit::Mfma || after->is(PackedFloat);
    unsigned passed = std::max<unsigned>(elapsed, drainsMatrixUnit ? first->passes : 0);
    Pair(*first, second, present, passed, scalarResults, arch, worst).check(superseded);
    if (matrix)
      matrixResults |= first->writes;
    if (first->unit == Unit::Salu)
      scalarResults |= first->writes;
    present += first->waitStates;
    // A swap has two results, and takes a slot for each.
    elapsed += first->waitStates + first->is(LaneSwap) +
               (first->next == after->index ? 0 : kTakenBranchStates);
    after = first;
  }
  return worst;
}

void markWaitStateSuspects(std::vector<Instruction> &code, const CodeObject &object) {
  std::vector<std::vector<u32>> predecessors(code.size());
  for (const Instruction &inst : code)
    for (u32 successor : {inst.next, inst.target})
      if (successor != kNoInstruction)
        predecessors[successor].push_back(inst.index);
  bool indirect = std::ranges::any_of(code, [](const auto &inst) { return inst.is(IndirectJump); });

  // Tries every path backwards. Where there are too many, or they are not all known, it gives up
  // and leaves the question to run time.
  std::vector<const Instruction *> path;
  unsigned budget = 0;
  auto suspect = [&](auto &self, const Instruction &second, u32 at, unsigned present) -> bool {
    if (present >= kMaxWaitStates || (predecessors[at].empty() && !indirect))
      return budget-- == 0 || findHazard(path, second, object);
    if (predecessors[at].empty())
      return true;
    for (u32 earlier : predecessors[at]) {
      path.push_back(&code[earlier]);
      bool found =
          code[earlier].is(Call) || self(self, second, earlier, present + code[earlier].waitStates);
      path.pop_back();
      if (found)
        return true;
    }
    return false;
  };
  for (Instruction &inst : code) {
    bool affected = inst.isVectorAlu() || inst.unit == Unit::Vmem || inst.unit == Unit::Lds ||
                    inst.unit == Unit::Smem ||
                    inst.is(EarlyM0 | SetHardwareRegister | GetHardwareRegister);
    budget = 64;
    inst.mayLackWaitStates = affected && suspect(suspect, inst, inst.index, 0);
  }
}

} // namespace tw::emulator
