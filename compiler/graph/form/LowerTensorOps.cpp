// The ops that move or reshape elements, each as an index expression.
#include "compiler/graph/form/LowerAssertions.h"
#include "compiler/graph/form/Lowering.h"
#include "compiler/ir/Pass.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// A concatenation of more tensors is a chain of updates, since one kernel would test for each.
constexpr size_t selectLimit = 6;
/// The same for the scalars of a `tensor.from_elements`.
constexpr size_t elementLimit = 64;
/// A sum of more sizes gets a name. Offsets multiply such sums out, in every kernel that uses them.
constexpr size_t termLimit = 3;

class TensorOps {
public:
  explicit TensorOps(Lowering &lowering) : lowering(lowering), pool(lowering.pool) {}

  Tensor lower(arith::ConstantOp op) {
    if (!isa<DenseElementsAttr>(op.getValue()))
      throw Refusal(op.getLoc(), "this kind of constant is not supported");
    return lowering.constant(op.getValue(), cast<RankedTensorType>(op.getType()));
  }

  Tensor lower(tensor::EmptyOp op) {
    return zeros(lowering.sizesOf(op.getMixedSizes()),
                 host::storedType(op.getType().getElementType()));
  }

  Tensor lower(tensor::CastOp op) { return lowering.tensor(op.getSource()); }

  Tensor lower(tensor::CollapseShapeOp op) {
    Tensor source = lowering.tensor(op.getSrc()), result = source;
    result.shape.clear();
    for (const ReassociationIndices &group : op.getReassociationIndices())
      result.shape.push_back(product(ArrayRef(source.shape).slice(group[0], group.size())));
    return result;
  }

  Tensor lower(tensor::ExpandShapeOp op) {
    Shape shape = lowering.sizesOf(op.getMixedOutputShape());
    for (auto [i, group] : llvm::enumerate(op.getReassociationIndices()))
      lowering.sizes.requireEqual(lowering.tensor(op.getSrc()).shape[i],
                                  product(ArrayRef(shape).slice(group[0], group.size())),
                                  "sizes disagree: {op} splits dimension " + Twine(i) +
                                      ", of size {}, into sizes that multiply to {}");
    Tensor result = lowering.tensor(op.getSrc());
    result.shape = shape;
    return result;
  }

  Tensor lower(tensor::ReshapeOp op) {
    auto type = cast<RankedTensorType>(op.getType());
    Shape shape;
    for (auto [i, size] : llvm::enumerate(type.getShape()))
      shape.push_back(ShapedType::isDynamic(size) ? sizeIn(op.getShape(), i) : size);
    Tensor result = lowering.tensor(op.getSource());
    lowering.sizes.requireEqual(product(result.shape), product(shape),
                                "sizes disagree: {op} turns {} elements into {}");
    result.shape = shape;
    return result;
  }

  Tensor lower(tensor::FromElementsOp op) {
    Shape shape(op.getType().getShape().begin(), op.getType().getShape().end());
    Type element = host::storedType(op.getType().getElementType());
    auto choose = [&](ValueRange elements, const Shape &over) {
      Loops loops = lowering.loopsOver(over);
      Index position = linearize(indicesOf(loops), over);
      Expr value = pool.zero(element);
      for (auto i = int64_t(elements.size()); i-- > 0;)
        value = pool.select(pool.within(position, i + 1), lowering.scalar(elements[i]).expr, value);
      return lowering.fill(loops, value);
    };
    ValueRange all = op.getElements();
    if (all.size() <= elementLimit)
      return choose(all, shape);
    Tensor result = zeros({int64_t(all.size())}, element);
    for (size_t first = 0; first < all.size(); first += elementLimit) {
      ValueRange some = all.drop_front(first).take_front(elementLimit);
      Index count = int64_t(some.size());
      result = insert(choose(some, {count}), result, {Index::loop(0, count) + int64_t(first)});
    }
    result.shape = shape;
    return result;
  }

  Tensor lower(tensor::ExtractSliceOp op) {
    Tensor source = lowering.tensor(op.getSource());
    auto [loops, indices] = slice(op, source);
    Tensor result = lowering.fill(loops, lowering.load(source, indices));
    result.shape = withoutDropped(result.shape, op.getDroppedDims());
    result.isUniform |= source.isUniform;
    return result;
  }

