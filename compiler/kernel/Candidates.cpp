#include "compiler/kernel/Candidates.h"

#include "compiler/kernel/Key.h"
#include "compiler/kernel/Transforms.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// A setting that says that some key has choices. Without it no kernel need be hashed.
constexpr StringLiteral keyedSetting = "keyed";

std::vector<Kernel> planWith(const Target &target, const Kernel &whole, Pool &pool) {
  std::vector<Kernel> kernels;
  for (Kernel &part : widenSubByteOutputs(whole, pool))
    llvm::append_range(kernels, target.plan(std::move(part), pool));
  return kernels;
}

/// What the planners made of some forced choices.
struct Outcome {
  Candidate candidate;
  std::vector<Plan> plans;

  std::optional<int64_t> valueOf(StringRef choice) const {
    auto found = llvm::find_if(plans, [&](const Plan &plan) { return plan.has(choice); });
    return found == plans.end() ? std::nullopt : std::optional(found->number(choice));
  }
};

class Search {
public:
  explicit Search(RunOp op)
      : module(op->getParentOfType<ModuleOp>()), pool(op.getContext()), whole(readKernel(op, pool)),
        choices(targetOf(module)->choices()) {}

  std::vector<Candidate> run() {
    Outcome usual = plan({});
    std::vector<Outcome> found{usual};
    for (const Choice &choice : choices) {
      if (settingsOf(module).contains(choice.name))
        continue;
      std::vector<Outcome> refined = choice.isMinor ? vary(usual, choice) : std::vector<Outcome>();
      for (const Outcome &parent : found)
        llvm::append_range(refined, choice.isMinor ? std::vector{parent} : vary(parent, choice));
      llvm::StringSet<> seen;
      found.clear();
      for (Outcome &outcome : refined)
        if (seen.insert(outcome.candidate.description).second)
          found.push_back(std::move(outcome));
    }
    llvm::sort(found, [&](const Outcome &a, const Outcome &b) {
      return std::pair(distance(a, usual), StringRef(a.candidate.description)) <
             std::pair(distance(b, usual), StringRef(b.candidate.description));
    });
    std::vector<Candidate> candidates{usual.candidate};
    for (const Outcome &outcome : found)
      if (outcome.candidate.description != usual.candidate.description)
        candidates.push_back(outcome.candidate);
    return candidates;
  }

  bool takes(const Plan &wanted) {
    Outcome outcome = plan(wanted);
    return llvm::all_of(choices, [&](const Choice &choice) {
      if (!wanted.has(choice.name) || settingsOf(module).contains(choice.name))
        return true;
      // A plan leaves a choice out where it is off or has one part.
      int64_t value = wanted.number(choice.name);
      return outcome.valueOf(choice.name).value_or(std::min<int64_t>(value, 1)) == value;
    });
  }

private:
  Outcome plan(const Plan &forced) {
    Outcome outcome{{forced}};
    SmallVector<std::string> parts;
    for (const Kernel &kernel : planWith(*targetOf(module, forced), whole, pool)) {
      outcome.plans.push_back(kernel.plan);
      parts.push_back(kernel.plan.path() + " " + kernel.plan.describe());
    }
    outcome.candidate.description = llvm::join(parts, "; ");
    return outcome;
  }

  /// The outcomes with each value that fits beside the parent's choices, and then the parent.
  std::vector<Outcome> vary(const Outcome &parent, const Choice &choice) {
    std::vector<Outcome> children;
    for (int64_t value : choice.values) {
      Outcome child = plan(Plan(parent.candidate.choices).set(choice.name, value));
      // Plans leave out some choices, such as a split into one part.
      bool shows =
          child.valueOf(choice.name) || child.candidate.description != parent.candidate.description;
      if (shows && obeys(child))
        children.push_back(std::move(child));
    }
    children.push_back(parent);
    return children;
  }

  bool obeys(const Outcome &outcome) const {
    const Plan &forced = outcome.candidate.choices;
    return llvm::all_of(choices, [&](const Choice &choice) {
      std::optional<int64_t> value = outcome.valueOf(choice.name);
      return !value || !forced.has(choice.name) || *value == forced.number(choice.name);
    });
  }

  /// The doublings and halvings between two outcomes' choices. Another path counts as three.
  double distance(const Outcome &a, const Outcome &b) const {
    double sum = 0;
    for (const Choice &choice : choices) {
      auto level = [&](const Outcome &outcome) {
        return std::log2(double(std::max<int64_t>(outcome.valueOf(choice.name).value_or(1), 1)));
      };
      sum += choice.isMinor && a.plans.size() != b.plans.size() ? 0 : std::abs(level(a) - level(b));
    }
    bool samePath = a.plans.empty() || b.plans.empty() || a.plans[0].path() == b.plans[0].path();
    return sum + (samePath ? 0 : 3);
  }

  ModuleOp module;
  Pool pool;
  Kernel whole;
  std::vector<Choice> choices;
};

} // namespace

void forceForKey(Plan &settings, StringRef key, const Plan &choices) {
  settings.set(keyedSetting, 1).include(key.str() + ".", Plan(choices).set(keyedSetting, 1));
}

std::vector<Kernel> planKernel(RunOp op, const Kernel &whole, Pool &pool, const Target &target) {
  auto module = op->getParentOfType<ModuleOp>();
  DictionaryAttr settings = settingsOf(module);
  std::string key = settings.contains(keyedSetting) ? keyOf(whole, pool) : "";
  if (key.empty() || !settings.contains(key + "." + keyedSetting.str()))
    return planWith(target, whole, pool);
  std::vector<Kernel> kernels =
      planWith(*targetOf(module, Plan(settings).part(key + ".")), whole, pool);
  for (Kernel &kernel : kernels)
    kernel.plan.set("key", key);
  return kernels;
}

bool takes(RunOp op, const Plan &choices) { return Search(op).takes(choices); }

std::vector<Candidate> candidatesOf(RunOp op) { return Search(op).run(); }

} // namespace tw::kernel
