// Results go to standard output, and everything else to standard error. Nothing is buffered.
#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <vector>

namespace tw::tools {

/// Adds a line end. Throws tw::Error if standard output cannot be written.
void print(const std::string &text);

/// Writes exactly one line to standard error.
void report(const std::string &message);

/// Prints rows in aligned columns. `alignment` has an `l` or an `r` for each column.
void printTable(const std::vector<std::vector<std::string>> &rows, std::string_view alignment,
                const std::string &indent = "");

/// With four significant digits, and no exponent. `unit` is `ms`, `us` or `ns`.
std::string timeText(double milliseconds, const std::string &unit);

/// `STEP 3 of 20`, if standard error is a terminal. The next line overwrites it.
void showProgress(const std::string &step, size_t number, size_t count);

/// Progress of work that is usually quick. It shows only after half a second, and ends with this.
class Progress {
public:
  ~Progress();
  /// Any thread may call this.
  void update(const std::string &step, size_t number, size_t count);

private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex;
  Clock::time_point due = Clock::now() + std::chrono::milliseconds(500);
  bool isShown = false;
};

} // namespace tw::tools
