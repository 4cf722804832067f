// `linalg.generic` as kernels. A reduction that may be reordered becomes a Reduce, any other a
// Fold, and outputs that are not written once per element need a kernel that runs in order.
#include "compiler/graph/form/LowerAssertions.h"
#include "compiler/graph/form/Lowering.h"
#include "compiler/ir/Pass.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The level at which the running values of the op's outputs are carried.
constexpr LoopId outputLevel = LoopId::carry(0);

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

/// How one step of a reduction combines its running value, and with what.
using Step = std::pair<Combiner, Expr>;
std::optional<Step> matchStep(Pool &pool, Expr next, Expr carry);

/// A choice between two steps of one kind, or between a step and none, as in a masked sum.
std::optional<Step> matchChoice(Pool &pool, Expr select, Expr carry) {
  Expr condition = select->operands[0], first = select->operands[1], second = select->operands[2];
  // Two choices could share their arms, level after level.
  if (condition->varies[outputLevel] ||
      (first->is<arith::SelectOp>() && second->is<arith::SelectOp>()))
    return std::nullopt;
  std::optional<Step> taken = matchStep(pool, first, carry), other = matchStep(pool, second, carry);
  auto none = [&](const Step &like) {
    return Step{like.first, pool.identity(like.first, like.second->type)};
  };
  if (taken && second == carry)
    other = none(*taken);
  else if (other && first == carry)
    taken = none(*other);
  if (!taken || !other || taken->first != other->first ||
      taken->second->type != other->second->type)
    return std::nullopt;
  return Step{taken->first, pool.select(condition, taken->second, other->second)};
}

/// Nothing unless `next` is `carry` combined with values that are free of it.
std::optional<Step> matchStep(Pool &pool, Expr next, Expr carry) {
  if (next->is<arith::TruncFOp>()) {
    next = next->operands[0];
    carry = pool.resize(carry, next->type);
  }
  if (next->is<arith::SelectOp>())
    return matchChoice(pool, next, carry);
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
    bool carryFirst = next->operands[0]->varies[outputLevel];
    Expr other = next->operands[carryFirst];
    if (other->varies[outputLevel])
      return std::nullopt;
    step = step ? pool.combine(*combiner, other, step) : other;
    next = next->operands[!carryFirst];
  }
  return step ? std::optional(Step(*combiner, step)) : std::nullopt;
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
  if (storageBits(initial->type) > storageBits(type))
    return pool.combine(combiner, initial, pool.resize(reduced, initial->type));
  return pool.resize(pool.combine(combiner, pool.resize(initial, type), reduced), initial->type);
}

class GenericLowering {
public:
  GenericLowering(Lowering &lowering, linalg::GenericOp op)
      : lowering(lowering), pool(lowering.pool), op(op) {}

