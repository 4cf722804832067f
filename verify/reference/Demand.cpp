#include "verify/reference/Demand.h"

#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::verify {
namespace {

/// Past this many indices, listing them costs more than it saves.
constexpr size_t maxListed = 1 << 20;
/// A box that a loop keeps growing, as a stencil does, becomes the whole tensor after this.
constexpr int maxRounds = 8;

using Size = std::optional<int64_t>;

Indices sorted(std::vector<int64_t> indices) {
  llvm::sort(indices);
  indices.erase(llvm::unique(indices), indices.end());
  return indices;
}

Indices listed(const Indices &indices, Size size) {
  if (indices || !size || *size > maxListed)
    return indices;
  auto all = llvm::seq<int64_t>(0, std::max<int64_t>(*size, 0));
  return std::vector<int64_t>(all.begin(), all.end());
}

/// Every `combine(i, j)` for i in `left` and j in `right`.
Indices combinations(const Indices &left, const Indices &right,
                     function_ref<int64_t(int64_t, int64_t)> combine) {
  if (!left || !right || left->size() * right->size() > maxListed)
    return std::nullopt;
  std::vector<int64_t> result;
  for (int64_t i : *left)
    for (int64_t j : *right)
      result.push_back(combine(i, j));
  return sorted(std::move(result));
}

/// The indices of a slice that land on `indices` of the whole.
Indices within(const Indices &indices, Size offset, Size stride, Size size) {
  if (!indices || !offset || !stride || !size || *stride <= 0)
    return std::nullopt;
  std::vector<int64_t> result;
  for (int64_t index : *indices)
    if (int64_t from = index - *offset; from >= 0 && from % *stride == 0 && from / *stride < *size)
      result.push_back(from / *stride);
  return result;
}

class Analysis {
public:
  Analysis(const Model &model, const Observations &observations)
      : model(model), observations(observations) {
    demand.slots.resize(model.slots.size());
    demand.loops.resize(model.generics.size());
  }

  Demand run(const std::vector<std::optional<Box>> &results) {
    for (auto [slot, box] : llvm::zip(model.results, results))
      demand.slots[slot] = box;
    std::vector<Operation *> ops = collect(model.entry);
    for (changed = true; std::exchange(changed, false); ++round)
      for (Operation *op : llvm::reverse(ops))
        visit(op);
    return std::move(demand);
  }

private:
  Size observed(Value value, int64_t dim) const {
    auto entry = model.observed.find({value, dim});
    return entry == model.observed.end() ? Size() : observations[entry->second];
  }
  Size sizeOf(Value tensor, int64_t dim) const {
    auto type = cast<ShapedType>(tensor.getType());
    return type.isDynamicDim(dim) ? observed(tensor, dim) : type.getDimSize(dim);
  }
  Size valueOf(OpFoldResult number) const {
    return isa<Value>(number) ? observed(cast<Value>(number), -1) : getConstantIntValue(number);
  }

  void grow(std::optional<Box> &box, const Box &more) {
    if (llvm::any_of(more, [](const Indices &indices) { return indices && indices->empty(); }))
      return;
    if (!box) {
      box = more;
      changed = true;
      return;
    }
    for (auto [indices, others] : llvm::zip(*box, more)) {
      if (!indices || (others && std::ranges::includes(*indices, *others)))
        continue;
      changed = true;
      std::vector<int64_t> both;
      if (others && round < maxRounds)
        std::ranges::set_union(*indices, *others, std::back_inserter(both));
      indices = both.empty() ? Indices() : std::move(both);
    }
  }
  void need(Value tensor, const Box &box) { grow(boxes[tensor], box); }
  void needAll(Value value) {
    if (auto type = dyn_cast<RankedTensorType>(value.getType()))
      need(value, Box(type.getRank()));
  }
  void forward(ValueRange from, ValueRange to) {
    for (auto [user, source] : llvm::zip(from, to))
      if (const std::optional<Box> &box = boxes[user])
        need(source, *box);
  }

  Indices image(AffineExpr expression, const Box &loops, ArrayRef<Size> extents) const {
    if (auto dim = dyn_cast<AffineDimExpr>(expression))
      return listed(loops[dim.getPosition()], extents[dim.getPosition()]);
    if (auto constant = dyn_cast<AffineConstantExpr>(expression))
      return std::vector{constant.getValue()};
    auto binary = dyn_cast<AffineBinaryOpExpr>(expression);
    if (!binary || !expression.isPureAffine())
      return std::nullopt;
    auto combine = [kind = binary.getKind()](int64_t a, int64_t b) {
      return kind == AffineExprKind::Add        ? a + b
             : kind == AffineExprKind::Mul      ? a * b
             : kind == AffineExprKind::Mod      ? llvm::mod(a, b)
             : kind == AffineExprKind::FloorDiv ? llvm::divideFloorSigned(a, b)
                                                : llvm::divideCeilSigned(a, b);
    };
    return combinations(image(binary.getLHS(), loops, extents),
                        image(binary.getRHS(), loops, extents), combine);
  }

