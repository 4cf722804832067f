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

std::vector<Node> findDependences(const Program &program, const Region &region);

} // namespace tw::amdgcn
