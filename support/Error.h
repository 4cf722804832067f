// The errors that reach a user. Each kind has its own exit code, and its text is one line.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tw {

/// Bad input, a failed check or a device fault: exit code 1.
class Error : public std::runtime_error {
public:
  /// `place` is `file:line:column`, a file or a flag, and may be empty.
  Error(const std::string &place, const std::string &cause)
      : std::runtime_error((place.empty() ? "" : place + ": ") + "error: " + cause),
        causeSize(cause.size()), placed(!place.empty()) {}

  bool hasPlace() const { return placed; }
  std::string cause() const {
    std::string text = what();
    return text.substr(text.size() - std::min(causeSize, text.size()));
  }

private:
  size_t causeSize;
  bool placed;
};

/// A command line that makes no sense: exit code 2.
class UsageError : public std::runtime_error {
public:
  explicit UsageError(const std::string &cause) : std::runtime_error(std::string(prefix) + cause) {}

  std::string cause() const { return what() + prefix.size(); }

private:
  static constexpr std::string_view prefix = "error: ";
};

/// A bug of ours: exit code 70, with a reproducer.
class InternalError : public std::logic_error {
public:
  explicit InternalError(const std::string &cause) : std::logic_error("internal error: " + cause) {}
};

} // namespace tw
