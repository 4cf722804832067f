// The choices that `--plan` or a tuning file has made for the planners. The module records them.
#pragma once

#include "compiler/kernel/plan/Fields.h"

#include "mlir/IR/BuiltinOps.h"

namespace tw::kernel {

struct ForcedChoices {
  Fields forAll;
  /// For the kernels of one key (Key.h). These go before `forAll`.
  std::map<std::string, Fields> byKey;

  void attachTo(mlir::ModuleOp module) const;
};

Fields forcedForAll(mlir::ModuleOp module);
/// If not, no kernel's key need be computed.
bool forcesByKey(mlir::ModuleOp module);
/// Nothing if the module does not name that key.
std::optional<Fields> forcedForKey(mlir::ModuleOp module, llvm::StringRef key);

/// Narrows a planner's candidates to those that `suits` accepts, unless that would leave none.
template <typename Candidates, typename Predicate>
void keepIfAny(Candidates &candidates, Predicate suits) {
  if (llvm::any_of(candidates, suits))
    llvm::erase_if(candidates, [&](const auto &candidate) { return !suits(candidate); });
}

} // namespace tw::kernel
