// The ops that move or reshape elements, each as an index expression.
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
  explicit TensorOps(Lowering &lowering) : l(lowering), pool(lowering.pool) {}

  Tensor lower(arith::ConstantOp op) {
    if (!isa<DenseElementsAttr>(op.getValue()))
      throw Refusal(op.getLoc(), "this kind of constant is not supported");
    return l.constant(op.getValue(), cast<RankedTensorType>(op.getType()));
  }

  Tensor lower(tensor::EmptyOp op) {
    return zeros(l.sizesOf(op.getMixedSizes()), host::storedType(op.getType().getElementType()));
  }

  Tensor lower(tensor::CastOp op) { return l.tensor(op.getSource()); }

  Tensor lower(tensor::CollapseShapeOp op) {
    Tensor source = l.tensor(op.getSrc()), result = source;
    result.shape.clear();
    for (const ReassociationIndices &group : op.getReassociationIndices())
      result.shape.push_back(product(ArrayRef(source.shape).slice(group[0], group.size())));
    return result;
  }

  Tensor lower(tensor::ExpandShapeOp op) {
    Shape shape = l.sizesOf(op.getMixedOutputShape());
    for (auto [i, group] : llvm::enumerate(op.getReassociationIndices()))
      l.sizes.requireEqual(l.tensor(op.getSrc()).shape[i],
                           product(ArrayRef(shape).slice(group[0], group.size())),
                           "sizes disagree: {op} splits dimension " + Twine(i) +
                               ", of size {}, into sizes that multiply to {}");
    Tensor result = l.tensor(op.getSrc());
    result.shape = shape;
    return result;
  }

  Tensor lower(tensor::ReshapeOp op) {
    auto type = cast<RankedTensorType>(op.getType());
    Shape shape;
    for (auto [i, size] : llvm::enumerate(type.getShape()))
      shape.push_back(ShapedType::isDynamic(size) ? sizeIn(op.getShape(), i) : size);
    Tensor result = l.tensor(op.getSource());
    l.sizes.requireEqual(product(result.shape), product(shape),
                         "sizes disagree: {op} turns {} elements into {}");
    result.shape = shape;
    return result;
  }

  Tensor lower(tensor::FromElementsOp op) {
    Shape shape(op.getType().getShape().begin(), op.getType().getShape().end());
    Type element = host::storedType(op.getType().getElementType());
    auto choose = [&](ValueRange elements, const Shape &over) {
      Loops loops = l.loopsOver(over);
      Index position = linearize(indicesOf(loops), over);
      Expr value = pool.zero(element);
      for (auto i = int64_t(elements.size()); i-- > 0;)
        value = pool.select(pool.within(position, i + 1), l.scalar(elements[i]).expr, value);
      return l.fill(loops, value);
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
    Tensor source = l.tensor(op.getSource());
    auto [loops, indices] = slice(op, source);
    Tensor result = l.fill(loops, l.load(source, indices));
    result.shape = withoutDropped(result.shape, op.getDroppedDims());
    result.isUniform |= source.isUniform;
    return result;
  }

  Tensor lower(tensor::InsertSliceOp op) {
    Tensor destination = l.tensor(op.getDest());
    auto [loops, indices] = slice(op, destination);
    Shape kept = withoutDropped(extentsOf(loops), op.getDroppedDims());
    for (auto [i, size] : llvm::enumerate(kept))
      l.sizes.requireEqual(l.tensor(op.getSource()).shape[i], size,
                           "sizes disagree: {op} inserts size {} in dimension " + Twine(i) +
                               " of a slice of size {}");
    Tensor source = l.tensor(op.getSource());
    source.shape = extentsOf(loops);
    if (!destination.isUniform || !op.hasUnitStride())
      return insert(source, destination, indices);
    // This is padding, which fuses.
    Shape offsets;
    for (auto [index, loop] : llvm::zip_equal(indices, loops))
      offsets.push_back(index - loop.index());
    Loops all = l.loopsOver(destination.shape);
    return l.fill(all, placed(source, offsets, all, l.load(destination, indicesOf(all))));
  }

  Tensor lower(tensor::InsertOp op) {
    Exprs indices =
        llvm::map_to_vector<4>(op.getIndices(), [&](Value v) { return l.scalar(v).expr; });
    return l.update(l.tensor(op.getDest()), {}, [&](const Tensor &result) {
      return l.clampedAccess(result, indices, l.scalar(op.getScalar()).expr);
    });
  }

  Tensor lower(tensor::ScatterOp op) {
    Tensor source = l.tensor(op.getSource()), coordinates = l.tensor(op.getIndices());
    Tensor destination = l.tensor(op.getDest());
    size_t batch = coordinates.shape.size() - 1;
    Shape shape(ArrayRef(coordinates.shape).take_front(batch));
    for (auto [i, size] : llvm::enumerate(destination.shape))
      shape.push_back(llvm::is_contained(op.getScatterDims(), i) ? 1 : size);
    l.sizes.requireEqual(product(source.shape), product(shape),
                         "sizes disagree: {op} has {} elements for {} places");
    Loops loops = l.loopsOver(shape);
    source.shape = extentsOf(loops);
    Shape at = indicesOf(loops);
    Exprs indices;
    for (const Index &index : ArrayRef(at).drop_front(batch))
      indices.push_back(pool.indexOf(index));
    for (auto [i, dimension] : llvm::enumerate(op.getScatterDims())) {
      Shape where(ArrayRef(at).take_front(batch));
      where.push_back(int64_t(i));
      indices[dimension] = pool.resize(l.load(coordinates, where), pool.intType(64));
    }
    return l.update(destination, loops, [&](const Tensor &result) {
      return l.clampedAccess(result, indices, l.load(source, at));
    });
  }

  Tensor lower(tensor::PadOp op) {
    Tensor source = l.tensor(op.getSource());
    Shape offsets, shape;
    for (auto [low, high, size] :
         llvm::zip(op.getMixedLowPad(), op.getMixedHighPad(), source.shape)) {
      Index before = offsets.emplace_back(l.indexOf(low)), after = l.indexOf(high);
      l.sizes.checkReach(before);
      l.sizes.checkReach(after);
      shape.push_back(before + size + after);
      l.sizes.requireAtMost(0, shape.back(), "{op} needs a size of at least {}, but makes {}");
    }
    nameLongSums(shape);
    Loops loops = l.loopsOver(shape);
    Exprs position =
        llvm::map_to_vector<4>(loops, [&](const Loop &loop) { return pool.indexOf(loop.index()); });
    Expr padding = Body(l).translate(op.getRegion().front(), position)[0];
    return l.fill(loops, placed(source, offsets, loops, padding));
  }

  Tensor lower(tensor::ConcatOp op) {
    size_t axis = op.getDim();
    Shape shape = l.tensor(op.getOperand(0)).shape;
    shape[axis] = 0;
    SmallVector<Shape> offsets;
    bool isOneKernel = op.getInputs().size() <= selectLimit;
    for (Value input : op.getInputs()) {
      Shape own = l.tensor(input).shape;
      offsets.emplace_back(shape.size())[axis] = shape[axis];
      // With one name for each offset, a chain of updates is one kernel, launched many times.
      shape[axis] = named(shape[axis] + own[axis], isOneKernel ? termLimit : 1);
      l.sizes.checkReach(shape[axis]);
      for (size_t i = 0; i < shape.size(); ++i)
        if (i != axis)
          l.sizes.requireEqual(own[i], shape[i],
                               "sizes disagree: {op} joins sizes {} and {} in dimension " +
                                   Twine(i));
    }
    Type element = l.tensor(op.getOperand(0)).element;
    if (isOneKernel) {
      Loops loops = l.loopsOver(shape);
      Expr value = pool.zero(element);
      for (auto [input, offset] : llvm::zip_equal(op.getInputs(), offsets))
        value = placed(l.tensor(input), offset, loops, value);
      return l.fill(loops, value);
    }
    Tensor result = zeros(shape, element);
    for (auto [input, indices] : llvm::zip_equal(op.getInputs(), offsets)) {
      Tensor source = l.tensor(input);
      for (auto [index, loop] : llvm::zip_equal(indices, l.loopsOver(source.shape)))
        index = index + loop.index();
      result = insert(source, result, indices);
    }
    return result;
  }

  Tensor lower(linalg::PackOp op) {
    checkTiles(op, op.getDest(), op.getSource());
    Tensor source = l.tensor(op.getSource());
    Loops loops = l.loopsOver(l.tensor(op.getDest()).shape);
    Shape indices(source.shape.size());
    for (size_t i = 0; i < indices.size(); ++i)
      indices[outerDimension(op, i)] = loops[i].index();
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      const Loop &tile = loops[indices.size() + i];
      indices[dimension] = indices[dimension] * tile.extent + tile.index();
    }
    Value padding = op.getPaddingValue();
    return l.fill(loops, loadOr(source, indices,
                                padding ? l.scalar(padding).expr : pool.zero(source.element)));
  }

  Tensor lower(linalg::UnPackOp op) {
    checkTiles(op, op.getSource(), op.getDest());
    Tensor source = l.tensor(op.getSource());
    Loops loops = l.loopsOver(l.tensor(op.getDest()).shape);
    Shape outer = indicesOf(loops), indices(source.shape.size());
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      const Index &tile = source.shape[loops.size() + i];
      indices[loops.size() + i] = outer[dimension].mod(tile);
      outer[dimension] = outer[dimension].floorDiv(tile);
    }
    for (size_t i = 0; i < loops.size(); ++i)
      indices[i] = outer[outerDimension(op, i)];
    return l.fill(loops, l.load(source, indices));
  }

