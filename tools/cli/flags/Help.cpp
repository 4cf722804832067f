#include "tools/cli/flags/Help.h"

#include "support/Error.h"
#include "support/Text.h"

namespace tw::tools {
namespace {

const CommandHelp commands[] = {
    {Command::Compile,
     "compile",
     "Compile MLIR text or bytecode into a module",
     {"compile matmul.mlir -o matmul.twm", "compile matmul.mlir --target=sm_90 -o matmul.twm",
      "compile matmul.mlir --cpu=x86-64-v3 --dump-dir=stages -o matmul.twm"}},
    {Command::Run,
     "run",
     "Run a function, and print, save or check its results",
     {"run matmul.mlir --input='2x2xf32=1 2 3 4' --input=2x2xf32=1",
      "run matmul.twm --input=@a.npy --input=@b.npy --output=@c.npy",
      "run matmul.twm --input=@a.npy --input=@b.npy --expected_output=@c.npy",
      "run gpu/*.twm --compare-with=cpu"}},
    {Command::Bench,
     "bench",
     "Time a function and its kernels; missing inputs are random",
     {"bench matmul.mlir --threads=1",
      "bench matmul.twm --input=512x77xf32=random --input=77x64xf32=random",
      "bench gpu/*.twm --compare-with=cpu --min-time=0.1 --json"}},
    {Command::Test,
     "test",
     "Run each exported function as a test of its check ops",
     {"test checks.mlir --target=gfx942", "test checks.twm"}},
    {Command::Verify,
     "verify",
     "Compare with the reference on random inputs",
     {"verify matmul.mlir --target=gfx942", "verify model.mlir --parameters=random --bisect",
      "verify matmul.mlir --target=gfx90a --sweep"}},
    {Command::Explain,
     "explain",
     "Show each kernel's source line, fused ops, plan and resources",
     {"explain matmul.mlir --target=sm_90", "explain matmul.twm --json"}},
    {Command::Tune,
     "tune",
     "Time each kernel's plans on the device, and save the best for --tuning",
     {"tune model.mlir -o plans.json",
      "tune model.mlir --target=sm_90 --emit-candidates=candidates",
      "tune candidates -o plans.json"}},
    {Command::Emulate,
     "emulate",
     "Run a HIP program on the AMD GPU emulator",
     {"emulate --target=gfx90a --counts=- -- ./program its-argument"}},
    {Command::Conv,
     "conv",
     "Run, time and verify an f32 convolution, with MIOpenDriver's flags",
     {"conv -n 8 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1 -t 1",
      "conv --commands=log.txt --csv=results.csv --target=gfx942 -n 1"}},
    {Command::Conv,
     "convfp16",
     "The same in f16",
     {"convfp16 -n 1 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3 -F 4 --target=gfx90a"}},
    {Command::Conv,
     "convbfp16",
     "The same in bf16",
     {"convbfp16 -n 1 -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 2 -t 1"}},
    {Command::Conv,
     "convfp8",
     "The same in fp8 (E4M3)",
     {"convfp8 -n 1 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3 -F 1 --target=gfx942"}},
    {Command::Conv,
     "convbfp8",
     "The same in bf8 (E5M2)",
     {"convbfp8 -n 1 -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 2 -t 1"}},
    {Command::Conv,
     "convint8",
     "The same in i8, forward only, with an i32 result",
     {"convint8 -n 1 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3 -F 1 -t 1"}},
};

bool has(const Tool &tool, Command command) {
  return tool.compile || command == Command::Run || command == Command::Bench ||
         command == Command::Test || command == Command::Tune;
}

std::string exampleLines(const Tool &tool, const CommandHelp &command, size_t most) {
  std::string text;
  for (std::string_view example : command.examples)
    if (most != 0 && (tool.compile || example.find(".mlir") == std::string_view::npos)) {
      text += "\n  " + tool.name + " " + std::string(example);
      --most;
    }
  return text;
}

} // namespace

const CommandHelp &findCommand(const Tool &tool, const std::string &name) {
  std::vector<std::string> names;
  for (const CommandHelp &command : commands) {
    if (command.name == name && !has(tool, command.command))
      throw UsageError(tool.name + " has no compiler; use `tilewright " + name + "`");
    if (command.name == name)
      return command;
    if (has(tool, command.command))
      names.emplace_back(command.name);
  }
  if (std::optional<std::string> meant =
          nearest(name, {"--help", "--version", "--list_devices"}, 2);
      meant && name.starts_with('-'))
    throw UsageError("unknown flag " + excerpt(name) + "; did you mean " + *meant + "?");
  if (std::optional<std::string> meant = nearest(name, names, 2))
    throw UsageError("unknown command '" + excerpt(name) + "'; did you mean '" + *meant + "'?");
  throw UsageError(
      (name.empty() ? "a command is missing" : "'" + excerpt(name) + "' is not a command") +
      "; start with one of " + join(names, ", ") + ", or see --help");
}

std::string overviewText(const Tool &tool) {
  std::string text =
      tool.compile ? "Compiles and runs MLIR tensor programs on CPUs, AMD GPUs and NVIDIA GPUs."
                   : "Runs the modules that `tilewright compile` makes.";
  text += "\nUsage: " + tool.name + " COMMAND FILE [OPTIONS]\n\nCommands:\n";
  std::string examples;
  for (const CommandHelp &command : commands) {
    if (!has(tool, command.command))
      continue;
    std::string name(command.name);
    name.resize(10, ' ');
    text += "  " + name + std::string(command.summary) + "\n";
    examples += exampleLines(tool, command, 1);
  }
  return text + "\nExamples:" + examples + "\n\n`" + tool.name +
         " COMMAND --help` lists a command's flags, and --version prints the version.\n"
         "Exit codes: 0 success; 1 bad input, a failed check or a device fault; 2 bad usage; "
         "70 a bug of ours.\ndocs/reference/compatibility.md says what stays the same in later "
         "releases.";
}

std::string examplesText(const Tool &tool, const CommandHelp &command) {
  return "Examples:" + exampleLines(tool, command, command.examples.size());
}

} // namespace tw::tools
