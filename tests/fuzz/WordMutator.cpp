// Few changes of bytes leave MLIR that parses. Half of the mutations therefore replace a word with
// another of its kind, in one place or in all, which reaches the rules behind the parser.
#include <algorithm>
#include <cctype>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

namespace {

using Words = std::vector<std::string_view>;

/// Words that may stand for each other, whether or not the input has them.
const Words families[] = {
    {"0", "1", "2", "3", "7", "-1", "-2", "-5", "?", "33", "65536", "2147483648", "4294967296",
     "9223372036854775807", "-9223372036854775808"},
    {"f16", "bf16", "f32", "f64", "i1", "ui8", "si8", "si32", "si64", "ui64", "f8E4M3FN", "index"},
    {"true", "false"},
    {"0.0", "-1.0", "0.5", "1.0e300", "0x7FF8000000000000", "0xFFF0000000000000"}};

bool isLetter(unsigned char letter) {
  return std::isalnum(letter) || std::string_view("%#!@._-?").find(letter) != std::string::npos;
}

Words wordsOf(std::string_view text) {
  Words words;
  for (const char *end = text.begin(); end != text.end();) {
    const char *begin = std::find_if(end, text.end(), isLetter);
    end = std::find_if_not(begin, text.end(), isLetter);
    if (begin != end)
      words.emplace_back(begin, end);
  }
  return words;
}

Words kinOf(std::string_view word, const Words &words) {
  for (const Words &family : families)
    if (std::ranges::count(family, word))
      return family;
  if (word.find_first_not_of("-0123456789") == word.npos)
    return families[0];
  if (word.find_first_of("-0123456789") == 0 && word.find_first_of(".x") != word.npos)
    return families[3];
  Words kin;
  std::ranges::copy_if(words, std::back_inserter(kin),
                       [&](std::string_view other) { return other[0] == word[0]; });
  return kin;
}

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  std::mt19937 random(seed);
  std::string_view text(reinterpret_cast<char *>(data), size);
  Words words = wordsOf(text);
  if (words.empty() || random() % 2 == 0)
    return LLVMFuzzerMutate(data, size, room);
  // Most words are names, which gain least from a change.
  std::string_view chosen = words[random() % words.size()];
  for (unsigned tries = random() % 8; tries > 0 && (chosen[0] == '!' || chosen.size() > 8); --tries)
    chosen = words[random() % words.size()];
  Words kin = kinOf(chosen, words);
  std::string_view replacement = kin[random() % kin.size()];
  bool everywhere = chosen[0] != '%' && random() % 2 == 0;
  std::string changed;
  const char *copied = text.data();
  for (std::string_view word : words)
    if (everywhere ? word == chosen : word.data() == chosen.data()) {
      changed.append(copied, word.begin()).append(replacement);
      copied = word.end();
    }
  changed.append(copied, text.end());
  return changed.copy(reinterpret_cast<char *>(data), room);
}
