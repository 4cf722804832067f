// One scan of the source text before MLIR's parser sees it. It enforces the limits that protect
// that parser's stack, and makes two edits, neither of which moves any other token:
//  - the `loc(...)` after an op is blanked, so that places are those of this file, unless an
//  importer
//    wrote the text and the places are those of the user's file;
//  - an op in an older syntax may get another name of the same length: see compat/Spellings.h.
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/parse/Limits.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tw::input {
namespace {

/// The first line of what python/tilewright/_importers writes.
constexpr StringLiteral importedMark = "// Imported by Tilewright.\n";

bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; }

class Scanner {
public:
  Scanner(StringRef name, StringRef source) : name(name), text(source.str()) {}

  std::string run() && {
    bool keepsLocations = text.starts_with(importedMark);
    StringRef previous;
    for (StringRef token = next(); !token.empty(); previous = token, token = next()) {
      trackAliases(token, previous);
      if (token == "loc" && !keepsLocations && peek() == "(" &&
          !StringRef("=,[<(").contains(previous))
        blankLocation(token);
      else if (llvm::isAlpha(token[0]))
        renameIfOld(token);
      else if (llvm::isDigit(token[0]) && token.size() > maxNumberLength)
        refuse(token, "a number or shape is longer than " + Twine(maxNumberLength) + " characters");
      trackBrackets(token, previous);
      trackOperators(token);
      checkIntegerType(token);
      trackResultNumbers(token, previous);
    }
    return std::move(text);
  }

private:
  struct Extent {
    size_t depth = 0;
    uint64_t tokens = 0;
  };

  /// The next token, or nothing at the end.
  StringRef next() {
    StringRef rest = StringRef(text).drop_front(position).ltrim();
    while (rest.starts_with("//"))
      rest = rest.substr(rest.find_first_of("\r\n")).ltrim();
    if (rest.empty()) {
      position = text.size();
      return {};
    }
    size_t length = 1;
    if (rest[0] == '"') {
      while (length < rest.size() && rest[length] != '"' && rest[length] != '\n')
        length += rest[length] == '\\' ? 2 : 1;
      ++length;
    } else if (rest.starts_with("->")) {
      length = 2;
    } else if (isWordCharacter(rest[0]) || StringRef("#!%@^").contains(rest[0])) {
      bool dashes = StringRef("#!%^").contains(rest[0]);
      while (length < rest.size() &&
             (isWordCharacter(rest[length]) || (dashes && rest[length] == '-')))
        ++length;
    }
    StringRef token = rest.take_front(length);
    position = token.end() - text.data();
    return token;
  }

  StringRef peek() {
    size_t saved = position;
    StringRef token = next();
    position = saved;
    return token;
  }

  [[noreturn]] void refuse(StringRef token, const Twine &cause) const {
    StringRef before(text.data(), token.data() - text.data());
    size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    throw Error((name + ":" + Twine(before.count('\n') + 1) + ":" + Twine(column)).str(),
                cause.str());
  }

  void trackBrackets(StringRef token, StringRef previous) {
    if (token.size() != 1)
      return;
    static constexpr StringLiteral openers = "([{<";
    static constexpr StringLiteral closers = ")]}>";
    if (openers.contains(token[0])) {
      // `<=` is a comparison in an affine set.
      if (token == "<" && peek() == "=")
        return;
      brackets.push_back(token[0]);
      if (brackets.size() > maxBracketDepth)
        refuse(token, "brackets nest more than " + Twine(maxBracketDepth) + " deep");
      if (previous == "affine_map" || previous == "affine_set") {
        affineDepth = brackets.size();
        affineEntries = 0;
      }
    } else if (size_t kind = closers.find(token[0]); kind != StringRef::npos) {
      if (!brackets.empty() && brackets.back() == openers[kind])
        brackets.pop_back();
      if (brackets.size() < affineDepth)
        affineDepth = 0;
    } else if (token == "," && affineDepth && ++affineEntries > maxAffineMapEntries) {
      refuse(token, "an affine map has more than " + Twine(maxAffineMapEntries) + " entries");
    }
  }

  /// An affine expression holds none of `,:=`, and nothing else has many operators between them.
  void trackOperators(StringRef token) {
    if (token == "," || token == ":" || token == "=")
      operators = 0;
    else if (llvm::is_contained<StringRef>({"+", "-", "*", "mod", "floordiv", "ceildiv"}, token) &&
             ++operators > maxAffineOperators)
      refuse(token,
             "an affine expression has more than " + Twine(maxAffineOperators) + " operators");
  }

  /// Each number of such a type would take megabytes. The type may end a shape, as in `4xsi8`.
  void checkIntegerType(StringRef token) {
    StringRef stem = token.rtrim("0123456789"), digits = token.drop_front(stem.size());
    uint64_t bits = 0;
    if (stem.ends_with("i") && stem.drop_back().ltrim("0123456789xsu").empty() &&
        !digits.getAsInteger(10, bits) && bits > maxIntegerBits)
      refuse(token, "an integer type has more than " + Twine(maxIntegerBits) + " bits");
  }

  /// At `%name#N` the parser makes room for N results. Real ones each have a type in the text.
  void trackResultNumbers(StringRef token, StringRef previous) {
    uint32_t number = 0;
    if (!previous.starts_with("%") || token[0] != '#' ||
        token.drop_front().take_while(llvm::isDigit).getAsInteger(10, number))
      return;
    uint32_t &highest = highestResults[previous];
    results += std::max(highest, number) - highest;
    highest = std::max(highest, number);
    if (results > text.size())
      refuse(token, "no op has this many results");
  }

  /// An alias counts as the text it stands for, so that a chain of them cannot hide its depth.
  void trackAliases(StringRef token, StringRef previous) {
    bool isAlias = token[0] == '#' || token[0] == '!';
    if (brackets.empty()) {
      if (isAlias && peek() == "=") {
        defining = &aliases[token];
        growth = 0;
        return;
      }
      bool startsOp = token == "module" || token.ends_with(".module") || token.ends_with(".func") ||
                      token[0] == '"';
      if (previous != "=" && startsOp)
        defining = nullptr;
    }
    Extent extent{brackets.size(), 1};
    if (auto known = isAlias ? aliases.find(token) : aliases.end(); known != aliases.end()) {
      extent = {brackets.size() + known->second.depth, known->second.tokens};
      if (extent.depth > maxBracketDepth)
        refuse(token, "attributes and types nest more than " + Twine(maxBracketDepth) +
                          " deep once aliases are expanded");
      growth += extent.tokens;
      if (defining && growth > maxAliasGrowth)
        refuse(token, "an alias expands to more than " + Twine(maxAliasGrowth) + " tokens");
    }
    if (defining)
      *defining = {std::max(defining->depth, extent.depth), defining->tokens + extent.tokens};
  }

  void blankLocation(StringRef keyword) {
    size_t start = position;
    int depth = 0;
    do {
      StringRef token = next();
      if (token.empty())
        refuse(keyword, "this location is never closed");
      depth += (token == "(") - (token == ")");
    } while (depth > 0);
    std::replace_if(
        text.begin() + (start - keyword.size()), text.begin() + position,
        [](char c) { return c != '\n'; }, ' ');
  }

  void renameIfOld(StringRef keyword) {
    size_t saved = position;
    if (StringRef renamed = nameForParsing(keyword, [&] { return next(); }); renamed != keyword)
      text.replace(saved - keyword.size(), keyword.size(), renamed);
    position = saved;
  }

  StringRef name;
  std::string text;
  size_t position = 0;
  std::string brackets;
  size_t affineDepth = 0;
  unsigned affineEntries = 0;
  unsigned operators = 0;
  llvm::StringMap<Extent> aliases;
  Extent *defining = nullptr;
  uint64_t growth = 0;
  llvm::StringMap<uint32_t> highestResults;
  uint64_t results = 0;
};

} // namespace

std::string prepareText(StringRef name, StringRef text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw Error(name.str() + ":1:1", "the file is UTF-16; save it as UTF-8");
  text.consume_front("\xEF\xBB\xBF");
  return Scanner(name, text).run();
}

} // namespace tw::input
