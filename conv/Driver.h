// Runs MIOpenDriver's convolution commands: one, or a file of them.
#pragma once

#include "compiler/driver/Compiler.h"
#include "conv/Data.h"
#include "runtime/core/Device.h"
#include "verify/Verify.h"

namespace tw::conv {

struct Options {
  driver::Options compile;
  runtime::DeviceOptions device;
  std::function<format::ModuleT(const driver::Source &, const driver::Options &)> compiler =
      driver::compile;
  Data data = Data::Exact;
  uint64_t seed = 12345678;

  /// A file of command lines, to each of which the command's own flags are added.
  std::string commandFile;
  std::string csvFile;
  /// With either of these nothing runs. With a command file they are folders.
  std::string sourceFile, moduleFile;
  bool compileOnly = false;

  /// Receive the lines of standard output and of standard error.
  std::function<void(const std::string &)> print, report;
  /// With its `bisect` a wrong direction is bisected, and with its `sweep` a right one is checked
  /// under every plan. The driver supplies the compiler, the device, the function and its inputs.
  verify::Options verifier;
};

/// `words` are a base, such as `convfp16`, and MIOpenDriver's flags. Returns whether all passed.
/// One command throws its errors; a file's are reported, and the other lines still run.
bool runDriver(const std::vector<std::string> &words, const Options &options);

} // namespace tw::conv
