#include "compiler/kernel/cores/Order.h"

#include "compiler/ir/Pass.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/expr/Accesses.h"
#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

bool isOrder(Expr expr) { return expr->kind == Node::Scan || expr->kind == Node::Sort; }

/// A scan gives a result for each term, or else only the last. Its combiner is the same everywhere.
bool isWholeScan(const Order &order) {
  Scan scan = Scan::of(order.node);
  auto isFixed = [&](Expr expr) { return (expr->varies & ~LoopSet().set(scan.level)).none(); };
  return llvm::all_of(scan.identities, isFixed) && llvm::all_of(scan.combined, isFixed) &&
         (order.count() == order.length() || givesOnlyTotal(order));
}

} // namespace

Loop Order::spareLoop(const Index &extent, ArrayRef<Loop> taken) const {
  std::optional<LoopId> id = (setOf(rows) | setOf(taken)).firstUnused(LoopRole::Parallel);
  if (!id)
    throw InternalError("a sort or scan has too many loops");
  return {*id, extent};
}

bool holdsOrder(const Kernel &kernel) { return llvm::any_of(postOrder(kernel.stores), isOrder); }

std::optional<Order> matchOrder(const Kernel &kernel) {
  Exprs nodes = loopsIn(kernel.stores);
  if (nodes.size() != 1 || !isOrder(nodes[0]) || nodes[0]->loops.empty() || kernel.ordered)
    return std::nullopt;
  Order order{nodes[0]};
  const Index &position = order.node->indices[0];
  if (position.loops().any()) {
    std::optional<Loops> digits = digitsOf(position);
    if (!digits)
      return std::nullopt;
    order.positions = *digits;
  } else if (position != 0 && order.node->kind == Node::Sort) {
    return std::nullopt;
  }
  LoopSet positions = setOf(order.positions);
  if (llvm::any_of(order.node->operands,
                   [&](Expr part) { return (part->varies & positions).any(); }))
    return std::nullopt;
  order.rows = filter(kernel.loops, ~positions);
  if (order.node->kind == Node::Scan && !isWholeScan(order))
    return std::nullopt;
  return order;
}

Order orderOf(const Kernel &kernel) {
  if (std::optional<Order> order = matchOrder(kernel))
    return *order;
  throw Refusal(kernel.origins.front(),
                "a kernel with a sort or a scan may hold no other loop, and "
                "its own loops must count through the positions of a row");
}

bool arrangeAcrossRows(Kernel &kernel) {
  Order order = orderOf(kernel);
  if (order.rows.empty())
    return false;
  Exprs loads = loadsOf(order.node), accesses = loads;
  double along = density(loads, order.node->loops.back());
  if (!order.positions.empty()) {
    llvm::append_range(accesses, kernel.stores);
    along += density(kernel.stores, order.positions.back());
  }
  Loop across = densestLoop(order.rows, accesses);
  if (density(accesses, across) <= along)
    return false;
  llvm::erase(kernel.loops, across);
  kernel.loops.push_back(across);
  return true;
}

RowBuffer::RowBuffer(Pool &pool, const Order &order, Type element, const Index &length,
                     bool isAcross)
    : pool(&pool), output{pool.buffer(), element}, length(length), row(indicesOf(order.rows)),
      isAcross(isAcross) {
  output.shape = arranged(extentsOf(order.rows), length);
}

Shape RowBuffer::arranged(Shape ofRows, const Index &alongRow) const {
  ofRows.insert(isAcross ? ofRows.begin() : ofRows.end(), alongRow);
  return ofRows;
}

Expr RowBuffer::load(const Index &position, ArrayRef<Expr> data, Expr guard) const {
  return pool->load(output.buffer, output.element, output.shape, arranged(row, position), guard,
                    data);
}

Expr RowBuffer::store(Expr value, const Index &position, ArrayRef<Expr> data, Expr guard) const {
  return pool->store(output.buffer, pool->resize(value, output.element), output.shape,
                     arranged(row, position), guard, data);
}

Kernel stepOf(const Kernel &whole, const Order &order, ArrayRef<Loop> loops,
              ArrayRef<RowBuffer> buffers, ArrayRef<Expr> stores) {
  Kernel step{.loops = order.rows, .stores = Exprs(stores), .origins = whole.origins};
  llvm::copy_if(loops, std::back_inserter(step.loops),
                [](const Loop &loop) { return loop.extent != 1; });
  for (const RowBuffer &buffer : buffers)
    step.outputs.push_back(buffer.output);
  return step;
}

} // namespace tw::kernel
