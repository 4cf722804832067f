// Runs one op's expansion on this machine, or compiles it for another.
#pragma once

#include "compiler/codegen/math/Math.h"

#include <array>
#include <memory>
#include <string>
#include <vector>

namespace mlir {
class ExecutionEngine;
}

namespace tw::codegen::test {

inline constexpr MathSupport kSoftwareHalves{.f16Conversions = false, .bf16Conversions = false};
inline constexpr MathSupport kAllSoftware{false, false, /*fma=*/false, /*rounding=*/false};

struct Operation {
  /// Defines %y from %a, %b and %c. $A, $B, $C and $Y stand for their types, and $M for a mask's.
  std::string text;
  /// Element types.
  std::vector<std::string> operands;
  std::string result;
};

/// `%y = NAME %a, ... : $A`.
Operation uniform(const std::string &name, const std::string &type, int arity = 1);
/// `%y = NAME %a : $A to $Y`.
Operation cast(const std::string &name, const std::string &from, const std::string &to,
               const std::string &mode = "");

class Expanded {
public:
  /// One lane means scalars.
  explicit Expanded(const Operation &operation, MathSupport support = kSoftwareHalves,
                    int lanes = 4);
  ~Expanded();

  /// Applies the op to each element. An i1 result is a byte.
  template <typename Result, typename... Operands>
  std::vector<Result> apply(std::vector<Operands>... operands) const {
    size_t count = std::max({operands.size()...});
    size_t padded = llvm::alignTo(count, lanes);
    (operands.resize(padded), ...);
    std::vector<Result> results(padded);
    call({operands.data()...}, results.data(), padded / lanes);
    results.resize(count);
    return results;
  }

private:
  void call(std::array<const void *, 3> operands, void *results, int64_t steps) const;

  int lanes;
  std::unique_ptr<mlir::ExecutionEngine> engine;
};

/// The assembly of all the operations, on scalars and on vectors, for an LLVM target.
std::string assemblyOf(const std::vector<Operation> &operations, MathSupport support,
                       const std::string &triple, const std::string &cpu);

} // namespace tw::codegen::test
