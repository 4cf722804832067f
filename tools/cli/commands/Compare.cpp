#include "tools/cli/commands/Compare.h"

#include "runtime/core/SmallFloats.h"
#include "support/Error.h"
#include "support/Text.h"
#include "tools/cli/commands/Commands.h"
#include "tools/cli/report/Console.h"

#include <cmath>
#include <filesystem>
#include <random>
#include <utility>

namespace tw::tools {
namespace {

using runtime::Element;
using runtime::Tensor;

/// A few roundings of the 16-bit types, and the reordering of a long sum for the wider ones. A
/// small float may have been rounded the other way.
double defaultTolerance(Element element) {
  if (runtime::isSmallFloat(element))
    return runtime::smallFloatEpsilon(element);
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
    if (double error = std::abs(actual.number(index) - expected.number(index));
        std::isfinite(error))
      largest = std::max(largest, error);
  return largest;
}

bool holdsOnlyNans(const Tensor &tensor) {
  for (int64_t index = 0; index < tensor.count(); ++index)
    if (!std::isnan(tensor.number(index)))
      return false;
  return tensor.count() > 0;
}

/// Each float times 1 + `change` or 1 - `change`.
Tensor disturbed(Tensor tensor, double change, std::mt19937_64 &random) {
  if (format::isFloat(tensor.element()))
    for (int64_t index = 0; index < tensor.count(); ++index)
      tensor.setFloat(index, tensor.number(index) * (random() % 2 ? 1 + change : 1 - change));
  return tensor;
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

Baseline::Baseline(const Settings &settings, runtime::Program &program, const std::string &function,
                   std::vector<Tensor> inputs)
    : settings(settings), program(&program), name(function), arguments(std::move(inputs)) {
  for (Tensor &result : program.call(program.function(name), arguments).results) {
    if (holdsOnlyNans(result))
      report("warning: result " + std::to_string(results.size()) + " of @" + oneLine(name) +
             " is NaN throughout, so agreeing with it proves little; give other inputs");
    results.emplace_back(std::move(result));
  }
  termSizes.resize(results.size());
}

double Baseline::toleranceFor(Element element) const {
  return settings.tolerance.value_or(defaultTolerance(element));
}

void Baseline::probe() {
  constexpr int probes = 8;
  runtime::Program *probed = std::exchange(program, nullptr);
  // Further calls would change the state that later ones start from.
  if (!probed || runtime::has(probed->function(name), format::Action::StoreGlobal))
    return;
  // The change must survive rounding to each type on its way.
  double change = 0;
  auto include = [&](const Tensor &tensor) {
    if (format::isFloat(tensor.element()))
      change = std::max(change, defaultTolerance(tensor.element()));
  };
  std::ranges::for_each(arguments, include);
  if (change == 0)
    return;
  std::ranges::for_each(results, include, &runtime::Expectation::tensor);

  for (int number = 0; number < probes; ++number) {
    // Each change is also made in reverse, since a ReLU at 0 answers to only one of the two.
    std::mt19937_64 random(number / 2);
    std::vector<Tensor> near, moved;
    for (const Tensor &argument : arguments)
      near.push_back(disturbed(argument, number % 2 ? -change : change, random));
    try {
      moved = probed->call(probed->function(name), near).results;
    } catch (const Error &) {
      // The function asserts something about its inputs that no longer holds.
      return;
    }
    for (size_t index = 0; index < results.size(); ++index) {
      const Tensor &usual = results[index].tensor();
      if (!format::isFloat(usual.element()) || moved[index].dims() != usual.dims())
        continue;
      std::vector<double> &sizes = termSizes[index];
      sizes.resize(usual.count());
      for (int64_t at = 0; at < usual.count(); ++at)
        if (double move = std::abs(moved[index].number(at) - usual.number(at)); std::isfinite(move))
          sizes[at] = std::max(sizes[at], move / change);
    }
  }
}

double Baseline::compare(runtime::Program &other) {
  runtime::CallResult actual = other.call(other.function(name), arguments);
  if (!actual.failedChecks.empty())
    throw Error("", "@" + name + " failed a check: " + actual.failedChecks.front());
  if (actual.results.size() != results.size())
    throw Error("", "@" + name + " has " + counted(actual.results.size(), "result") +
                        ", and the other module's has " + std::to_string(results.size()));

  double worst = 0;
  for (size_t index = 0; index < results.size(); ++index) {
    const Tensor &result = actual.results[index];
    const runtime::Expectation &expected = results[index];
    auto termSize = [&](int64_t position) {
      probe();
      return termSizes[index].empty() ? 0 : termSizes[index][position];
    };
    if (std::optional<std::string> mismatch =
            expected.findMismatch(result, toleranceFor(result.element()), termSize))
      throw Error("", "result " + std::to_string(index) + " of @" + name +
                          " differs from the other module's: " + *mismatch);
    if (expected.largest() > 0)
      worst = std::max(worst, largestError(result, expected.tensor()) / expected.largest());
  }
  return worst;
}

int compareCommand(Session &session) {
  int passed = 0;
  int failed = session.forEachFile([&](const std::string &path) {
    std::unique_ptr<runtime::Program> counterpart = loadCounterpart(session, path);
    std::unique_ptr<runtime::Program> program = session.load(session.readModule(path));
    for (const format::FunctionT *function : session.chosenFunctions(program->module())) {
      double error = Baseline(session.settings, *counterpart, function->name,
                              session.completeInputs(*function))
                         .compare(*program);
      print(oneLine(displayName(path) + " @" + function->name) +
            formatted(": agrees to %.2g of the largest value", error));
    }
    ++passed;
  });
  return finishTally(passed, failed);
}

} // namespace tw::tools
