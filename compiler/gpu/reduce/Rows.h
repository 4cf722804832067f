// Reductions along contiguous memory, in which a team of threads shares each row.
#pragma once

#include "compiler/gpu/GpuTarget.h"

namespace tw::gpu {

/// The pieces of a row that a thread has in flight at once, and the most that it keeps in
/// registers.
inline constexpr int64_t unrolledPieces = 4, keptPieces = 2 * unrolledPieces;

struct RowsPlan {
  /// The threads that share a row, and those of a workgroup.
  int64_t team = 1, threads = 1;
  /// The elements in a piece, which is what a thread loads at once.
  int64_t width = 1;
  /// The rows that a team takes together.
  int64_t rows = 1;
  /// A team spans a cluster of more than one workgroup.
  Occupancy occupancy;

  static constexpr llvm::StringLiteral kind = "rows";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("team", self.team);
    field("threads", self.threads);
    field("width", self.width);
    field("rows", self.rows, 1);
    field("cluster", self.occupancy.cluster, 1);
    field("resident", self.occupancy.resident, 0);
  }
};

void planRows(kernel::Kernel &kernel, kernel::Pool &pool, const GpuTarget &target);
/// The workgroups that would share a row, and keep it in their registers.
int64_t rowCluster(const kernel::Kernel &kernel, const GpuTarget &target);
void emitRows(const kernel::Kernel &kernel, const RowsPlan &plan, Emission &emission);

} // namespace tw::gpu
