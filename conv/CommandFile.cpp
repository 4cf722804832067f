#include "conv/CommandFile.h"

#include "support/Text.h"

#include <algorithm>

namespace tw::conv {
namespace {

using Words = std::vector<std::string>;

/// Splits as a shell does, but a quote that is never closed, as in a log's prose, is a character.
/// A `#` starts a comment only at the start of a word, which spares the flag `-#`.
Words splitWords(std::string_view line) {
  Words words;
  bool inWord = false;
  for (size_t i = 0; i < line.size() && (inWord || line[i] != '#'); ++i) {
    if (line[i] == ' ' || line[i] == '\t') {
      inWord = false;
      continue;
    }
    if (!inWord || line[i] == ';')
      words.emplace_back();
    inWord = line[i] != ';';
    size_t close = line[i] == '"' || line[i] == '\'' ? line.find(line[i], i + 1) : line.npos;
    if (close != line.npos) {
      words.back() += line.substr(i + 1, close - i - 1);
      i = close;
    } else {
      words.back() += line[line[i] == '\\' && i + 1 < line.size() ? ++i : i];
    }
  }
  return words;
}

bool endsCommand(const std::string &word) {
  return word.find_first_of(";|&>") == 0 || word.starts_with("2>");
}

Words commandIn(Words words, const std::string &base) {
  auto isFlag = [](const std::string &word) {
    return word.size() > 1 && word[0] == '-' && !word.starts_with("---");
  };
  // Any word like a base counts, so that `convfp8` is refused and not passed over.
  auto isBase = [&](size_t i) {
    if (!words[i].starts_with("conv") ||
        (i > 0 && (words[i - 1] == "-m" || words[i - 1] == "--mode")))
      return false;
    return i + 1 < words.size() ? isFlag(words[i + 1])
                                : i == 0 || words[i - 1].ends_with("MIOpenDriver");
  };
  size_t start = 0;
  while (start < words.size() && !isBase(start))
    ++start;
  if (start == words.size() && isFlag(words[0]))
    words.insert(words.begin(), base);
  else
    words.erase(words.begin(), words.begin() + start);
  words.erase(std::ranges::find_if(words, endsCommand), words.end());
  return words;
}

} // namespace

std::vector<CommandLine> parseCommandFile(std::string_view text, const std::string &base) {
  if (text.starts_with("\xEF\xBB\xBF"))
    text.remove_prefix(3);
  std::vector<CommandLine> commands;
  for (int number = 1; !text.empty();) {
    int first = number;
    std::string line;
    for (bool continues = true; continues && !text.empty(); ++number) {
      size_t end = std::min(text.find_first_of("\r\n"), text.size());
      line += trim(text.substr(0, end));
      end += text.substr(end).starts_with("\r\n");
      text.remove_prefix(std::min(end + 1, text.size()));
      continues = line.ends_with('\\') && !line.starts_with('#');
      if (continues)
        line.back() = ' ';
    }
    if (Words words = splitWords(line); !words.empty() && !line.starts_with("//"))
      commands.push_back({first, commandIn(std::move(words), base)});
  }
  return commands;
}

} // namespace tw::conv
