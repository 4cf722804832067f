#include "support/Error.h"
#include "support/Files.h"
#include "tools/tilewright/Commands.h"

#include <filesystem>
#include <unistd.h>

namespace tw::tools {

int compileCommand(Session &session) {
  const std::string &output = session.settings.outputFile;
  if (output.empty() || (output == "-" && ::isatty(STDOUT_FILENO) != 0))
    throw UsageError("a module is not text; name a file for it with -o");
  session.forEachFile([&](const std::string &path) {
    if (std::error_code ignored;
        output != "-" && std::filesystem::equivalent(path, output, ignored))
      throw UsageError("-o names the source file, which the module would replace");
    format::ModuleT module = session.compile(session.readSource(path), session.settings.compile);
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