  void lower() {
    findExtents();
    checkAssertions();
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
      lowering.define(value,
                      converted(tensor, initial(cast<OpResult>(value).getResultNumber()).element));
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

  Exprs inputsAt(const Loops &loops) {
    Exprs arguments;
    for (OpOperand *input : op.getDpsInputOperands()) {
      if (!isa<TensorType>(input->get().getType())) {
        arguments.push_back(lowering.scalar(input->get()).expr);
        continue;
      }
      arguments.push_back(lowering.load(lowering.tensor(input->get()), locate(*input, loops)));
    }
    return arguments;
  }

  void checkAssertions() {
    if (!op.walk([](cf::AssertOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return;
    Loops loops = lowering.loopsOver(extents);
    Exprs inputs = inputsAt(loops);
    SmallVector<Shape> places;
    for (OpOperand &output : op.getDpsInitsMutable())
      places.push_back(locate(output, loops));
    lowerAssertions(lowering, op, loops, inputs, places);
  }

  Exprs translateBody(const Loops &loops, ArrayRef<Expr> accumulators) {
    Exprs arguments = inputsAt(loops);
    llvm::append_range(arguments, accumulators);
    return Body(lowering, indicesOf(loops)).translate(*op.getBody(), arguments);
  }

  /// Fails if these outputs use the running value of another.
  bool buildRegular(ArrayRef<unsigned> outputs, Kernel &kernel) {
    // By the op's dimensions. Those that the outputs do not span are reduced.
    Loops loops(extents.size(), {0, 1}), reduced;
    for (AffineExpr result : outputMap(outputs[0]).getResults())
      if (auto dimension = dyn_cast<AffineDimExpr>(result)) {
        kernel.loops.push_back({unsigned(kernel.loops.size()), extents[dimension.getPosition()]});
        loops[dimension.getPosition()] = kernel.loops.back();
      }
    for (auto [loop, extent] : llvm::zip_equal(loops, extents))
      if (loop.extent != extent) {
        loop = {LoopId::reduction(reduced.size()), extent};
        reduced.push_back(loop);
      }

    Exprs carries, starts;
    for (unsigned i = 0; i < op.getNumResults(); ++i)
      carries.push_back(carry(initial(i).element, i));
    Exprs all = translateBody(loops, carries), next;
    for (unsigned i : outputs) {
      next.push_back(all[i]);
      starts.push_back(lowering.load(initial(i), locate(*op.getDpsInitOperand(i), loops)));
    }
    for (Expr expr : postOrder(next))
      if (expr->kind == Node::Carry && expr->level == outputLevel &&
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

  Expr carry(Type type, unsigned position) { return pool.carry(outputLevel, position, type); }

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
      Expr fold = pool.fold(outputLevel, reduced, operands);
      // An argmax's maximum comes with its index, but a narrow sum keeps its wider accumulator.
      if (!values[i] || starts[i]->type.getIntOrFloatBitWidth() >= 32)
        values[i] = pool.result(fold, position);
    }
    return values;
  }

  Tensor converted(const Tensor &tensor, Type element) {
    if (tensor.element == element)
      return tensor;
    Loops loops = lowering.loopsOver(tensor.shape);
    return lowering.fill(loops, pool.resize(lowering.load(tensor, indicesOf(loops)), element));
  }

  /// The type in which an output collects sums in place, so that it keeps their digits.
  Type runningType(const Tensor &output, const Loops &loops) {
    constexpr int64_t fewTerms = 64;
    if (!isa<FloatType>(output.element))
      return output.element;
    bool hasFew = tripCount(loops).isBelow(product(output.shape) * fewTerms + 1);
    return hasFew && !output.element.isF64() ? Type(Float32Type::get(pool.context))
                                             : Float64Type::get(pool.context);
  }

  /// Updates the outputs in place. A loop is parallel only if it separates the writes to each one.
  Kernel buildOrdered() {
    Loops loops = lowering.loopsOver(extents);
    LoopSet parallel = setOf(loops), addressing;
    Exprs carries;
    SmallVector<Shape> places;
    for (unsigned i = 0; i < op.getNumResults(); ++i) {
      carries.push_back(carry(initial(i).element, i));
      LoopSet separating;
      for (const Index &index : places.emplace_back(locate(*op.getDpsInitOperand(i), loops))) {
        addressing |= index.loops();
        if (isInjective(index))
          separating |= index.loops();
      }
      parallel &= separating;
    }
    Exprs next = translateBody(loops, carries);
    SmallVector<Step> steps;
    for (auto [value, running] : llvm::zip_equal(next, carries))
      if (std::optional<Step> step = matchStep(pool, value, running))
        steps.push_back(*step);

    // If all outputs are reductions, the loops that address none are reduced before each update.
    bool reduces = steps.size() == next.size();
    Rewriter toReduction(pool), toLoads(pool);
    Loops reduced;
    if (reduces) {
      for (const Loop &loop : filter(loops, ~addressing)) {
        reduced.push_back({LoopId::reduction(reduced.size()), loop.extent});
        toReduction.set(loop, reduced.back().index());
      }
      loops = filter(loops, addressing);
    }
    Kernel kernel;
    Exprs current;
    for (unsigned i = 0; i < op.getNumResults(); ++i) {
      Tensor start = initial(i);
      if (reduces && steps[i].first == Combiner::Add && (addressing & ~parallel).any())
        start = converted(start, runningType(start, loops));
      Tensor made = results[op.getResult(i)] = {pool.buffer(), start.element, start.shape};
      kernel.outputs.push_back({made.buffer, made.element, made.shape, start.buffer});
      toLoads.replace(carries[i], current.emplace_back(lowering.load(made, places[i])));
    }
    for (auto [i, output] : llvm::enumerate(kernel.outputs)) {
      Expr value = reduces ? accumulate(pool, steps[i].first, reduced, current[i],
                                        toReduction(steps[i].second))
                           : toLoads(next[i]);
      kernel.stores.push_back(pool.store(output.buffer, value, output.shape, places[i]));
    }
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
