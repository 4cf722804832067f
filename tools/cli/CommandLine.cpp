// The only file that includes CLI11, which is slow to compile.
#include "tools/cli/CommandLine.h"

#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/Console.h"
#include "tools/cli/Help.h"
#include "tools/cli/IreeFlags.h"
#include "tools/cli/TuningFiles.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>

namespace tw::tools {
namespace {

constexpr int mostThreads = 1024;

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
                               const std::vector<std::string> &choices) {
  throw UsageError(flag + " must be one of " + join(choices, ", ") + ", not '" + excerpt(value) +
                   "'");
}

/// Names may be ours or IREE's, and a GPU's may have an ordinal: `hip://1`.
void chooseDevice(const std::string &text, runtime::DeviceOptions &device) {
  size_t separator = text.find("://");
  device.name = text.substr(0, separator);
  if (separator != std::string::npos && separator + 3 < text.size())
    device.ordinal = parseNumber("the ordinal of --device", text.substr(separator + 3), 0, 1023);
  if (device.name == "local-sync" && device.threads == 0)
    device.threads = 1;
  if (device.name == "local-task" || device.name == "local-sync" || device.name == "local")
    device.name = "cpu";
  std::vector<std::string> names{"auto", "cpu", "cuda", "hip", "emulator"};
  if (std::ranges::count(names, device.name) == 0)
    refuseChoice("--device", text, names);
}

class Parser {
public:
  Parser(const Tool &tool, const CommandHelp &help)
      : tool(tool), app(std::string(help.summary), tool.name + " " + std::string(help.name)) {
    settings.command = help.command;
    settings.compile.report = settings.device.report = report;
    settings.device.counts = is({Command::Bench, Command::Explain, Command::Tune});
    if (help.command == Command::Tune)
      settings.benchmark = {.warmupSeconds = 0.02, .seconds = 0.1};
    if (help.command == Command::Conv)
      settings.conv.words.emplace_back(help.name);
    app.footer(examplesText(tool, help));
    app.get_formatter()->column_width(32);
    declareFlags();
  }

  std::optional<Settings> parse(const std::vector<std::string> &arguments) {
    std::vector<std::string> reversed =
        separate(is({Command::Conv}) ? withoutDriverFlags(arguments) : arguments);
    std::ranges::reverse(reversed);
    try {
      app.parse(reversed);
    } catch (const CLI::CallForHelp &) {
      print(std::string(trim(app.help())));
      settings.conv.help = true;
      return is({Command::Conv}) ? std::optional(settings) : std::nullopt;
    } catch (const CLI::ParseError &error) {
      throw UsageError(error.what());
    }
    checkCombination();
    if (!settings.compile.tuningFile.empty())
      readTuning(settings.compile);
    return settings;
  }

private:
  bool is(std::initializer_list<Command> commands) const {
    return std::ranges::count(commands, settings.command) != 0;
  }

  CLI::Option *option(const std::string &name, const std::string &value, const std::string &help,
                      const std::function<void(const std::string &)> &take) {
    return app.add_option_function<std::string>(name, take, help)
        ->type_name(value)
        ->take_last()
        ->group(group);
  }

  void text(const std::string &name, const std::string &value, const std::string &help,
            std::string &target) {
    option(name, value, help, [&target](const std::string &given) { target = given; });
  }

  void list(const std::string &name, const std::string &value, const std::string &help,
            std::vector<std::string> &target) {
    CLI::callback_t take = [&target](const CLI::results_t &given) {
      target.insert(target.end(), given.begin(), given.end());
      return true;
    };
    app.add_option(name, take, help)->type_name(value)->take_all()->group(group);
  }

  template <typename Number>
  void number(const std::string &name, const std::string &help, Number &target, Number least = 0,
              Number most = std::numeric_limits<Number>::max()) {
    option(
        name, std::is_integral_v<Number> ? "N" : "X", help,
        [=, &target](const std::string &given) { target = parseNumber(name, given, least, most); });
  }

