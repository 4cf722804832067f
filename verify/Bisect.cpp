// Finds the shortest prefix of a function that is wrong. A prefix returns the values that later ops
// would use, so the kernels before the cut are fused and planned much as in the whole function.
#include "compiler/ir/Pass.h"
#include "support/Error.h"
#include "verify/Check.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tw::verify {
namespace {

constexpr int64_t maxUnrolled = 64;

class Search {
public:
  Search(Checker &checker, ModuleOp program, StringRef name,
         std::span<const runtime::Tensor> arguments)
      : checker(checker), program(program.clone()), name(name), arguments(arguments) {}

  /// The first op with a wrong result, and what is wrong with it.
  std::pair<Operation *, std::string> run() {
    std::pair<Operation *, std::string> found = firstWrong();
    // A loop is opened up to see inside it. If that mends it, the loop itself is at fault.
    while (auto loop = dyn_cast_if_present<scf::ForOp>(found.first)) {
      if (!unroll(loop))
        break;
      auto inner = firstWrong();
      if (!inner.first)
        break;
      found = inner;
    }
    return found;
  }

private:
  Block &bodyOf(ModuleOp module) const { return module.lookupSymbol<func::FuncOp>(name).front(); }

  /// What is wrong with the first `count` ops, if anything.
  std::string judgePrefix(size_t count) {
    OwningOpRef<ModuleOp> variant = program->clone();
    Block &body = bodyOf(*variant);
    auto cut = std::next(body.begin(), static_cast<ptrdiff_t>(count));
    SmallVector<Value> live;
    for (Operation &op : llvm::make_range(body.begin(), cut))
      for (Value value : op.getResults())
        if (isObservable(value) && llvm::any_of(value.getUsers(), [&](Operation *user) {
              return !body.findAncestorOpInBlock(*user)->isBeforeInBlock(&*cut);
            }))
          live.push_back(value);
    if (live.empty())
      return "";
    setResults(cast<func::FuncOp>(body.getParentOp()), live);
    while (body.getOperations().size() > count + 1)
      body.back().getPrevNode()->erase();

    Execution execution = checker.execute(checker.compile(*variant, name), name, arguments);
    Outcome outcome = checker.check(*variant, name, arguments, execution);
    for (const Outcome::Intermediate &intermediate : outcome.intermediates)
      outcome.verdicts.push_back(intermediate.verdict);
    for (const Verdict &verdict : outcome.verdicts)
      if (!verdict.mismatch.empty())
        return verdict.mismatch;
    return "";
  }

  std::pair<Operation *, std::string> firstWrong() {
    Block &body = bodyOf(*program);
    size_t right = 0, wrong = body.getOperations().size() - 1;
    std::string fault = judgePrefix(wrong);
    if (fault.empty())
      return {};
    while (wrong - right > 1) {
      size_t middle = (right + wrong) / 2;
      std::string verdict = judgePrefix(middle);
      (verdict.empty() ? right : wrong) = middle;
      if (!verdict.empty())
        fault = verdict;
    }
    return {&*std::next(body.begin(), static_cast<ptrdiff_t>(right)), fault};
  }

  /// Continues with a copy of the program, so that ops found so far stay valid.
  bool unroll(scf::ForOp original) {
    std::optional<APInt> trips = original.getStaticTripCount();
    auto first = getConstantIntValue(original.getLowerBound());
    auto step = getConstantIntValue(original.getStep());
    if (!trips || trips->ugt(maxUnrolled) || !first || !step)
      return false;
    IRMapping copies;
    auto copy = cast<ModuleOp>((*program)->clone(copies));
    earlier.push_back(std::exchange(program, copy));
    auto loop = cast<scf::ForOp>(copies.lookup(original.getOperation()));

    ImplicitLocOpBuilder builder(loop.getLoc(), loop);
    SmallVector<Value> carried(loop.getInitArgs());
    Value counter = loop.getInductionVar();
    for (int64_t trip = 0; trips->ugt(trip); ++trip) {
      IRMapping mapping;
      mapping.map(loop.getRegionIterArgs(), carried);
      mapping.map(counter,
                  arith::ConstantOp::create(
                      builder, builder.getIntegerAttr(counter.getType(), *first + trip * *step)));
      for (Operation &op : loop.getBody()->without_terminator())
        builder.clone(op, mapping);
      carried = llvm::map_to_vector(loop.getYieldedValues(),
                                    [&](Value value) { return mapping.lookupOrDefault(value); });
    }
    replace(loop, carried);
    return true;
  }

  Checker &checker;
  OwningOpRef<ModuleOp> program;
  std::vector<OwningOpRef<ModuleOp>> earlier;
  StringRef name;
  std::span<const runtime::Tensor> arguments;
};

using Kernels = std::vector<const format::KernelT *>;

/// The kernels that are built around `culprit` or an op in it; failing that, the nearest one along
/// the flow of values that has fused an op of its name.
Kernels kernelsOf(Operation *culprit, const format::ModuleT &module, const Execution &execution) {
  auto builtAround = [&](Operation *op, const std::string &fusing) {
    llvm::StringSet<> places;
    op->walk([&](Operation *nested) { places.insert(placeOf(nested->getLoc())); });
    Kernels kernels;
    for (uint32_t index : execution.kernels)
      if (const format::KernelT &kernel = *module.kernels[index];
          kernel.report && places.contains(kernel.report->source) &&
          (fusing.empty() || llvm::is_contained(kernel.report->ops, fusing)))
        kernels.push_back(&kernel);
    return kernels;
  };
  Kernels kernels = builtAround(culprit, "");
  SetVector<Operation *> near;
  near.insert(culprit);
  for (size_t i = 0; kernels.empty() && i < near.size(); ++i) {
    Operation *op = near[i];
    kernels = builtAround(op, userNameOf(culprit));
    for (Value operand : op->getOperands())
      if (isa<TensorType>(operand.getType()) && isObservable(operand))
        near.insert(operand.getDefiningOp());
    near.insert(op->user_begin(), op->user_end());
  }
  return kernels;
}

} // namespace

std::string bisect(Checker &checker, ModuleOp program, StringRef function,
                   std::span<const runtime::Tensor> arguments, const format::ModuleT &module,
                   const Execution &execution) {
  Search search(checker, program, function, arguments);
  auto [culprit, fault] = search.run();
  if (!culprit)
    return Error(placeOf(program.lookupSymbol(function)->getLoc()),
                 "no kernel can be blamed: with its calls inlined and compiled alone, @" +
                     function.str() + " is right")
        .what();
  std::string evidence = "in the result of " + originOf(culprit) + ", " + fault;
  Kernels kernels = kernelsOf(culprit, module, execution);
  if (kernels.empty())
    return Error(placeOf(culprit->getLoc()),
                 "the first wrong value has no kernel of its own: " + evidence)
        .what();
  SmallVector<std::string> names;
  for (const format::KernelT *kernel : kernels)
    names.push_back(kernel->name + " (" + llvm::join(kernel->report->ops, ", ") + ")");
  return Error(kernels.back()->report->source,
               "the first wrong kernel is " + llvm::join(names, " or ") + ": " + evidence)
      .what();
}

} // namespace tw::verify
