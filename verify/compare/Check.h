// One comparison of one function, and the variants of a program that staging and bisection compile.
#pragma once

#include "verify/Verify.h"
#include "verify/compare/Compare.h"

namespace tw::verify {

/// A function of a program, and what it is called on.
struct Case {
  mlir::ModuleOp program;
  std::string function;
  std::vector<runtime::Tensor> arguments;
};

/// What a call of the compiled program did.
struct Execution {
  /// A function that writes a global is called twice, and its results follow one another.
  std::vector<runtime::Tensor> results;
  int calls = 1;
  /// Each kernel and the place that it is launched for, in the order of their first launches.
  std::vector<std::pair<uint32_t, std::string>> launches;
  std::string target, device;
  /// What the device reported in place of results. Only bisection and sweeps go on after one.
  std::string fault;
};

struct Outcome {
  /// One for each of Execution::results.
  std::vector<Verdict> verdicts;
  /// If the function was checked in stages, one for each value between them.
  struct Intermediate {
    std::string origin;
    Verdict verdict;
  };
  std::vector<Intermediate> intermediates;
  std::string fault;

  /// The first thing that is wrong, as one clause; empty if nothing is.
  std::string mismatch() const;
};

class Checker {
public:
  explicit Checker(const Options &options) : options(options), how(options.compile) {}
  /// A checker on the same devices that compiles in another way.
  Checker with(driver::Options other) const;

  format::ModuleT compile(const driver::Source &source) const;
  /// Compiles the function alone, keeping its places.
  format::ModuleT compile(const Case &subject) const;

  Execution execute(const format::ModuleT &module, llvm::StringRef function,
                    std::span<const runtime::Tensor> arguments) const;

  /// If the results are sampled, the sample includes the element that is farthest from `peer`'s.
  /// Bisection has a peer made for it, as one wrong element would otherwise slip through.
  Outcome check(const Case &subject, const Execution &execution,
                const Execution *peer = nullptr) const;

  /// Executes and checks. Returns Outcome::mismatch.
  std::string judge(const Case &subject, const format::ModuleT &module) const;
  std::string judge(const Case &subject) const { return judge(subject, compile(subject)); }

  const Options &options;
  driver::Options how;
  /// Whether programs go on after a failed check of their data, as the reference does.
  bool ignoresChecks = false;

private:
  /// A function is cut into stages if its smallest sample costs more than this many budgets.
  static constexpr double stagingThreshold = 4;

  std::optional<Outcome> checkInStages(const Case &subject, const Execution &execution) const;
  std::vector<Verdict> compareWith(Reference &reference, const Case &subject,
                                   const Execution &execution, const Execution *peer,
                                   double budget) const;

  using Devices = std::map<std::string, std::shared_ptr<runtime::Device>>;
  std::shared_ptr<Devices> devices = std::make_shared<Devices>();
};

/// The function and the initializers, as bytecode.
driver::Source sourceOf(const Case &subject);

/// Without remarks and dumps, which the user has had for their own program.
driver::Options quietly(driver::Options options);

/// Whether the function refused its arguments, as opposed to failing on them.
bool isRefusal(const format::FunctionT &function, const std::exception &error);

} // namespace tw::verify