  void choice(const std::string &name, const std::vector<std::string> &choices,
              const std::string &help, const std::function<void(const std::string &)> &take) {
    option(name, join(choices, "|"), help, [=](const std::string &given) {
      if (std::ranges::count(choices, given) == 0)
        refuseChoice(name, given, choices);
      take(given);
    });
  }

  void flag(const std::string &name, const std::string &help, bool &target) {
    app.add_flag(name, target, help)->take_last()->group(group);
  }

  void declareFlags() {
    if (is({Command::Emulate}))
      return declareEmulateFlags();
    if (is({Command::Conv}))
      return declareConvFlags();
    app.add_option("FILE", settings.files, filesHelp())->type_name("");
    if (is({Command::Tune}))
      declareTuneFlags();
    if (is({Command::Compile}))
      text("-o,--output", "FILE", "The module; default standard output", settings.outputFile);
    if (is({Command::Bench, Command::Explain}))
      flag("--json", "Print a JSON object", settings.json);
    if (is({Command::Explain}))
      flag("--time", "Run it, and show each kernel's share of the time and of the peak",
           settings.timed);
    if (is({Command::Verify}))
      declareSearchFlags();
    declareThreads();
    // Expanded before parsing, and declared for the help.
    option("--flagfile", "FILE", "More flags, one a line", [](const std::string &) {});
    declareCompileFlags();
    if (!is({Command::Compile}))
      declareCallFlags();
    if (is({Command::Run, Command::Bench}))
      declareResultFlags();
    if (is({Command::Run, Command::Bench, Command::Tune}))
      declareComparisonFlags();
    if (is({Command::Bench, Command::Tune}))
      declareTimingFlags();
  }

  std::string filesHelp() const {
    if (is({Command::Tune}))
      return tool.compile ? "A source, or a folder of candidates" : "A folder of candidates";
    return std::string(is({Command::Compile, Command::Verify}) ? "A source"
                       : tool.compile                          ? "A source or a module"
                                                               : "A module") +
           "; - is standard input";
  }

  void declareSearchFlags() {
    flag("--bisect", "After a wrong result, find the first wrong kernel and what mends it",
         settings.bisect);
    flag("--sweep", "Check every plan that each kernel may get", settings.sweep);
  }

  void declareTuneFlags() {
    text("-o,--output", "FILE", "The tuning file", settings.outputFile);
    if (!tool.compile)
      return;
    number("--candidates", "The most plans to try for a kernel; default 32", settings.candidates,
           1);
    text("--emit-candidates", "DIR", "Only compile them, for `tune DIR` on another machine",
         settings.candidateFolder);
  }

  void declareThreads() {
    option("--threads", "N", "Default: the cores this process may use",
           [&](const std::string &given) {
             settings.compile.threads = settings.device.threads =
                 parseNumber("--threads", given, 1, mostThreads);
           });
  }

  void declareTarget(const std::string &help) {
    option("--target", "NAME", help, [&](const std::string &given) {
      settings.compile.target = given;
      settings.targetGiven = true;
    });
  }

