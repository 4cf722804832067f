// One wave: its registers, and the state of the checks that follow it.
#pragma once

#include "emulator/base/Checks.h"
#include "emulator/check/RacedReads.h"
#include "emulator/check/Undefined.h"
#include "emulator/check/WaitCounters.h"

#include <vector>

namespace tw::emulator {

class Program;
class Workgroup;

/// One dword of every lane.
struct alignas(64) Row {
  u32 lanes[kLanes];

  u32 &operator[](unsigned lane) { return lanes[lane]; }
  u32 operator[](unsigned lane) const { return lanes[lane]; }

  void fill(u32 value) {
    for (u32 &lane : lanes)
      lane = value;
  }

  void merge(const Row &__restrict from, u64 mask) {
    if (mask == kAllLanes) {
      *this = from;
      return;
    }
    for (unsigned half = 0; half < kLanes; half += 32)
      for (u32 lane = 0, bits = mask >> half; lane < 32; ++lane)
        lanes[half + lane] = (bits >> lane & 1) ? from[half + lane] : lanes[half + lane];
  }
};

/// What unwritten registers, LDS and scratch hold: a NaN as f32, and in each half as f16 or bf16.
constexpr u32 kJunk = 0x7ffb7fad;

/// Fields of the MODE register.
struct Mode {
  u32 bits = 0;

  /// `single` chooses f32's setting, and otherwise that of f16 and f64.
  unsigned rounding(bool single) const { return bits >> (single ? 0 : 2) & 3; }
  bool keepsInputDenormals(bool single) const { return bit(bits, single ? 4 : 6); }
  bool keepsOutputDenormals(bool single) const { return bit(bits, single ? 5 : 7); }
  bool clampsNanToZero() const { return bit(bits, 8); }
  bool ieee() const { return bit(bits, 9); }
  bool saturatesNarrowFloats() const { return bit(bits, 23); }
  static constexpr u32 kIndexing = 1 << 27;
};

class Wave {
public:
  enum State : u8 { Running, Yielded, AtBarrier, Ended };

  Wave(Workgroup &group, unsigned number);

  /// Forgets all state, ready for the registers that a launch sets.
  void reset();
  /// Executes until the state changes, or the wave's clock reaches `end`. Returns how many
  /// instructions that was.
  u64 run(Cycle end);

  u64 pair(unsigned first) const { return loadAs<u64>(&scalars[first]); }
  u64 exec() const { return pair(kExec); }
  Row &row(const Operand &operand, unsigned dword = 0) {
    return vectors[operand.first - kFirstVector + dword];
  }

  /// Any operand but a vector register.
  u64 scalar(const Operand &operand) const {
    if (operand.kind == Operand::Scalar)
      return operand.dwords > 1 ? pair(operand.first) : scalars[operand.first];
    if (operand.kind == Operand::Constant)
      return operand.dwords > 1 ? operand.value : static_cast<u32>(operand.value);
    return operand && pair(operand.kind == Operand::VccZero ? kVcc : kExec) == 0;
  }

  void setScalar(const Operand &operand, u64 value) {
    if (operand.dwords > 1)
      storeAs(&scalars[operand.first], value);
    else
      scalars[operand.first] = value;
  }

  /// One dword of any operand, in every lane. `spare` holds it if no register does.
  const Row &read(const Operand &operand, unsigned dword, Row &spare) {
    if (operand.kind == Operand::Vector)
      return row(operand, dword);
    spare.fill(dword < 2 ? scalar(operand) >> 32 * dword : 0);
    return spare;
  }

  const Program &program() const;
  std::string nameOf(unsigned slot) const;
  /// The instruction executed before the current one, if any.
  const Instruction *previous() const;

  /// Reports a fault at the current instruction and ends the launch.
  [[noreturn]] void fail(const Report &report) const;
  /// Does as the check's severity says. A warning is printed once for each kernel and `rule`.
  void report(Check check, const char *rule, Report found) const;
  /// Whether `report` would still do anything; it spares making the report.
  bool wants(Check check, const char *rule) const;

  /// Reports if any flag is set. `use` completes "an uninitialised value ...".
  void requireDefined(const Taint &taint, const char *use) const {
    if (taint)
      reportUndefined(taint, use);
  }
  /// Records a scalar result's undefined bits. EXEC may have none.
  void setUndefinedBits(const Operand &operand, const Taint &taint);

  Workgroup &group;
  const unsigned number;
  const bool checks;
  State state = Ended;
  /// Whether the current instruction touches a register that may be undefined.
  bool tainted = false;
  const Instruction *current = nullptr;
  u32 pc = 0;
  Mode mode;
  u64 executed = 0;
  /// When it issues its next instruction, or is issuing the current one.
  Cycle now = 0;

  u32 scalars[kFirstVector];
  std::vector<Row> vectors;
  /// Row d holds dword d of every lane's scratch, as the hardware lays it out.
  std::vector<Row> scratch;
  std::vector<Taint> scratchUndefined;

  WaitCounters waits;
  UndefinedValues undefined;
  RacedReads racedReads;

  /// Notes a read that may be polling memory for another wave, and yields if it sees no change.
  void poll(u64 address, u64 value);

private:
  void reportUndefined(const Taint &taint, const char *use) const;
  std::string describe(const char *severity, const Report &report) const;
  void check(const Instruction &inst);
  void runSampled(const Instruction &inst);
  void issueToMemory(const Instruction &inst);
  void checkWaitStates(const Instruction &inst);
  void warnOfAliasing() const;
  void runIndexed(const Instruction &inst);

  static constexpr unsigned kHistory = 32;
  const Instruction *history[kHistory];
  struct Poll {
    u32 instruction = kNoInstruction;
    u64 address = 0;
    u64 value = 0;
    bool operator==(const Poll &) const = default;
  } lastPoll;
};

} // namespace tw::emulator
