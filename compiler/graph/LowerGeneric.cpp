// `linalg.generic` as kernels. A reduction that may be reordered becomes a Reduce, any other a
// Fold, and outputs that are not written once per element need a kernel that runs in order.
#include "compiler/graph/Lowering.h"
#include "compiler/ir/Pass.h"
#include "compiler/kernel/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

Index indexOf(AffineExpr expr, ArrayRef<Index> position) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dimension = dyn_cast<AffineDimExpr>(expr))
    return position[dimension.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Index a = indexOf(binary.getLHS(), position), b = indexOf(binary.getRHS(), position);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::FloorDiv:
    return a.floorDiv(b);
  case AffineExprKind::CeilDiv:
    return a.ceilDiv(b);
  default:
    return a.mod(b);
  }
}

/// What one step adds to `carry`, and how, if the step is `carry` combined with values free of it.
std::optional<std::pair<Combiner, Expr>> matchStep(Pool &pool, Expr next, Expr carry) {
  if (next->is<arith::TruncFOp>())
    next = next->operands[0], carry = pool.resize(carry, next->type);
  if (next->is<math::FmaOp>())
    next = pool.combine(Combiner::Add, next->operands[2],
                        pool.combine(Combiner::Mul, next->operands[0], next->operands[1]));
  if (next->is<arith::SubFOp, arith::SubIOp>() && next->operands[0] == carry) {
    auto negate = [&](Expr x) {
      return next->is<arith::SubFOp>() ? pool.op<arith::NegFOp>(x->type, x)
                                       : pool.op<arith::SubIOp>(x->type, {pool.zero(x->type), x});
    };
    Expr taken = next->operands[1];
    Expr negated = combinerOf(taken) == Combiner::Mul
                       ? pool.combine(Combiner::Mul, negate(taken->operands[0]), taken->operands[1])
                       : negate(taken);
    next = pool.combine(Combiner::Add, carry, negated);
  }
  std::optional<Combiner> combiner = combinerOf(next);
  Expr step = nullptr;
  while (combiner && next != carry) {
    if (combinerOf(next) != combiner)
      return std::nullopt;
    bool carryFirst = next->operands[0]->varies[firstCarryLevel];
    Expr other = next->operands[carryFirst];
    if (other->varies[firstCarryLevel])
      return std::nullopt;
    step = step ? pool.combine(*combiner, other, step) : other;
    next = next->operands[!carryFirst];
  }
  return step ? std::optional(std::pair(*combiner, step)) : std::nullopt;
}

/// `initial` combined with `step` over `loops`. Narrow floats accumulate in f32, and narrow integer
/// sums in i32, which wraps to the same result.
Expr accumulate(Pool &pool, Combiner combiner, const Loops &loops, Expr initial, Expr step) {
  Type type = step->type;
  if (type.getIntOrFloatBitWidth() < 32 && (isa<FloatType>(type) || combiner == Combiner::Add))
    type = isa<FloatType>(type) ? Float32Type::get(pool.context) : pool.intType(32);
  if (combiner == Combiner::Add && combinerOf(step) == Combiner::Mul)
    step = pool.combine(Combiner::Mul, pool.resize(step->operands[0], type),
                        pool.resize(step->operands[1], type));
  Expr reduced = pool.reduce(combiner, loops, pool.resize(step, type));
  return pool.resize(pool.combine(combiner, pool.resize(initial, type), reduced), initial->type);
}

class GenericLowering {
public:
  GenericLowering(Lowering &lowering, linalg::GenericOp op)
      : lowering(lowering), pool(lowering.pool), op(op) {}

  void lower() {
    findExtents();
    // Outputs that span the same loops share a kernel.
    llvm::MapVector<uint64_t, SmallVector<unsigned>> groups;
    bool regular = true;
    for (unsigned i = 0; i < op.getNumResults(); ++i) {
      AffineMap map = outputMap(i);
      uint64_t spanned = 0;
      for (auto [result, size] : llvm::zip_equal(map.getResults(), initial(i).shape)) {
        auto dimension = dyn_cast<AffineDimExpr>(result);
        regular &= dimension ? !(spanned >> dimension.getPosition() & 1) : result == 0 && size == 1;
        spanned |= dimension ? uint64_t(1) << dimension.getPosition() : 0;
      }
      groups[spanned].push_back(i);
    }
    std::vector<Kernel> kernels;
    for (auto &[spanned, outputs] : groups)
      if (regular)
        regular = buildRegular(outputs, kernels.emplace_back());
    if (!regular)
      kernels = {buildOrdered()};
    for (Kernel &kernel : kernels)
      lowering.run(std::move(kernel));
    for (const auto &[value, tensor] : results)
      lowering.define(value, tensor);
  }

private:
  AffineMap outputMap(unsigned i) { return op.getMatchingIndexingMap(op.getDpsInitOperand(i)); }
  Tensor initial(unsigned i) { return lowering.tensor(op.getDpsInits()[i]); }

