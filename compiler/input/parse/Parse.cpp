// Reading a source. Nothing that a file contains may end the process: text is measured before it
// is parsed and a crash in an op's parser is caught, and bytecode, whose reader trusts its input,
// is tried in a child process first.
#include "compiler/input/Input.h"
#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/parse/Limits.h"
#include "support/Error.h"
#include "support/FileKinds.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/SourceMgr.h"

#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <mutex>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace mlir;

namespace tw::input {
namespace {

/// One printable line, without MLIR's advice on options that a user of ours does not have.
std::string tidy(StringRef message) {
  static constexpr std::pair<StringLiteral, StringLiteral> rewordings[] = {
      {"^Dialect `.*' not found for custom op '(([^'.]*)\\.[^']*)'.*",
       "'\\1' is not supported: Tilewright does not read the dialect '\\2'"},
      {"^Dialect `.*' not found for custom op '([^']*)'.*", "'\\1' is not supported"},
      {"^custom op '([^']*)' is unknown.*", "'\\1' is not a known op"},
      {"^unregistered operation '([^']*)' found.*", "'\\1' is not a known op"},
      {"^operation being parsed with an unregistered dialect.*",
       "this op's dialect is not supported"},
      {"^.?[#!]\"?([a-zA-Z0-9_]*).* (type|attribute) created with unregistered dialect.*",
       "this \\2 of the dialect '\\1' is not supported"},
      {"^dialect '([^']*)' is unknown.*", "the dialect '\\1' is not supported"},
      {"^'(arith[.a-z_]*)' op (operand|result) #[0-9] must be signless.*but got '([su]i[0-9]+)'$",
       "'\\1' computes on signless integers, not on \\3; use tensor.bitcast, and an unsigned op or "
       "cast_unsigned where the sign matters"},
  };
  constexpr size_t longest = 400;
  StringRef first = message.ltrim().split('\n').first.rtrim();
  std::string line = first.take_front(longest).str() + (first.size() > longest ? "..." : "");
  std::ranges::replace_if(line, [](char c) { return !llvm::isPrint(c); }, '?');
  for (auto [pattern, wording] : rewordings)
    if (llvm::Regex regex(pattern); regex.match(line))
      return regex.sub(wording, line);
  return withSourceNames(line);
}

/// MLIR does not name an op in the generic syntax whose dialect it lacks. The name is at the place.
std::string withOpName(std::string message, Location location, llvm::SourceMgr &sources) {
  auto place = dyn_cast<FileLineColLoc>(location);
  if (!place || !message.starts_with("operation being parsed with an unregistered dialect"))
    return message;
  const char *at = sources.FindLocForLineAndColumn(1, place.getLine(), 1).getPointer();
  StringRef line = StringRef(at ? at : "").split('\n').first;
  SmallVector<StringRef> found;
  if (!llvm::Regex(R"re("([A-Za-z_][A-Za-z0-9_$]*\.[A-Za-z0-9_.$]+)" *\()re").match(line, &found))
    return message;
  return ("Dialect `' not found for custom op '" + found[1] + "'").str();
}

struct Fault {
  std::string place, cause;
  bool crashed = false;
};

/// False if `work` crashed, as some of upstream's parsers and verifiers do on types that they do
/// not expect. The signal handlers are the process's, so they are changed only for that long.
bool survives(function_ref<void()> work) {
  static std::mutex mutex;
  static int users = 0;
  if (std::lock_guard lock(mutex); users++ == 0)
    llvm::CrashRecoveryContext::Enable();
  bool survived = llvm::CrashRecoveryContext().RunSafely(work);
  if (std::lock_guard lock(mutex); --users == 0)
    llvm::CrashRecoveryContext::Disable();
  return survived;
}

/// Bytecode carries whatever locations its writer had; only a place in a file is of use.
void simplifyLocations(Operation *op, Location outer, unsigned depth) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  bool usable = place && llvm::none_of(place.getFilename().getValue(),
                                       [](unsigned char c) { return c < ' '; });
  op->setLoc(usable ? place : outer);
  if (depth <= maxBracketDepth)
    for (Region &region : op->getRegions())
      for (Operation &nested : region.getOps())
        simplifyLocations(&nested, op->getLoc(), depth + 1);
}

OwningOpRef<ModuleOp> read(MLIRContext &context, StringRef name, StringRef bytes, Fault &fault) {
  auto record = [&](Location location, StringRef message) {
    if (fault.cause.empty())
      fault = {placeOf(location), tidy(message)};
  };
  llvm::SourceMgr sources;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      record(diagnostic.getLocation(),
             withOpName(diagnostic.str(), diagnostic.getLocation(), sources));
  });
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(bytes, name), SMLoc());
  bool bytecode = isBytecode(*sources.getMemoryBuffer(1));
  // The verifier runs later: it assumes sizes within the limits, and knows no older ops.
  OwningOpRef<ModuleOp> module;
  fault.crashed = !survives(
      [&] { module = parseSourceFile<ModuleOp>(sources, ParserConfig(&context, false)); });
  if (!module)
    return {};
  if (bytecode)
    simplifyLocations(*module, FileLineColLoc::get(&context, name, 0, 0), 0);
  try {
    checkLimits(*module);
  } catch (const Refusal &refusal) {
    record(refusal.location, refusal.what());
    return {};
  }
  repairOlderOps(*module);
  // The body of a named op is made up by its parser, which gives it no place.
  module->walk<WalkOrder::PreOrder>([](Operation *op) {
    if (isa<UnknownLoc>(op->getLoc()) && op->getParentOp())
      op->setLoc(op->getParentOp()->getLoc());
  });
  bool valid = false;
  fault.crashed = !survives([&] { valid = succeeded(verify(*module)); });
  return valid ? std::move(module) : nullptr;
}

