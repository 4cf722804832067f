// Register allocation. Internal to this folder.
//
// Each value keeps one place for its whole life. Values that a copy relates are merged into a group
// where their lives allow it, at the offset that makes the copy vanish, and groups are placed first
// fit. If they do not fit, some values are spilled or rematerialised, and all starts again.
//
// Lives follow each lane's own path: what only the second side of a `when` reads is dead during the
// first. That does not hold for scalars under a lane mask, since the wave runs both sides.
#pragma once

#include "compiler/amdgcn/ir/Program.h"

namespace tw::amdgcn {

/// Positions [from, to) in which a dword is needed. Each instruction has four.
struct Segment {
  unsigned from, to;
  /// Dwords that are copies of each other have the same content, and may share a register.
  unsigned content;
};

/// Two values that had better lie so that these dwords coincide.
struct Affinity {
  Operand first, second;
  float weight;
};

struct Liveness {
  explicit Liveness(const Program &program);

  /// Those of all dwords of the value with this number.
  template <typename Visit>
  void forEachSegment(unsigned id, Visit visit) const {
    auto firstOf = [&](unsigned value) { return index({.kind = Operand::Temp, .bits = value}); };
    for (unsigned dword = firstOf(id); dword < firstOf(id + 1); ++dword)
      llvm::for_each(segments[dword], visit);
  }

  DwordIndex index;
  std::vector<SmallVector<Segment, 1>> segments;
  std::vector<Affinity> affinities;
  /// A loop's argument and its result, which must be in one place.
  std::vector<std::pair<Operand, Operand>> loopSlots;
  /// A loop's result and the value that the body gives it, which had better be in one bank.
  std::vector<std::pair<Operand, Operand>> backEdges;
  /// For each value, how often it is touched, by the depth of the loops around.
  std::vector<float> traffic;
  unsigned positions = 0;
  /// For each four positions, whether they are a copy's or control flow's. Those can use a spilled
  /// value where it is.
  std::vector<bool> onlyCopies;
};

/// Places the values of one bank. Returns how many registers that takes, which may pass any limit.
/// It tries harder while the answer is above `goal`.
unsigned color(Program &program, const Liveness &liveness, Bank bank, unsigned goal);

/// The dwords of the bank that are live at each position.
std::vector<int> pressureOf(const Program &program, const Liveness &liveness, Bank bank);
/// The most dwords of the bank that are live at once.
unsigned peakPressure(const Program &program, const Liveness &liveness, Bank bank);

class Spiller {
public:
  explicit Spiller(Program &program) : program(program) {}
  /// Moves values of `from` to `to` until at most `limit` dwords are live, and at least one.
  /// Returns false if none is left to move.
  bool spill(const Liveness &liveness, Bank from, Bank to, int limit);
  /// Accumulators.cpp: moves accumulators to the AGPRs until at most `vgprLimit` VGPRs are live.
  /// Returns false if none would help.
  bool moveAccumulators(const Liveness &liveness, int vgprLimit, int agprLimit);
  void pin(const Operand &value);

private:
  std::vector<bool> choose(const Liveness &liveness, Bank from, int limit) const;
  void rewrite(Region &region, const std::vector<bool> &spilled, Bank from);
  void repairBanks(Region &region);
  bool isConstant(const Operand &value) const;
  Operand temporary(Bank bank, unsigned size);

  Program &program;
  /// Values that spilling would not shorten.
  std::vector<bool> pinned;
};

/// Writes out, as `move`s between registers, the copies that packs, ties and control flow imply.
void insertMoves(Program &program);

} // namespace tw::amdgcn
