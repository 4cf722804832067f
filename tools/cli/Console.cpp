#include "tools/cli/Console.h"

#include "support/Files.h"
#include "support/Text.h"

#include <cstdio>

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

std::string formatted(const char *format, double value) {
  char text[64];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

} // namespace tw::tools
