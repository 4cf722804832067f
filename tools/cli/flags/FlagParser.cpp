// The only file that includes CLI11, which is slow to compile.
#include "tools/cli/flags/FlagParser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace tw::tools {

void refuseChoice(const std::string &flag, const std::string &value,
                  const std::vector<std::string> &choices) {
  throw UsageError(flag + " must be one of " + join(choices, ", ") + ", not '" + excerpt(value) +
                   "'");
}

FlagParser::FlagParser(const std::string &command, const std::string &summary,
                       const std::string &footer)
    : app(std::make_unique<CLI::App>(summary, command)) {
  app->footer(footer);
  app->get_formatter()->column_width(32);
}

FlagParser::~FlagParser() = default;

CLI::Option *FlagParser::add(const std::string &name, const std::string &value,
                             const std::string &help, const Action &take) {
  return app->add_option_function<std::string>(name, take, help)
      ->type_name(value)
      ->take_last()
      ->group(group);
}

void FlagParser::positional(const std::string &name, const std::string &help,
                            std::vector<std::string> &target, bool endFlags) {
  app->add_option(name, target, help)->type_name("");
  positionals = &target;
  positionalsEndFlags = endFlags;
}

void FlagParser::flag(const std::string &name, const std::string &help, bool &target) {
  app->add_flag(name, target, help)->take_last()->group(group);
}

void FlagParser::option(const std::string &name, const std::string &value, const std::string &help,
                        const Action &take) {
  add(name, value, help, take);
}

void FlagParser::text(const std::string &name, const std::string &value, const std::string &help,
                      std::string &target) {
  add(name, value, help, [&target](const std::string &given) { target = given; });
}

void FlagParser::joinedText(const std::string &name, const std::string &value,
                            const std::string &help, std::string &target) {
  add(name, value, help, [&target](const std::string &given) { target = given; })->join(',');
}

void FlagParser::list(const std::string &name, const std::string &value, const std::string &help,
                      std::vector<std::string> &target) {
  CLI::callback_t take = [&target](const CLI::results_t &given) {
    target.insert(target.end(), given.begin(), given.end());
    return true;
  };
  app->add_option(name, take, help)->type_name(value)->take_all()->group(group);
}

void FlagParser::choice(const std::string &name, const std::vector<std::string> &choices,
                        const std::string &help, const Action &take) {
  option(name, join(choices, "|"), help, [=](const std::string &given) {
    if (std::ranges::count(choices, given) == 0)
      refuseChoice(name, given, choices);
    take(given);
  });
}

bool FlagParser::parse(const std::vector<std::string> &arguments) {
  std::vector<std::string> reversed = separate(arguments);
  std::ranges::reverse(reversed);
  try {
    app->parse(reversed);
  } catch (const CLI::CallForHelp &) {
    return false;
  } catch (const CLI::ParseError &error) {
    throw UsageError(error.what());
  }
  return true;
}

/// Returns the arguments that CLI11 is to see. It would take an empty `--output=` for a missing
/// value and read on, it splits a file's name that is in brackets, and it suggests nothing.
std::vector<std::string> FlagParser::separate(const std::vector<std::string> &arguments) {
  std::vector<std::string> flags;
  bool flagsHaveEnded = false;
  for (auto next = arguments.begin(); next != arguments.end(); ++next) {
    const std::string &argument = *next;
    if (flagsHaveEnded || argument.size() < 2 || !argument.starts_with('-')) {
      if (!positionals)
        throw UsageError(command() + " takes only flags, but got '" + excerpt(argument) + "'");
      positionals->push_back(argument);
      flagsHaveEnded |= positionalsEndFlags;
      continue;
    }
    if (argument == "--") {
      flagsHaveEnded = true;
      continue;
    }
    bool isLong = argument.starts_with("--");
    std::string name = argument.substr(0, isLong ? argument.find('=') : 2);
    if (!knows(name))
      refuseUnknown(argument);
    if (!takesValue(name)) {
      flags.push_back(argument);
      continue;
    }
    flags.push_back(name);
    if (name.size() < argument.size()) {
      // As in `--target=cpu` and `-O3`.
      bool hasEquals = argument[name.size()] == '=';
      flags.push_back(argument.substr(name.size() + (hasEquals ? 1 : 0)));
    } else if (++next != arguments.end()) {
      flags.push_back(*next);
    } else {
      throw UsageError(name + " needs a value");
    }
  }
  return flags;
}

void FlagParser::refuseUnknown(const std::string &argument) const {
  std::string typed = argument.substr(0, argument.find('='));
  std::vector<std::string> names = longNames();
  std::optional<std::string> meant = nearest(typed, names, 2);
  for (const std::string &known : names)
    if (!meant && typed.size() > 4 && known.starts_with(typed))
      meant = known;
  if (auto suggestion = suggestions.find(typed); suggestion != suggestions.end())
    meant = suggestion->second;
  throw UsageError("unknown flag " + excerpt(typed) + "; " +
                   (meant ? "did you mean " + *meant + "?" : "see `" + command() + " --help`"));
}

bool FlagParser::knows(const std::string &name) const {
  return app->get_option_no_throw(name) != nullptr;
}

bool FlagParser::takesValue(const std::string &name) const {
  return app->get_option(name)->get_items_expected_max() != 0;
}

std::vector<std::string> FlagParser::longNames() const {
  std::vector<std::string> names;
  for (const CLI::Option *known : app->get_options())
    for (const std::string &longName : known->get_lnames())
      names.push_back("--" + longName);
  return names;
}

std::string FlagParser::command() const { return app->get_name(); }

std::string FlagParser::helpText() const { return std::string(trim(app->help())); }

} // namespace tw::tools
