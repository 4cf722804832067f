#include "compiler/driver/Plans.h"

#include "compiler/ir/Pass.h"
#include "compiler/kernel/Candidates.h"
#include "support/Error.h"
#include "support/Text.h"

using namespace mlir;

namespace tw::driver {
namespace {

kernel::Plan parseGroup(StringRef text, ArrayRef<kernel::Choice> choices) {
  auto names = llvm::map_range(choices, [](const kernel::Choice &choice) { return choice.name; });
  kernel::Plan forced;
  for (StringRef entry : llvm::split(text, ',')) {
    auto [name, digits] = entry.split('=');
    uint16_t value = 0;
    if (entry.empty())
      continue;
    if (!llvm::is_contained(names, name) || digits.getAsInteger(10, value))
      throw UsageError("a plan for this target is CHOICE=NUMBER, for " + llvm::join(names, ", ") +
                       "; not '" + excerpt(entry) + "'");
    forced.set(name, value);
  }
  return forced;
}

} // namespace

kernel::Plan parseChoices(StringRef text, ArrayRef<kernel::Choice> choices) {
  kernel::Plan settings;
  std::map<StringRef, kernel::Plan> byKey;
  for (StringRef group : llvm::split(text, ';')) {
    auto [key, rest] = group.split(':');
    if (!group.contains(':'))
      settings.include("", parseGroup(group, choices));
    else if (!key.empty() && llvm::all_of(key, llvm::isHexDigit))
      byKey[key] = parseGroup(rest, choices);
    else
      throw UsageError("a kernel's key is hexadecimal, not '" + excerpt(key) + "'");
  }
  for (const auto &[key, forced] : byKey)
    kernel::forceForKey(settings, key, forced);
  return settings;
}

std::vector<KernelPlans> plansOf(ModuleOp module, const std::string &fileName) {
  llvm::MapVector<std::string, kernel::RunOp, std::map<std::string, unsigned>> distinct;
  module.walk([&](kernel::RunOp op) {
    if (!op.getPlan())
      distinct.try_emplace(kernel::keyOf(op), op);
  });
  std::vector<KernelPlans> kernels;
  for (auto &[key, op] : distinct) {
    std::string place = placeOf(op.getLoc());
    KernelPlans plans{key, place.empty() ? fileName : place};
    for (const kernel::Candidate &candidate : kernel::candidatesOf(op)) {
      std::string choices = candidate.choices.describe();
      llvm::replace(choices, ' ', ',');
      plans.candidates.push_back({choices, candidate.description});
    }
    if (plans.candidates.size() > 1)
      kernels.push_back(std::move(plans));
  }
  return kernels;
}

void warnOfUnusedTuning(const format::ModuleT &module, const Options &options) {
  auto isKeyed = [](const auto &kernel) {
    return StringRef(kernel->report->plan).contains("key=");
  };
  if (options.report && !options.tuningFile.empty() && StringRef(options.plan).contains(':') &&
      llvm::none_of(module.kernels, isKeyed))
    options.report(options.tuningFile + ": warning: none of its kernels is in this program");
}

Options withCandidates(Options options, const std::vector<KernelPlans> &kernels, size_t round) {
  options.plan += (options.plan.empty() ? "" : ";") + planOfRound(kernels, round);
  return options;
}

std::vector<std::string> flagsOf(const Options &options) {
  const Options usual;
  std::vector<std::string> flags;
  auto add = [&]<typename Value>(const char *flag, Value Options::*member) {
    if (options.*member != usual.*member)
      flags.push_back(llvm::formatv("{0}{1}", flag, options.*member));
  };
  add("--target=", &Options::target);
  add("--cpu=", &Options::cpu);
  add("--cpu-features=", &Options::cpuFeatures);
  add("--triple=", &Options::triple);
  add("--backend=", &Options::backend);
  add("--max-registers=", &Options::maxRegisters);
  add("-O", &Options::optLevel);
  add("--codegen-opt=", &Options::codegenOpt);
  add("--plan=", &Options::plan);
  if (!options.ukernels || options.portableUkernels)
    flags.emplace_back(options.ukernels ? "--ukernels=portable" : "--ukernels=none");
  for (const std::string &name : options.disabledWorkarounds)
    flags.push_back("--no-workaround=" + name);
  return flags;
}

} // namespace tw::driver
