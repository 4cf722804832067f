// From a wrong result to the first wrong kernel, the options that mend it, and a reproducer.
#pragma once

#include "verify/compare/Check.h"

namespace tw::verify {

/// Lines for standard error: an error that names the first wrong kernel of `module`, whose results
/// are known to be wrong, and notes on it.
std::vector<std::string> bisect(const Checker &checker, const Case &subject,
                                const format::ModuleT &module, const Execution &execution);

struct Reproducer {
  mlir::OwningOpRef<mlir::ModuleOp> program;
  Case subject;
};

/// As few of the ops that lead to `culprit` as are still wrong, on the values that the target gave
/// the others. Failing that, the whole function.
Reproducer shrink(const Checker &checker, const Case &subject, mlir::Operation *culprit);

struct Attempt {
  /// Such as `with --codegen-opt=1`.
  std::string change;
  driver::Options options;
  bool isRight = false;
};

/// Tries other options on a case that is wrong: those that change its code least come first.
std::vector<Attempt> seekRemedies(const Checker &checker, const Case &subject,
                                  llvm::StringRef target);

/// Writes the source, its inputs, a script, and the dumps of the wrong version and of the `right`
/// one, if there is one. Returns the folder.
std::string writeReproducer(const Checker &checker, const Case &subject, llvm::StringRef origin,
                            const Attempt *right);

} // namespace tw::verify
