#include "support/Text.h"
#include "tools/cli/Console.h"
#include "tools/cli/Json.h"
#include "tools/tilewright/Commands.h"

namespace tw::tools {
namespace {

const format::KernelReportT &reportOf(const format::KernelT &kernel) {
  static const format::KernelReportT empty;
  return kernel.report ? *kernel.report : empty;
}

void printJson(const format::ModuleT &module) {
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
  }
  JsonObject json;
  json.text("target", module.target->name).text("cpu", module.target->cpu);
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

void printText(const format::ModuleT &module) {
  const format::TargetT &target = *module.target;
  print(oneLine(counted(module.kernels.size(), "kernel") + " for " + target.name +
                (target.cpu.empty() || target.cpu == target.name ? "" : " (" + target.cpu + ")")));
  if (module.kernels.empty())
    return;
  std::vector<std::vector<std::string>> rows{
      {"kernel", "source", "fused ops", "path", "plan", "instruction", "resources", "reason"}};
  for (const auto &kernel : module.kernels) {
    const format::KernelReportT &facts = reportOf(*kernel);
    std::vector<std::string> resources;
    resources.reserve(facts.resources.size());
    for (const auto &resource : facts.resources)
      resources.push_back(resource->name + "=" + std::to_string(resource->value));
    rows.push_back({kernel->name, facts.source, opsText(facts.ops), facts.path, facts.plan,
                    facts.instruction, join(resources, " "), facts.reason});
    std::ranges::replace(rows.back(), std::string(), std::string("-"));
  }
  printTable(rows, "llllllll");
}

} // namespace

int explainCommand(Session &session) {
  session.forEachFile([&](const std::string &path) {
    (session.settings.json ? printJson : printText)(session.readModule(path));
  });
  return Success;
}

} // namespace tw::tools
