// A function too deep to recompute is checked in stages. It is compiled again to return the values
// between its contractions too, and the reference computes each from the target's earlier ones.
#include "compiler/ir/Tw.h"
#include "runtime/measure/Agreement.h"
#include "verify/compare/Check.h"

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Tensor;

bool holdsContraction(Operation *op) {
  return !collect<ir::AttentionOp>(op).empty() ||
         llvm::any_of(collect<linalg::LinalgOp>(op), [](linalg::LinalgOp linalg) {
           return linalg.getNumReductionLoops() > 0 && linalg.getNumDpsInputs() > 1;
         });
}

/// The values by which one contraction's result reaches another. With these given, no element
/// depends on more than one contraction, and so a sample of each is cheap.
SmallVector<Value> findCuts(func::FuncOp function) {
  SmallVector<Value> cuts;
  DenseSet<Value> costly;
  for (Operation &op : function.front()) {
    bool contracts = holdsContraction(&op), isCostly = contracts;
    for (Value input : inputsOf(&op)) {
      if (contracts && isObservable(input) && costly.erase(input))
        cuts.push_back(input);
      isCostly |= costly.contains(input);
    }
    if (isCostly && !isa<tensor::DimOp>(op))
      costly.insert(op.result_begin(), op.result_end());
  }
  return cuts;
}

/// Returning more values can change what is fused, and so how floats round. Nothing bounds that
/// through a whole program, so the two modules need only agree to half the digits.
std::optional<std::string> findDisagreement(const Tensor &actual, const Tensor &staged) {
  unsigned digits = APFloat::semanticsPrecision(APFloat::EnumToSemantics(kindOf(actual.element())));
  return runtime::Expectation(staged).findMismatch(actual, std::exp2(-0.5 * digits));
}

} // namespace

std::optional<Outcome> Checker::checkInStages(const Case &subject,
                                              const Execution &execution) const {
  const std::string &name = subject.function;
  OwningOpRef<ModuleOp> variant = ModuleOp(subject.program).clone();
  auto function = variant->lookupSymbol<func::FuncOp>(name);
  SmallVector<Value> cuts = findCuts(function);
  if (cuts.empty())
    return std::nullopt;
  SmallVector<Value> results(function.front().back().getOperands());
  size_t count = results.size();
  results.append(cuts);
  setResults(function, results);
  OwningOpRef<ModuleOp> returning = variant->clone();
  Case opened{*returning, name, subject.arguments};
  Execution staged = execute(compile(opened), name, subject.arguments);
  if (!staged.fault.empty())
    return Outcome{.fault = staged.fault};

  // The reference still computes each cut value, but goes on from the target's.
  std::vector<Tensor> given = subject.arguments;
  given.insert(given.end(), staged.results.begin() + static_cast<ptrdiff_t>(count),
               staged.results.end());
  for (Value cut : cuts)
    cut.replaceAllUsesWith(function.front().addArgument(cut.getType(), cut.getLoc()));
  function.removeArgAttrsAttr();
  setResults(function, results);
  Reference reference(buildModel(*variant, name, given, options.parameters, 1));

  double budget = options.budget * std::min(stagingThreshold, static_cast<double>(cuts.size()));
  Outcome outcome{compareWith(reference, opened, staged, nullptr, budget)};
  for (auto [cut, verdict] : llvm::zip(cuts, llvm::drop_begin(outcome.verdicts, count)))
    outcome.intermediates.push_back({originOf(cut.getDefiningOp()), verdict});
  outcome.verdicts.resize(count);
  for (auto [verdict, actual, other] :
       llvm::zip(outcome.verdicts, execution.results, staged.results))
    if (auto disagreement = findDisagreement(actual, other);
        disagreement && verdict.mismatch.empty())
      verdict.mismatch = "it changes when the values between stages are returned: " + *disagreement;
  return outcome;
}

} // namespace tw::verify
