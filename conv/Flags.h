// MIOpenDriver's convolution flags.
#pragma once

#include "conv/Problem.h"

#include <map>
#include <span>

namespace tw::conv {

/// What one command line asks for.
struct Request {
  Problem problem;
  std::vector<Direction> directions;
  int64_t iterations = 10;
  bool time = false, verify = true, dump = false;
  /// 1 prints the wall time too, and 2 leaves the first run out of it.
  int wall = 0;
  std::map<Operand, std::string> files;
  /// A sentence for each flag that asks for something of MIOpen's own, which changes no result.
  std::vector<std::string> notes;
};

/// A command such as `conv` or `convfp16`, followed by flags and their values. Throws
/// tw::UsageError, which names the flag.
Request parseRequest(const std::vector<std::string> &words);

/// Throws tw::UsageError unless the words are known flags, each with a value. The error may also
/// suggest one of `others`.
void checkFlagNames(std::span<const std::string> flags,
                    const std::vector<std::string> &others = {});

/// Whether the value of this flag, such as `-d`, is a path.
bool takesPath(std::string_view flag);

/// A line for each flag.
std::string flagsHelp();

} // namespace tw::conv
