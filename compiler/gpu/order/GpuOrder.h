// Scans, sorts and top-k on GPUs. kernel/cores/Order.h has the form of such a kernel.
//
// Workgroups never wait for each other and use no atomics. A row that is too much for one is cut
// up, by kernel/cores/Scan.h and Sort.h, into a few kernels that run one after another.
#pragma once

#include "compiler/gpu/GpuTarget.h"
#include "compiler/kernel/cores/Order.h"

namespace tw::gpu {

/// A team of threads goes through each row, tile by tile.
struct ScanPlan {
  static constexpr llvm::StringLiteral kind = "scan";
  llvm::StringRef path() const { return team * width == 1 ? "plain" : "scan"; }

  /// The threads of a team, and the consecutive terms that each has in a tile.
  int64_t team = 1, width = 1;
  int64_t threads = 64;
  /// See kernel::stepsPerBlock.
  int64_t block = 0;

  // A team is not the `team` that a user may force on reductions.
  static void fields(auto &self, auto &&field) {
    field("threads_per_row", self.team);
    field("width", self.width);
    field("threads", self.threads);
    field("block", self.block, 0);
  }
};

/// A team of threads sorts each row in shared memory.
struct SortPlan {
  static constexpr llvm::StringLiteral kind = "sort";
  llvm::StringRef path() const { return "sort"; }

  /// A thread has 2^3 keys in registers.
  static constexpr int64_t threadBits = 3, threadKeys = 1 << threadBits;

  /// The room for one row: a power of two, and at least its length.
  int64_t slots = threadKeys;
  int64_t threads = 64;

  static void fields(auto &self, auto &&field) {
    field("slots", self.slots);
    field("threads", self.threads);
  }
};

/// For a kernel that holds a Scan or a Sort.
std::vector<kernel::Kernel> planOrder(kernel::Kernel kernel, kernel::Pool &pool,
                                      const GpuTarget &target);

void emitScan(const kernel::Kernel &kernel, const ScanPlan &plan, Emission &emission);

/// The shared memory that the keys of `threads` threads take.
int64_t sortSharedBytes(mlir::Type key, int64_t threads);
void emitSort(const kernel::Kernel &kernel, const SortPlan &plan, Emission &emission);

} // namespace tw::gpu
