// Results go to standard output, and everything else to standard error. Nothing is buffered.
#pragma once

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

/// `value` by a printf format for one double.
std::string formatted(const char *format, double value);

} // namespace tw::tools
