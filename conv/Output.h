// What the driver prints: MIOpenDriver's lines, which scripts parse, and the CSV.
#pragma once

#include "conv/Check.h"

namespace tw::conv {

/// The kernels of one direction's function.
struct Plan {
  int64_t kernels = 0;
  /// Their distinct values, joined by `+`.
  std::string path, instruction;
  /// The sum of the kernels' spill counts.
  int64_t spills = 0;
};

/// What became of one direction.
struct Outcome {
  Direction direction;
  Plan plan;
  std::optional<double> milliseconds, wallMilliseconds;
  std::optional<Verdict> verdict;
};

std::vector<std::string> timingLines(const Problem &problem, const Outcome &outcome);
std::string verdictLine(Direction direction, const Verdict &verdict);

/// Where a row comes from.
struct Origin {
  int line;
  std::string command, target, device;
};

std::string csvHeader();
std::string csvRow(const Origin &origin, const Problem &problem, const Outcome &outcome);
/// For a command that was refused or could not run.
std::string csvErrorRow(const Origin &origin, const std::string &message);

} // namespace tw::conv
