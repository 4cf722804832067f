#include "tools/cli/flags/Flags.h"

namespace tw::tools {
namespace {

constexpr int mostThreads = 1024;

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

std::string filesHelp(const Tool &tool, const Settings &settings) {
  if (settings.isFor({Command::Tune}))
    return tool.compile ? "A source, or a folder of candidates" : "A folder of candidates";
  if (settings.isFor({Command::Compile, Command::Verify}))
    return "A source; - is standard input";
  return tool.compile ? "A source or a module; - is standard input"
                      : "A module; - is standard input";
}

void declareSearchFlags(FlagParser &flags, Settings &settings) {
  flags.flag("--bisect", "After a wrong result, find the first wrong kernel and what mends it",
             settings.bisect);
  flags.flag("--sweep", "Check every plan that each kernel may get", settings.sweep);
}

void declareTuneFlags(FlagParser &flags, Settings &settings, const Tool &tool) {
  flags.text("-o,--output", "FILE", "The tuning file", settings.outputFile);
  if (!tool.compile)
    return;
  flags.number("--candidates", "The most plans to try for a kernel; default 32",
               settings.candidates, 1);
  flags.text("--emit-candidates", "DIR", "Only compile them, for `tune DIR` on another machine",
             settings.candidateFolder);
}

void declareThreads(FlagParser &flags, Settings &settings) {
  flags.option("--threads", "N", "Default: the cores this process may use",
               [&](const std::string &given) {
                 settings.compile.threads = settings.device.threads =
                     parseNumber("--threads", given, 1, mostThreads);
               });
}

void declareTarget(FlagParser &flags, Settings &settings, const std::string &help) {
  flags.option("--target", "NAME", help, [&](const std::string &given) {
    settings.compile.target = given;
    settings.targetGiven = true;
  });
}

void declareCompileFlags(FlagParser &flags, Settings &settings, const Tool &tool) {
  if (!tool.compile)
    return declareTarget(flags, settings, "Refuse a module for any other target");
  flags.startGroup("Compiling");
  driver::Options &options = settings.compile;
  declareTarget(flags, settings,
                "cpu (default), sm_80 to sm_121, gfx90a, gfx942, gfx950, or a product: mi300x");
  flags.text("--cpu", "NAME", "An LLVM CPU name; default host", options.cpu);
  flags.text("--cpu-features", "LIST", "Changes to its features, as +avx2,-fma",
             options.cpuFeatures);
  flags.text("--triple", "TRIPLE", "An LLVM target triple; default the host's", options.triple);
  flags.choice("--backend", {"llvm", "direct"},
               "For AMD targets; default direct, or llvm for a file of kernels",
               [&](const std::string &given) { options.backend = given; });
  flags.number("-O", "0 plain; 1 fusion; 2 matrix instructions, microkernels; 3 all (default)",
               options.optLevel, 0, 3);
  flags.number("--codegen-opt", "How hard the backend optimises, 0 to 3; default 3",
               options.codegenOpt, 0, 3);
  flags.choice("--tf32", {"none", "convolutions", "all"},
               "The f32 contractions that a GPU may round to tf32; default none",
               [&](const std::string &given) { options.tf32 = given; });
  flags.choice("--ukernels", {"all", "none", "portable"},
               "Which CPU microkernels to use; default all", [&](const std::string &given) {
                 options.ukernels = given != "none";
                 options.portableUkernels = given == "portable";
               });
  if (!settings.isFor({Command::Tune}))
    flags.text("--tuning", "FILE", "Take the plans that `tune` saved", options.tuningFile);
  flags.text("--dump-dir", "DIR", "Write the IR after each stage, and the code", options.dumpDir);
  flags.flag("--mlir-print-ir-after-all", "Print the IR after each pass", options.printIrAfterAll);
  flags.startGroup("For developers (not stable)");
  if (!settings.isFor({Command::Tune}))
    flags.text("--plan", "CHOICES", "Force the planners' choices, as tile_m=64,stages=2",
               options.plan);
  flags.list("--no-workaround", "NAME", "Switch off the workaround for a toolchain's fault",
             options.disabledWorkarounds);
  flags.number("--max-registers", "Cap the direct backend's vector registers, and its scalar ones",
               options.maxRegisters, 16, 512);
}

void declareDevice(FlagParser &flags, Settings &settings) {
  flags.option("--device", "NAME",
               "auto (default), cpu, cuda, hip or emulator; cuda://1 picks a GPU",
               [&](const std::string &given) { chooseDevice(given, settings.device); });
}

void declareCallFlags(FlagParser &flags, Settings &settings) {
  flags.startGroup("Running");
  flags.list("--module", "FILE", "The same as FILE", settings.files);
  declareDevice(flags, settings);
  flags.flag("--list_devices,--list_drivers", "List the devices and stop", settings.listDevices);
  flags.flag("--strict", "Make the emulator's warnings errors", settings.device.strict);
  flags.text("--function", "NAME", "Needed if several are exported", settings.function);
  flags.list("--parameters", "[SCOPE=]FILE",
             "Weights in a file or a Hugging Face folder, or random", settings.parameters);
  flags.number("--seed", "For random inputs and parameters; default 0", settings.random.seed);
  if (settings.isFor({Command::Test}))
    return;
  flags.list("--input", "VALUE",
             "One an argument: 5, '2x2xf32=1 2 3 4', 4xf32=random, @a.npy, NAME=@a.npy, @all.npz",
             settings.inputs);
  flags.number<int64_t>("--dynamic-size", "For the open sizes of random inputs",
                        settings.random.dynamicSize, 1);
}

void declareResultFlags(FlagParser &flags, Settings &settings) {
  flags.startGroup("Results");
  flags.suggest("-o", "--output");
  flags.list("--output", "WHERE",
             "One a result: - prints, @FILE writes, +FILE appends, empty drops", settings.outputs);
  flags.number("--output_max_element_count", "Print no more; default 1024",
               settings.printedElements);
  flags.list("--expected_output", "VALUE", "One a result: as --input, or (ignored)",
             settings.expectedOutputs);
  Thresholds &limits = settings.thresholds;
  flags.number("--expected_f16_threshold", "Absolute tolerance; default 1e-3", limits.f16);
  flags.number("--expected_bf16_threshold", "Default 1e-2", limits.bf16);
  flags.number("--expected_f32_threshold", "Default 1e-4", limits.f32);
  flags.number("--expected_f64_threshold", "Default 1e-4", limits.f64);
  flags.number("--expected_rtol", "Relative tolerance; default 1e-5", limits.relative);
  flags.choice("--equality_mode", {"approximate", "exact"}, "exact compares bits",
               [&](const std::string &given) { limits.exact = given == "exact"; });
}

void declareComparisonFlags(FlagParser &flags, Settings &settings) {
  flags.startGroup("Results");
  flags.text("--compare-with", "PATH",
             "A module that must agree, or a folder of modules named alike", settings.compareWith);
  flags.option("--tolerance", "X", "For --compare-with: a share of each element's scale",
               [&](const std::string &given) {
                 settings.tolerance = parseNumber("--tolerance", given, 0.0, 1.0);
               });
}

void declareTimingFlags(FlagParser &flags, Settings &settings) {
  flags.startGroup("Timing");
  constexpr double day = 86400;
  runtime::BenchmarkOptions &options = settings.benchmark;
  flags.number("--min-time", formatted("Seconds of sampling; default %g", options.seconds),
               options.seconds, 0.0, day);
  flags.number("--warmup-time", formatted("Seconds before it; default %g", options.warmupSeconds),
               options.warmupSeconds, 0.0, day);
  flags.number("--min-samples", "Default 5", options.samples, 1);
  flags.choice("--time_unit", {"ms", "us", "ns"}, "Default ms",
               [&](const std::string &given) { settings.timeUnit = given; });
  if (settings.isFor({Command::Bench}))
    flags.text("--trace", "FILE", "Write one call's launches as JSON that Perfetto opens",
               settings.traceFile);
}

void declareEmulateFlags(FlagParser &flags, Settings &settings) {
  flags.positional("PROGRAM", "After --: the program and its arguments", settings.files,
                   /*endFlags=*/true);
  declareTarget(flags, settings, "gfx90a, gfx942, gfx950, or a product: mi300x");
  declareThreads(flags, settings);
  flags.flag("--strict", "Make warnings errors", settings.device.strict);
  flags.flag("--no-checks", "Only compute, which is faster", settings.skipsChecks);
  flags.joinedText("--severity", "LIST", "Such as lds-race=warning,overread=error; may repeat",
                   settings.severities);
  flags.option("--seed", "N", "Run waves in a random schedule", [&](const std::string &given) {
    settings.scheduleSeed = parseNumber<uint64_t>("--seed", given, 0, UINT64_MAX);
  });
  flags.text("--counts", "FILE", "Write each kernel's counts at exit; - prints them",
             settings.countsFile);
  flags.text("--trace", "FILE",
             "Write each kernel's predicted schedule as JSON that Perfetto opens",
             settings.traceFile);
}

void declareConvFlags(FlagParser &flags, Settings &settings, const Tool &tool) {
  ConvSettings &conv = settings.conv;
  flags.text("--commands", "FILE", "Run each command line in it; - is standard input",
             conv.commandFile);
  flags.text("--csv", "FILE", "Write a row for each direction of each command", conv.csvFile);
  flags.text("--emit-mlir", "FILE", "Write the problem as MLIR, and run nothing", conv.sourceFile);
  flags.text("--emit-module", "FILE", "Write it as a module, and run nothing", conv.moduleFile);
  flags.flag("--compile-only", "Run nothing; the CSV still has the plans", conv.compileOnly);
  flags.choice("--data", {"exact", "random"},
               "Values whose sums are exact (default), or uniform ones",
               [&](const std::string &given) { conv.randomData = given == "random"; });
  flags.option("--seed", "N", "For the data; default 12345678", [&](const std::string &given) {
    conv.seed = parseNumber<uint64_t>("--seed", given, 0, UINT64_MAX);
  });
  declareSearchFlags(flags, settings);
  declareDevice(flags, settings);
  flags.flag("--strict", "Make the emulator's warnings errors", settings.device.strict);
  declareThreads(flags, settings);
  declareCompileFlags(flags, settings, tool);
  conv.ownFlags = flags.longNames();
}

} // namespace

void declareFlags(FlagParser &flags, Settings &settings, const Tool &tool) {
  if (settings.isFor({Command::Emulate}))
    return declareEmulateFlags(flags, settings);
  if (settings.isFor({Command::Conv}))
    return declareConvFlags(flags, settings, tool);
  flags.positional("FILE", filesHelp(tool, settings), settings.files);
  if (settings.isFor({Command::Tune}))
    declareTuneFlags(flags, settings, tool);
  if (settings.isFor({Command::Compile})) {
    flags.text("-o,--output", "FILE", "The module; default standard output", settings.outputFile);
    flags.text("--save-parameters", "FILE",
               "Write a model's weights as safetensors, and not into the module",
               settings.parameterOutput);
  }
  if (settings.isFor({Command::Bench, Command::Explain}))
    flags.flag("--json", "Print a JSON object", settings.json);
  if (settings.isFor({Command::Explain}))
    flags.flag("--time", "Run it, and show each kernel's share of the time and of the peak",
               settings.timed);
  if (settings.isFor({Command::Verify}))
    declareSearchFlags(flags, settings);
  declareThreads(flags, settings);
  // Expanded before parsing, and declared for the help.
  flags.option("--flagfile", "FILE", "More flags, one a line", [](const std::string &) {});
  declareCompileFlags(flags, settings, tool);
  if (!settings.isFor({Command::Compile}))
    declareCallFlags(flags, settings);
  if (settings.isFor({Command::Run, Command::Bench}))
    declareResultFlags(flags, settings);
  if (settings.isFor({Command::Run, Command::Bench, Command::Tune}))
    declareComparisonFlags(flags, settings);
  if (settings.isFor({Command::Bench, Command::Tune}))
    declareTimingFlags(flags, settings);
}

} // namespace tw::tools