  void declareCompileFlags() {
    if (!tool.compile)
      return declareTarget("Refuse a module for any other target");
    group = "Compiling";
    driver::Options &options = settings.compile;
    declareTarget("cpu (default), sm_80 to sm_121, gfx90a, gfx942, gfx950, or a product: mi300x");
    text("--cpu", "NAME", "An LLVM CPU name; default host", options.cpu);
    text("--cpu-features", "LIST", "Changes to its features, as +avx2,-fma", options.cpuFeatures);
    text("--triple", "TRIPLE", "An LLVM target triple; default the host's", options.triple);
    choice("--backend", {"llvm", "direct"}, "For AMD targets; default llvm",
           [&](const std::string &given) { options.backend = given; });
    number("-O", "0 plain; 1 fusion; 2 matrix instructions, microkernels; 3 all (default)",
           options.optLevel, 0, 3);
    number("--codegen-opt", "How hard the backend optimises, 0 to 3; default 3", options.codegenOpt,
           0, 3);
    choice("--ukernels", {"all", "none", "portable"}, "Which CPU microkernels to use; default all",
           [&](const std::string &given) {
             options.ukernels = given != "none";
             options.portableUkernels = given == "portable";
           });
    if (!is({Command::Tune}))
      text("--tuning", "FILE", "Take the plans that `tune` saved", options.tuningFile);
    text("--dump-dir", "DIR", "Write the IR after each stage, and the code", options.dumpDir);
    flag("--mlir-print-ir-after-all", "Print the IR after each pass", options.printIrAfterAll);
    group = "For developers (not stable)";
    if (!is({Command::Tune}))
      text("--plan", "CHOICES", "Force the planners' choices, as tile_m=64,stages=2", options.plan);
    list("--no-workaround", "NAME", "Switch off the workaround for a toolchain's fault",
         options.disabledWorkarounds);
    number("--max-registers", "Cap the direct backend's vector registers, and its scalar ones",
           options.maxRegisters, 16, 512);
  }

  void declareDevice() {
    option("--device", "NAME", "auto (default), cpu, cuda, hip or emulator; cuda://1 picks a GPU",
           [&](const std::string &given) { chooseDevice(given, settings.device); });
  }

  void declareCallFlags() {
    group = "Running";
    list("--module", "FILE", "The same as FILE", settings.files);
    declareDevice();
    flag("--list_devices,--list_drivers", "List the devices and stop", settings.listDevices);
    flag("--strict", "Make the emulator's warnings errors", settings.device.strict);
    text("--function", "NAME", "Needed if several are exported", settings.function);
    list("--parameters", "[SCOPE=]FILE", "Weights in .irpa or .safetensors, or random",
         settings.parameters);
    number("--seed", "For random inputs and parameters; default 0", settings.random.seed);
    if (is({Command::Test}))
      return;
    list("--input", "VALUE",
         "One an argument: 5, '2x2xf32=1 2 3 4', 4xf32=random, @a.npy, 4xi8=@a.bin",
         settings.inputs);
    number<int64_t>("--dynamic-size", "For the open sizes of random inputs",
                    settings.random.dynamicSize, 1);
  }

  void declareResultFlags() {
    group = "Results";
    list("--output", "WHERE", "One a result: - prints, @FILE writes, +FILE appends, empty drops",
         settings.outputs);
    number("--output_max_element_count", "Print no more; default 1024", settings.printedElements);
    list("--expected_output", "VALUE", "One a result: as --input, or (ignored)",
         settings.expectedOutputs);
    Thresholds &limits = settings.thresholds;
    number("--expected_f16_threshold", "Absolute tolerance; default 1e-3", limits.f16);
    number("--expected_bf16_threshold", "Default 1e-2", limits.bf16);
    number("--expected_f32_threshold", "Default 1e-4", limits.f32);
    number("--expected_f64_threshold", "Default 1e-4", limits.f64);
    number("--expected_rtol", "Relative tolerance; default 1e-5", limits.relative);
    choice("--equality_mode", {"approximate", "exact"}, "exact compares bits",
           [&](const std::string &given) { limits.exact = given == "exact"; });
  }

  void declareComparisonFlags() {
    group = "Results";
    text("--compare-with", "PATH", "A module that must agree, or a folder of modules named alike",
         settings.compareWith);
    option("--tolerance", "X", "For --compare-with: a share of each element's scale",
           [&](const std::string &given) {
             settings.tolerance = parseNumber("--tolerance", given, 0.0, 1.0);
           });
  }

