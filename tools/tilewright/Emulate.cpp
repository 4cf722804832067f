// Runs another program with the emulator in the place of AMD's HIP library.
#include "compiler/gpu/amd/Amd.h"
#include "emulator/base/SeverityList.h"
#include "format/Targets.h"
#include "support/Error.h"
#include "tools/cli/Crash.h"
#include "tools/cli/report/Prediction.h"
#include "tools/tilewright/Commands.h"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tw::tools {
namespace {

void prepend(const char *variable, const std::string &entry) {
  const char *old = std::getenv(variable);
  ::setenv(variable, (old && *old ? entry + ":" + old : entry).c_str(), 1);
}

std::string chipOf(const std::string &target) {
  if (const gpu::Chip *chip = gpu::findChip(gpu::amd::chips(), format::plainChipName(target)))
    return chip->name.str();
  throw UsageError(
      "emulate needs --target=gfx90a, gfx942, gfx950 or a product such as mi300x, not '" +
      excerpt(target) + "'");
}

void checkSeverities(const std::string &list) {
  try {
    emulator::Severities unused{};
    emulator::applySeverities("", list, unused);
  } catch (const Error &error) {
    throw UsageError("--severity: " + error.cause());
  }
}

/// The emulator writes the file at exit, when the program may be in another folder and it is too
/// late to refuse.
std::string fileForExit(const std::string &path) {
  if (path.empty() || path == "-")
    return path;
  std::filesystem::path file = std::filesystem::absolute(path);
  std::error_code ignored;
  std::filesystem::path judged =
      std::filesystem::exists(file, ignored) ? file : file.parent_path() / "";
  int fault = std::filesystem::is_directory(file, ignored) ? EISDIR
              : ::access(judged.c_str(), W_OK) != 0        ? errno
                                                           : 0;
  if (fault != 0)
    throw Error(path, std::string("cannot write the file: ") + std::strerror(fault));
  return file;
}

void prepareEnvironment(const Settings &settings) {
  std::filesystem::path library = runtime::defaultEmulatorPath();
  if (std::error_code ignored; !std::filesystem::exists(library, ignored))
    throw Error(library, "the emulator is not installed");
  std::string chip = settings.targetGiven ? chipOf(settings.compile.target) : "";
  if (!settings.traceFile.empty() && settings.targetGiven && !hasModel(chip))
    throw UsageError("--trace shows predicted times, and there is no model of " + chip);
  chooseProduct(settings.compile.target, chip);
  checkSeverities(settings.severities);
  prepend("LD_LIBRARY_PATH", library.parent_path());
  // Triton finds the emulator's driver as a plugin.
  prepend("PYTHONPATH", library.parent_path() / "python");
  ::setenv("TRITON_DEFAULT_BACKEND", "tilewright", 1);
  ::setenv("TRITON_LIBHIP_PATH", library.c_str(), 1);

  auto set = [](const char *variable, bool given, const std::string &value) {
    if (given)
      ::setenv(variable, value.c_str(), 1);
  };
  set("TILEWRIGHT_EMULATOR_CHIP", settings.targetGiven, chip);
  set("TILEWRIGHT_EMULATOR_STRICT", settings.device.strict, "1");
  set("TILEWRIGHT_EMULATOR_THREADS", settings.device.threads > 0,
      std::to_string(settings.device.threads));
  set("TILEWRIGHT_EMULATOR_CHECKS", settings.skipsChecks, "0");
  set("TILEWRIGHT_EMULATOR_SEVERITY", !settings.severities.empty(), settings.severities);
  set("TILEWRIGHT_EMULATOR_SEED", settings.scheduleSeed.has_value(),
      std::to_string(settings.scheduleSeed.value_or(0)));
  set("TILEWRIGHT_EMULATOR_TRACE", !settings.traceFile.empty(), fileForExit(settings.traceFile));
  set("TILEWRIGHT_EMULATOR_COUNTS", !settings.countsFile.empty(),
      settings.countsFile == "api" ? settings.countsFile : fileForExit(settings.countsFile));
}

/// Returns the wait status. The program is our child, so that its crash is an error of ours.
int runToEnd(std::vector<std::string> words) {
  std::vector<char *> argv;
  argv.reserve(words.size() + 1);
  for (std::string &word : words)
    argv.push_back(word.data());
  argv.push_back(nullptr);
  auto failure = [&](int fault) {
    return Error(words.front(), std::string("cannot run the program: ") + std::strerror(fault));
  };

  // A successful exec closes this pipe; a failed one sends its errno.
  int channel[2];
  if (::pipe2(channel, O_CLOEXEC) != 0)
    throw failure(errno);
  pid_t child = ::fork();
  int fault = child < 0 ? errno : 0;
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    restoreSignals();
    ::execvp(argv.front(), argv.data());
    fault = errno;
    (void)::write(channel[1], &fault, sizeof fault);
    ::_exit(Failure);
  }
  ::close(channel[1]);
  (void)::read(channel[0], &fault, sizeof fault);
  ::close(channel[0]);
  int status = 0;
  while (child > 0 && ::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (fault != 0)
    throw failure(fault);
  return status;
}

} // namespace

int emulateCommand(const Settings &settings) {
  if (settings.skipsChecks && (settings.device.strict || !settings.severities.empty()))
    throw UsageError(std::string(settings.device.strict ? "--strict" : "--severity") +
                     " is about the checks, which --no-checks turns off; give one of the two");
  if (!settings.traceFile.empty() && settings.traceFile != "-" &&
      settings.traceFile == settings.countsFile)
    throw UsageError("--trace and --counts name the same file");
  prepareEnvironment(settings);
  int status = runToEnd(settings.files);
  if (WIFSIGNALED(status))
    throw Error(settings.files.front(),
                std::string("the program was ended by a signal: ") + ::strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status);
}

} // namespace tw::tools
