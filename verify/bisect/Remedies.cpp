// Which change of options makes a wrong case right. That points at the part of the compiler at
// fault.
#include "support/Error.h"
#include "verify/bisect/Bisect.h"

namespace tw::verify {
namespace {

/// Other plans that are tried, the nearest first.
constexpr size_t plansTried = 3;

/// Changes of one kind, of which only the first that helps is of interest.
using Series = std::vector<Attempt>;

template <typename Value>
Attempt changing(driver::Options options, Value driver::Options::*member,
                 std::type_identity_t<Value> value, std::string change) {
  options.*member = std::move(value);
  return {std::move(change), std::move(options)};
}

/// Downwards from the present level, and then upwards.
Series otherLevels(const driver::Options &options, int driver::Options::*member,
                   const std::string &flag) {
  constexpr int highest = 3;
  Series series;
  for (int step = 1; step <= highest; ++step) {
    int level = step <= options.*member ? options.*member - step : step;
    series.push_back(changing(options, member, level, "with " + flag + std::to_string(level)));
  }
  return series;
}

Series otherPlans(const driver::Options &options, const Case &subject) {
  if (!options.plan.empty())
    return {changing(options, &driver::Options::plan, "", "with the default plans")};
  std::vector<driver::KernelPlans> kernels = driver::listPlans(sourceOf(subject), quietly(options));
  Series series;
  for (size_t round = 1; round <= plansTried && round < driver::roundsOf(kernels); ++round) {
    driver::Options other = driver::withCandidates(options, kernels, round);
    series.push_back({"with --plan=" + other.plan, other});
  }
  return series;
}

std::vector<Series> changesOf(const driver::Options &options, const Case &subject,
                              llvm::StringRef target) {
  using driver::Options;
  std::vector<Series> all;
  for (const std::string &name : options.disabledWorkarounds) {
    Options other = options;
    std::erase(other.disabledWorkarounds, name);
    all.push_back({{"with the workaround " + name, other}});
  }
  all.push_back(otherLevels(options, &Options::codegenOpt, "--codegen-opt="));
  if (options.maxRegisters)
    all.push_back({changing(options, &Options::maxRegisters, 0, "without --max-registers")});
  if (target.starts_with("gfx")) {
    std::string backend = options.backend == "llvm" ? "direct" : "llvm";
    all.push_back({changing(options, &Options::backend, backend, "with --backend=" + backend)});
    all.back().back().options.maxRegisters = 0;
  }
  if (target == "cpu" && options.ukernels)
    all.push_back({changing(options, &Options::ukernels, false, "with --ukernels=none")});
  if (target == "cpu" && options.cpu != "generic")
    all.push_back({changing(options, &Options::cpu, "generic", "with --cpu=generic")});
  all.push_back(otherPlans(options, subject));
  all.push_back(otherLevels(options, &Options::optLevel, "-O"));
  return all;
}

} // namespace

std::vector<Attempt> seekRemedies(const Checker &checker, const Case &subject,
                                  llvm::StringRef target) {
  std::vector<Attempt> attempts;
  for (Series &series : changesOf(checker.how, subject, target))
    for (Attempt &attempt : series) {
      try {
        attempt.isRight = checker.with(attempt.options).judge(subject).empty();
      } catch (const Error &) {
        // Options under which it does not even compile say nothing about the fault.
        continue;
      }
      attempts.push_back(attempt);
      if (attempt.isRight)
        break;
    }
  return attempts;
}

} // namespace tw::verify