  void declareTimingFlags() {
    group = "Timing";
    constexpr double day = 86400;
    runtime::BenchmarkOptions &options = settings.benchmark;
    number("--min-time", formatted("Seconds of sampling; default %g", options.seconds),
           options.seconds, 0.0, day);
    number("--warmup-time", formatted("Seconds before it; default %g", options.warmupSeconds),
           options.warmupSeconds, 0.0, day);
    number("--min-samples", "Default 5", options.samples, 1);
    choice("--time_unit", {"ms", "us", "ns"}, "Default ms",
           [&](const std::string &given) { settings.timeUnit = given; });
    if (is({Command::Bench}))
      text("--trace", "FILE", "Write one call's launches as JSON that Perfetto opens",
           settings.traceFile);
  }

  void declareEmulateFlags() {
    app.add_option("PROGRAM", settings.files, "After --: the program and its arguments")
        ->type_name("");
    declareTarget("gfx90a, gfx942, gfx950, or a product: mi300x");
    declareThreads();
    flag("--strict", "Make warnings errors", settings.device.strict);
    flag("--no-checks", "Only compute, which is faster", settings.skipsChecks);
    option("--severity", "LIST", "Such as lds-race=warning,overread=error; may repeat",
           [&](const std::string &given) { settings.severities = given; })
        ->join(',');
    option("--seed", "N", "Run waves in a random schedule", [&](const std::string &given) {
      settings.scheduleSeed = parseNumber<uint64_t>("--seed", given, 0, UINT64_MAX);
    });
    text("--counts", "FILE", "Write each kernel's counts at exit; - prints them",
         settings.countsFile);
    text("--trace", "FILE", "Write each kernel's predicted schedule as JSON that Perfetto opens",
         settings.traceFile);
  }

  void declareConvFlags() {
    ConvSettings &conv = settings.conv;
    text("--commands", "FILE", "Run each command line in it; - is standard input",
         conv.commandFile);
    text("--csv", "FILE", "Write a row for each direction of each command", conv.csvFile);
    text("--emit-mlir", "FILE", "Write the problem as MLIR, and run nothing", conv.sourceFile);
    text("--emit-module", "FILE", "Write it as a module, and run nothing", conv.moduleFile);
    flag("--compile-only", "Run nothing; the CSV still has the plans", conv.compileOnly);
    choice("--data", {"exact", "random"}, "Values whose sums are exact (default), or uniform ones",
           [&](const std::string &given) { conv.randomData = given == "random"; });
    option("--seed", "N", "For the data; default 12345678", [&](const std::string &given) {
      conv.seed = parseNumber<uint64_t>("--seed", given, 0, UINT64_MAX);
    });
    declareSearchFlags();
    declareDevice();
    flag("--strict", "Make the emulator's warnings errors", settings.device.strict);
    declareThreads();
    declareCompileFlags();
    conv.ownFlags = longNames();
  }

  /// Sets aside all but our own flags. `-O3` is ours, and `-O NHWC` is MIOpenDriver's.
  std::vector<std::string> withoutDriverFlags(const std::vector<std::string> &arguments) {
    std::vector<std::string> ours;
    for (auto next = arguments.begin(); next != arguments.end(); ++next) {
      if (*next == "-?" || *next == "-h")
        return {"--help"};
      bool isLong = next->starts_with("--"), isLevel = next->size() == 3 && next->starts_with("-O");
      std::string name = next->substr(0, isLong ? next->find('=') : 2);
      const CLI::Option *known = isLong || isLevel ? app.get_option_no_throw(name) : nullptr;
      std::vector<std::string> &owner = known ? ours : settings.conv.words;
      owner.push_back(*next);
      if (name == *next && next + 1 != arguments.end() &&
          (!known || known->get_items_expected_max() != 0))
        owner.push_back(*++next);
    }
    return ours;
  }