  Tensor lower(tensor::InsertSliceOp op) {
    Tensor destination = lowering.tensor(op.getDest());
    auto [loops, indices] = slice(op, destination);
    Shape kept = withoutDropped(extentsOf(loops), op.getDroppedDims());
    for (auto [i, size] : llvm::enumerate(kept))
      lowering.sizes.requireEqual(lowering.tensor(op.getSource()).shape[i], size,
                                  "sizes disagree: {op} inserts size {} in dimension " + Twine(i) +
                                      " of a slice of size {}");
    Tensor source = lowering.tensor(op.getSource());
    source.shape = extentsOf(loops);
    if (!destination.isUniform || !op.hasUnitStride())
      return insert(source, destination, indices);
    // This is padding, which fuses.
    Shape offsets;
    for (auto [index, loop] : llvm::zip_equal(indices, loops))
      offsets.push_back(index - loop.index());
    Loops all = lowering.loopsOver(destination.shape);
    return lowering.fill(all,
                         placed(source, offsets, all, lowering.load(destination, indicesOf(all))));
  }

  Tensor lower(tensor::InsertOp op) {
    Exprs indices =
        llvm::map_to_vector<4>(op.getIndices(), [&](Value v) { return lowering.scalar(v).expr; });
    return lowering.update(lowering.tensor(op.getDest()), {}, [&](const Tensor &result) {
      return lowering.clampedAccess(result, indices, lowering.scalar(op.getScalar()).expr);
    });
  }

  Tensor lower(tensor::ScatterOp op) {
    Tensor source = lowering.tensor(op.getSource()), coordinates = lowering.tensor(op.getIndices());
    Tensor destination = lowering.tensor(op.getDest());
    size_t batch = coordinates.shape.size() - 1;
    Shape shape(ArrayRef(coordinates.shape).take_front(batch));
    for (auto [i, size] : llvm::enumerate(destination.shape))
      shape.push_back(llvm::is_contained(op.getScatterDims(), i) ? 1 : size);
    lowering.sizes.requireEqual(product(source.shape), product(shape),
                                "sizes disagree: {op} has {} elements for {} places");
    Loops loops = lowering.loopsOver(shape);
    source.shape = extentsOf(loops);
    Shape at = indicesOf(loops);
    Exprs indices;
    for (const Index &index : ArrayRef(at).drop_front(batch))
      indices.push_back(pool.indexOf(index));
    for (auto [i, dimension] : llvm::enumerate(op.getScatterDims())) {
      Shape where(ArrayRef(at).take_front(batch));
      where.push_back(int64_t(i));
      indices[dimension] = pool.resize(lowering.load(coordinates, where), pool.intType(64));
    }
    return lowering.update(destination, loops, [&](const Tensor &result) {
      return lowering.clampedAccess(result, indices, lowering.load(source, at));
    });
  }

  Tensor lower(tensor::PadOp op) {
    Tensor source = lowering.tensor(op.getSource());
    Shape offsets, shape;
    for (auto [low, high, size] :
         llvm::zip(op.getMixedLowPad(), op.getMixedHighPad(), source.shape)) {
      Index before = offsets.emplace_back(lowering.indexOf(low)), after = lowering.indexOf(high);
      lowering.sizes.checkReach(before);
      lowering.sizes.checkReach(after);
      shape.push_back(before + size + after);
      lowering.sizes.requireAtMost(0, shape.back(),
                                   "{op} needs a size of at least {}, but makes {}");
    }
    nameLongSums(shape);
    Loops loops = lowering.loopsOver(shape);
    Exprs position =
        llvm::map_to_vector<4>(loops, [&](const Loop &loop) { return pool.indexOf(loop.index()); });
    Body body(lowering);
    Expr padding = body.translate(op.getRegion().front(), position)[0];
    for (const Assertion &assertion : body.assertions) {
      Expr isPadding = pool.truth(false);
      for (auto [loop, offset, size] : llvm::zip_equal(loops, offsets, source.shape))
        isPadding =
            pool.select(pool.within(loop.index() - offset, size), isPadding, pool.truth(true));
      lowerAssertion(lowering, assertion, loops, isPadding);
    }
    return lowering.fill(loops, placed(source, offsets, loops, padding));
  }

