// After a crash the heap cannot be trusted, so all that a report needs is prepared beforehand, and
// the report itself makes only system calls.
#include "tools/cli/Crash.h"

#include "support/Text.h"
#include "support/Threads.h"
#include "tools/cli/Tool.h"

#include <atomic>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace tw::tools {
namespace {

constexpr int fatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
constexpr int ignoredSignals[] = {SIGPIPE, SIGXFSZ};

struct Reproducer {
  /// A source with the command in a comment at its end, which keeps its line numbers. An input that
  /// is not text goes in a second file.
  std::string path, binaryPath;
  std::string comment;
  MappedFile input;
  bool inputIsText = true;
};

/// Never destroyed, because a crash may come during exit.
Reproducer &reproducer() {
  static auto *prepared = new Reproducer;
  return *prepared;
}

bool writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count <= 0)
      return false;
    bytes.remove_prefix(count);
  }
  return true;
}

void writeOnOneLine(int descriptor, std::initializer_list<std::string_view> parts) {
  for (std::string_view part : parts)
    for (size_t end = 0; end != std::string_view::npos; part.remove_prefix(end + 1)) {
      end = part.find('\n');
      writeAll(descriptor, part.substr(0, end));
      if (end != std::string_view::npos)
        writeAll(descriptor, " ");
    }
}

int create(const std::string &path) {
  return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

bool writeReproducer(std::initializer_list<std::string_view> message) {
  const Reproducer &files = reproducer();
  int text = create(files.path);
  if (text < 0 || !writeAll(files.inputIsText ? text : create(files.binaryPath), files.input.bytes))
    return false;
  writeAll(text, files.comment);
  if (!files.inputIsText)
    writeOnOneLine(text, {"// The input is in ", files.binaryPath});
  writeAll(text, files.inputIsText ? "// " : "\n// ");
  writeOnOneLine(text, message);
  return writeAll(text, "\n");
}

/// When several threads fail, the first reports and ends the process.
void claimExit() {
  static std::atomic<pid_t> reporter;
  pid_t first = 0;
  if (reporter.compare_exchange_strong(first, ::gettid()))
    return;
  if (first == ::gettid())
    ::_exit(Bug);
  while (true)
    ::pause();
}

void onFatalSignal(int signal) {
  exitWithBug({"internal error: crashed with SIG", ::sigabbrev_np(signal)});
}

[[noreturn]] void onTerminate() {
  try {
    if (std::exception_ptr failure = std::current_exception())
      std::rethrow_exception(failure);
  } catch (const std::bad_alloc &) {
    exitOutOfMemory();
  } catch (const std::exception &error) {
    exitWithBug({"internal error: uncaught exception: ", error.what()});
  }
  exitWithBug({"internal error: terminated"});
}

std::string shellWord(const std::string &word) {
  if (!word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
        return std::isalnum(letter) || std::strchr("-_=+@/.,:", letter);
      }))
    return word;
  std::string quoted = "'";
  for (char letter : oneLine(word))
    quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

} // namespace

void installCrashHandlers(const std::string &program, const std::vector<std::string> &arguments) {
  const char *folder = std::getenv("TMPDIR");
  if (!folder || ::access(folder, W_OK) != 0)
    folder = ::access("/tmp", W_OK) == 0 ? "/tmp" : ".";
  std::string stem = std::string(folder) + "/tilewright-reproducer-" +
                     std::to_string(std::time(nullptr)) + "-" + std::to_string(::getpid());
  Reproducer &files = reproducer();
  files.path = stem + ".mlir";
  files.binaryPath = stem + ".input";
  files.comment = "\n// Tilewright " TILEWRIGHT_VERSION " failed on this command:\n// " + program;
  for (const std::string &argument : arguments)
    files.comment += " " + shellWord(argument);
  files.comment += "\n";

  reserveSignalStack();
  struct sigaction action{};
  action.sa_handler = onFatalSignal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (int signal : fatalSignals)
    ::sigaction(signal, &action, nullptr);
  for (int signal : ignoredSignals)
    std::signal(signal, SIG_IGN);
  std::set_terminate(onTerminate);
}

void restoreSignals() {
  for (int signal : ignoredSignals)
    std::signal(signal, SIG_DFL);
}

void rememberInput(const MappedFile &input) {
  reproducer().input = input;
  // Modules and MLIR bytecode both have a zero byte near their start.
  reproducer().inputIsText = input.bytes.substr(0, 256).find('\0') == std::string_view::npos;
}

void exitWithBug(std::initializer_list<std::string_view> message) {
  claimExit();
  bool written = writeReproducer(message);
  writeOnOneLine(STDERR_FILENO, message);
  writeOnOneLine(STDERR_FILENO, {written ? "; please report it with the reproducer "
                                         : "; the reproducer could not be written to ",
                                 reproducer().path});
  writeAll(STDERR_FILENO, "\n");
  ::_exit(Bug);
}

void exitOutOfMemory() {
  claimExit();
  writeAll(STDERR_FILENO, "error: out of memory\n");
  ::_exit(Failure);
}

} // namespace tw::tools
