// Each thread computes some points on its own: the plain and vector paths, which take any kernel.
#pragma once

#include "compiler/gpu/GpuTarget.h"

namespace tw::gpu {

struct ElementwisePlan {
  /// The plain path makes no attempt at wide accesses.
  bool isPlain = false;
  /// The loops that a thread's vector lies along, as codegen::Lanes writes them.
  std::string lanes;
  int64_t threads = smallWorkgroup;

  static constexpr llvm::StringLiteral kind = "elementwise";
  llvm::StringRef path() const { return isPlain ? "plain" : "vector"; }
  static void fields(auto &self, auto &&field) {
    field("path.plain", self.isPlain, false);
    field("lanes", self.lanes);
    field("threads", self.threads);
  }
};

void planElementwise(kernel::Kernel &kernel, const GpuTarget &target);
void emitElementwise(const kernel::Kernel &kernel, const ElementwisePlan &plan, Emission &emission);
/// Elements in a thread's widest access along `loop`.
int64_t threadWidth(llvm::ArrayRef<kernel::Expr> roots, const kernel::Loop &loop);

} // namespace tw::gpu
