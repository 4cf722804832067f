// A command may stand anywhere in a line: after a log's prefix, in quotes or backticks, in a cell
// of a table, in a JSON string or as a Python list. So the search starts from its base, such as
// `convfp16`, and reads on for as long as there are flags and values:
//
//   {"log": "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -F 1\n", ...}
//                                                                        ^------------^
#include "conv/CommandFile.h"

#include "conv/Flags.h"
#include "support/Text.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/ConvertUTF.h"

#include <algorithm>

namespace tw::conv {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view blanks = " \t", quotes = "\"'";
constexpr size_t none = std::string_view::npos;

bool isAmong(char character, std::string_view set) { return set.find(character) != none; }
bool isDigit(char character) { return character >= '0' && character <= '9'; }
bool isLetter(char character) { return std::isalpha(static_cast<unsigned char>(character)) != 0; }

std::string_view skipping(std::string_view text, std::string_view set) {
  return text.substr(std::min(text.find_first_not_of(set), text.size()));
}

bool startsWithFlag(std::string_view text) {
  if (text.starts_with("--"))
    return text.size() > 2 && isLetter(text[2]);
  return text.size() > 1 && text[0] == '-' &&
         (isLetter(text[1]) || isAmong(text[1], "_!@#$^%~&\\'\""));
}

bool holdsFlag(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at)
    if ((at == 0 || isAmong(text[at - 1], " \t,\"'")) && startsWithFlag(text.substr(at)))
      return true;
  return false;
}

/// Without a terminal's colours, and with the spaces and quotes of a web page made plain.
std::string plainText(std::string_view line) {
  static constexpr std::pair<std::string_view, char> lookalikes[] = {
      {"\u00A0", ' '}, {"\uFEFF", ' '}, {"\u200B", ' '},  {"\u202F", ' '},
      {"\u201C", '"'}, {"\u201D", '"'}, {"\u2018", '\''}, {"\u2019", '\''}};
  std::string plain;
  while (!line.empty()) {
    const auto *other =
        std::ranges::find_if(lookalikes, [&](auto &each) { return line.starts_with(each.first); });
    if (line.starts_with("\x1B[")) {
      line = skipping(line.substr(2), "0123456789;");
      line.remove_prefix(line.empty() ? 0 : 1);
    } else {
      plain += other == std::end(lookalikes) ? line.front() : other->second;
      line.remove_prefix(other == std::end(lookalikes) ? 1 : other->first.size());
    }
  }
  return std::string(trim(plain));
}

/// Where the next base starts. After the driver's name any word like one counts, so that `convfp4`
/// or a damaged command is refused and not passed over.
size_t findBase(std::string_view line) {
  constexpr std::string_view between = " \t\"',\\";
  for (size_t at = line.find("conv"); at != none; at = line.find("conv", at + 1)) {
    if (at > 0 && !isAmong(line[at - 1], " \t\"'`,;:|([*"))
      continue;
    std::string_view before = line.substr(0, at);
    before = before.substr(0, before.find_last_not_of(between) + 1);
    size_t end = at;
    while (end < line.size() &&
           (isLetter(line[end]) || isDigit(line[end]) || isAmong(line[end], "${}")))
      ++end;
    bool isMode = before.ends_with(" -m") || before.ends_with("--mode");
    if (before.ends_with("MIOpenDriver") || before.ends_with("MIOpenDriver.exe") ||
        (at == 0 && end == line.size()) ||
        (!isMode && startsWithFlag(skipping(line.substr(end), between))))
      return at;
  }
  return none;
}

/// Takes one command off the front of a line.
class Scanner {
public:
  explicit Scanner(std::string_view &rest) : rest(rest) {}

  /// `opening` is the character before the base.
  std::string takeBase(char opening) {
    std::string base = takeWord(false);
    // The base has quotes of its own, as each word of a list has.
    if (isAmong(opening, quotes) && rest.starts_with(opening)) {
      rest.remove_prefix(1);
      isList = skipping(rest, blanks).starts_with(',');
    }
    return base;
  }

  Words takeFlags(std::string base) {
    Words words{std::move(base)};
    while (skipToWord() && startsWithFlag(skipping(rest, "\"'\\"))) {
      const std::string &flag = words.emplace_back(takeFlag());
      if (bool isPath = takesPath(flag); rest.starts_with('=')) {
        rest.remove_prefix(1);
        words.back() += "=" + takeWord(isPath);
      } else if (flag.find('=') == none && skipToWord()) {
        words.push_back(takeWord(isPath));
      }
    }
    // Whatever cut a command short is left in it, to be refused by name.
    if (!endsHere())
      words.emplace_back(rest.substr(0, rest.find_first_of(blanks)));
    return words;
  }

private:
  bool skipToWord() {
    std::string_view next = skipping(rest, isList ? " \t," : blanks);
    if (next.size() < rest.size())
      separator = rest.front();
    rest = next;
    return !rest.empty();
  }