  void visit(linalg::GenericOp op) {
    std::optional<Box> &loops =
        demand.loops[op->getAttrOfType<IntegerAttr>(genericAttrName).getInt()];
    if (op.getNumLoops() == 0)
      grow(loops, {});
    // One output may be computed from another's running value, so a loop can be thinned only if
    // every output has a dimension for it.
    auto isInEveryOutput = [&](AffineExpr loop) {
      return isa<AffineDimExpr>(loop) && llvm::all_of(op->getResults(), [&](OpResult result) {
               return llvm::is_contained(op.getIndexingMapMatchingResult(result).getResults(),
                                         loop);
             });
    };
    for (OpResult result : op->getResults()) {
      const std::optional<Box> &box = boxes[result];
      if (!box)
        continue;
      Box wanted(op.getNumLoops());
      for (auto [loop, indices] :
           llvm::zip(op.getIndexingMapMatchingResult(result).getResults(), *box))
        if (isInEveryOutput(loop))
          wanted[cast<AffineDimExpr>(loop).getPosition()] = indices;
      grow(loops, wanted);
    }
    forward(op->getResults(), op.getDpsInits());
    if (!loops)
      return;

    SmallVector<Size> extents(op.getNumLoops());
    for (OpOperand &operand : op->getOpOperands())
      for (auto [dim, loop] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
        if (auto plain = dyn_cast<AffineDimExpr>(loop))
          extents[plain.getPosition()] = sizeOf(operand.get(), static_cast<int64_t>(dim));
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isa<TensorType>(operand.get().getType()) || !op.payloadUsesValueFromOperand(&operand))
        continue;
      Box box;
      for (AffineExpr expression : op.getMatchingIndexingMap(&operand).getResults()) {
        auto plain = dyn_cast<AffineDimExpr>(expression);
        box.push_back(plain ? (*loops)[plain.getPosition()] : image(expression, *loops, extents));
      }
      need(operand.get(), box);
    }
    op.walk([&](tensor::ExtractOp extract) { needAll(extract.getTensor()); });
  }

  Box sourceBox(tensor::ExtractSliceOp op, const Box &box) const {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Box source;
    const Indices *kept = box.data();
    for (unsigned dim = 0; dim < dropped.size(); ++dim) {
      Size offset = valueOf(op.getMixedOffsets()[dim]), stride = valueOf(op.getMixedStrides()[dim]);
      Indices indices = dropped[dim] ? std::vector<int64_t>{0}
                                     : listed(*kept++, valueOf(op.getMixedSizes()[dim]));
      source.push_back(combinations(indices, offset && stride ? Indices({*offset}) : Indices(),
                                    [&](int64_t i, int64_t first) { return first + i * *stride; }));
    }
    return source;
  }

  Box sourceBox(tensor::InsertSliceOp op, const Box &box) const {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Box source;
    for (unsigned dim = 0; dim < dropped.size(); ++dim)
      if (!dropped[dim])
        source.push_back(within(box[dim], valueOf(op.getMixedOffsets()[dim]),
                                valueOf(op.getMixedStrides()[dim]),
                                valueOf(op.getMixedSizes()[dim])));
    return source;
  }

  Box sourceBox(tensor::PadOp op, Box box) const {
    for (auto [dim, low] : llvm::enumerate(op.getMixedLowPad()))
      box[dim] =
          within(box[dim], valueOf(low), 1, sizeOf(op.getSource(), static_cast<int64_t>(dim)));
    return box;
  }

  Box sourceBox(tensor::ExpandShapeOp op, const Box &box) const {
    Box source;
    for (const ReassociationIndices &group : op.getReassociationIndices()) {
      bool isWhole = llvm::none_of(group, [&](int64_t dim) { return box[dim].has_value(); });
      Indices indices = isWhole ? Indices() : Indices({0});
      for (int64_t dim : group) {
        Size size = sizeOf(op, dim);
        indices = combinations(indices, size ? listed(box[dim], size) : Indices(),
                               [&](int64_t outer, int64_t inner) { return outer * *size + inner; });
      }
      source.push_back(indices);
    }
    return source;
  }

  Box sourceBox(tensor::CollapseShapeOp op, const Box &box) const {
    Box source(op.getSrcType().getRank());
    for (auto [group, indices] : llvm::zip(op.getReassociationIndices(), box)) {
      SmallVector<int64_t> sizes;
      for (int64_t dim : group)
        sizes.push_back(sizeOf(op.getSrc(), dim).value_or(0));
      if (indices && !llvm::is_contained(sizes, 0))
        llvm::copy(enclose(*indices, sizes), source.begin() + group.front());
    }
    return source;
  }