/// The end of the shortest prefix of `text` that crashes the parser, which is in the op at fault.
std::string placeOfCrash(MLIRContext &context, StringRef name, StringRef text) {
  size_t safe = 0, fatal = text.size();
  while (fatal - safe > 1) {
    size_t middle = safe + (fatal - safe) / 2;
    Fault fault;
    (void)read(context, name, text.take_front(middle), fault);
    if (fault.crashed)
      fatal = middle;
    else
      safe = middle;
  }
  StringRef before = text.take_front(safe);
  StringRef line = before.substr(before.rfind('\n') + 1);
  return (name + ":" + Twine(before.count('\n') + 1) + ":" +
          Twine(line.size() - line.ltrim().size() + 1))
      .str();
}

/// Makes a crash, a runaway loop or a huge allocation end this process quickly and silently.
void confine(size_t inputBytes) {
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGXCPU})
    std::signal(number, SIG_DFL);
  int sink = open("/dev/null", O_WRONLY);
  dup2(sink, STDOUT_FILENO);
  dup2(sink, STDERR_FILENO);
  auto limit = [](auto resource, rlim_t value) {
    rlimit both{value, value};
    setrlimit(resource, &both);
  };
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_CPU, 3 + (inputBytes >> 20));
  rlim_t pages = 0;
  if (std::ifstream("/proc/self/statm") >> pages)
    limit(RLIMIT_AS, pages * getpagesize() + (rlim_t{256} << 20) + 256 * inputBytes);
}

void tryBytecode(MLIRContext &context, StringRef name, StringRef bytes) {
  int ends[2];
  pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0)
    throw Error(name.str(), std::string("cannot start reading bytecode: ") + std::strerror(errno));
  if (child == 0) {
    confine(bytes.size());
    Fault fault;
    try {
      // The parent's threads do not exist here.
      MLIRContext trial(context.getDialectRegistry(), MLIRContext::Threading::DISABLED);
      if (auto module = read(trial, name, bytes, fault)) {
        // Printing reaches the parts of attributes that no verifier looks at.
        module->print(
            llvm::nulls(),
            OpPrintingFlags().elideLargeElementsAttrs().assumeVerified().elideLargeResourceString(
                0));
        fault = {};
      } else if (fault.cause.empty()) {
        _exit(1);
      }
    } catch (const std::exception &) {
      _exit(1);
    }
    std::string verdict = fault.place + "\n" + fault.cause;
    _exit(write(ends[1], verdict.data(), verdict.size()) < 0);
  }
  close(ends[1]);
  std::string verdict;
  char chunk[1024];
  for (ssize_t count; (count = ::read(ends[0], chunk, sizeof chunk)) != 0;)
    if (count > 0)
      verdict.append(chunk, count);
    else if (errno != EINTR)
      break;
  close(ends[0]);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (verdict.empty())
    throw Error(name.str(), "the bytecode is corrupt, or nests too deeply");
  auto [place, cause] = StringRef(verdict).rsplit('\n');
  if (cause.empty())
    return;
  if (place.empty() || place == name)
    throw Error(name.str(), "cannot read the bytecode: " + cause.str());
  throw Error(name.str(), tidy(cause) + " (from " + tidy(place) + ")");
}

} // namespace

OwningOpRef<ModuleOp> parse(MLIRContext &context, StringRef name, StringRef bytes) {
  std::string text;
  if (isBytecode(llvm::MemoryBufferRef(bytes, name))) {
    tryBytecode(context, name, bytes);
  } else {
    if (std::optional<FileKind> kind = recognise(bytes, name))
      throw Error(name.str(), kind->refusal("MLIR"));
    text = prepareText(name, bytes);
    bytes = text;
  }
  Fault fault;
  if (auto module = read(context, name, bytes, fault))
    return module;
  if (fault.crashed && fault.cause.empty() && !text.empty())
    fault = {placeOfCrash(context, name, text),
             "MLIR cannot read the op that ends here; it may not support these types"};
  throw Error(fault.place.empty() ? name.str() : fault.place,
              fault.cause.empty() ? "the source is not valid MLIR" : fault.cause);
}

} // namespace tw::input
