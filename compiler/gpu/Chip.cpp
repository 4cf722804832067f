#include "compiler/gpu/Chip.h"

using namespace mlir;

namespace tw::gpu {

const MatrixInstruction *Chip::instructionFor(Type element) const {
  std::string name = llvm::formatv("{0}", element);
  auto found = llvm::find_if(instructions, [&](auto &row) { return row.element == name; });
  return found == instructions.end() ? nullptr : &*found;
}

const Chip *findChip(ArrayRef<Chip> chips, StringRef name) {
  std::string lower = name.lower();
  const Chip *found = llvm::find_if(chips, [&](const Chip &chip) {
    return chip.name == lower || llvm::is_contained(chip.aliases, lower);
  });
  return found == chips.end() ? nullptr : found;
}

} // namespace tw::gpu
