#include "compiler/graph/form/LowerUpdates.h"

#include "compiler/ir/Pass.h"
#include "compiler/ir/Updates.h"

using namespace mlir;

namespace tw::graph {

SmallVector<unsigned> updatedArguments(func::FuncOp function) {
  SmallVector<unsigned> updated;
  for (auto [i, type] : llvm::enumerate(function.getResultTypes())) {
    auto refuse = [&](const Twine &cause) {
      throw Refusal(function.getLoc(),
                    "result " + Twine(i) + " of @" + function.getName() + " " + cause);
    };
    Attribute mark = function.getResultAttr(i, ir::updatesAttrName);
    if (!mark && updated.empty())
      continue;
    if (!mark)
      refuse("must come before the results that have 'tw.updates'");
    auto position = dyn_cast<IntegerAttr>(mark);
    if (!position || position.getValue().uge(function.getNumArguments()))
      refuse("needs the position of an argument in 'tw.updates'");
    unsigned argument = position.getValue().getZExtValue();
    if (!updated.empty() && argument <= updated.back())
      refuse("must update a later argument than the result before it does");
    if (!isa<RankedTensorType>(type) || type != function.getArgumentTypes()[argument])
      refuse("updates argument " + Twine(argument) + ", so both must have one tensor type");
    updated.push_back(argument);
  }
  return updated;
}

void lowerUpdates(Lowering &lowering, func::FuncOp function, ArrayRef<unsigned> updated) {
  ValueRange values = function.front().back().getOperands().take_back(updated.size());
  for (auto [argument, value] : llvm::zip_equal(updated, values))
    for (size_t i = 0; i < lowering.tensor(value).shape.size(); ++i)
      lowering.sizes.requireEqual(lowering.tensor(function.getArgument(argument)).shape[i],
                                  lowering.tensor(value).shape[i],
                                  "sizes disagree: dimension " + Twine(i) + " of argument " +
                                      Twine(argument) + " has size {}, but its new value's has {}");
  for (auto [argument, value] : llvm::zip_equal(updated, values))
    host::StoreArgumentOp::create(lowering.b, argument,
                                  lowering.pool.valueOf(lowering.tensor(value).buffer));
}

} // namespace tw::graph
