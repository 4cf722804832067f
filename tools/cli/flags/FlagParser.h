// Flags of each kind of value, their help, and the errors for wrong ones. It knows no command.
#pragma once

#include "support/Error.h"
#include "support/Text.h"

#include <charconv>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming): CLI11's name.
namespace CLI {
class App;
class Option;
} // namespace CLI

namespace tw::tools {

/// The whole of `text` as a number from `least` to `most`.
template <typename Number>
Number parseNumber(const std::string &flag, std::string_view text, Number least, Number most) {
  std::string_view digits = text;
  // IREE's users write thresholds as C++ literals, such as 0.2f.
  if (std::is_floating_point_v<Number> && digits.ends_with('f'))
    digits.remove_suffix(1);
  Number value{};
  auto [end, fault] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (fault == std::errc() && end == digits.data() + digits.size() && value >= least &&
      value <= most)
    return value;
  std::string range = std::to_string(static_cast<int64_t>(least));
  range += most == std::numeric_limits<Number>::max()
               ? " up"
               : " to " + std::to_string(static_cast<int64_t>(most));
  throw UsageError(flag + " must be " + (std::is_integral_v<Number> ? "an integer" : "a number") +
                   " from " + range + ", not '" + excerpt(text) + "'");
}

[[noreturn]] void refuseChoice(const std::string &flag, const std::string &value,
                               const std::vector<std::string> &choices);

/// In the declarations, `value` is the help's word for the value, such as FILE. A flag that is
/// given twice takes its last value, unless it is a `list` or a `joinedText`.
class FlagParser {
public:
  using Action = std::function<void(const std::string &given)>;

  /// `command` is as the user types it: `tilewright run`.
  FlagParser(const std::string &command, const std::string &summary, const std::string &footer);
  ~FlagParser();

  /// The help's heading for the flags that are declared next.
  void startGroup(std::string heading) { group = std::move(heading); }

  /// The words that are no flags. If they `endFlags`, so is every word after the first of them.
  void positional(const std::string &name, const std::string &help,
                  std::vector<std::string> &target, bool endFlags = false);
  void flag(const std::string &name, const std::string &help, bool &target);
  void option(const std::string &name, const std::string &value, const std::string &help,
              const Action &take);
  void text(const std::string &name, const std::string &value, const std::string &help,
            std::string &target);
  /// Its values, with commas between them.
  void joinedText(const std::string &name, const std::string &value, const std::string &help,
                  std::string &target);
  void list(const std::string &name, const std::string &value, const std::string &help,
            std::vector<std::string> &target);
  void choice(const std::string &name, const std::vector<std::string> &choices,
              const std::string &help, const Action &take);
  template <typename Number>
  void number(const std::string &name, const std::string &help, Number &target, Number least = 0,
              Number most = std::numeric_limits<Number>::max()) {
    option(
        name, std::is_integral_v<Number> ? "N" : "X", help,
        [=, &target](const std::string &given) { target = parseNumber(name, given, least, most); });
  }

  /// Has the error for the unknown flag `typed` suggest `meant`.
  void suggest(const std::string &typed, const std::string &meant) { suggestions[typed] = meant; }

  /// False if the arguments ask for help. Throws tw::UsageError.
  bool parse(const std::vector<std::string> &arguments);

  bool knows(const std::string &name) const;
  /// Of a flag that it knows.
  bool takesValue(const std::string &name) const;
  std::vector<std::string> longNames() const;
  std::string command() const;
  std::string helpText() const;

private:
  CLI::Option *add(const std::string &name, const std::string &value, const std::string &help,
                   const Action &take);
  std::vector<std::string> separate(const std::vector<std::string> &arguments);
  [[noreturn]] void refuseUnknown(const std::string &argument) const;

  std::unique_ptr<CLI::App> app;
  std::string group = "Options";
  std::map<std::string, std::string> suggestions;
  /// Null if the command takes none.
  std::vector<std::string> *positionals = nullptr;
  bool positionalsEndFlags = false;
};

} // namespace tw::tools
