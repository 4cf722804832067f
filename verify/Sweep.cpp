// Each round compiles the whole function with the next candidate of every kernel, so the kernels
// see their real sizes and data, and there are only as many rounds as one kernel has plans.
#include "verify/Sweep.h"

#include "runtime/core/Comparison.h"
#include "support/Error.h"
#include "support/Text.h"
#include "verify/bisect/Bisect.h"

namespace tw::verify {
namespace {

using Kernels = std::vector<driver::KernelPlans>;

class Sweep {
public:
  Sweep(const Checker &checker, const Case &subject, const Execution &usual, Report &report)
      : checker(checker), subject(subject), report(report), accepted{usual} {}

  void run() {
    Kernels kernels = driver::listPlans(sourceOf(subject), quietly(checker.how));
    size_t rounds = driver::roundsOf(kernels);
    for (size_t round = 1; round < rounds; ++round) {
      if (checker.options.progress)
        checker.options.progress(round + 1, rounds);
      Kernels varied;
      llvm::copy_if(kernels, std::back_inserter(varied),
                    [&](auto &kernel) { return round < kernel.candidates.size(); });
      try {
        search(varied, round);
      } catch (const Error &error) {
        // CUDA, for one, serves a process no more once one of its kernels has faulted.
        report.passed = false;
        report.errors.emplace_back(
            Error("", "the sweep cannot go on, at --plan=" + driver::planOfRound(varied, round) +
                          ": " + error.cause())
                .what());
        return;
      }
    }
    if (kernels.empty())
      say("no kernel of @" + subject.function + " has a second plan");
    for (const driver::KernelPlans &kernel : kernels)
      say("kernel " + kernel.key + " at " + kernel.source + ": " +
          counted(kernel.candidates.size(), "plan") + ", " +
          (wrong[kernel.key] ? std::to_string(wrong[kernel.key]) + " wrong" : "all right"));
  }

private:
  void say(const std::string &line) {
    report.sweeps.push_back(line);
    report.lines.push_back("  " + line);
  }

  /// Whether the function is right with this candidate of each kernel. Reports the fewest that
  /// make it wrong.
  bool search(llvm::ArrayRef<driver::KernelPlans> kernels, size_t number) {
    Checker forced = checker.with(driver::withCandidates(checker.how, kernels, number));
    std::optional<format::ModuleT> module;
    Execution execution;
    std::string mismatch;
    try {
      module = forced.compile(subject);
    } catch (const Error &error) {
      mismatch = "it does not compile: " + error.cause();
    }
    if (module) {
      execution = forced.execute(*module, subject.function, subject.arguments);
      mismatch = judge(forced, execution);
    }
    if (mismatch.empty())
      return true;
    if (size_t half = kernels.size() / 2; half > 0) {
      bool first = search(kernels.take_front(half), number);
      if (!search(kernels.drop_front(half), number) || !first)
        return false;
    }
    for (const driver::KernelPlans &kernel : kernels)
      ++wrong[kernel.key];
    report.errors.emplace_back(
        Error(kernels.front().source,
              "@" + subject.function + " is wrong with --plan=" + forced.how.plan + " (" +
                  kernels.front().candidates[number].description + "): " + mismatch)
            .what());
    if (std::exchange(report.passed, false) && checker.options.bisect && module)
      llvm::append_range(report.errors, bisect(forced, subject, *module, execution));
    return false;
  }

  /// Most plans add in one of a few orders, and results that have passed need no second trial.
  std::string judge(const Checker &forced, const Execution &execution) {
    auto sameBits = [](const runtime::Tensor &a, const runtime::Tensor &b) {
      return !runtime::findMismatch(a, b, {.exact = true});
    };
    auto isSame = [&](const Execution &known) {
      return std::ranges::equal(known.results, execution.results, sameBits);
    };
    if (!execution.fault.empty() || llvm::any_of(accepted, isSame))
      return execution.fault;
    std::string mismatch = forced.check(subject, execution, &accepted.front()).mismatch();
    constexpr size_t mostKept = 16;
    if (mismatch.empty() && accepted.size() < mostKept)
      accepted.push_back(execution);
    return mismatch;
  }

  const Checker &checker;
  const Case &subject;
  Report &report;
  std::vector<Execution> accepted;
  std::map<std::string, int> wrong;
};

} // namespace

void sweep(const Checker &checker, const Case &subject, const Execution &usual, Report &report) {
  Sweep(checker, subject, usual, report).run();
}

} // namespace tw::verify