  void visit(tensor::ConcatOp op) {
    const std::optional<Box> &box = boxes[op];
    auto dim = static_cast<int64_t>(op.getDim());
    Size offset = 0;
    for (Value input : box ? op.getInputs() : ValueRange()) {
      Size size = sizeOf(input, dim);
      Box part = *box;
      part[dim] = within(part[dim], offset, 1, size);
      need(input, part);
      offset = offset && size ? *offset + *size : Size();
    }
  }

  void visit(Operation *op) {
    if (op->getParentOfType<linalg::GenericOp>())
      return;
    llvm::TypeSwitch<Operation *>(op)
        .Case<linalg::GenericOp, tensor::ConcatOp>([&](auto typed) { visit(typed); })
        .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::PadOp, tensor::ExpandShapeOp,
              tensor::CollapseShapeOp>([&](auto typed) {
          if (const std::optional<Box> &box = boxes[op->getResult(0)])
            need(op->getOperand(0), sourceBox(typed, *box));
          if (isa<tensor::InsertSliceOp>(op))
            forward(op->getResults(), op->getOperand(1));
        })
        .Case([&](tensor::CastOp cast) { forward(op->getResults(), cast.getSource()); })
        .Case([&](tensor::InsertOp insert) { forward(op->getResults(), insert.getDest()); })
        .Case([&](scf::IfOp) {
          for (Region &region : op->getRegions())
            if (!region.empty())
              forward(op->getResults(), region.front().back().getOperands());
        })
        .Case([&](scf::ForOp loop) {
          for (ValueRange from :
               {ValueRange(loop.getResults()), ValueRange(loop.getRegionIterArgs())})
            for (ValueRange to : {ValueRange(loop.getInitArgs()), loop.getYieldedValues()})
              forward(from, to);
        })
        .Case([&](scf::WhileOp loop) {
          forward(loop.getResults(), loop.getConditionOp().getArgs());
          forward(loop.getAfterArguments(), loop.getConditionOp().getArgs());
          forward(loop.getBeforeArguments(), loop.getInits());
          forward(loop.getBeforeArguments(), loop.getYieldOp().getOperands());
        })
        .Case([&](ir::GlobalLoadOp load) {
          if (const std::optional<Box> &box = boxes[load])
            grow(demand.slots[slotOf(op)], *box);
        })
        .Case([&](ir::GlobalStoreOp store) {
          if (const std::optional<Box> &box = demand.slots[slotOf(op)])
            need(store.getValue(), *box);
        })
        .Case([](tensor::DimOp) {})
        .Default([&](Operation *) {
          if (!op->hasTrait<OpTrait::IsTerminator>() ||
              !isa<scf::IfOp, scf::ForOp, scf::WhileOp>(op->getParentOp()))
            for (Value operand : op->getOperands())
              needAll(operand);
        });
  }

  struct ValueOrder {
    bool operator()(Value a, Value b) const { return a.getImpl() < b.getImpl(); }
  };

  const Model &model;
  const Observations &observations;
  Demand demand;
  /// Entries must stay put while others are added.
  std::map<Value, std::optional<Box>, ValueOrder> boxes;
  bool changed = false;
  int round = 0;
};

void forEachPosition(ArrayRef<Indices> box, ArrayRef<int64_t> sizes, int64_t outer,
                     function_ref<void(int64_t)> visit) {
  if (box.empty())
    return visit(outer);
  int64_t count = box[0] ? std::ssize(*box[0]) : sizes[0];
  for (int64_t i = 0; i < count; ++i) {
    int64_t index = box[0] ? (*box[0])[i] : i;
    if (index >= 0 && index < sizes[0])
      forEachPosition(box.drop_front(), sizes.drop_front(), outer * sizes[0] + index, visit);
  }
}

} // namespace

Demand findDemand(const Model &model, const Observations &observations,
                  const std::vector<std::optional<Box>> &results) {
  return Analysis(model, observations).run(results);
}

void forEachPosition(const Box &box, ArrayRef<int64_t> sizes, function_ref<void(int64_t)> visit) {
  forEachPosition(box, sizes, 0, visit);
}

Box enclose(ArrayRef<int64_t> positions, ArrayRef<int64_t> sizes) {
  Box box(sizes.size());
  int64_t stride = 1;
  for (auto [indices, size] : llvm::reverse(llvm::zip(box, sizes))) {
    DenseSet<int64_t> present;
    std::vector<int64_t> found;
    for (int64_t position : positions) {
      if (int64_t index = position / stride % size; index >= 0 && present.insert(index).second)
        found.push_back(index);
      if (std::ssize(found) == size)
        break;
    }
    if (std::ssize(found) < size)
      indices = sorted(std::move(found));
    stride *= size;
  }
  return box;
}

} // namespace tw::verify
