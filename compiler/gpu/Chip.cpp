#include "compiler/gpu/Chip.h"

#include "support/Error.h"

using namespace mlir;

namespace tw::gpu {
namespace {

const MmaAtom *findAtom(const Chip &chip, Type element, function_ref<bool(const MmaAtom &)> suits) {
  for (const MmaAtom &atom : chip.mmaAtoms)
    if (!atom.a.scales && !atom.b.scales && suits(atom) && atom.a.type.is(element) &&
        atom.b.type.name == atom.a.type.name)
      return &atom;
  return nullptr;
}

} // namespace

const MmaAtom *Chip::mmaFor(Type element, std::optional<int64_t> m) const {
  return findAtom(*this, element, [&](const MmaAtom &atom) {
    return atom.waves() == 1 && m.value_or(atom.m) == atom.m;
  });
}

const MmaAtom &Chip::plannedMma(Type element, int64_t m) const {
  if (const MmaAtom *atom = mmaFor(element, m))
    return *atom;
  throw Error("", llvm::formatv("the plan has mma_m={0}, and {1} has no such instruction for {2}",
                                m, name, element));
}

const MmaAtom *Chip::warpgroupMmaFor(Type element) const {
  return findAtom(*this, element, [](const MmaAtom &atom) { return atom.waves() > 1; });
}

const MmaAtom *Chip::mmaOf(Type element, int64_t accumulatorItems) const {
  // A fragment is square.
  return findAtom(*this, element, [&](const MmaAtom &atom) {
    return atom.waves() == 1 && atom.m * atom.m == accumulatorItems * waveSize;
  });
}

const Chip *findChip(ArrayRef<Chip> chips, StringRef name) {
  std::string lower = name.lower();
  const Chip *found = llvm::find_if(chips, [&](const Chip &chip) {
    return chip.name == lower || llvm::is_contained(chip.aliases, lower);
  });
  return found == chips.end() ? nullptr : found;
}

} // namespace tw::gpu
