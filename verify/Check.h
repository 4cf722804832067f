// One comparison of one function, and the variants of a program that staging and bisection compile.
#pragma once

#include "verify/Compare.h"
#include "verify/Verify.h"

namespace tw::verify {

/// What a call of the compiled program did.
struct Execution {
  /// A function that writes a global is called twice, and its results follow one another.
  std::vector<runtime::Tensor> results;
  int calls = 1;
  /// In the order of their first launches.
  std::vector<uint32_t> kernels;
  std::string device;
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

  bool passed() const;
};

class Checker {
public:
  explicit Checker(const Options &options) : options(options) {}

  format::ModuleT compile(const driver::Source &source) const;
  /// Compiles `function` of `program` alone, keeping its places.
  format::ModuleT compile(mlir::ModuleOp program, llvm::StringRef function) const;

  Execution execute(const format::ModuleT &module, llvm::StringRef function,
                    std::span<const runtime::Tensor> arguments);

  Outcome check(mlir::ModuleOp program, llvm::StringRef function,
                std::span<const runtime::Tensor> arguments, const Execution &execution);

private:
  std::optional<Outcome> checkInStages(mlir::ModuleOp program, llvm::StringRef function,
                                       std::span<const runtime::Tensor> arguments,
                                       const Execution &execution);

  const Options &options;
  std::shared_ptr<runtime::Device> device;
};

/// Whether `value` is worth looking at and a compiled function can return it.
bool isObservable(mlir::Value value);

void setResults(mlir::func::FuncOp function, mlir::ValueRange results);

/// `'linalg.matmul' at file:line:column`.
std::string originOf(mlir::Operation *op);

/// An error line that names the first wrong kernel of `module`, whose results are known to be
/// wrong.
std::string bisect(Checker &checker, mlir::ModuleOp program, llvm::StringRef function,
                   std::span<const runtime::Tensor> arguments, const format::ModuleT &module,
                   const Execution &execution);

} // namespace tw::verify
