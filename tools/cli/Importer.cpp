#include "tools/cli/Importer.h"

#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tw::tools {
namespace {

/// The exit codes of python/tilewright/_importers/__init__.py.
constexpr int refused = 3, lacksPackages = 4;

/// A build tree's package takes the place of the current folder, which must not be searched.
constexpr const char *startup = R"(
import sys
sys.path[0] = sys.argv.pop(1)
try:
    from tilewright._importers.main import main
except ImportError:
    sys.exit(4)
main(*sys.argv[1:])
)";

/// Returns the status of `waitpid`, or nothing if there is no such program.
std::optional<int> run(std::vector<std::string> command, const MemoryFile &log) {
  std::vector<char *> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string &word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.path().c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  int fault = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ), status = 0;
  posix_spawn_file_actions_destroy(&actions);
  if (fault != 0)
    return std::nullopt;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

} // namespace

MemoryFile::MemoryFile(std::string_view bytes) : descriptor(::memfd_create("tilewright", 0)) {
  if (descriptor < 0 || !(std::ofstream(path()) << bytes << std::flush))
    throw Error("", std::string("cannot make a file in memory: ") + std::strerror(errno));
}

MemoryFile::~MemoryFile() { ::close(descriptor); }

Imported runImporter(const FileKind &kind, const std::string &name, std::string_view bytes,
                     const std::string &scope) {
  const char *chosen = std::getenv("TILEWRIGHT_PYTHON");
  std::string python = chosen && *chosen != '\0' ? chosen : "python3";
  std::filesystem::path prefix =
      std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  MemoryFile source(bytes), text, log;
  auto weights = std::make_shared<MemoryFile>();
  std::optional<int> status =
      run({python, "-c", startup, prefix / "python", std::string(kind.importer), name, scope,
           source.path(), text.path(), weights->path()},
          log);

  int code = !status ? lacksPackages : WIFEXITED(*status) ? WEXITSTATUS(*status) : -1;
  if (code == 0)
    return {readFile(text.path()), weights};
  if (code == lacksPackages)
    throw Error(name, "reading " + std::string(kind.description) +
                          " needs `pip install 'tilewright[" + std::string(kind.extra) +
                          "]'` for " + python + ", or for a Python that TILEWRIGHT_PYTHON names");
  // A refusal is its place and its cause, on two lines in place of the text.
  std::string said = readFile(code == refused ? text.path() : log.path());
  if (size_t end = said.find('\n'); code == refused && end != std::string::npos)
    throw Error(said.substr(0, end), said.substr(end + 1));
  if (code < 0)
    throw Error(name, "the importer was ended by signal " + std::to_string(WTERMSIG(*status)));
  std::string_view last = trim(said);
  throw InternalError("the importer failed: " + oneLine(last.substr(last.rfind('\n') + 1)));
}

} // namespace tw::tools
