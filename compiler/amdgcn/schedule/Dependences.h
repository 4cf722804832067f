// Which instructions of a region must come before which.
#pragma once

#include "compiler/amdgcn/ir/Program.h"

namespace tw::amdgcn {

/// An instruction, with everything in its regions.
struct Node {
  Instr *instr;
  /// The dwords that it reads of the values which the region defines, each once.
  SmallVector<Operand, 4> reads;
  /// Earlier nodes, in their order.
  SmallVector<unsigned, 4> before;
};

/// Nothing is scheduled across it.
bool isBoundary(const Instr &instr);

/// The first comes before the second, as it does in their region.
using Ordering = std::pair<const Instr *, const Instr *>;

std::vector<Node> findDependences(const Program &program, const Region &region,
                                  ArrayRef<Ordering> orderings = {});

/// Groups.cpp: replaces a region's `group` instructions by the order that they ask for.
std::vector<Ordering> fillGroups(const Program &program, Region &region);

} // namespace tw::amdgcn
