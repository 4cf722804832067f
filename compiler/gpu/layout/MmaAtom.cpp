#include "compiler/gpu/layout/MmaAtom.h"

#include "compiler/gpu/layout/CopyAtom.h"

#include "llvm/Support/FormatVariadic.h"

namespace tw::gpu {

using enum Dim;

bool Element::is(mlir::Type type) const { return llvm::formatv("{0}", type).str() == name; }

Fragment Fragment::of(const MmaAtom &atom) {
  int64_t side = atom.m / atom.waves();
  int64_t repeatsAlongK =
      std::max<int64_t>(chunkElements(atom.a.type.bits) / atom.a.layout->inputSize(Item), 1);
  // K may be summed in any order that both operands share. In this one, a lane's items for all the
  // instructions are neighbours in memory.
  Layout operand = Layout::run(Item, Column, repeatsAlongK) * *atom.a.layout;
  return {.atom = &atom,
          .m = side,
          .n = side,
          .k = atom.k * repeatsAlongK,
          .lhs = operand,
          .rhs = atom.b.type.bits == atom.a.type.bits ? operand : *atom.b.layout,
          .accumulator = *atom.c.layout * Layout::run(Item, Column, side / atom.n)};
}

Fragment Fragment::ofOuterProducts(int64_t waveSize, int64_t elementBits) {
  constexpr int64_t lanesAlongM = 8;
  int64_t lanesAlongN = waveSize / lanesAlongM, chunk = chunkElements(elementBits);
  Layout ownRows = Layout::run(Item, Row, chunk);
  return {
      .atom = nullptr,
      .m = lanesAlongM * chunk,
      .n = lanesAlongN * chunk,
      .k = 1,
      .lhs = ownRows * Layout::broadcast(Lane, lanesAlongN) * Layout::run(Lane, Row, lanesAlongM),
      .rhs = ownRows * Layout::run(Lane, Row, lanesAlongN) * Layout::broadcast(Lane, lanesAlongM),
      .accumulator = Layout::run(Item, Column, chunk) * Layout::run(Lane, Column, lanesAlongN) *
                     ownRows * Layout::run(Lane, Row, lanesAlongM)};
}

} // namespace tw::gpu
