#include "verify/compare/Check.h"

#include "compiler/ir/Tw.h"
#include "runtime/core/Program.h"
#include "runtime/measure/Agreement.h"
#include "support/Error.h"
#include "verify/compare/Sample.h"

#include "mlir/Bytecode/BytecodeWriter.h"

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Tensor;

struct LaunchOrder : runtime::Observer {
  void beforeLaunch(const runtime::LaunchState &state) override {
    if (seen.insert(&state.launch).second)
      launches.emplace_back(state.launch.kernel_index, state.place);
  }
  DenseSet<const format::LaunchT *> seen;
  decltype(Execution::launches) launches;
};

/// The position at which two tensors differ most, for the scale of their elements there.
std::optional<int64_t> farthestApart(const Tensor &a, const Tensor &b) {
  std::optional<int64_t> farthest;
  double largest = 0;
  runtime::Expectation scales(b);
  for (int64_t position = 0; a.dims() == b.dims() && position < a.count(); ++position) {
    double x = a.number(position), y = b.number(position);
    double distance = std::isnan(x) != std::isnan(y) ? INFINITY : std::abs(x - y);
    if (distance > 0 && scales.largest() > 0)
      distance /= scales.scaleAt(position);
    if (distance > largest)
      std::tie(farthest, largest) = std::pair(position, distance);
  }
  return farthest;
}

} // namespace

std::string Outcome::mismatch() const {
  for (const Verdict &verdict : verdicts)
    if (!verdict.mismatch.empty())
      return verdict.mismatch;
  for (const Intermediate &intermediate : intermediates)
    if (!intermediate.verdict.mismatch.empty())
      return intermediate.verdict.mismatch;
  return fault;
}

bool isRefusal(const format::FunctionT &function, const std::exception &error) {
  if (dynamic_cast<const runtime::FailedCheck *>(&error))
    return true;
  return llvm::any_of(function.code, [&](const auto &instruction) {
    const format::RequireT *require = instruction->action.AsRequire();
    if (!require)
      return false;
    llvm::SmallVector<llvm::StringRef> pieces;
    llvm::StringRef(require->message).split(pieces, "{}");
    return llvm::all_of(pieces,
                        [&](auto piece) { return llvm::StringRef(error.what()).contains(piece); });
  });
}

driver::Source sourceOf(const Case &subject) {
  OwningOpRef<ModuleOp> copy = ModuleOp(subject.program).clone();
  for (func::FuncOp other : llvm::make_early_inc_range(copy->getOps<func::FuncOp>()))
    if (other.getName() != subject.function && !other->hasAttr(ir::initializerAttrName))
      other.erase();
  driver::Source source{"a variant of @" + subject.function, ""};
  llvm::raw_string_ostream stream(source.bytes);
  if (failed(writeBytecodeToFile(*copy, stream)))
    throw InternalError("cannot write " + source.name);
  return source;
}

driver::Options quietly(driver::Options options) {
  options.dumpDir.clear();
  options.printIrAfterAll = false;
  options.report = [](const std::string &) {};
  return options;
}

Checker Checker::with(driver::Options other) const {
  Checker copy = *this;
  copy.how = std::move(other);
  return copy;
}

format::ModuleT Checker::compile(const driver::Source &source) const {
  return options.compiler(source, how);
}

format::ModuleT Checker::compile(const Case &subject) const {
  return options.compiler(sourceOf(subject), quietly(how));
}

Execution Checker::execute(const format::ModuleT &module, StringRef name,
                           std::span<const Tensor> arguments) const {
  Execution execution{.target = module.target->name};
  auto [entry, isNew] = devices->try_emplace(execution.target);
  if (!entry->second) {
    runtime::DeviceOptions where = options.device;
    if (execution.target == "cpu" && options.compile.target != "cpu")
      where.name = "auto";
    if (!isNew)
      where.report = [](const std::string &) {};
    entry->second = runtime::openDevice(execution.target, where);
  }
  // A fresh load puts the globals in the state that the reference starts from.
  format::ModuleT copy(module);
  if (ignoresChecks)
    runtime::ignoreFailedChecks(copy);
  runtime::Program program(std::move(copy), entry->second, options.parameters);
  const format::FunctionT &function = program.function(name);
  execution.device = program.device().description();
  execution.calls += runtime::has(function, format::Action::StoreGlobal);
  LaunchOrder order;
  try {
    for (int call = 0; call < execution.calls; ++call)
      llvm::append_range(execution.results, program.call(function, arguments, &order).results);
  } catch (const Error &error) {
    if (!(options.bisect || options.sweep) || order.launches.empty() || isRefusal(function, error))
      throw;
    execution.results.clear();
    execution.fault = error.cause();
    // After a kernel's fault every call fails until the device is opened anew.
    entry->second.reset();
  }
  execution.launches = std::move(order.launches);
  return execution;
}

std::string Checker::judge(const Case &subject, const format::ModuleT &module) const {
  return check(subject, execute(module, subject.function, subject.arguments)).mismatch();
}

Outcome Checker::check(const Case &subject, const Execution &execution,
                       const Execution *peer) const {
  if (execution.results.empty())
    return {.fault = execution.fault};
  if (options.compile.tf32 != "none" && execution.target != "cpu")
    subject.program->setAttr(tf32AttrName, UnitAttr::get(subject.program->getContext()));
  Reference reference(buildModel(subject.program, subject.function, subject.arguments,
                                 options.parameters, execution.calls));
  if (execution.calls == 1 && leastWork(reference) > stagingThreshold * options.budget)
    if (std::optional<Outcome> outcome = checkInStages(subject, execution))
      return *outcome;
  return {compareWith(reference, subject, execution, peer, options.budget)};
}

std::vector<Verdict> Checker::compareWith(Reference &reference, const Case &subject,
                                          const Execution &execution, const Execution *peer,
                                          double budget) const {
  auto findSuspects = [&] {
    Execution made;
    if (!peer && options.bisect) {
      // The peer only points at elements for the reference to judge, so it need not be right.
      driver::Options other{.codegenOpt = 1, .threads = how.threads};
      other.ukernels = execution.target != "cpu";
      made =
          execute(driver::compile(sourceOf(subject), other), subject.function, subject.arguments);
    }
    Suspects suspects;
    for (auto [ours, theirs] : llvm::zip(execution.results, (peer ? *peer : made).results))
      suspects.push_back(farthestApart(ours, theirs));
    return suspects;
  };
  return compare(reference, execution.results, budget, options.seed, findSuspects);
}

} // namespace tw::verify
