// A bug of ours ends in one line, a reproducer and exit code 70, and never in a signal.
#pragma once

#include "support/Files.h"

#include <initializer_list>
#include <vector>

namespace tw::tools {

/// Also turns a closed pipe and a file size limit from signals into failed writes.
void installCrashHandlers(const std::string &program, const std::vector<std::string> &arguments);

/// For a child process, which would otherwise inherit the ignored signals.
void restoreSignals();

/// Makes this the input that a reproducer holds.
void rememberInput(const MappedFile &input);

/// Both are safe in a signal handler.
[[noreturn]] void exitWithBug(std::initializer_list<std::string_view> message);
[[noreturn]] void exitOutOfMemory();

} // namespace tw::tools
