#include "verify/reference/DecomposeOrder.h"

#include "compiler/ir/Tw.h"
#include "verify/reference/Model.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

#include <numeric>

using namespace mlir;

namespace tw::verify {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

using Builder = ImplicitLocOpBuilder;
using Values = SmallVector<Value>;

/// A loop from 0 to `end`, whose `body` takes the counter and what it carries.
Values repeat(Builder &builder, Value end, ValueRange initial,
              function_ref<Values(Value, ValueRange)> body) {
  auto loop = scf::ForOp::create(builder, indexConstant(builder, 0), end, indexConstant(builder, 1),
                                 initial, [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard outside(builder);
  builder.setInsertionPointToEnd(loop.getBody());
  scf::YieldOp::create(builder, body(loop.getInductionVar(), loop.getRegionIterArgs()));
  return loop.getResults();
}

/// The indices of the element at a position of the current row.
using Locate = function_ref<Values(Value)>;

/// Replaces `op` by tensors of `sizes`, which `fillRow` updates for each row along `axis`.
void replaceRowByRow(Builder &builder, Operation *op, const Values &sizes, size_t axis,
                     function_ref<Values(Locate, ValueRange)> fillRow) {
  Values indices(sizes.size()), results;
  auto locate = [&](Value position) {
    indices[axis] = position;
    return indices;
  };
  auto nest = [&](auto &self, size_t dim, ValueRange tensors) -> Values {
    if (dim == sizes.size())
      return fillRow(locate, tensors);
    if (dim == axis)
      return self(self, dim + 1, tensors);
    return repeat(builder, sizes[dim], tensors, [&](Value index, ValueRange carried) {
      indices[dim] = index;
      return self(self, dim + 1, carried);
    });
  };
  for (Type type : op->getResultTypes()) {
    Values dynamic;
    for (auto [size, stated] : llvm::zip_equal(sizes, cast<ShapedType>(type).getShape()))
      if (ShapedType::isDynamic(stated))
        dynamic.push_back(size);
    results.push_back(tensor::EmptyOp::create(builder, type, dynamic));
  }
  replace(op, nest(nest, 0, results));
}

Values sizesOf(Builder &builder, Value tensor) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                         tensor::getMixedSizes(builder, builder.getLoc(), tensor));
}

/// A null `count` means the whole row.
void decomposeSort(Operation *op, size_t axis, Value count, bool descending) {
  Builder builder(op->getLoc(), op);
  Value input = op->getOperand(0);
  Type element = getElementTypeOrSelf(input), i64 = builder.getI64Type();
  Values sizes = sizesOf(builder, input);
  Value length = sizes[axis];
  sizes[axis] = count ? count : length;
  replaceRowByRow(builder, op, sizes, axis, [&](Locate locate, ValueRange results) {
    repeat(builder, length, {}, [&](Value position, ValueRange) {
      Value number = tensor::ExtractOp::create(builder, input, locate(position));
      if (isa<FloatType>(element))
        callHost(builder, "addReal", number);
      else
        callHost(builder, "addInteger",
                 convertScalarToDtype(builder, op->getLoc(), number, i64, element.isInteger(1)));
      return Values();
    });
    callHost(builder, "sort", indexConstant(builder, descending));
    return repeat(builder, sizes[axis], results, [&](Value position, ValueRange carried) -> Values {
      Value place = callHost(builder, "placeAt", position, builder.getIndexType());
      Value value = tensor::ExtractOp::create(builder, input, locate(place));
      Value index = arith::IndexCastOp::create(builder, i64, place);
      return {tensor::InsertOp::create(builder, value, carried[0], locate(position)),
              tensor::InsertOp::create(builder, index, carried[1], locate(position))};
    });
  });
}

void decomposeScan(ir::ScanOp op) {
  Builder builder(op.getLoc(), op);
  size_t axis = op.getDimension(), members = op.getInputs().size();
  Values sizes = sizesOf(builder, op.getInputs()[0]);
  Block &combiner = op.getCombiner().front();
  replaceRowByRow(builder, op, sizes, axis, [&](Locate locate, ValueRange results) {
    // The loop carries the totals, and then the results.
    Values state(op.getIdentities());
    llvm::append_range(state, results);
    state = repeat(builder, sizes[axis], state, [&](Value position, ValueRange carried) {
      IRMapping mapping;
      for (auto [i, input] : llvm::enumerate(op.getInputs())) {
        mapping.map(combiner.getArgument(i), carried[i]);
        mapping.map(combiner.getArgument(members + i),
                    tensor::ExtractOp::create(builder, input, locate(position)));
      }
      for (Operation &step : combiner.without_terminator())
        builder.clone(step, mapping);
      Values next(carried);
      for (auto [i, total] : llvm::enumerate(combiner.back().getOperands())) {
        next[i] = mapping.lookupOrDefault(total);
        next[members + i] =
            tensor::InsertOp::create(builder, next[i], carried[members + i], locate(position));
      }
      return next;
    });
    return Values(ArrayRef(state).drop_front(members));
  });
}

} // namespace

void decomposeOrder(Operation *op) {
  if (auto sort = dyn_cast<ir::SortOp>(op))
    decomposeSort(op, sort.getDimension(), nullptr, sort.getDescending());
  else if (auto top = dyn_cast<ir::TopKOp>(op))
    decomposeSort(op, top.getDimension(), top.getK(), !top.getSmallest());
  else if (auto scan = dyn_cast<ir::ScanOp>(op))
    decomposeScan(scan);
}

void RowSorter::sort(bool descending) {
  auto isLess = [](long double a, long double b) { return std::isnan(b) ? !std::isnan(a) : a < b; };
  places.resize(row.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, [&](int64_t a, int64_t b) {
    if (isLess(row[a], row[b]))
      return !descending;
    return isLess(row[b], row[a]) ? descending : a < b;
  });
  row.clear();
}

} // namespace tw::verify
