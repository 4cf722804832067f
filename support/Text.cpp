#include "support/Text.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <numeric>

namespace tw {
namespace {

/// Insertions, deletions, replacements and swaps of neighbours each count as one.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(old.begin(), old.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
    older.swap(old);
    old.swap(row);
  }
  return old.back();
}

} // namespace

std::string counted(uint64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string formatted(const char *format, double value) {
  std::string text(std::snprintf(nullptr, 0, format, value), ' ');
  std::snprintf(text.data(), text.size() + 1, format, value);
  return text;
}

std::string bytesText(uint64_t bytes) {
  if (bytes < 1024)
    return counted(bytes, "byte");
  int power = (std::bit_width(bytes) - 1) / 10;
  char text[32];
  std::snprintf(text, sizeof text, "%.1f %ciB", std::ldexp(bytes, -10 * power),
                "KMGTPE"[power - 1]);
  return text;
}

std::string oneLine(std::string_view text) {
  std::string line;
  for (unsigned char letter : text) {
    if (letter >= ' ' && letter != 0x7f) {
      line += static_cast<char>(letter);
      continue;
    }
    char escape[8];
    std::snprintf(escape, sizeof escape, "\\x%02x", letter);
    line += letter == '\n' ? "\\n" : escape;
  }
  return line;
}

std::string excerpt(std::string_view text) {
  size_t end = 60;
  if (text.size() <= end)
    return oneLine(text);
  // Not in the middle of a UTF-8 sequence.
  while (end > 0 && (text[end] & 0xc0) == 0x80)
    --end;
  return oneLine(text.substr(0, end)) + "...";
}

std::string join(const std::vector<std::string> &parts, std::string_view separator) {
  std::string text;
  for (const std::string &part : parts)
    text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string> &candidates, size_t mostEdits) {
  std::optional<std::string> best;
  size_t limit = std::clamp<size_t>(word.size() / 3, 1, mostEdits) + 1;
  for (const std::string &candidate : candidates) {
    if (word.size() >= candidate.size() + limit)
      continue;
    if (size_t distance = editDistance(word, candidate); distance < limit) {
      limit = distance;
      best = candidate;
    }
  }
  return best;
}

} // namespace tw
