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
    writeFile(output,
              format::encode(driver::compile(session.readSource(path), session.settings.compile)));
  });
  return Success;
}

} // namespace tw::tools
