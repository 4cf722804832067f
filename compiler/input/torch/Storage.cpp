#include "compiler/input/torch/Storage.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// How a tensor lies in its storage in PyTorch, from the most certain to the least.
enum class Placement : uint8_t { Whole, Part, Permuted };

bool isAmong(StringRef stem, StringRef names) {
  return llvm::is_contained(llvm::split(names, ' '), stem);
}

/// The `memory_format` operand, by PyTorch's numbers.
std::optional<int64_t> memoryFormatOf(Call &c) {
  unsigned last = c.op->getNumOperands() - 1;
  bool hasFormat = isAmong(c.stem(), "clone contiguous to _to_copy") && c.has(last);
  Operation *constant = hasFormat ? c.operand(last).getDefiningOp() : nullptr;
  auto value = constant ? constant->getAttrOfType<IntegerAttr>("value") : nullptr;
  return value && value.getType().isInteger(64) ? std::optional(value.getInt()) : std::nullopt;
}

/// `given` is the least certain among the operands. A new tensor takes on their order.
Placement placementOf(Call &c, Placement given) {
  constexpr int64_t rowMajor = 0, preserved = 1;
  StringRef stem = c.stem();
  int64_t format = memoryFormatOf(c).value_or(stem == "contiguous" ? rowMajor : preserved);
  if (format > preserved ||
      isAmong(stem, "permute transpose t movedim as_strided unfold empty_strided einsum"))
    return Placement::Permuted;
  // `contiguous` does not copy a part that is in order.
  if (stem == "contiguous" && given == Placement::Part)
    return given;
  if (format == rowMajor || isAmong(stem, "mm bmm addmm baddbmm linear embedding"))
    return Placement::Whole;
  if (isAmong(stem, "slice select narrow diagonal split split_with_sizes chunk unbind expand "
                    "expand_as broadcast_to"))
    return std::max(given, Placement::Part);
  bool isView = !c.op->getName().getStringRef().starts_with("torch.aten.") ||
                isAmong(stem, "view _unsafe_view reshape view_as reshape_as flatten unflatten "
                              "squeeze unsqueeze alias detach to type_as dropout __getitem__");
  return isView || given == Placement::Permuted ? given : Placement::Whole;
}

} // namespace

void checkStorageReads(ArrayRef<Operation *> ops) {
  DenseMap<Value, Placement> placements;
  for (Operation *op : ops) {
    Call c(op);
    Placement given = Placement::Whole;
    for (Value operand : op->getOperands())
      given = std::max(given, placements.lookup(operand));
    if (c.stem() == "as_strided" && given != Placement::Whole)
      refuse(op, "needs a tensor that is all of its storage, in row-major order; give it "
                 "`x.clone(memory_format=torch.contiguous_format)`");
    for (Value result : op->getResults())
      if (isa<RankedTensorType, OpaqueType>(result.getType()))
        placements[result] = placementOf(c, given);
  }
}

} // namespace tw::input::torch
