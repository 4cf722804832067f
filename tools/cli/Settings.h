// Everything that a command line can say.
#pragma once

#include "compiler/driver/Compiler.h"
#include "runtime/measure/Benchmark.h"
#include "runtime/measure/Random.h"

#include <algorithm>

namespace tw::tools {

enum class Command { Compile, Run, Bench, Test, Verify, Explain, Tune, Emulate, Conv };

/// How --expected_output compares floats.
struct Thresholds {
  double f16 = 1e-3, bf16 = 1e-2, f32 = 1e-4, f64 = 1e-4;
  double relative = 1e-5;
  bool exact = false;
};

/// For `conv` and its kin.
struct ConvSettings {
  /// The command's name, then MIOpenDriver's flags, which conv/ reads.
  std::vector<std::string> words;
  /// The names of our own flags, for suggestions.
  std::vector<std::string> ownFlags;
  std::string commandFile, csvFile, sourceFile, moduleFile;
  std::optional<uint64_t> seed;
  bool compileOnly = false, randomData = false;
  /// The help for our flags has been printed, and that for MIOpenDriver's is to follow.
  bool help = false;
};

struct Settings {
  bool isFor(std::initializer_list<Command> commands) const {
    return std::ranges::count(commands, command) != 0;
  }

  Command command = Command::Run;
  /// Sources or modules; for `emulate`, the program and its arguments.
  std::vector<std::string> files;
  std::string outputFile = "-";
  /// For `compile`: where an imported model's weights go, if not into the module.
  std::string parameterOutput;

  driver::Options compile;
  bool targetGiven = false;
  runtime::DeviceOptions device;
  bool listDevices = false;

  std::string function;
  std::vector<std::string> inputs, outputs, expectedOutputs, parameters;
  runtime::RandomOptions random;
  Thresholds thresholds;
  int64_t printedElements = 1024;

  std::string compareWith;
  std::optional<double> tolerance;

  runtime::BenchmarkOptions benchmark;
  std::string timeUnit = "ms";
  bool json = false;
  std::string traceFile;
  /// For `explain`: run the module, and add each kernel's time.
  bool timed = false;
  bool bisect = false, sweep = false;
  /// For `tune`: the most plans to try for a kernel, and where to leave them untimed.
  int candidates = 32;
  std::string candidateFolder;
  /// For `emulate`: where the counts go, and whether to check.
  std::string countsFile;
  bool skipsChecks = false;
  std::string severities;
  std::optional<uint64_t> scheduleSeed;
  ConvSettings conv;
};

} // namespace tw::tools
