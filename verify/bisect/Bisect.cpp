// Finds the shortest prefix of a function that is wrong. A prefix returns the values that later ops
// would use, so the kernels before the cut are fused and planned much as in the whole function.
#include "verify/bisect/Bisect.h"

#include "compiler/ir/Pass.h"
#include "compiler/ir/Tw.h"
#include "support/Error.h"
#include "support/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tw::verify {
namespace {

constexpr int64_t maxUnrolled = 64;

class Search {
public:
  Search(const Checker &checker, const Case &subject)
      : checker(checker), program(ModuleOp(subject.program).clone()), name(subject.function),
        arguments(subject.arguments) {}

  /// The first op with a wrong result, and what is wrong with it.
  std::pair<Operation *, std::string> run() {
    std::pair<Operation *, std::string> found = firstWrong();
    // A store computes nothing, but only with it is there a second call that can go wrong.
    if (isa_and_present<ir::GlobalStoreOp>(found.first)) {
      prependCall();
      if (auto second = firstWrong(); second.first)
        found = second;
    }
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

    return checker.judge({*variant, name, arguments});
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

  // These two continue with a copy of the program, so that ops found so far stay valid.

  void prependCall() {
    earlier.push_back(std::exchange(program, program->clone()));
    Block &body = bodyOf(*program);
    IRMapping mapping;
    auto builder = OpBuilder::atBlockBegin(&body);
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body.without_terminator())))
      builder.clone(*op, mapping);
  }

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

  const Checker &checker;
  OwningOpRef<ModuleOp> program;
  std::vector<OwningOpRef<ModuleOp>> earlier;
  std::string name;
  std::vector<runtime::Tensor> arguments;
};

/// Kernels, each with the place that it is launched for.
using Kernels = std::vector<std::pair<const format::KernelT *, std::string>>;

/// The kernels that are built around `culprit` or an op in it; failing that, the nearest one along
/// the flow of values that has fused an op of its name.
Kernels kernelsOf(Operation *culprit, const format::ModuleT &module, const Execution &execution) {
  auto builtAround = [&](Operation *op, const std::string &fusing) {
    llvm::StringSet<> places;
    op->walk([&](Operation *nested) { places.insert(placeOf(nested->getLoc())); });
    Kernels kernels;
    for (const auto &[index, place] : execution.launches)
      if (const format::KernelT *kernel = module.kernels[index].get();
          kernel->report && places.contains(place) &&
          (fusing.empty() || llvm::is_contained(kernel->report->ops, fusing)) &&
          !llvm::is_contained(llvm::make_first_range(kernels), kernel))
        kernels.emplace_back(kernel, place);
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

/// One op may take several kernels, to pack or to split. If a remedy leaves their plans as they
/// are, the wrong version's kernels can be tried one at a time among the right version's.
void narrow(Kernels &kernels, const Checker &checker, const Case &subject, const Attempt &remedy) {
  format::ModuleT wrong = checker.compile(subject),
                  right = checker.with(remedy.options).compile(subject);
  auto samePlan = [](const auto &a, const auto &b) {
    return a->report->path == b->report->path && a->report->plan == b->report->plan;
  };
  if (!std::ranges::equal(wrong.kernels, right.kernels, samePlan))
    return;
  for (auto [index, suspect] : llvm::enumerate(wrong.kernels)) {
    format::ModuleT mixed = right;
    *mixed.kernels[index] = *suspect;
    mixed.kernels[index]->binary_index = mixed.binaries.size();
    mixed.binaries.push_back(
        std::make_unique<format::BinaryT>(*wrong.binaries[suspect->binary_index]));
    auto differs = [&](const auto &entry) { return !samePlan(entry.first, suspect); };
    if (!llvm::all_of(kernels, differs) && !checker.judge(subject, mixed).empty())
      return llvm::erase_if(kernels, differs);
  }
}

std::string blame(Operation *culprit, const std::string &fault, const Kernels &kernels) {
  std::string evidence = "in the result of " + originOf(culprit) + ", " + fault;
  if (kernels.empty())
    return Error(placeOf(culprit->getLoc()),
                 "the first wrong value has no kernel of its own: " + evidence)
        .what();
  SmallVector<std::string> names;
  for (const format::KernelT *kernel : llvm::make_first_range(kernels))
    names.push_back(kernel->name + " (" + llvm::join(kernel->report->ops, ", ") + ")");
  return Error(kernels.back().second,
               "the first wrong kernel is " + llvm::join(names, " or ") + ": " + evidence)
      .what();
}

std::vector<std::string> investigate(const Checker &checker, const Case &subject,
                                     const format::ModuleT &module, const Execution &execution) {
  Search search(checker, subject);
  auto [culprit, fault] = search.run();
  if (!culprit)
    return {Error(placeOf(ModuleOp(subject.program).lookupSymbol(subject.function)->getLoc()),
                  "no kernel can be blamed: with its calls inlined and compiled alone, @" +
                      subject.function + " is right")
                .what()};

  Reproducer small =
      shrink(checker, {culprit->getParentOfType<ModuleOp>(), subject.function, subject.arguments},
             culprit);
  std::vector<Attempt> attempts = seekRemedies(checker, small.subject, execution.target);
  auto found = llvm::find_if(attempts, [](const Attempt &attempt) { return attempt.isRight; });
  const Attempt *remedy = found == attempts.end() ? nullptr : &*found;
  Kernels kernels = kernelsOf(culprit, module, execution);
  if (remedy && kernels.size() > 1)
    narrow(kernels, checker, small.subject, *remedy);

  std::vector<std::string> lines{blame(culprit, fault, kernels)};
  for (bool isRight : {true, false}) {
    SmallVector<StringRef> changes;
    for (const Attempt &attempt : attempts)
      if (attempt.isRight == isRight)
        changes.push_back(attempt.change);
    if (!changes.empty())
      lines.push_back((isRight ? "note: it is right " : "note: it is still wrong ") +
                      llvm::join(changes, "; "));
  }
  if (remedy)
    lines.push_back("note: " + remedy->change + ", the whole of @" + subject.function +
                    (checker.with(remedy->options).judge(subject).empty()
                         ? " is right"
                         : " is still wrong, so there is a second fault"));
  Block &body = small.program->lookupSymbol<func::FuncOp>(subject.function).front();
  lines.push_back("note: " + writeReproducer(checker, small.subject, originOf(culprit), remedy) +
                  " has a reproducer of " + counted(body.getOperations().size() - 1, "op") +
                  ", and the IR and assembly of " + (remedy ? "both versions" : "it"));
  return lines;
}

} // namespace

std::vector<std::string> bisect(const Checker &checker, const Case &subject,
                                const format::ModuleT &module, const Execution &execution) {
  try {
    return investigate(checker, subject, module, execution);
  } catch (const Error &error) {
    // CUDA, for one, serves a process no more once one of its kernels has faulted.
    return {"note: bisection cannot go on: " + error.cause()};
  }
}

} // namespace tw::verify
