#include "compiler/driver/Plans.h"

#include "compiler/codegen/Backend.h"
#include "compiler/ir/Pass.h"
#include "compiler/kernel/plan/Candidates.h"
#include "compiler/kernel/plan/Key.h"
#include "support/Error.h"
#include "support/Text.h"

#include "llvm/ADT/StringSet.h"

#include <set>

using namespace mlir;

namespace tw::driver {
namespace {

/// A bad plan is a fault of the tuning file that it came from, or without one of the command line.
[[noreturn]] void refusePlan(const std::string &file, const std::string &cause) {
  if (file.empty())
    throw UsageError(cause);
  throw Error(file, cause);
}

kernel::Fields parseGroup(StringRef text, ArrayRef<kernel::Choice> choices,
                          const std::string &file) {
  auto names = llvm::map_range(choices, [](const kernel::Choice &choice) { return choice.name; });
  kernel::Fields forced;
  for (StringRef entry : llvm::split(text, ',')) {
    auto [name, digits] = entry.split('=');
    uint16_t value = 0;
    if (entry.empty())
      continue;
    if (!llvm::is_contained(names, name) || digits.getAsInteger(10, value))
      refusePlan(file, "a plan for this target is CHOICE=NUMBER, for " + llvm::join(names, ", ") +
                           "; not '" + excerpt(entry) + "'");
    forced.set(name, value);
  }
  return forced;
}

kernel::ForcedChoices parseGroups(StringRef text, ArrayRef<kernel::Choice> choices,
                                  const std::string &file = "") {
  kernel::ForcedChoices groups;
  for (StringRef group : llvm::split(text, ';')) {
    auto [key, rest] = group.split(':');
    if (!group.contains(':')) {
      kernel::Fields forced = parseGroup(group, choices, file);
      groups.forAll.update(forced);
      for (auto &earlier : groups.byKey)
        earlier.second.update(forced);
    } else if (!key.empty() && llvm::all_of(key, llvm::isHexDigit)) {
      groups.byKey[key.lower()] = parseGroup(rest, choices, file);
    } else {
      refusePlan(file, "a kernel's key is hexadecimal, not '" + excerpt(key) + "'");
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

std::string textOf(const kernel::Fields &choices) { return choices.describe(","); }

struct EmittedKernel {
  Operation *container;
  kernel::Plan plan;
  kernel::Fields choices;
};

/// Why `choice=wanted` is not what `kernels` do, or nothing if it is.
std::string objectionTo(const kernel::Target &target, StringRef choice, int64_t wanted,
                        ArrayRef<EmittedKernel> kernels) {
  std::string objection;
  size_t concerned = 0, declining = 0;
  for (const auto &[container, plan, choices] : kernels) {
    std::optional<int64_t> taken = choices.number(choice);
    if (!taken)
      taken = target.impliedValue(plan, choice);
    concerned += taken.has_value();
    if (taken.value_or(wanted) != wanted && declining++ == 0)
      objection = llvm::formatv("{0} at {1} takes {2}={3}",
                                SymbolTable::getSymbolName(container).getValue(),
                                placeOf(container->getLoc()), choice, *taken);
  }
  if (declining > 1)
    objection += ", and it does not fit " + counted(declining - 1, "other kernel") + " either";
  // Where these are off there is no kernel to show them.
  bool isOff =
      wanted == 0 && llvm::is_contained<StringRef>({"relayout", "siblings", "stencil"}, choice);
  if (concerned == 0 && !isOff)
    return "no kernel has that choice to make";
  return objection;
}

} // namespace

kernel::ForcedChoices parseChoices(const Options &options, ArrayRef<kernel::Choice> choices) {
  // `plan` starts with the tuned plans, whose faults belong to their file.
  parseGroups(options.tunedPlan, choices, options.tuningFile);
  return parseGroups(options.plan, choices);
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
  kernel::ForcedChoices tuned = parseGroups(options.tunedPlan, kernel::targetOf(module)->choices());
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

void warnOfDeclinedChoices(ModuleOp module, const Options &options) {
  StringRef text = options.plan;
  text.consume_front(options.tunedPlan);
  if (!options.report || !options.checksPlan || text.empty())
    return;
  std::unique_ptr<kernel::Target> target = kernel::targetOf(module);
  std::vector<kernel::Choice> choices = target->choices();
  kernel::ForcedChoices groups = parseGroups(text, choices);
  std::vector<EmittedKernel> kernels;
  for (Operation *container : codegen::containersOf(module))
    if (codegen::KernelInfo::isAttachedTo(container))
      if (auto info = codegen::KernelInfo::of(container); !info.plan.empty())
        kernels.push_back({container, info.plan, info.choices()});

  auto check = [&](const std::string &prefix, StringRef choice, int64_t wanted,
                   ArrayRef<EmittedKernel> among) {
    if (std::string objection = objectionTo(*target, choice, wanted, among); !objection.empty())
      options.report(llvm::formatv("warning: --plan={0}{1}={2} is not followed: {3}", prefix,
                                   choice, wanted, objection));
  };
  for (const kernel::Choice &choice : choices) {
    std::optional<int64_t> wanted = groups.forAll.number(choice.name);
    if (!wanted)
      continue;
    auto isOverridden = [&](const EmittedKernel &kernel) {
      auto own = groups.byKey.find(kernel.plan.key);
      return own != groups.byKey.end() &&
             own->second.number(choice.name).value_or(*wanted) != wanted;
    };
    auto others = llvm::filter_to_vector<1>(kernels, std::not_fn(isOverridden));
    if (kernels.empty() || !others.empty())
      check("", choice.name, *wanted, others);
  }
  for (const auto &[key, forced] : groups.byKey) {
    auto own =
        llvm::filter_to_vector<1>(kernels, [&](auto &kernel) { return kernel.plan.key == key; });
    if (own.empty()) {
      options.report("warning: --plan names the key " + excerpt(key) + ", which no kernel has");
      continue;
    }
    for (const kernel::Choice &choice : choices)
      if (std::optional<int64_t> wanted = forced.number(choice.name);
          wanted && wanted != groups.forAll.number(choice.name))
        check(key + ":", choice.name, *wanted, own);
  }
}

Options withCandidates(Options options, const std::vector<KernelPlans> &kernels, size_t round) {
  options.checksPlan = false;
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
  add("--tf32=", &Options::tf32);
  add("--plan=", &Options::plan);
  if (!options.ukernels || options.portableUkernels)
    flags.emplace_back(options.ukernels ? "--ukernels=portable" : "--ukernels=none");
  for (const std::string &name : options.disabledWorkarounds)
    flags.push_back("--no-workaround=" + name);
  return flags;
}

} // namespace tw::driver
