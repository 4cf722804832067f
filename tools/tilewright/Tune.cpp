#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/commands/TuningFiles.h"
#include "tools/cli/report/Console.h"
#include "tools/tilewright/Commands.h"

#include <filesystem>

namespace tw::tools {

int tuneCommand(Session &session) {
  const Settings &settings = session.settings;
  const std::string &path = settings.files.front(), &folder = settings.candidateFolder;
  std::error_code fault;
  if (std::filesystem::is_directory(path, fault))
    return tuneFolderCommand(session);
  if (std::filesystem::equivalent(path, settings.outputFile, fault))
    throw UsageError("-o names the source file, which the plans would replace");

  driver::Source source = session.readSource(path);
  driver::Options quiet = settings.compile;
  quiet.report = nullptr;
  std::vector<driver::KernelPlans> kernels = driver::listPlans(source, settings.compile);
  for (driver::KernelPlans &kernel : kernels)
    kernel.candidates.resize(std::min<size_t>(kernel.candidates.size(), settings.candidates));
  ModuleOfRound moduleOf = [&](size_t round) {
    return driver::compile(source, driver::withCandidates(quiet, kernels, round));
  };
  if (folder.empty())
    return tune(session, kernels, moduleOf);

  makeFolder(folder);
  size_t rounds = driver::roundsOf(kernels);
  for (size_t round = 0; round < rounds; ++round) {
    showProgress("compiling plan", round + 1, rounds);
    writeFile(candidateModulePath(folder, round), format::encode(moduleOf(round)));
  }
  writeCandidateList(folder, kernels);
  print(oneLine(folder) + " has " + counted(rounds, "module") + " with the plans of " +
        counted(kernels.size(), "kernel"));
  return Success;
}

} // namespace tw::tools
