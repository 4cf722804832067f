// mlir-opt with Tilewright's dialects and passes, and with flags that name a target for them.
#include "compiler/driver/GpuToBinary.h"
#include "compiler/driver/Pipeline.h"
#include "support/Error.h"
#include "tools/cli/flags/IreeFlags.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

#include <map>

using namespace mlir;

namespace {

constexpr const char *overview =
    "MLIR's passes and Tilewright's, whose names start with tw-.\n"
    "--target, --cpu, --triple and IREE's target flags name the target for those.\n\n"
    "Examples:\n"
    "  tilewright-opt --tw-gpu-to-binary=chip=gfx942 kernels.mlir\n"
    "  tilewright-opt --iree-hip-target=gfx942 --tw-import model.mlir\n"
    "  tilewright-opt --tw-lower-target-ops dump/*-tw-allocate-buffers.mlir\n";

struct CommandLine {
  /// The options of tw-set-target that flags have given.
  std::map<std::string, std::string> target;
  /// What is left for MLIR.
  std::vector<std::string> arguments;
};

CommandLine takeTargetFlags(int argc, char **argv) {
  tw::tools::Translation translation = tw::tools::translateIreeFlags({argv + 1, argv + argc});
  CommandLine line{.arguments = {argv[0]}};
  for (const std::string &argument : translation.arguments) {
    auto [flag, value] = StringRef(argument).split('=');
    if (llvm::is_contained({"--target", "--cpu", "--triple"}, flag) && !value.empty())
      line.target[flag.ltrim('-').str()] = value;
    else if (!llvm::is_contained({"--cpu-features", "--ukernels", "--dump-dir"}, flag))
      line.arguments.push_back(argument);
  }
  // `tilewright` ignores this one, but MLIR knows it.
  for (StringRef argument : ArrayRef(argv + 1, argv + argc))
    if (argument.ltrim('-').starts_with("mlir-disable-threading"))
      line.arguments.push_back(argument.str());
  return line;
}

/// Runs tw-set-target ahead of the user's passes, if they are ours and do not name their own
/// target.
LogicalResult addPasses(const CommandLine &line, const MlirOptMainConfig &given,
                        PassManager &manager) {
  if (failed(given.setupPassPipeline(manager)))
    return failure();
  std::string passes;
  llvm::raw_string_ostream stream(passes);
  llvm::interleaveComma(manager.getPasses(), stream,
                        [&](Pass &pass) { pass.printAsTextualPipeline(stream); });
  auto has = [&](StringRef name) { return StringRef(passes).contains(name); };
  if (line.target.empty() || !has("tw-") || has("tw-set-target") ||
      has(tw::driver::gpuToBinaryPassName))
    return success();
  std::string options = has("tw-amdgcn-") ? "backend=direct" : "";
  for (const auto &[name, value] : line.target)
    options += llvm::formatv(" {0}={1}", name, value);
  manager.clear();
  return parsePassPipeline("tw-set-target{" + options + "}," + passes, manager);
}

LogicalResult run(const CommandLine &line) {
  DialectRegistry registry;
  tw::driver::registerDialects(registry);
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  tw::driver::registerPasses();
  tw::driver::registerGpuToBinaryPass(line.target.contains("target") ? line.target.at("target")
                                                                     : "");

  std::vector<std::string> words = line.arguments;
  auto argv = llvm::map_to_vector(words, [](std::string &word) { return word.data(); });
  auto [inputName, outputName] =
      registerAndParseCLIOptions(argv.size(), argv.data(), overview, registry);
  if (line.target.empty())
    return MlirOptMain(argv.size(), argv.data(), inputName, outputName, registry);

  const MlirOptMainConfig given = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = given;
  config.setPassPipelineSetupFn(
      [&](PassManager &manager) { return addPasses(line, given, manager); });
  std::string error;
  auto input = openInputFile(inputName, &error);
  auto output = input ? openOutputFile(outputName, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return failure();
  }
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  return success();
}

} // namespace

int main(int argc, char **argv) {
  try {
    return asMainReturnCode(run(takeTargetFlags(argc, argv)));
  } catch (const tw::UsageError &error) {
    llvm::errs() << error.what() << '\n';
    return 2;
  }
}