  Tensor lower(tensor::ConcatOp op) {
    size_t axis = op.getDim();
    Shape shape = lowering.tensor(op.getOperand(0)).shape;
    shape[axis] = 0;
    SmallVector<Shape> offsets;
    bool isOneKernel = op.getInputs().size() <= selectLimit;
    for (Value input : op.getInputs()) {
      Shape own = lowering.tensor(input).shape;
      offsets.emplace_back(shape.size())[axis] = shape[axis];
      // With one name for each offset, a chain of updates is one kernel, launched many times.
      shape[axis] = named(shape[axis] + own[axis], isOneKernel ? termLimit : 1);
      lowering.sizes.checkReach(shape[axis]);
      for (size_t i = 0; i < shape.size(); ++i)
        if (i != axis)
          lowering.sizes.requireEqual(own[i], shape[i],
                                      "sizes disagree: {op} joins sizes {} and {} in dimension " +
                                          Twine(i));
    }
    Type element = lowering.tensor(op.getOperand(0)).element;
    if (isOneKernel) {
      Loops loops = lowering.loopsOver(shape);
      Expr value = pool.zero(element);
      for (auto [input, offset] : llvm::zip_equal(op.getInputs(), offsets))
        value = placed(lowering.tensor(input), offset, loops, value);
      return lowering.fill(loops, value);
    }
    Tensor result = zeros(shape, element);
    for (auto [input, indices] : llvm::zip_equal(op.getInputs(), offsets)) {
      Tensor source = lowering.tensor(input);
      for (auto [index, loop] : llvm::zip_equal(indices, lowering.loopsOver(source.shape)))
        index = index + loop.index();
      result = insert(source, result, indices);
    }
    return result;
  }

  Tensor lower(linalg::PackOp op) {
    checkTiles(op, op.getDest(), op.getSource());
    Tensor source = lowering.tensor(op.getSource());
    Loops loops = lowering.loopsOver(lowering.tensor(op.getDest()).shape);
    Shape indices(source.shape.size());
    for (size_t i = 0; i < indices.size(); ++i)
      indices[outerDimension(op, i)] = loops[i].index();
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      const Loop &tile = loops[indices.size() + i];
      indices[dimension] = indices[dimension] * tile.extent + tile.index();
    }
    Value padding = op.getPaddingValue();
    return lowering.fill(
        loops, loadOr(source, indices,
                      padding ? lowering.scalar(padding).expr : pool.zero(source.element)));
  }

  Tensor lower(linalg::UnPackOp op) {
    checkTiles(op, op.getSource(), op.getDest());
    Tensor source = lowering.tensor(op.getSource());
    Loops loops = lowering.loopsOver(lowering.tensor(op.getDest()).shape);
    Shape outer = indicesOf(loops), indices(source.shape.size());
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      const Index &tile = source.shape[loops.size() + i];
      indices[loops.size() + i] = outer[dimension].mod(tile);
      outer[dimension] = outer[dimension].floorDiv(tile);
    }
    for (size_t i = 0; i < loops.size(); ++i)
      indices[i] = outer[outerDimension(op, i)];
    return lowering.fill(loops, lowering.load(source, indices));
  }