  /// Punctuation, a further column or the next log entry may follow the last value.
  bool endsHere() const {
    if (rest.empty() || isAmong(rest[0], ";|&<>#") || rest.starts_with("//") ||
        rest.substr(1).starts_with('>'))
      return true;
    std::string_view tail = rest.substr(0, findBase(rest));
    bool isOther =
        separator == '\t' || isAmong(rest[0], "\"'`,.:()[]{}*\\") || tail.find("MIOpen") != none;
    // Flags in further fields of a JSON object are not the command's.
    return rest.starts_with("\\n") || (isOther && !holdsFlag(tail));
  }

  std::optional<std::string> takeQuoted() {
    size_t close = !rest.empty() && isAmong(rest[0], quotes) ? rest.find(rest[0], 1) : none;
    if (close == none)
      return std::nullopt;
    std::string word(rest.substr(1, close - 1));
    rest.remove_prefix(close + 1);
    return word;
  }

  /// The character after a dash is the flag's, whatever else it could mean.
  std::string takeFlag() {
    if (std::optional<std::string> quoted = takeQuoted())
      return *quoted;
    rest = skipping(rest, "\"'\\").substr(1);
    if (std::optional<std::string> quoted = takeQuoted())
      return "-" + *quoted;
    rest.remove_prefix(rest.size() > 1 && rest[0] == '\\' ? 1 : 0);
    size_t end = std::min(rest.find_first_of(" \t=\"'`", 1), rest.size());
    std::string flag = "-" + std::string(rest.substr(0, end));
    rest.remove_prefix(end);
    return flag;
  }

  std::string takeWord(bool isPath) {
    separator = ' ';
    if (std::optional<std::string> quoted = takeQuoted())
      return *quoted;
    std::string_view ends = isPath ? " \t\"'`;|&<>" : " \t\"'`;|&<>,()[]}*\\";
    std::string word;
    for (; !rest.empty() && !isAmong(rest[0], ends); rest.remove_prefix(1)) {
      // Two processes may write to one line, and a sentence may end with a command.
      if (!isPath && (rest.starts_with("MIOpen") || rest == "." || rest.starts_with(". ")))
        break;
      rest.remove_prefix(rest.size() > 1 && rest[0] == '\\' ? 1 : 0);
      word += rest[0];
    }
    return word;
  }

  std::string_view &rest;
  bool isList = false;
  /// The blank before the next word.
  char separator = ' ';
};

/// Docker numbers the lines of its log `#12`.
bool isComment(std::string_view line) {
  return line.starts_with("//") ||
         (line.starts_with('#') && !(line.size() > 1 && isDigit(line[1])));
}

void readLine(std::string_view line, int number, const std::string &base,
              std::vector<CommandLine> &commands) {
  int ordinal = 0;
  bool inComment = isComment(line);
  if (findBase(line) == none && startsWithFlag(skipping(line, "\"'`"))) {
    line = skipping(line, "\"'`");
    commands.push_back({number, Scanner(line).takeFlags(base), ++ordinal});
  }
  for (size_t at = findBase(line); at != none; at = findBase(line)) {
    char opening = at > 0 ? line[at - 1] : ' ';
    line.remove_prefix(at);
    Scanner scanner(line);
    commands.push_back(
        {number, scanner.takeFlags(scanner.takeBase(opening)), ++ordinal, inComment});
    inComment |= isComment(line);
  }
  if (ordinal == 0 && !line.empty() && !inComment)
    commands.push_back({number});
}

} // namespace

std::vector<CommandLine> parseCommandFile(std::string_view text, const std::string &base) {
  // PowerShell redirects output as UTF-16.
  std::string converted;
  if (llvm::ArrayRef bytes(text.data(), text.size());
      llvm::hasUTF16ByteOrderMark(bytes) && llvm::convertUTF16ToUTF8String(bytes, converted))
    text = converted;
  std::vector<CommandLine> commands;
  for (int number = 1; !text.empty();) {
    int first = number;
    std::string line;
    for (bool continues = true; continues && !text.empty(); ++number) {
      size_t end = std::min(text.find_first_of("\r\n"), text.size());
      line += plainText(text.substr(0, end));
      end += text.substr(end).starts_with("\r\n");
      text.remove_prefix(std::min(end + 1, text.size()));
      continues = line.ends_with('\\') && !isComment(line);
      if (continues)
        line.back() = ' ';
    }
    readLine(line, first, base, commands);
  }
  return commands;
}

} // namespace tw::conv
