// `bench`: times each function on a real device, or prints one call's counts on the emulator.
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/commands/Compare.h"
#include "tools/cli/report/Console.h"
#include "tools/cli/report/Json.h"
#include "tools/cli/report/Prediction.h"
#include "tools/cli/report/Shares.h"
#include "tools/cli/report/Trace.h"

namespace tw::tools {
namespace {

/// One function of one file, ready to be timed.
struct Subject {
  std::string file;
  runtime::Program &program;
  const format::FunctionT &function;
  std::vector<std::string> inputShapes;
  /// From --compare-with.
  std::optional<double> error;
};

JsonObject jsonHeading(const Subject &subject) {
  JsonObject json;
  json.text("file", subject.file)
      .text("function", subject.function.name)
      .texts("inputs", subject.inputShapes)
      .text("target", subject.program.module().target->name)
      .text("device", subject.program.device().description())
      .boolean("emulated", subject.program.device().isEmulated());
  if (subject.error)
    json.number("relative_error", *subject.error);
  return json;
}

void printHeading(const Subject &subject) {
  print(oneLine(subject.file + " @" + subject.function.name + "(" +
                join(subject.inputShapes, ", ") + ") on " +
                subject.program.device().description()));
  if (subject.error)
    print(formatted("  agrees with the other module to %.2g of the largest value", *subject.error));
}

void printJson(const Subject &subject, const runtime::Timing &timing) {
  std::vector<JsonObject> kernels;
  for (const Share &row : sharesOf(timing, subject.program.device())) {
    const format::KernelT &kernel = *subject.program.module().kernels[row.kernelIndex];
    row.addTo(kernels.emplace_back()
                  .text("name", kernel.name)
                  .text("source", kernel.report ? kernel.report->source : ""));
  }
  print(jsonHeading(subject)
            .number("median_ms", timing.medianMs)
            .number("min_ms", timing.minMs)
            .number("max_ms", timing.maxMs)
            .number("mean_ms", timing.meanMs)
            .integer("samples", timing.samples)
            .integer("calls_per_sample", timing.callsPerSample)
            .boolean("graph", timing.replayed)
            .objects("kernels", kernels)
            .str());
}

void printText(const Subject &subject, const runtime::Timing &timing, const std::string &unit) {
  printHeading(subject);
  print("  median " + timeText(timing.medianMs, unit) + ", from " + timeText(timing.minMs, unit) +
        " to " + timeText(timing.maxMs, unit) + " in " + counted(timing.samples, "sample") +
        " of " + counted(timing.callsPerSample, "call") +
        (timing.replayed ? ", replayed as a graph" : ""));
  std::vector<Share> shares = sharesOf(timing, subject.program.device());
  if (shares.empty())
    return;
  bool hasPeak = std::ranges::any_of(shares, [](const Share &row) { return row.ofPeak > 0; });
  std::vector<std::vector<std::string>> rows{
      {"kernel", "launches", "time", "share", "of peak", "source"}};
  for (const Share &row : shares) {
    const format::KernelT &kernel = *subject.program.module().kernels[row.kernelIndex];
    rows.push_back({kernel.name, std::to_string(row.launches), timeText(row.milliseconds, unit),
                    row.ofTimeText(), row.ofPeakText(),
                    kernel.report ? kernel.report->source : ""});
  }
  for (size_t i = 0; !hasPeak && i < rows.size(); ++i)
    rows[i].erase(rows[i].end() - 2);
  printTable(rows, hasPeak ? "lrrrll" : "lrrrl", "  ");
}

/// Whether the user wants a call's exact counts or its checks, however long it takes. Ask before a
/// device is opened, which sets these variables.
bool needsWholeCalls(const Settings &settings) {
  auto variable = [](const char *name) -> std::string_view {
    const char *value = std::getenv(name);
    return value ? value : "";
  };
  bool wantsCounts = settings.json || !variable("TILEWRIGHT_EMULATOR_COUNTS").empty();
  return wantsCounts || settings.device.strict || variable("TILEWRIGHT_EMULATOR_STRICT") == "1";
}

/// Whether to sample the call. If it is long, the user is told what each way costs.
bool choosesSamples(const Subject &subject, std::span<const runtime::Value> arguments,
                    bool mustBeWhole) {
  constexpr double mostSeconds = 4;
  if (onlySamples(subject.program.device()))
    return false;
  std::optional<Prediction> trial =
      predictFromSamples(subject.program, subject.function, arguments);
  if (!trial || trial->secondsToEmulate <= mostSeconds)
    return false;
  report(formatted("note: exact counts take about %.0f s of one core; ", trial->secondsToEmulate) +
         (mustBeWhole ? "`explain --time` predicts the time without them"
                      : "--json or --strict gives them, in place of estimates"));
  return !mustBeWhole;
}

void printCounts(const Subject &subject, std::span<const runtime::Value> arguments, bool json,
                 bool mustBeWhole) {
  runtime::Device &device = subject.program.device();
  std::optional<Sampling> sampling;
  if (choosesSamples(subject, arguments, mustBeWhole))
    sampling.emplace(device);
  bool isSampled = sampling || onlySamples(device);
  // Reading the counts clears them, of the initializer's launches too.
  device.counts(json);
  runtime::Frame frame;
  subject.program.invoke(subject.function, arguments, frame);
  device.synchronize();
  // A sample's values are wrong, its indices too.
  if (!isSampled)
    frame.raiseFailure();
  if (json)
    return print(jsonHeading(subject).embed("counts", device.counts(true)).str());
  printHeading(subject);
  print("  counts of one emulated call; no GPU was timed");
  print(std::string(trim(device.counts(false))));
}

} // namespace

int benchCommand(Session &session) {
  const Settings &settings = session.settings;
  bool passed = true;
  bool mustBeWhole = needsWholeCalls(settings);
  Trace trace;
  // An emulator replaces the file with its own trace when the process ends.
  if (!settings.traceFile.empty())
    ::setenv("TILEWRIGHT_EMULATOR_TRACE", settings.traceFile.c_str(), 1);
  int failures = session.forEachFile([&](const std::string &path) {
    std::unique_ptr<runtime::Program> counterpart;
    if (!settings.compareWith.empty())
      counterpart = loadCounterpart(session, path);
    std::unique_ptr<runtime::Program> program = session.load(session.readModule(path));

    for (const format::FunctionT *function : session.chosenFunctions(program->module())) {
      std::vector<runtime::Tensor> inputs = session.completeInputs(*function);
      Subject subject{displayName(path), *program, *function};
      for (const runtime::Tensor &input : inputs)
        subject.inputShapes.push_back(format::shapeText(input.type()));
      if (counterpart)
        subject.error = Baseline(settings, *counterpart, function->name, inputs).compare(*program);
      if (!settings.outputs.empty() || !settings.expectedOutputs.empty())
        passed &= callAndDeliver(settings, *program, *function, inputs);

      std::vector<runtime::Value> arguments = program->upload(*function, inputs);
      if (program->device().isEmulated()) {
        if (!settings.traceFile.empty())
          requireTimes(program->device(), "--trace");
        printCounts(subject, arguments, settings.json, mustBeWhole);
        continue;
      }
      runtime::Timing timing =
          runtime::benchmark(*program, *function, arguments, settings.benchmark);
      if (settings.json)
        printJson(subject, timing);
      else
        printText(subject, timing, settings.timeUnit);
      if (!settings.traceFile.empty())
        trace.add(subject.file + " @" + function->name, *program, *function, timing);
    }
  });
  if (!settings.traceFile.empty())
    trace.write(settings.traceFile);
  return passed && failures == 0 ? Success : Failure;
}

} // namespace tw::tools
