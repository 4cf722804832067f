#include "compiler/input/build/Indexing.h"

#include "compiler/input/build/Accumulate.h"
#include "compiler/input/build/SortAndScan.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {

void assertIndices(Tensors &t, Value indices, const Num &size, NegativeIndices negatives,
                   const Shape &accessed, const Twine &what) {
  Type i64 = t.b.getI64Type();
  Num isEmpty = equal(productOf(accessed), 0);
  if (isEmpty.is(1))
    return;
  // After this an index of 0 is in range, so 0 can stand for all that are.
  if (Num hasElements = size > 0; !hasElements.is(1))
    t.require(hasElements | isEmpty, "elements in " + what + ", whose size is 0");
  Num least = negatives == NegativeIndices::Fail ? 0 : -size;
  Value offenders = t.map(indices, i64, [&](const Nums &v) {
    Num index = v[0].to(i64);
    return select(((index >= least) & (index < size)) | isEmpty, 0, index);
  });
  ir::AssertZeroOp::create(
      t.b, offenders,
      ("{op} got index {}, which is out of range for " + what + " of size {}").str(),
      size.as(i64, t.b));
}

Value take(Tensors &t, Value x, int64_t axis, Value indices) {
  int64_t after = rankOf(x) - axis - 1;
  Shape shape = t.shapeOf(x), own = t.shapeOf(indices);
  t.requireReadable(x, axis, own);
  shape.insert(shape.erase(shape.begin() + axis), own.begin(), own.end());
  Value aligned = t.unsqueeze(indices, rankOf(indices), after);
  return t.map(aligned, shape, elementOf(x), [&](const Nums &index) {
    Nums at = t.position(int64_t(shape.size()));
    at.insert(at.erase(at.begin() + axis, at.end() - after), index[0]);
    return t.read(x, at);
  });
}

Value takeAlong(Tensors &t, Value x, int64_t axis, Value indices) {
  if (axis < 0 || axis >= rankOf(indices))
    reject("needs indices of the tensor's rank");
  return t.map(indices, elementOf(x), [&](const Nums &index) {
    Nums at = t.position(rankOf(indices));
    at[axis] = index[0];
    return t.read(x, at).to(computeType(elementOf(x)));
  });
}

Values placesOfNonzero(Tensors &t, Value x) {
  Type i64 = t.b.getI64Type();
  Value taken = t.map(t.flatten(x), i64, [](const Nums &v) { return differs(v[0], 0); });
  Num count =
      t.read(t.reduce(taken, 0, i64, 0, operator+, [](const Nums &v) { return v[0]; }), Num(0));
  Value flat = search(t, scan(t, taken, 0, 0, operator+),
                      t.generate({count}, i64, [](const Nums &at) { return at[0]; }), true);
  Shape shape = t.shapeOf(x);
  Values places;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Num inner = max(productOf(ArrayRef(shape).drop_front(axis + 1)), 1), size = max(shape[axis], 1);
    places.push_back(t.map(flat, i64, [&](const Nums &v) { return v[0] / inner % size; }));
  }
  return places;
}

Value scatter(Tensors &t, Value x, ArrayRef<int64_t> axes, Value coordinates, Value values,
              const Merge &merge) {
  if (merge.combine)
    return accumulate(t, x, axes, coordinates, values, merge);
  SmallVector<int64_t> shape(typeOf(coordinates).getShape().drop_back());
  for (auto [axis, size] : llvm::enumerate(typeOf(x).getShape()))
    if (!llvm::is_contained(axes, axis))
      shape.push_back(size);
  values = t.cast(values, typeOf(x).clone(shape));
  return tensor::ScatterOp::create(t.b, x.getType(), values, x, coordinates, axes, true);
}

} // namespace tw::input