  void findExtents() {
    SmallVector<std::optional<Index>> found(op.getNumLoops());
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isa<TensorType>(operand.get().getType()))
        continue;
      for (auto [i, result] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
        auto dimension = dyn_cast<AffineDimExpr>(result);
        if (!dimension)
          continue;
        Index size = lowering.tensor(operand.get()).shape[i];
        std::optional<Index> &extent = found[dimension.getPosition()];
        if (extent)
          lowering.sizes.requireEqual(size, *extent,
                                      "sizes disagree: " + describe(operand, i) +
                                          " has size {}, where the other operands need {}");
        if (!extent || size.isConstant())
          extent = size;
      }
    }
    for (const std::optional<Index> &extent : found)
      extents.push_back(lowering.sizes.resolve(extent.value_or(1)));
    lowering.loopsOver(extents);
  }

  std::string describe(OpOperand &operand, size_t dimension) {
    return "dimension " + std::to_string(dimension) + " of operand " +
           std::to_string(operand.getOperandNumber()) + " of {op}";
  }

  /// Where `operand` is accessed. An index that leaves the tensor is an error.
  Shape locate(OpOperand &operand, const Loops &loops) {
    Shape indices, shape = lowering.tensor(operand.get()).shape;
    for (auto [i, result] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      Index index = indices.emplace_back(indexOf(result, indicesOf(loops)));
      lowering.sizes.checkReach(index);
      if (!isa<AffineDimExpr>(result))
        requireWithin(lowering, index, loops, shape[i], "sizes disagree: " + describe(operand, i));
    }
    return indices;
  }

  Exprs translateBody(const Loops &loops, ArrayRef<Expr> accumulators) {
    Exprs arguments;
    for (OpOperand *input : op.getDpsInputOperands()) {
      if (!isa<TensorType>(input->get().getType())) {
        arguments.push_back(lowering.scalar(input->get()).expr);
        continue;
      }
      arguments.push_back(lowering.load(lowering.tensor(input->get()), locate(*input, loops)));
    }
    llvm::append_range(arguments, accumulators);
    return Body(lowering, indicesOf(loops)).translate(*op.getBody(), arguments);
  }

  /// Fails if these outputs use the running value of another.
  bool buildRegular(ArrayRef<unsigned> outputs, Kernel &kernel) {
    Loops loops(extents.size(), {laneLoop, 1}), reduced;
    for (AffineExpr result : outputMap(outputs[0]).getResults())
      if (auto dimension = dyn_cast<AffineDimExpr>(result)) {
        kernel.loops.push_back({unsigned(kernel.loops.size()), extents[dimension.getPosition()]});
        loops[dimension.getPosition()] = kernel.loops.back();
      }
    for (auto [loop, extent] : llvm::zip_equal(loops, extents))
      if (loop.id == laneLoop && extent != 1)
        reduced.push_back(loop = {firstReductionLoop + unsigned(reduced.size()), extent});

    Exprs carries, starts;
    for (unsigned i = 0; i < op.getNumResults(); ++i)
      carries.push_back(carry(initial(i).element, i));
    Exprs all = translateBody(loops, carries), next;
    for (unsigned i : outputs) {
      next.push_back(all[i]);
      starts.push_back(lowering.load(initial(i), locate(*op.getDpsInitOperand(i), loops)));
    }
    for (Expr expr : postOrder(next))
      if (expr->kind == Node::Carry && expr->id == firstCarryLevel &&
          !llvm::is_contained(outputs, expr->position))
        return false;

    carries = llvm::map_to_vector<4>(outputs, [&](unsigned i) { return carries[i]; });
    Exprs values = finalValues(reduced, carries, starts, next);
    for (auto [i, value] : llvm::zip_equal(outputs, values)) {
      Tensor made{pool.buffer(), value->type, initial(i).shape, value->varies.none()};
      kernel.outputs.push_back({made.buffer, made.element, made.shape});
      kernel.stores.push_back(
          pool.store(made.buffer, value, made.shape, locate(*op.getDpsInitOperand(i), loops)));
      results[op.getResult(i)] = made;
    }
    return true;
  }

  Expr carry(Type type, unsigned position) {
    return pool.make(
        {.kind = Node::Carry, .type = type, .id = firstCarryLevel, .position = position});
  }

  Exprs finalValues(const Loops &reduced, ArrayRef<Expr> carries, ArrayRef<Expr> starts,
                    ArrayRef<Expr> next) {
    Rewriter rewriter(pool);
    if (reduced.empty()) {
      for (auto [from, to] : llvm::zip_equal(carries, starts))
        rewriter.replace(from, to);
      return rewriter(next);
    }
    // The fold holds whatever is no plain reduction, and every carry that such a value uses.
    Exprs values(next.size()), irregular;
    for (size_t i = 0; i < next.size(); ++i) {
      if (auto step = matchStep(pool, next[i], carries[i]))
        values[i] = accumulate(pool, step->first, reduced, starts[i], step->second);
      else
        irregular.append({next[i], carries[i]});
    }
    std::vector<Expr> needed = postOrder(irregular);
    SmallVector<size_t> folded;
    Exprs operands;
    for (size_t i = 0; i < next.size(); ++i)
      if (llvm::is_contained(needed, carries[i])) {
        rewriter.replace(carries[i], carry(carries[i]->type, folded.size()));
        folded.push_back(i);
        operands.push_back(starts[i]);
      }
    for (size_t i : folded)
      operands.push_back(rewriter(next[i]));
    operands.push_back(pool.truth(true));
    for (auto [position, i] : llvm::enumerate(folded)) {
      Expr fold = pool.make(
          {.kind = Node::Fold, .operands = operands, .id = firstCarryLevel, .loops = reduced});
      // An argmax's maximum comes with its index, but a narrow sum keeps its wider accumulator.
      if (!values[i] || starts[i]->type.getIntOrFloatBitWidth() >= 32)
        values[i] = pool.make({.kind = Node::Result,
                               .type = starts[i]->type,
                               .operands = {fold},
                               .position = unsigned(position)});
    }
    return values;
  }

  /// Updates the outputs in place. A loop is parallel only if it separates the writes to each one.
  Kernel buildOrdered() {
    Loops loops = lowering.loopsOver(extents);
    LoopSet parallel = setOf(loops);
    Kernel kernel;
    Exprs current;
    SmallVector<Shape> places;
    for (unsigned i = 0; i < op.getNumResults(); ++i) {
      Tensor start = initial(i), made{pool.buffer(), start.element, start.shape};
      kernel.outputs.push_back({made.buffer, made.element, made.shape, start.buffer});
      const Shape &indices = places.emplace_back(locate(*op.getDpsInitOperand(i), loops));
      current.push_back(lowering.load(made, indices));
      results[op.getResult(i)] = made;
      LoopSet separating;
      for (const Index &index : indices)
        if (isInjective(index))
          separating |= index.loops();
      parallel &= separating;
    }
    Exprs next = translateBody(loops, current);
    for (auto [output, value, place] : llvm::zip_equal(kernel.outputs, next, places))
      kernel.stores.push_back(pool.store(output.buffer, value, output.shape, place));
    for (bool wanted : {true, false})
      for (const Loop &loop : loops)
        if (parallel[loop.id] == wanted) {
          kernel.loops.push_back(loop);
          kernel.ordered += !wanted;
        }
    return kernel;
  }

  Lowering &lowering;
  Pool &pool;
  linalg::GenericOp op;
  Shape extents;
  llvm::MapVector<Value, Tensor> results;
};

} // namespace

void lowerGeneric(Lowering &lowering, linalg::GenericOp op) {
  if (!op.hasPureTensorSemantics())
    throw Refusal(op.getLoc(), "{op} is supported only on tensors");
  GenericLowering(lowering, op).lower();
}

} // namespace tw::graph
