#include "verify/Verify.h"

#include "compiler/ir/Tw.h"
#include "runtime/core/Program.h"
#include "support/Error.h"
#include "verify/Sweep.h"
#include "verify/bisect/Bisect.h"
#include "verify/compare/Inputs.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

namespace tw::verify {
namespace {

using runtime::Tensor;

std::string describe(const Verdict &verdict, const Tensor &result) {
  std::string text = verdict.compared < result.count()
                         ? llvm::formatv("sampled {0} of {1} elements, edges included",
                                         verdict.compared, result.count())
                               .str()
                         : llvm::formatv("compared all {0} elements", verdict.compared).str();
  if (verdict.undefined > 0)
    text += llvm::formatv(", of which the program leaves {0} undefined", verdict.undefined);
  if (!verdict.mismatch.empty())
    return text + "; wrong";
  if (verdict.largestDifference == 0)
    text += "; equal";
  else
    llvm::raw_string_ostream(text)
        << llvm::format("; within rounding, at most %.3g apart", verdict.largestDifference);
  if (verdict.notFinite > 0)
    text += llvm::formatv("; {0} of them infinite or NaN", verdict.notFinite);
  return text;
}

/// Makes a test, which has no results, return the values that it checks. False if `name` is no
/// test.
bool returnCheckedValues(mlir::ModuleOp program, llvm::StringRef name) {
  auto function = program.lookupSymbol<mlir::func::FuncOp>(name);
  llvm::SmallVector<mlir::Value> values;
  for (ir::CheckOp check : function.getOps<ir::CheckOp>())
    if (isObservable(check.getActual()))
      values.push_back(check.getActual());
  if (function.getNumResults() > 0 || values.empty())
    return false;
  setResults(function, values);
  return true;
}

void verifyFunction(Checker checker, mlir::ModuleOp program, const format::ModuleT &module,
                    const format::FunctionT &function, const Options &options, Report &report) {
  Case subject{program, function.name};
  std::vector<Tensor> &arguments = subject.arguments;
  if (options.inputs)
    arguments = options.inputs(function);
  checker.ignoresChecks = options.drawsValues || arguments.size() < function.arguments.size();
  Execution execution = executeOnSomeInputs(checker, module, function, options, arguments);
  Outcome outcome = checker.check(subject, execution);

  auto shapes =
      llvm::map_range(arguments, [](const Tensor &t) { return format::shapeText(t.type()); });
  report.lines.push_back("@" + function.name + "(" + llvm::join(shapes, ", ") + ") on " +
                         execution.device + ", seed " + std::to_string(options.seed));
  if (execution.results.empty() && execution.fault.empty())
    report.lines.emplace_back("  it has no results to compare");
  const std::string &place = runtime::placeOf(module, function.place_index);
  auto complain = [&](const std::string &what, const Verdict &verdict) {
    if (!verdict.mismatch.empty())
      report.errors.emplace_back(
          Error(place, what + " of @" + function.name + " is wrong: " + verdict.mismatch).what());
  };
  if (!outcome.fault.empty())
    report.errors.emplace_back(Error(place, outcome.fault).what());
  int64_t sampled = 0;
  for (const Outcome::Intermediate &intermediate : outcome.intermediates) {
    sampled += intermediate.verdict.compared;
    complain("the value from " + intermediate.origin, intermediate.verdict);
  }
  if (!outcome.intermediates.empty())
    report.lines.push_back(llvm::formatv("  too large to recompute, so checked in stages from the "
                                         "target's own values: sampled {0} elements of {1} tensors",
                                         sampled, outcome.intermediates.size()));
  for (auto [number, verdict, result] : llvm::enumerate(outcome.verdicts, execution.results)) {
    size_t count = runtime::outputsOf(function).size();
    std::string name = "result[" + std::to_string(number % count) + "]" +
                       (number < count ? "" : " of a second call");
    report.lines.push_back("  " + name + ": " + format::shapeText(result.type()) + ", " +
                           describe(verdict, result));
    complain(name, verdict);
  }
  if (outcome.mismatch().empty()) {
    if (options.sweep)
      sweep(checker, subject, execution, report);
    return;
  }
  report.passed = false;
  if (options.bisect)
    llvm::append_range(report.errors, bisect(checker, subject, module, execution));
}

} // namespace

Report verify(const driver::Source &source, const Options &options) {
  if (format::looksLikeModule(source.bytes))
    throw Error(source.name, "verify needs the source of a program, not a compiled module");
  Checker checker(options);
  format::ModuleT module = checker.compile(source);
  std::vector<const format::FunctionT *> functions;
  if (options.function.empty() && !options.inputs)
    for (const auto &function : module.functions)
      functions.push_back(function.get());
  else
    functions.push_back(&runtime::findFunction(module, options.function));

  std::unique_ptr<mlir::MLIRContext> context = createContext();
  mlir::OwningOpRef<mlir::ModuleOp> program = load(*context, source);
  Report report;
  for (const format::FunctionT *function : functions) {
    if (returnCheckedValues(*program, function->name)) {
      format::ModuleT test = checker.compile(Case{*program, function->name});
      verifyFunction(checker, *program, test, *test.functions.front(), options, report);
    } else {
      verifyFunction(checker, *program, module, *function, options, report);
    }
  }
  report.lines.emplace_back(report.passed ? "[SUCCESS] the results agree with the reference"
                                          : "[FAILED] the results differ from the reference");
  return report;
}

} // namespace tw::verify
