#include "tools/cli/report/Console.h"

#include "support/Files.h"
#include "support/Text.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <unistd.h>

namespace tw::tools {

void print(const std::string &text) { writeFile("-", text + "\n"); }

void report(const std::string &message) { std::fputs((oneLine(message) + "\n").c_str(), stderr); }

void printTable(const std::vector<std::vector<std::string>> &rows, std::string_view alignment,
                const std::string &indent) {
  std::vector<size_t> widths(alignment.size());
  for (const auto &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], oneLine(row[column]).size());
  for (const auto &row : rows) {
    std::string line = indent;
    for (size_t column = 0; column < row.size(); ++column) {
      std::string cell = oneLine(row[column]), padding(widths[column] - cell.size(), ' ');
      line += (alignment[column] == 'r' ? padding + cell : cell + padding) + "  ";
    }
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string timeText(double milliseconds, const std::string &unit) {
  double value = milliseconds * (unit == "ns" ? 1e6 : unit == "us" ? 1e3 : 1);
  int decimals =
      value > 0 ? std::clamp(3 - static_cast<int>(std::floor(std::log10(value))), 0, 7) : 0;
  return formatted(("%." + std::to_string(decimals) + "f ").c_str(), value) + unit;
}

void showProgress(const std::string &step, size_t number, size_t count) {
  if (::isatty(STDERR_FILENO) == 0)
    return;
  std::string text =
      number < count ? step + " " + std::to_string(number) + " of " + std::to_string(count) : "";
  std::fputs(("\33[K" + text + "\r").c_str(), stderr);
}

Progress::~Progress() {
  if (isShown)
    showProgress("", 0, 0);
}

void Progress::update(const std::string &step, size_t number, size_t count) {
  std::lock_guard lock(mutex);
  if (Clock::now() < due)
    return;
  due = Clock::now() + std::chrono::milliseconds(100);
  isShown = true;
  showProgress(step, number, count);
}

} // namespace tw::tools