  /// Returns the arguments that CLI11 is to see. It would take an empty `--output=` for a missing
  /// value and read on, it splits a file's name that is in brackets, and it suggests nothing.
  std::vector<std::string> separate(const std::vector<std::string> &arguments) {
    std::vector<std::string> flags;
    bool onlyFiles = false;
    for (auto next = arguments.begin(); next != arguments.end(); ++next) {
      if (onlyFiles || next->size() < 2 || !next->starts_with('-')) {
        settings.files.push_back(*next);
        onlyFiles |= is({Command::Emulate});
      } else if (*next == "--") {
        onlyFiles = true;
      } else {
        bool isLong = next->starts_with("--");
        std::string name = next->substr(0, isLong ? next->find('=') : 2);
        bool attached = name.size() < next->size();
        if (!takesValue(name, *next)) {
          flags.push_back(*next);
          continue;
        }
        if (!attached && next + 1 == arguments.end())
          throw UsageError(name + " needs a value");
        flags.push_back(name);
        flags.push_back(attached ? next->substr(name.size() + ((*next)[name.size()] == '='))
                                 : *++next);
      }
    }
    return flags;
  }

  std::vector<std::string> longNames() const {
    std::vector<std::string> names;
    for (const CLI::Option *known : app.get_options())
      for (const std::string &longName : known->get_lnames())
        names.push_back("--" + longName);
    return names;
  }

  bool takesValue(const std::string &name, const std::string &argument) const {
    if (const CLI::Option *found = app.get_option_no_throw(name))
      return found->get_items_expected_max() != 0;
    std::string typed = argument.substr(0, argument.find('='));
    std::vector<std::string> names = longNames();
    std::optional<std::string> meant = nearest(typed, names, 2);
    for (const std::string &known : names)
      if (!meant && typed.size() > 4 && known.starts_with(typed))
        meant = known;
    if (typed == "-o" && is({Command::Run, Command::Bench}))
      meant = "--output";
    throw UsageError(
        "unknown flag " + excerpt(typed) + "; " +
        (meant ? "did you mean " + *meant + "?" : "see `" + app.get_name() + " --help`"));
  }

  void checkCombination() const {
    bool compares = !settings.compareWith.empty();
    if (settings.files.empty() && !settings.listDevices && !is({Command::Conv}))
      throw UsageError(app.get_name() + " needs " +
                       (is({Command::Emulate}) ? "a program after --" : "a file") + "; see --help");
    if (settings.files.size() > 1 && (!compares || is({Command::Tune})) &&
        !is({Command::Bench, Command::Test, Command::Emulate}))
      throw UsageError(app.get_name() + " takes one file, but got '" + excerpt(settings.files[0]) +
                       "' and '" + excerpt(settings.files[1]) + "'" +
                       (settings.inputs.empty() ? "" : "; quote a value that has spaces"));
    if (compares && (!settings.outputs.empty() || !settings.expectedOutputs.empty()))
      throw UsageError("--compare-with cannot be used with --output or --expected_output");
    if (is({Command::Tune}) && !settings.listDevices &&
        (settings.outputFile == "-") == settings.candidateFolder.empty())
      throw UsageError(tool.compile ? "tune needs either -o FILE or --emit-candidates=DIR"
                                    : "tune needs -o FILE");
    if (settings.tolerance && !compares && !is({Command::Tune}))
      throw UsageError("--tolerance is for --compare-with; --expected_output has thresholds");
    if (settings.json &&
        (std::ranges::count(settings.outputs, "-") != 0 || !settings.expectedOutputs.empty()))
      throw UsageError("--json cannot be used with --output=- or --expected_output");
    for (const std::string &output : settings.outputs)
      if (!output.empty() && output != "-" &&
          (output.find_first_of("@+") != 0 || output.size() == 1))
        throw UsageError("--output must be @FILE, +FILE, - or empty, not '" + excerpt(output) +
                         "'");
  }

  const Tool &tool;
  CLI::App app;
  Settings settings;
  std::string group = "Options";
};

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
  std::optional<Settings> settings = Parser(tool, command).parse(translation.arguments);
  if (settings && !translation.ignored.empty())
    report("note: these IREE flags do nothing here: " + join(translation.ignored, " "));
  return settings;
}

} // namespace tw::tools