private:
  Tensor zeros(const Shape &shape, Type element) {
    return lowering.fill(lowering.loopsOver(shape), pool.zero(element));
  }

  /// `size`, or a symbol for it if it has more than `most` terms.
  Index named(const Index &size, size_t most) {
    return size.terms().size() > most ? pool.symbol(lowering.sizes.valueOf(size)) : size;
  }

  /// Also names the short ones if there are many, as their product doubles in length with each.
  void nameLongSums(Shape &shape) {
    auto isSum = [](const Index &size) { return size.terms().size() + (size.offset() != 0) > 1; };
    bool areMany = size_t(llvm::count_if(shape, isSum)) > termLimit;
    for (Index &size : shape)
      size = named(size, areMany && isSum(size) ? 0 : termLimit);
  }

  static Shape withoutDropped(const Shape &shape, const llvm::SmallBitVector &dropped) {
    Shape kept;
    for (auto [i, size] : llvm::enumerate(shape))
      if (!dropped[i])
        kept.push_back(size);
    return kept;
  }

  /// Element `i` of a tensor of sizes.
  Index sizeIn(Value sizes, size_t i) {
    if (auto list = sizes.getDefiningOp<tensor::FromElementsOp>())
      if (Value size = list.getOperand(i); host::storedType(size.getType()).isInteger(64))
        return lowering.sizesOf({size})[0];
    Expr size = pool.resize(lowering.load(lowering.tensor(sizes), {int64_t(i)}), pool.intType(64));
    return lowering.checkedSymbol(
        host::ReadOp::create(lowering.b, size->type, pool.valueOf(lowering.fill({}, size).buffer)));
  }

  /// Loops over a slice, and where each of their points lies in `whole`.
  std::pair<Loops, Shape> slice(OffsetSizeAndStrideOpInterface op, const Tensor &whole) {
    Shape offsets = lowering.sizesOf(op.getMixedOffsets()), indices;
    Shape sizes = lowering.sizesOf(op.getMixedSizes());
    for (Index &size : sizes)
      size = named(size, termLimit);
    Loops loops = lowering.loopsOver(sizes);
    for (auto [i, loop, step] : llvm::enumerate(loops, op.getMixedStrides())) {
      Index stride = lowering.indexOf(step), last = offsets[i] + (loop.extent - 1) * stride;
      lowering.sizes.checkReach(offsets[i]);
      lowering.sizes.checkReach(loop.index() * stride);
      std::string what = "the slice of {op} leaves dimension " + std::to_string(i);
      for (const Index &end : {offsets[i], last}) {
        lowering.sizes.requireAtMost(end + 1, whole.shape[i],
                                     what + ": it needs size {}, but there are {}",
                                     tripCount(loops));
        if (!stride.isNonNegative())
          lowering.sizes.requireAtMost(0, end, what + ": it starts at {}, but is indexed at {}",
                                       tripCount(loops));
      }
      indices.push_back(offsets[i] + loop.index() * stride);
    }
    return {loops, indices};
  }

  /// `indices` are in terms of loops over `source`.
  Tensor insert(const Tensor &source, const Tensor &destination, const Shape &indices) {
    Loops loops = lowering.loopsOver(source.shape);
    Shape current =
        llvm::map_to_vector<4>(indices, [&](const Index &i) { return lowering.sizes.resolve(i); });
    return lowering.update(destination, loops, [&](const Tensor &result) {
      return pool.store(result.buffer, lowering.load(source, indicesOf(loops)), result.shape,
                        current);
    });
  }

  Expr loadOr(const Tensor &source, const Shape &indices, Expr otherwise) {
    Expr inside = pool.truth(true);
    for (auto [index, size] : llvm::zip_equal(indices, source.shape))
      inside = pool.both(inside, pool.within(index, size));
    return pool.select(inside, lowering.load(source, indices, inside), otherwise);
  }

  /// `source` laid over `background` at `offsets`.
  Expr placed(const Tensor &source, const Shape &offsets, const Loops &loops, Expr background) {
    Shape indices;
    for (auto [loop, offset] : llvm::zip_equal(loops, offsets))
      indices.push_back(loop.index() - lowering.sizes.resolve(offset));
    return loadOr(source, indices, background);
  }

  template <typename Op>
  static int64_t outerDimension(Op op, size_t i) {
    return op.getOuterDimsPerm().empty() ? int64_t(i) : op.getOuterDimsPerm()[i];
  }

  template <typename Op>
  void checkTiles(Op op, Value packed, Value plain) {
    size_t rank = lowering.tensor(plain).shape.size();
    Shape tiles = lowering.sizesOf(op.getMixedTiles()), covered(rank);
    for (size_t i = 0; i < rank; ++i)
      covered[outerDimension(op, i)] = lowering.tensor(packed).shape[i];
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      lowering.sizes.requireEqual(lowering.tensor(packed).shape[rank + i], tiles[i],
                                  "sizes disagree: {op} has a tile of size {}, but states {}");
      covered[dimension] = covered[dimension] * tiles[i];
    }
    for (size_t i = 0; i < rank; ++i) {
      std::string message = "sizes disagree: dimension " + std::to_string(i) +
                            " of {op} has size {}, but its tiles cover {}";
      if (llvm::is_contained(op.getInnerDimsPos(), i))
        lowering.sizes.requireAtMost(lowering.tensor(plain).shape[i], covered[i], message);
      else
        lowering.sizes.requireEqual(lowering.tensor(plain).shape[i], covered[i], message);
    }
  }

  Lowering &lowering;
  Pool &pool;
};

} // namespace

bool lowerTensorOp(Lowering &lowering, Operation *op) {
  if (op->getNumResults() != 1 || !isa<RankedTensorType>(op->getResult(0).getType()))
    return false;
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<arith::ConstantOp, tensor::EmptyOp, tensor::CastOp, tensor::CollapseShapeOp,
            tensor::ExpandShapeOp, tensor::ReshapeOp, tensor::FromElementsOp,
            tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::InsertOp, tensor::ScatterOp,
            tensor::PadOp, tensor::ConcatOp, linalg::PackOp, linalg::UnPackOp>([&](auto known) {
        lowering.define(op->getResult(0), TensorOps(lowering).lower(known));
        return true;
      })
      .Default([](Operation *) { return false; });
}

} // namespace tw::graph
