#include "tools/cli/flags/CommandLine.h"

#include "tools/cli/commands/TuningFiles.h"
#include "tools/cli/flags/Flags.h"
#include "tools/cli/flags/Help.h"
#include "tools/cli/flags/IreeFlags.h"
#include "tools/cli/report/Console.h"

namespace tw::tools {
namespace {

Settings defaultsOf(const CommandHelp &help) {
  Settings settings{.command = help.command};
  settings.compile.report = settings.device.report = report;
  settings.device.counts = settings.isFor({Command::Bench, Command::Explain, Command::Tune});
  if (help.command == Command::Tune)
    settings.benchmark = {.warmupSeconds = 0.02, .seconds = 0.1};
  if (help.command == Command::Conv)
    settings.conv.words.emplace_back(help.name);
  return settings;
}

/// Returns our own flags, and appends the rest to `driverWords`. `-O3` is ours, and `-O NHWC` is
/// MIOpenDriver's.
std::vector<std::string> withoutDriverFlags(const FlagParser &flags,
                                            const std::vector<std::string> &arguments,
                                            std::vector<std::string> &driverWords) {
  std::vector<std::string> ours;
  for (auto next = arguments.begin(); next != arguments.end(); ++next) {
    if (*next == "-?" || *next == "-h")
      return {"--help"};
    bool isLong = next->starts_with("--"), isLevel = next->size() == 3 && next->starts_with("-O");
    std::string name = next->substr(0, isLong ? next->find('=') : 2);
    bool isOurs = (isLong || isLevel) && flags.knows(name);
    bool valueFollows = name == *next && (!isOurs || flags.takesValue(name));
    std::vector<std::string> &owner = isOurs ? ours : driverWords;
    owner.push_back(*next);
    if (valueFollows && next + 1 != arguments.end())
      owner.push_back(*++next);
  }
  return ours;
}

void checkCombination(const Settings &settings, const Tool &tool, const std::string &command) {
  bool compares = !settings.compareWith.empty();
  if (settings.files.empty() && !settings.listDevices && !settings.isFor({Command::Conv}))
    throw UsageError(command + " needs " +
                     (settings.isFor({Command::Emulate}) ? "a program after --" : "a file") +
                     "; see --help");
  if (settings.files.size() > 1 && (!compares || settings.isFor({Command::Tune})) &&
      !settings.isFor({Command::Bench, Command::Test, Command::Emulate}))
    throw UsageError(command + " takes one file, but got '" + excerpt(settings.files[0]) +
                     "' and '" + excerpt(settings.files[1]) + "'" +
                     (settings.inputs.empty() ? "" : "; quote a value that has spaces"));
  if (compares && (!settings.outputs.empty() || !settings.expectedOutputs.empty()))
    throw UsageError("--compare-with cannot be used with --output or --expected_output");
  if (settings.isFor({Command::Tune}) && !settings.listDevices &&
      (settings.outputFile == "-") == settings.candidateFolder.empty())
    throw UsageError(tool.compile ? "tune needs either -o FILE or --emit-candidates=DIR"
                                  : "tune needs -o FILE");
  if (settings.tolerance && !compares && !settings.isFor({Command::Tune}))
    throw UsageError("--tolerance is for --compare-with; --expected_output has thresholds");
  if (settings.json &&
      (std::ranges::count(settings.outputs, "-") != 0 || !settings.expectedOutputs.empty()))
    throw UsageError("--json cannot be used with --output=- or --expected_output");
  for (std::string_view output : settings.outputs) {
    // A result's name may come first.
    if (size_t equals = output.find('='); equals != output.npos && output.find_first_of("@+") != 0)
      output.remove_prefix(equals + 1);
    if (!output.empty() && output != "-" && (output.find_first_of("@+") != 0 || output.size() == 1))
      throw UsageError("--output must be @FILE, +FILE, - or empty, not '" + excerpt(output) + "'");
  }
}

std::optional<Settings> parseFlags(const Tool &tool, const CommandHelp &help,
                                   std::vector<std::string> arguments) {
  Settings settings = defaultsOf(help);
  FlagParser flags(tool.name + " " + std::string(help.name), std::string(help.summary),
                   examplesText(tool, help));
  declareFlags(flags, settings, tool);
  bool isConv = settings.isFor({Command::Conv});
  if (isConv)
    arguments = withoutDriverFlags(flags, arguments, settings.conv.words);
  if (!flags.parse(arguments)) {
    print(flags.helpText());
    settings.conv.help = true;
    return isConv ? std::optional(settings) : std::nullopt;
  }
  checkCombination(settings, tool, flags.command());
  if (!settings.compile.tuningFile.empty())
    readTuning(settings.compile);
  return settings;
}

} // namespace

std::optional<Settings> parseCommandLine(const Tool &tool,
                                         const std::vector<std::string> &arguments) {
  std::string first = arguments.empty() ? "" : arguments.front();
  if (first == "help" && arguments.size() > 1)
    return parseCommandLine(tool, {arguments[1], "--help"});
  if (first == "--help" || first == "-h" || first == "help" || first == "--version") {
    print(first == "--version" ? tool.name + " " TILEWRIGHT_VERSION : overviewText(tool));
    return std::nullopt;
  }
  if (first == "--list_devices")
    return Settings{.listDevices = true};

  const CommandHelp &command = findCommand(tool, first);
  Translation translation{{arguments.begin() + 1, arguments.end()}};
  if (command.command != Command::Emulate && command.command != Command::Conv)
    translation = translateIreeFlags(expandFlagFiles(translation.arguments));
  std::optional<Settings> settings = parseFlags(tool, command, translation.arguments);
  if (settings && !translation.ignored.empty())
    report("note: these IREE flags do nothing here: " + join(translation.ignored, " "));
  return settings;
}

} // namespace tw::tools
