// Scans, sorts and top-k on the CPU. Threads share out the rows. kernel/cores/Order.h has the form
// of such a kernel.
#pragma once

#include "compiler/cpu/Cpu.h"
#include "compiler/kernel/cores/Order.h"

namespace tw::cpu {

/// One pass over each row.
struct ScanPlan {
  static constexpr llvm::StringLiteral kind = "scan";
  llvm::StringRef path() const { return lanes == 1 && strip == 0 ? "plain" : "scan"; }

  int64_t lanes = 1;
  /// With 0, the lanes lie along a row. Otherwise each has a row of its own, and a strip of this
  /// many neighbouring rows advances together.
  int64_t strip = 0;
  /// See kernel::stepsPerBlock.
  int64_t block = 0;

  static void fields(auto &self, auto &&field) {
    field("lanes", self.lanes);
    field("strip", self.strip, 0);
    field("block", self.block, 0);
  }
};

/// A thread sorts a row in a workspace, which is the kernel's last two outputs.
struct SortPlan {
  static constexpr llvm::StringLiteral kind = "sort";
  llvm::StringRef path() const { return "sort"; }

  int64_t lanes = 1;
  /// Rows up to this length are ranked by comparing all pairs of keys, and others radix sorted.
  int64_t rankedUpTo = 0;
  int64_t digitBits = 8;

  static void fields(auto &self, auto &&field) {
    field("lanes", self.lanes);
    field("ranked_up_to", self.rankedUpTo);
    field("digit_bits", self.digitBits);
  }
};

/// For a kernel that holds a Scan or a Sort.
std::vector<kernel::Kernel> planOrder(kernel::Kernel kernel, kernel::Pool &pool, const Cpu &cpu);

void emitScan(const kernel::Kernel &kernel, const ScanPlan &plan, Emission &emission);

/// Adds the workspace to the outputs of a kernel that has a SortPlan.
void addWorkspace(kernel::Kernel &kernel, kernel::Pool &pool, const SortPlan &plan);
void emitSort(const kernel::Kernel &kernel, const SortPlan &plan, Emission &emission);

} // namespace tw::cpu
