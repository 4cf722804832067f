#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/report/Console.h"
#include "tools/cli/report/Prediction.h"
#include "tools/cli/report/Shares.h"
#include "tools/tilewright/Commands.h"

namespace tw::tools {
namespace {

const format::KernelReportT &reportOf(const format::KernelT &kernel) {
  static const format::KernelReportT empty;
  return kernel.report ? *kernel.report : empty;
}

/// By kernel. Kernels that ran only at load, or not at all, have none.
struct Shares : std::map<const format::KernelT *, Share> {
  /// Empty unless the times are predicted.
  std::string prediction;
};

Shares sharesByKernel(const format::ModuleT &module, const std::vector<Share> &rows) {
  Shares shares;
  for (const Share &share : rows)
    shares.emplace(module.kernels[share.kernelIndex].get(), share);
  return shares;
}

Shares predictedShares(const format::ModuleT &module, const Prediction &prediction) {
  std::vector<Share> rows;
  double total = prediction.timing.medianMs;
  for (const runtime::KernelTime &time : prediction.timing.kernels) {
    Share &share = rows.emplace_back(Share{time, time.milliseconds / total});
    share.limit = prediction.limits.at(time.kernelIndex);
  }
  Shares shares = sharesByKernel(module, rows);
  if (!rows.empty())
    shares.prediction = prediction.label;
  return shares;
}

Shares timeKernels(Session &session, runtime::Program &program) {
  requireTimes(program.device(), "--time");
  const format::FunctionT &function = program.function(session.settings.function);
  std::vector<runtime::Value> arguments =
      program.upload(function, session.completeInputs(function));
  if (!program.device().isEmulated()) {
    runtime::Timing timing = runtime::benchmark(program, function, arguments, {.samples = 1});
    return sharesByKernel(program.module(), sharesOf(timing, program.device()));
  }
  std::optional<Prediction> prediction;
  if (!session.settings.device.strict)
    prediction = predictFromSamples(program, function, arguments);
  if (!prediction)
    prediction = predictCall(program, function, arguments);
  return predictedShares(program.module(), *prediction);
}

/// Without --time: empty unless the emulator can predict the times at once.
Shares quickShares(const Session &session, const format::ModuleT &module) {
  // --function and --input have no effect on the rest of the report, so a bad one is no error.
  std::vector<const format::FunctionT *> functions;
  for (const auto &function : module.functions)
    if (session.settings.function.empty() || session.settings.function == function->name)
      functions.push_back(function.get());
  std::optional<Prediction> prediction = predictQuickly(module, functions, session.settings);
  return prediction ? predictedShares(module, *prediction) : Shares();
}

void printJson(const format::ModuleT &module, const Shares &shares) {
  std::vector<JsonObject> kernels;
  for (const auto &kernel : module.kernels) {
    const format::KernelReportT &facts = reportOf(*kernel);
    JsonObject resources;
    for (const auto &resource : facts.resources)
      resources.integer(resource->name, resource->value);
    kernels.emplace_back()
        .text("name", kernel->name)
        .text("source", facts.source)
        .texts("ops", facts.ops)
        .text("path", facts.path)
        .text("plan", facts.plan)
        .text("instruction", facts.instruction)
        .text("reason", facts.reason)
        .object("resources", resources);
    if (auto found = shares.find(kernel.get()); found != shares.end())
      found->second.addTo(kernels.back());
  }
  JsonObject json;
  json.text("target", module.target->name).text("cpu", module.target->cpu);
  if (!shares.prediction.empty())
    json.text("prediction", shares.prediction);
  print(json.objects("kernels", kernels).str());
}

/// Runs of one op are counted: `linalg.fill, 3 linalg.generic`.
std::string opsText(const std::vector<std::string> &ops) {
  std::vector<std::string> runs;
  for (auto start = ops.begin(), end = start; start != ops.end(); start = end) {
    end = std::find_if(start, ops.end(), [&](const std::string &op) { return op != *start; });
    runs.push_back((end - start > 1 ? std::to_string(end - start) + " " : "") + *start);
  }
  return join(runs, ", ");
}

void printText(const format::ModuleT &module, const Shares &shares) {
  const format::TargetT &target = *module.target;
  print(oneLine(counted(module.kernels.size(), "kernel") + " for " + target.name +
                (target.cpu.empty() || target.cpu == target.name ? "" : " (" + target.cpu + ")")));
  if (module.kernels.empty())
    return;
  std::vector<std::vector<std::string>> rows{
      {"kernel", "source", "fused ops", "path", "plan", "instruction", "resources", "reason"}};
  bool predicted = !shares.prediction.empty();
  if (predicted)
    print("times are " + shares.prediction);
  if (!shares.empty())
    rows[0].insert(rows[0].begin() + 1,
                   {predicted ? "time" : "share", predicted ? "limited by" : "of peak"});
  for (const auto &kernel : module.kernels) {
    const format::KernelReportT &facts = reportOf(*kernel);
    std::vector<std::string> resources;
    resources.reserve(facts.resources.size());
    for (const auto &resource : facts.resources)
      resources.push_back(resource->name + "=" + std::to_string(resource->value));
    rows.push_back({kernel->name, facts.source, opsText(facts.ops), facts.path, facts.plan,
                    facts.instruction, join(resources, " "), facts.reason});
    if (auto found = shares.find(kernel.get()); found != shares.end())
      rows.back().insert(
          rows.back().begin() + 1,
          {predicted ? timeText(found->second.milliseconds, "us") : found->second.ofTimeText(),
           predicted ? found->second.limit : found->second.ofPeakText()});
    else if (!shares.empty())
      rows.back().insert(rows.back().begin() + 1, 2, "");
    std::ranges::replace(rows.back(), std::string(), std::string("-"));
  }
  printTable(rows, shares.empty() ? "llllllll" : "lrllllllll");
}

} // namespace

int explainCommand(Session &session) {
  session.forEachFile([&](const std::string &path) {
    auto show = session.settings.json ? printJson : printText;
    if (!session.settings.timed) {
      format::ModuleT module = session.readModule(path);
      return show(module, quickShares(session, module));
    }
    std::unique_ptr<runtime::Program> program = session.load(session.readModule(path));
    show(program->module(), timeKernels(session, *program));
  });
  return Success;
}

} // namespace tw::tools
