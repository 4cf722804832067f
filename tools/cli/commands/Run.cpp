// `run`: calls one function, and prints, writes or checks its results.
#include "runtime/core/Comparison.h"
#include "runtime/io/Printing.h"
#include "runtime/io/ValueFlags.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/report/Console.h"

namespace tw::tools {
namespace {

using runtime::Element;
using runtime::Tensor;

/// For each of `outputsOf`.
std::vector<std::string> outputNames(const format::FunctionT &function) {
  std::vector<std::string> names;
  names.reserve(function.results.size());
  for (size_t index = 0; index < function.results.size(); ++index)
    names.push_back("result[" + std::to_string(index) + "]: ");
  for (size_t index = 0; index < function.arguments.size(); ++index)
    if (function.arguments[index]->updated)
      names.push_back("input[" + std::to_string(index) + "]: ");
  return names;
}

runtime::Tolerance toleranceFor(Element element, const Thresholds &thresholds) {
  double absolute = element == Element::F16    ? thresholds.f16
                    : element == Element::BF16 ? thresholds.bf16
                    : element == Element::F32  ? thresholds.f32
                                               : thresholds.f64;
  return {.absolute = absolute, .relative = thresholds.relative, .exact = thresholds.exact};
}

bool meetsExpectations(std::span<const std::string> names, std::span<const Tensor> results,
                       std::span<const std::optional<Tensor>> expected,
                       const Thresholds &thresholds) {
  std::optional<std::string> firstMismatch;
  for (size_t index = 0; index < results.size(); ++index) {
    if (!expected[index])
      continue;
    if (std::optional<std::string> mismatch = runtime::findMismatch(
            results[index], *expected[index], toleranceFor(results[index].element(), thresholds))) {
      print("[FAILED] " + names[index] + *mismatch);
      firstMismatch = firstMismatch.value_or(names[index] + *mismatch);
    }
  }
  if (firstMismatch)
    report(Error("--expected_output", *firstMismatch).what());
  else
    print("[SUCCESS] all function outputs matched their expected values.");
  return !firstMismatch;
}

runtime::CallResult callWithProgress(runtime::Program &program, const format::FunctionT &function,
                                     std::span<const Tensor> inputs) {
  // Progress is the place in the host program, so it starts again with each round of a loop.
  struct Watcher : runtime::Observer {
    void beforeLaunch(const runtime::LaunchState &state) override {
      progress.update("running: kernel", numbers[&state.launch], numbers.size());
    }
    std::map<const format::LaunchT *, size_t> numbers;
    Progress progress;
  } watcher;
  for (const auto &instruction : function.code)
    if (const format::LaunchT *launch = instruction->action.AsLaunch())
      watcher.numbers.emplace(launch, watcher.numbers.size());
  return program.call(function, inputs, &watcher);
}

} // namespace

bool callAndDeliver(const Settings &settings, runtime::Program &program,
                    const format::FunctionT &function, std::span<const Tensor> inputs) {
  bool expects = !settings.expectedOutputs.empty();
  std::vector<std::optional<Tensor>> expected;
  if (expects)
    expected = runtime::readExpectedOutputs(function, settings.expectedOutputs);
  bool archives = settings.outputs.size() == 1 && runtime::namesArchive(settings.outputs[0]);
  std::vector<std::string> names = outputNames(function), outputs;
  if (settings.outputs.empty() || archives)
    outputs.assign(names.size(), expects || archives ? "" : "-");
  else
    outputs = runtime::orderOutputs(function, settings.outputs);
  if (outputs.size() != function.results.size() && outputs.size() != names.size())
    throw Error("--output", runtime::outputsText(function) + ", but got " +
                                counted(outputs.size(), "output") + "; --output= drops one");

  runtime::CallResult call = callWithProgress(program, function, inputs);
  if (!settings.json && std::ranges::count(outputs, "@-") == 0)
    print("EXEC @" + oneLine(function.name));
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor &result = call.results[index];
    if (outputs[index] == "-")
      print(names[index] + (result.type().scalar ? "" : "hal.buffer_view\n") +
            runtime::tensorText(result, result.type().scalar ? 1 : settings.printedElements));
    else if (!outputs[index].empty())
      runtime::writeOutput(result, outputs[index]);
  }
  if (archives)
    runtime::writeArchive(function, call.results, settings.outputs[0]);
  for (const std::string &line : call.failedChecks)
    report(line);
  return (!expects || meetsExpectations(names, call.results, expected, settings.thresholds)) &&
         call.failedChecks.empty();
}

int runCommand(Session &session) {
  const Settings &settings = session.settings;
  bool passed = false;
  session.forEachFile([&](const std::string &path) {
    format::ModuleT module = session.readModule(path);
    // Mistakes in the command line are found before a model's weights are loaded.
    const format::FunctionT &function = runtime::findFunction(module, settings.function);
    std::vector<Tensor> inputs = runtime::readInputs(function, settings.inputs, settings.random);
    runtime::checkArguments(module, function, inputs);
    std::unique_ptr<runtime::Program> program = session.loadWithChecks(std::move(module));
    passed = callAndDeliver(settings, *program, program->function(settings.function), inputs);
  });
  return passed ? Success : Failure;
}

} // namespace tw::tools
