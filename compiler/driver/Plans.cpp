#include "compiler/driver/Plans.h"

#include "compiler/ir/Pass.h"
#include "compiler/kernel/Candidates.h"
#include "compiler/kernel/Key.h"
#include "support/Error.h"
#include "support/Text.h"

#include "llvm/ADT/StringSet.h"

#include <set>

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

struct Groups {
  kernel::Plan forAll;
  std::map<std::string, kernel::Plan> byKey;
};

Groups parseGroups(StringRef text, ArrayRef<kernel::Choice> choices) {
  Groups groups;
  for (StringRef group : llvm::split(text, ';')) {
    auto [key, rest] = group.split(':');
    if (!group.contains(':')) {
      kernel::Plan forced = parseGroup(group, choices);
      groups.forAll.include("", forced);
      for (auto &earlier : groups.byKey)
        earlier.second.include("", forced);
    } else if (!key.empty() && llvm::all_of(key, llvm::isHexDigit)) {
      groups.byKey[key.lower()] = parseGroup(rest, choices);
    } else {
      throw UsageError("a kernel's key is hexadecimal, not '" + excerpt(key) + "'");
    }
  }
  return groups;
}

using KernelsByKey =
    llvm::MapVector<std::string, SmallVector<kernel::RunOp>, std::map<std::string, unsigned>>;

/// The kernels without plans, less those that differ from an earlier one only in their operands.
KernelsByKey distinctKernels(ModuleOp module) {
  KernelsByKey kernels;
  kernel::Pool anonymous(module.getContext());
  std::set<std::pair<std::string, std::vector<kernel::Expr>>> seen;
  for (auto function : module.getOps<func::FuncOp>()) {
    SmallVector<kernel::RunOp> ops;
    function.walk([&](kernel::RunOp op) { ops.push_back(op); });
    for (kernel::RunOp op : ops) {
      if (op.getPlan())
        continue;
      kernel::Pool pool(module.getContext());
      std::string key = kernel::keyOf(kernel::readKernel(op, pool), pool);
      kernel::Exprs stores = kernel::readAnonymousKernel(op, anonymous).stores;
      if (seen.insert({key, {stores.begin(), stores.end()}}).second)
        kernels[key].push_back(op);
    }
  }
  return kernels;
}

std::string textOf(const kernel::Plan &choices) {
  std::string text = choices.describe();
  llvm::replace(text, ' ', ',');
  return text;
}

} // namespace

kernel::Plan parseChoices(const Options &options, ArrayRef<kernel::Choice> choices) {
  try {
    parseGroups(options.tunedPlan, choices);
  } catch (const UsageError &error) {
    throw Error(options.tuningFile, StringRef(error.what()).split("error: ").second.str());
  }
  auto [settings, byKey] = parseGroups(options.plan, choices);
  for (const auto &[key, forced] : byKey)
    kernel::forceForKey(settings, key, forced);
  return settings;
}

std::vector<KernelPlans> plansOf(ModuleOp module, const std::string &fileName) {
  std::vector<KernelPlans> kernels;
  for (auto &[key, ops] : distinctKernels(module)) {
    std::string place = placeOf(ops.front().getLoc());
    KernelPlans plans{key, place.empty() ? fileName : place};
    llvm::StringSet<> listed;
    for (kernel::RunOp op : ops)
      for (const kernel::Candidate &candidate : kernel::candidatesOf(op))
        if (std::string choices = textOf(candidate.choices); listed.insert(choices).second)
          plans.candidates.push_back({choices, candidate.description});
    if (plans.candidates.size() > 1)
      kernels.push_back(std::move(plans));
  }
  return kernels;
}

void warnOfUnusedTuning(ModuleOp module, const Options &options) {
  if (!options.report || options.tunedPlan.empty())
    return;
  auto warn = [&](const Twine &text) {
    options.report((options.tuningFile + ": warning: " + text).str());
  };
  KernelsByKey kernels = distinctKernels(module);
  Groups tuned = parseGroups(options.tunedPlan, kernel::targetOf(module)->choices());
  if (llvm::none_of(tuned.byKey, [&](auto &entry) { return kernels.contains(entry.first); }))
    return warn("none of its kernels is in this program");
  std::vector<std::string> absent;
  for (const auto &[key, choices] : tuned.byKey) {
    SmallVector<kernel::RunOp> ops = kernels.lookup(key);
    if (textOf(choices).empty())
      continue;
    if (ops.empty())
      absent.push_back(key);
    else if (llvm::none_of(ops, [&](kernel::RunOp op) { return kernel::takes(op, choices); }))
      warn("the plan " + textOf(choices) + " does not fit kernel " + key + " at " +
           placeOf(ops.front().getLoc()) + " under these flags; tune again");
  }
  if (!absent.empty())
    warn("this program has no kernel for " + Twine(absent.size()) +
         " of its plans: " + excerpt(join(absent, ", ")));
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
