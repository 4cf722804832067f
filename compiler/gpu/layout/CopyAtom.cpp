#include "compiler/gpu/layout/CopyAtom.h"

namespace tw::gpu {

using enum Dim;

CopyAtom CopyAtom::plainRead(llvm::StringLiteral mnemonic, int64_t waveSize, Layout phase) {
  return {.kind = Kind::Load,
          .mnemonic = mnemonic,
          .source = Layout::run(Item, Item, chunkBytes) * Layout::run(Lane, Lane, waveSize),
          .phase = std::move(phase)};
}

Layout CopyAtom::addressesFor(const Layout &wanted) const {
  int64_t items = wanted.inputSize(Item);
  Layout firstBytes = Layout::run(Lane, Lane, source.inputSize(Lane));
  Layout bytesToItems =
      Layout::broadcast(Item, chunkBytes / items) * Layout::run(Item, Item, items) * firstBytes;
  // Follow the first byte of each lane's chunk to the register that receives it.
  return firstBytes.then(source.inverse()).then(bytesToItems).then(wanted);
}

} // namespace tw::gpu
