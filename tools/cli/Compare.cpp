// Checks one module against another on the same inputs, with no compiler or reference at hand.
#include "runtime/Comparison.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/Commands.h"
#include "tools/cli/Console.h"

#include <cmath>
#include <filesystem>

namespace tw::tools {
namespace {

using runtime::Element;
using runtime::Tensor;

/// A few roundings of the 16-bit types, and the reordering of a long sum for the wider ones.
double defaultTolerance(Element element) {
  switch (element) {
  case Element::F64:
    return 1e-11;
  case Element::F32:
    return 1e-4;
  case Element::F16:
    return 4e-3;
  default:
    return 3e-2;
  }
}

double largestError(const Tensor &actual, const Tensor &expected) {
  double largest = 0;
  for (int64_t index = 0; index < actual.count(); ++index)
    if (double error = std::abs(actual.number(index) - expected.number(index)); error > largest)
      largest = error;
  return largest;
}

} // namespace

std::unique_ptr<runtime::Program> loadCounterpart(Session &session, const std::string &path) {
  std::filesystem::path counterpart = session.settings.compareWith;
  if (std::error_code ignored; std::filesystem::is_directory(counterpart, ignored))
    counterpart /= std::filesystem::path(path).filename();
  try {
    return session.loadReference(session.readReference(counterpart));
  } catch (const Error &error) {
    if (error.hasPlace())
      throw;
    throw Error(counterpart, error.cause());
  }
}

double compareCalls(const Settings &settings, runtime::Program &program,
                    runtime::Program &counterpart, const format::FunctionT &function,
                    std::span<const Tensor> inputs) {
  runtime::CallResult actual = program.call(function, inputs);
  return compareResults(settings, function, actual,
                        counterpart.call(counterpart.function(function.name), inputs).results);
}

double compareResults(const Settings &settings, const format::FunctionT &function,
                      const runtime::CallResult &actual, std::span<const Tensor> expected) {
  if (!actual.failedChecks.empty())
    throw Error("", "@" + function.name + " failed a check: " + actual.failedChecks.front());
  if (actual.results.size() != expected.size())
    throw Error("", "@" + function.name + " has " + counted(actual.results.size(), "result") +
                        ", and the other module's has " + std::to_string(expected.size()));

  double worst = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    const Tensor &result = actual.results[index];
    bool isFloat = format::isFloat(result.element());
    double scale = isFloat ? runtime::largestMagnitude(expected[index]) : 0;
    double limit = scale * settings.tolerance.value_or(defaultTolerance(result.element()));
    if (std::optional<std::string> mismatch =
            runtime::findMismatch(result, expected[index], {limit}))
      throw Error("", "result " + std::to_string(index) + " of @" + function.name +
                          " differs from the other module's: " + *mismatch +
                          (isFloat ? formatted(" (tolerance %.3g)", limit) : ""));
    if (scale > 0)
      worst = std::max(worst, largestError(result, expected[index]) / scale);
  }
  return worst;
}

int compareCommand(Session &session) {
  int passed = 0;
  int failed = session.forEachFile([&](const std::string &path) {
    std::unique_ptr<runtime::Program> counterpart = loadCounterpart(session, path);
    std::unique_ptr<runtime::Program> program = session.load(session.readModule(path));
    for (const format::FunctionT *function : session.chosenFunctions(program->module())) {
      double error = compareCalls(session.settings, *program, *counterpart, *function,
                                  session.completeInputs(*function));
      print(oneLine(displayName(path) + " @" + function->name) +
            formatted(": agrees to %.2g of the largest value", error));
    }
    ++passed;
  });
  return finishTally(passed, failed);
}

} // namespace tw::tools