private:
  Tensor zeros(const Shape &shape, Type element) {
    return l.fill(l.loopsOver(shape), pool.zero(element));
  }

  /// `size`, or a symbol for it if it has more than `most` terms.
  Index named(const Index &size, size_t most) {
    return size.terms().size() > most ? pool.symbol(l.sizes.valueOf(size)) : size;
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
        return l.sizesOf({size})[0];
    Expr size = pool.resize(l.load(l.tensor(sizes), {int64_t(i)}), pool.intType(64));
    return l.checkedSymbol(
        host::ReadOp::create(l.b, size->type, pool.valueOf(l.fill({}, size).buffer)));
  }

  /// Loops over a slice, and where each of their points lies in `whole`.
  std::pair<Loops, Shape> slice(OffsetSizeAndStrideOpInterface op, const Tensor &whole) {
    Shape offsets = l.sizesOf(op.getMixedOffsets()), indices;
    Shape sizes = l.sizesOf(op.getMixedSizes());
    for (Index &size : sizes)
      size = named(size, termLimit);
    Loops loops = l.loopsOver(sizes);
    for (auto [i, loop, step] : llvm::enumerate(loops, op.getMixedStrides())) {
      Index stride = l.indexOf(step), last = offsets[i] + (loop.extent - 1) * stride;
      l.sizes.checkReach(offsets[i]);
      l.sizes.checkReach(loop.index() * stride);
      std::string what = "the slice of {op} leaves dimension " + std::to_string(i);
      for (const Index &end : {offsets[i], last}) {
        l.sizes.requireAtMost(end + 1, whole.shape[i],
                              what + ": it needs size {}, but there are {}", tripCount(loops));
        if (!stride.isNonNegative())
          l.sizes.requireAtMost(0, end, what + ": it starts at {}, but is indexed at {}",
                                tripCount(loops));
      }
      indices.push_back(offsets[i] + loop.index() * stride);
    }
    return {loops, indices};
  }

  /// `indices` are in terms of loops over `source`.
  Tensor insert(const Tensor &source, const Tensor &destination, const Shape &indices) {
    Loops loops = l.loopsOver(source.shape);
    Shape current =
        llvm::map_to_vector<4>(indices, [&](const Index &i) { return l.sizes.resolve(i); });
    return l.update(destination, loops, [&](const Tensor &result) {
      return pool.store(result.buffer, l.load(source, indicesOf(loops)), result.shape, current);
    });
  }

  Expr loadOr(const Tensor &source, const Shape &indices, Expr otherwise) {
    Expr inside = pool.truth(true);
    for (auto [index, size] : llvm::zip_equal(indices, source.shape))
      inside = pool.both(inside, pool.within(index, size));
    return pool.select(inside, l.load(source, indices, inside), otherwise);
  }

  /// `source` laid over `background` at `offsets`.
  Expr placed(const Tensor &source, const Shape &offsets, const Loops &loops, Expr background) {
    Shape indices;
    for (auto [loop, offset] : llvm::zip_equal(loops, offsets))
      indices.push_back(loop.index() - l.sizes.resolve(offset));
    return loadOr(source, indices, background);
  }

  template <typename Op>
  static int64_t outerDimension(Op op, size_t i) {
    return op.getOuterDimsPerm().empty() ? int64_t(i) : op.getOuterDimsPerm()[i];
  }

  template <typename Op>
  void checkTiles(Op op, Value packed, Value plain) {
    size_t rank = l.tensor(plain).shape.size();
    Shape tiles = l.sizesOf(op.getMixedTiles()), covered(rank);
    for (size_t i = 0; i < rank; ++i)
      covered[outerDimension(op, i)] = l.tensor(packed).shape[i];
    for (auto [i, dimension] : llvm::enumerate(op.getInnerDimsPos())) {
      l.sizes.requireEqual(l.tensor(packed).shape[rank + i], tiles[i],
                           "sizes disagree: {op} has a tile of size {}, but states {}");
      covered[dimension] = covered[dimension] * tiles[i];
    }
    for (size_t i = 0; i < rank; ++i) {
      std::string message = "sizes disagree: dimension " + std::to_string(i) +
                            " of {op} has size {}, but its tiles cover {}";
      if (llvm::is_contained(op.getInnerDimsPos(), i))
        l.sizes.requireAtMost(l.tensor(plain).shape[i], covered[i], message);
      else
        l.sizes.requireEqual(l.tensor(plain).shape[i], covered[i], message);
    }
  }

  Lowering &l;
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
