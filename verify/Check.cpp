#include "verify/Check.h"

#include "compiler/ir/Pass.h"
#include "compiler/ir/Tw.h"
#include "runtime/Comparison.h"
#include "runtime/Program.h"
#include "support/Error.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Tensor;

/// A function is cut into stages if its smallest sample costs more than this many budgets.
constexpr double stagingThreshold = 4;

struct LaunchOrder : runtime::Observer {
  void beforeLaunch(const runtime::LaunchState &state) override {
    kernels.insert(state.launch.kernel_index);
  }
  SetVector<uint32_t> kernels;
};

bool holdsContraction(Operation *op) {
  return llvm::any_of(collect<linalg::LinalgOp>(op), [](linalg::LinalgOp linalg) {
    return linalg.getNumReductionLoops() > 0 && linalg.getNumDpsInputs() > 1;
  });
}

/// The values by which one contraction's result reaches another. With these given, no element
/// depends on more than one contraction, and so a sample of each is cheap.
SmallVector<Value> findCuts(func::FuncOp function) {
  SmallVector<Value> cuts;
  DenseSet<Value> costly;
  for (Operation &op : function.front()) {
    SetVector<Value> inputs(op.operand_begin(), op.operand_end());
    getUsedValuesDefinedAbove(op.getRegions(), inputs);
    bool contracts = holdsContraction(&op), isCostly = contracts;
    for (Value input : inputs) {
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
  runtime::Tolerance tolerance;
  if (format::isFloat(actual.element())) {
    unsigned digits =
        APFloat::semanticsPrecision(APFloat::EnumToSemantics(kindOf(actual.element())));
    tolerance.absolute = std::exp2(-0.5 * digits) * runtime::largestMagnitude(staged);
  }
  return runtime::findMismatch(actual, staged, tolerance);
}

} // namespace

bool Outcome::passed() const {
  return llvm::all_of(verdicts, [](const Verdict &one) { return one.mismatch.empty(); }) &&
         llvm::all_of(intermediates, [](auto &one) { return one.verdict.mismatch.empty(); });
}

bool isObservable(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || op->hasTrait<OpTrait::ConstantLike>() || isa<tensor::EmptyOp>(op))
    return false;
  Type element = getElementTypeOrSelf(value);
  if (!element.isIntOrFloat())
    return element.isIndex();
  unsigned width = element.getIntOrFloatBitWidth();
  return llvm::isPowerOf2_32(width) && (width > 8 || isa<IntegerType>(element));
}

void setResults(func::FuncOp function, ValueRange results) {
  function.front().back().setOperands(results);
  function.removeResAttrsAttr();
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     results.getTypes()));
}

std::string originOf(Operation *op) {
  return "'" + userNameOf(op) + "' at " + placeOf(op->getLoc());
}

format::ModuleT Checker::compile(const driver::Source &source) const {
  return options.compiler(source, options.compile);
}

format::ModuleT Checker::compile(ModuleOp program, StringRef function) const {
  OwningOpRef<ModuleOp> copy = program.clone();
  for (func::FuncOp other : llvm::make_early_inc_range(copy->getOps<func::FuncOp>()))
    if (other.getName() != function && !other->hasAttr(ir::initializerAttrName))
      other.erase();
  driver::Source source{"a variant of @" + function.str(), ""};
  llvm::raw_string_ostream stream(source.bytes);
  if (failed(writeBytecodeToFile(*copy, stream)))
    throw InternalError("cannot write " + source.name);
  // The user has seen the remarks and has the dumps of their own program.
  driver::Options quiet = options.compile;
  quiet.dumpDir.clear();
  quiet.printIrAfterAll = false;
  quiet.report = [](const std::string &) {};
  return options.compiler(source, quiet);
}

Execution Checker::execute(const format::ModuleT &module, StringRef name,
                           std::span<const Tensor> arguments) {
  if (!device)
    device = runtime::openDevice(module.target->name, options.device);
  // A fresh load puts the globals in the state that the reference starts from.
  runtime::Program program(format::ModuleT(module), device, options.parameters);
  const format::FunctionT &function = program.function(name);
  Execution execution;
  execution.device = device->description();
  execution.calls += llvm::any_of(function.code, [](const auto &instruction) {
    return instruction->action.AsStoreGlobal() != nullptr;
  });
  LaunchOrder order;
  for (int call = 0; call < execution.calls; ++call)
    llvm::append_range(execution.results, program.call(function, arguments, &order).results);
  execution.kernels.assign(order.kernels.begin(), order.kernels.end());
  return execution;
}

Outcome Checker::check(ModuleOp program, StringRef function, std::span<const Tensor> arguments,
                       const Execution &execution) {
  if (execution.results.empty())
    return {};
  Reference reference(
      buildModel(program, function, arguments, options.parameters, execution.calls));
  if (execution.calls == 1 && leastWork(reference) > stagingThreshold * options.budget)
    if (std::optional<Outcome> outcome = checkInStages(program, function, arguments, execution))
      return *outcome;
  return {compare(reference, execution.results, options.budget, options.seed)};
}

std::optional<Outcome> Checker::checkInStages(ModuleOp program, StringRef name,
                                              std::span<const Tensor> arguments,
                                              const Execution &execution) {
  OwningOpRef<ModuleOp> variant = program.clone();
  auto function = variant->lookupSymbol<func::FuncOp>(name);
  SmallVector<Value> cuts = findCuts(function);
  if (cuts.empty())
    return std::nullopt;
  SmallVector<Value> results(function.front().back().getOperands());
  size_t count = results.size();
  results.append(cuts);
  setResults(function, results);
  Execution staged = execute(compile(*variant, name), name, arguments);

  // The reference still computes each cut value, but goes on from the target's.
  std::vector<Tensor> given(arguments.begin(), arguments.end());
  given.insert(given.end(), staged.results.begin() + static_cast<ptrdiff_t>(count),
               staged.results.end());
  for (Value cut : cuts)
    cut.replaceAllUsesWith(function.front().addArgument(cut.getType(), cut.getLoc()));
  function.removeArgAttrsAttr();
  setResults(function, results);
  Reference reference(buildModel(*variant, name, given, options.parameters, 1));

  double budget = options.budget * std::min(stagingThreshold, static_cast<double>(cuts.size()));
  Outcome outcome{compare(reference, staged.results, budget, options.seed)};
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
