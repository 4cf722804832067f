#include "compiler/graph/update/InPlace.h"

#include "compiler/graph/Kernels.h"
#include "compiler/graph/host/Host.h"
#include "compiler/ir/Tw.h"
#include "compiler/kernel/expr/Accesses.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The ops of the writer's block that come after it, as far as `last`.
auto opsAfter(Operation *writer, Operation *last) {
  return llvm::make_range(std::next(writer->getIterator()), std::next(last->getIterator()));
}

/// Whether an op after `store`, as far as `last`, loads or stores the same global.
bool isGlobalUsed(host::StoreGlobalOp store, Operation *last) {
  auto visit = [&](Operation *op) {
    auto load = dyn_cast<host::LoadGlobalOp>(op);
    auto other = dyn_cast<host::StoreGlobalOp>(op);
    bool isSame = (load && load.getGlobal() == store.getGlobal()) ||
                  (other && other.getGlobal() == store.getGlobal());
    return isSame ? WalkResult::interrupt() : WalkResult::advance();
  };
  return llvm::any_of(opsAfter(store, last),
                      [&](Operation &op) { return op.walk(visit).wasInterrupted(); });
}

/// Moves up the later kernels that read `old` and need nothing else that comes after the writer.
/// They may pass no check, which could be what keeps their accesses in bounds, or their own
/// results out of an argument.
void moveReadersAhead(RunOp writer, Value old) {
  Block *block = writer->getBlock();
  auto isLater = [&](Operation *op) {
    return op && op->getBlock() == block && !op->isBeforeInBlock(writer);
  };
  for (Operation *user : llvm::to_vector(old.getUsers())) {
    auto reader = dyn_cast<RunOp>(user);
    if (reader && reader != writer && isLater(reader) && reader.getInits().empty() &&
        llvm::none_of(reader->getOperands(), [&](Value v) { return isLater(v.getDefiningOp()); }) &&
        llvm::none_of(opsAfter(writer, reader), llvm::IsaPred<host::RequireOp, host::AssertZeroOp>))
      reader->moveBefore(writer);
  }
}

/// A kernel that finds a check's offenders will become part of that check, and run in its place.
Operation *placeOf(Operation *reader) {
  auto users = reader->getUsers();
  return reader->hasOneUse() && isa<host::AssertZeroOp>(*users.begin()) ? *users.begin() : reader;
}

} // namespace

bool updatesState(func::FuncOp function) {
  auto visit = [](Operation *op) {
    if (isa<host::StoreArgumentOp, host::StoreGlobalOp>(op))
      return WalkResult::interrupt();
    return isa<RunOp>(op) ? WalkResult::skip() : WalkResult::advance();
  };
  return !function->hasAttr(ir::initializerAttrName) &&
         function.walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

bool readsOnlyWhatItWrites(const Kernel &kernel, BufferId old, const Output &output) {
  auto isOwn = [&](Expr store) { return store->id == output.buffer; };
  if (kernel.ordered || !loopsIn(kernel.stores).empty() || storageBits(output.element) < 8 ||
      llvm::count_if(kernel.stores, isOwn) != 1)
    return false;
  Expr store = *llvm::find_if(kernel.stores, isOwn);
  if (!store->data().empty() || !visitsOnce(store) ||
      store->offset().loops() != setOf(kernel.loops))
    return false;
  return llvm::all_of(loadsOf(kernel.stores), [&](Expr load) {
    return load->id != old ||
           (load->data().empty() && load->type == output.element &&
            load->offset() == store->offset() && product(load->shape) == product(store->shape));
  });
}

bool moveBehindReaders(RunOp writer, Value old) {
  moveReadersAhead(writer, old);
  Block *block = writer->getBlock();
  Operation *last = writer;
  for (Operation *user : old.getUsers())
    if (Operation *own = block->findAncestorOpInBlock(*placeOf(user));
        own && last->isBeforeInBlock(own))
      last = own;
  if (last == writer)
    return true;
  if (last->hasTrait<OpTrait::IsTerminator>() || isa<host::StoreArgumentOp>(last))
    return false;

  SmallVector<Operation *> moving{writer};
  DenseSet<Operation *> dependents;
  auto addUsers = [&](Operation *op) {
    for (Operation *user : op->getUsers())
      dependents.insert(block->findAncestorOpInBlock(*user));
  };
  addUsers(writer);
  for (Operation &op : opsAfter(writer, last)) {
    if (!dependents.contains(&op))
      continue;
    auto store = dyn_cast<host::StoreGlobalOp>(op);
    bool canMove = store ? !isGlobalUsed(store, last) : isa<RunOp>(op);
    if (!canMove || llvm::is_contained(op.getOperands(), old))
      return false;
    moving.push_back(&op);
    addUsers(&op);
  }
  for (Operation *op : llvm::reverse(moving))
    op->moveAfter(last);
  return true;
}

void moveUpdatesBehindReaders(func::FuncOp function) {
  for (RunOp op : kernelsIn(function))
    for (Value init : op.getInits())
      moveBehindReaders(op, init);
}

} // namespace tw::graph
