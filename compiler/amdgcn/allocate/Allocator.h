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

/// The most dwords of the bank that are live at once.
unsigned peakPressure(const Program &program, const Liveness &liveness, Bank bank);

class Spiller {
public:
  explicit Spiller(Program &program) : program(program) {}
  /// Moves values of `from` to `to` until at most `limit` dwords are live, and at least one.
  /// Returns false if none is left to move.
  bool spill(const Liveness &liveness, Bank from, Bank to, int limit);
  /// Gives the matrix instructions' accumulators to the AGPRs.
  void moveAccumulators();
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
