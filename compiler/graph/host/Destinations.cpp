#include "compiler/graph/host/Destinations.h"

#include "compiler/graph/host/Host.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tw::graph {
namespace {

/// The launches' outputs whose memory may become `stored`'s.
SmallVector<OpResult> outputsLeadingTo(Value stored) {
  SmallVector<OpResult> outputs;
  llvm::SetVector<Value> chain;
  chain.insert(stored);
  for (size_t i = 0; i < chain.size(); ++i) {
    Value value = chain[i];
    chain.insert_range(valuesFlowingInto(value));
    if (auto opaque = value.getDefiningOp<host::OpaqueOp>())
      chain.insert(opaque.getValue());
    if (auto launch = value.getDefiningOp<host::LaunchOp>()) {
      unsigned number = outputs.emplace_back(cast<OpResult>(value)).getResultNumber();
      if (number < launch.getInits().size())
        chain.insert(launch.getInits()[number]);
    }
  }
  return outputs;
}

/// Whether `store` always follows `launch` before any of the global's `loads` can see the change.
bool isStoredUnseen(Operation *launch, host::StoreGlobalOp store, ArrayRef<Operation *> loads) {
  Block *block = store->getBlock();
  Operation *first = block->findAncestorOpInBlock(*launch);
  return first && first->isBeforeInBlock(store) && llvm::none_of(loads, [&](Operation *load) {
           Operation *own = block->findAncestorOpInBlock(*load);
           return own && !own->isBeforeInBlock(first) && own->isBeforeInBlock(store);
         });
}

} // namespace

SmallVector<Value> valuesFlowingInto(Value value) {
  auto result = dyn_cast<OpResult>(value);
  unsigned number = result ? result.getResultNumber() : cast<BlockArgument>(value).getArgNumber();
  Operation *owner = result ? result.getOwner() : value.getParentBlock()->getParentOp();
  if (auto branch = dyn_cast<scf::IfOp>(owner))
    return {branch.thenYield().getOperand(number), branch.elseYield().getOperand(number)};
  if (auto loop = dyn_cast<scf::ForOp>(owner); loop && value != loop.getInductionVar()) {
    unsigned carried = result ? number : number - 1;
    return {loop.getInitArgs()[carried], loop.getYieldedValues()[carried]};
  }
  if (auto loop = dyn_cast<scf::WhileOp>(owner)) {
    if (value.getParentBlock() == loop.getBeforeBody())
      return {loop.getInits()[number], loop.getYieldOp().getOperand(number)};
    return {loop.getConditionOp().getArgs()[number]};
  }
  return {};
}

DenseMap<Value, Destination> findDestinations(func::FuncOp function) {
  DenseMap<Value, Destination> destinations;
  for (auto store : function.getOps<host::StoreArgumentOp>())
    for (OpResult output : outputsLeadingTo(store.getBuffer()))
      destinations[output].argument = int32_t(store.getArgument());

  DenseMap<uint64_t, SmallVector<Operation *>> loads;
  function.walk([&](host::LoadGlobalOp load) { loads[load.getGlobal()].push_back(load); });
  function.walk([&](host::StoreGlobalOp store) {
    auto own = loads.find(store.getGlobal());
    if (own == loads.end())
      return;
    for (OpResult output : outputsLeadingTo(store.getValues().front()))
      if (isStoredUnseen(output.getOwner(), store, own->second))
        destinations[output].global = int32_t(store.getGlobal());
  });
  return destinations;
}

} // namespace tw::graph
