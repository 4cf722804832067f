// Every pass is a function on the whole module, so the IR printed after one is the next one's
// input.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

#include <memory>
#include <stdexcept>
#include <string>

namespace tw {

/// `message` with each `{op}` replaced by the quoted name of the user's op behind `location`. A
/// Refusal's text gets this, and so messages that wait in the IR need not depend on locations.
std::string withUserName(std::string message, mlir::Location location);

/// Thrown by a pass that refuses its input. It becomes an error diagnostic at `location`.
/// MLIR's own frames have no clean-up code, so do not throw from a pattern or a walk's callback.
class Refusal : public std::runtime_error {
public:
  Refusal(mlir::Location location, const llvm::Twine &cause)
      : std::runtime_error(withUserName(cause.str(), location)), location(location) {}
  mlir::Location location;
};

struct PassInfo {
  llvm::StringLiteral name;
  llvm::StringLiteral summary;
  /// Adds the dialects whose ops the pass creates. A target's own dialects are never listed: they
  /// are loaded when the module's target attribute is read.
  void (*dialects)(mlir::DialectRegistry &);
  /// Fails by throwing, or by emitting a diagnostic and returning failure.
  mlir::LogicalResult (*run)(mlir::ModuleOp);
};

template <typename... Dialects>
void uses(mlir::DialectRegistry &registry) {
  if constexpr (sizeof...(Dialects) > 0)
    registry.insert<Dialects...>();
}

/// `info` must outlive the pass.
std::unique_ptr<mlir::Pass> createPass(const PassInfo &info);

/// `file:line:column` of the user's op behind `location`, or empty.
std::string placeOf(mlir::Location location);

/// The name of the user's op behind `op`, which the input stage records in its location.
std::string userNameOf(mlir::Operation *op);

} // namespace tw
