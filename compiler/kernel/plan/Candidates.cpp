#include "compiler/kernel/plan/Candidates.h"

#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/plan/Forcing.h"
#include "compiler/kernel/plan/Key.h"
#include "compiler/kernel/transform/Transforms.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tw::kernel {
namespace {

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
    for (const Plan &plan : plans)
      if (std::optional<int64_t> value = plan.choices().number(choice))
        return value;
    return std::nullopt;
  }
};

class Search {
public:
  explicit Search(RunOp op)
      : module(op->getParentOfType<ModuleOp>()), pool(op.getContext()), whole(readKernel(op, pool)),
        choices(targetOf(module)->choices()), settled(forcedForAll(module)) {}

  std::vector<Candidate> run() {
    Outcome usual = plan({});
    std::vector<Outcome> found{usual};
    for (const Choice &choice : choices) {
      if (settled.number(choice.name))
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

  bool takes(const Fields &wanted) {
    Outcome outcome = plan(wanted);
    return llvm::all_of(choices, [&](const Choice &choice) {
      std::optional<int64_t> value = wanted.number(choice.name);
      if (!value || settled.number(choice.name))
        return true;
      // A plan leaves a choice out where it is off or has one part.
      return outcome.valueOf(choice.name).value_or(std::min<int64_t>(*value, 1)) == value;
    });
  }

private:
  Outcome plan(const Fields &forced) {
    Outcome outcome{{forced}};
    SmallVector<std::string> parts;
    for (const Kernel &kernel : planWith(*targetOf(module, forced), whole, pool)) {
      outcome.plans.push_back(kernel.plan);
      parts.push_back(kernel.plan.path() + " " + kernel.plan.choices().describe());
    }
    outcome.candidate.description = llvm::join(parts, "; ");
    return outcome;
  }

  /// The outcomes with each value that fits beside the parent's choices, and then the parent.
  std::vector<Outcome> vary(const Outcome &parent, const Choice &choice) {
    std::vector<Outcome> children;
    for (int64_t value : choice.values) {
      Outcome child = plan(Fields(parent.candidate.choices).set(choice.name, value));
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
    const Fields &forced = outcome.candidate.choices;
    return llvm::all_of(choices, [&](const Choice &choice) {
      std::optional<int64_t> value = outcome.valueOf(choice.name);
      return !value || forced.number(choice.name).value_or(*value) == *value;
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
  /// What the user has forced for all kernels is not varied.
  Fields settled;
};

} // namespace

std::vector<Kernel> planKernel(RunOp op, const Kernel &whole, Pool &pool, const Target &target) {
  auto module = op->getParentOfType<ModuleOp>();
  std::string key = forcesByKey(module) ? keyOf(whole, pool) : "";
  std::optional<Fields> forced = forcedForKey(module, key);
  if (!forced)
    return planWith(target, whole, pool);
  std::vector<Kernel> kernels = planWith(*targetOf(module, *forced), whole, pool);
  for (Kernel &kernel : kernels)
    kernel.plan.key = key;
  return kernels;
}

bool takes(RunOp op, const Fields &choices) { return Search(op).takes(choices); }

std::vector<Candidate> candidatesOf(RunOp op) { return Search(op).run(); }

} // namespace tw::kernel
