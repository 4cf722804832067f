#include "runtime/core/EmbedParameters.h"
#include "support/Error.h"
#include "support/Files.h"
#include "tools/tilewright/Commands.h"

#include <filesystem>
#include <unistd.h>

namespace tw::tools {
namespace {

bool isSameFile(const std::string &a, const std::string &b) {
  std::error_code ignored;
  return a == b || std::filesystem::equivalent(a, b, ignored);
}

/// An imported model's weights go into their own file, or else into the module.
void keepWeights(const Session &session, const std::string &path, format::ModuleT &module) {
  const MemoryFile *weights = session.importedWeights();
  const std::string &file = session.settings.parameterOutput;
  if (!weights && !file.empty())
    throw Error(displayName(path), "--save-parameters is for models that come with their weights; "
                                   "those of MLIR are constants or in files already");
  if (weights && file.empty())
    runtime::embedParameters(module, weights->path());
  else if (weights)
    writeFile(file, mapFile(weights->path()).bytes);
}

} // namespace

int compileCommand(Session &session) {
  const std::string &output = session.settings.outputFile;
  if (output.empty() || (output == "-" && ::isatty(STDOUT_FILENO) != 0))
    throw UsageError("a module is not text; name a file for it with -o");
  session.forEachFile([&](const std::string &path) {
    if (std::error_code ignored;
        output != "-" && std::filesystem::equivalent(path, output, ignored))
      throw UsageError("-o names the source file, which the module would replace");
    if (const std::string &file = session.settings.parameterOutput;
        !file.empty() && (isSameFile(file, path) || isSameFile(file, output)))
      throw UsageError("--save-parameters needs a file of its own");
    format::ModuleT module = session.compile(session.readSource(path), session.settings.compile);
    keepWeights(session, path, module);
    bool holdsOnlyKernels =
        module.functions.empty() && module.kernels.empty() && !module.binaries.empty();
    if (!holdsOnlyKernels && !output.ends_with(".hsaco"))
      return writeFile(output, format::encode(module));
    if (module.binaries.size() != 1 || !module.target->name.starts_with("gfx"))
      throw Error(path, "a .hsaco is one code object, of AMD kernels with distinct names, and this "
                        "source gives " +
                            std::to_string(module.binaries.size()) + " for " + module.target->name +
                            "; --dump-dir writes each");
    const auto &bytes = module.binaries.front()->data;
    writeFile(output, std::string(bytes.begin(), bytes.end()));
  });
  return Success;
}

} // namespace tw::tools
