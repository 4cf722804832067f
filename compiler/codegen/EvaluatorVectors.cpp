// Moving and combining the lanes of vectors. A vector of one lane is a scalar.
#include "compiler/codegen/Evaluator.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {

int64_t widthOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type vectorOf(Type element, int64_t width) {
  return width == 1 ? element : VectorType::get(width, element);
}

Value Evaluator::broadcast(Value value, int64_t width) {
  if (widthOf(value) == width)
    return value;
  return b.createOrFold<vector::BroadcastOp>(vectorOf(value.getType(), width), value);
}

Value Evaluator::slice(Value vector, int64_t first, int64_t count) {
  if (count == widthOf(vector))
    return vector;
  if (count == 1)
    return b.createOrFold<vector::ExtractOp>(vector, first);
  return vector::ShuffleOp::create(b, vector, vector,
                                   llvm::to_vector(llvm::seq(first, first + count)));
}

Value Evaluator::concatenate(ValueRange parts) {
  if (parts.size() == 1)
    return parts[0];
  if (llvm::all_of(parts, [](Value part) { return widthOf(part) == 1; })) {
    Value result = broadcast(parts[0], parts.size());
    for (auto [i, part] : llvm::drop_begin(llvm::enumerate(parts)))
      result = vector::InsertOp::create(b, part, result, i);
    return result;
  }
  size_t half = llvm::bit_ceil(parts.size()) / 2;
  Value sides[] = {concatenate(parts.take_front(half)), concatenate(parts.drop_front(half))};
  int64_t widths[] = {widthOf(sides[0]), widthOf(sides[1])},
          common = std::max(widths[0], widths[1]);
  // LLVM shuffles only vectors of one width.
  SmallVector<int64_t> mask;
  for (int side : {0, 1}) {
    auto own = llvm::to_vector(llvm::seq(widths[side]));
    for (int64_t lane : own)
      mask.push_back(side * common + lane);
    own.resize(common, 0);
    if (widths[side] == 1)
      sides[side] = broadcast(sides[side], common);
    else if (widths[side] < common)
      sides[side] = vector::ShuffleOp::create(b, sides[side], sides[side], own);
  }
  return vector::ShuffleOp::create(b, sides[0], sides[1], mask);
}

Value Evaluator::resize(Value value, Type element) {
  Type from = getElementTypeOrSelf(value), to = vectorOf(element, widthOf(value));
  if (from == element)
    return value;
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return b.createOrFold<arith::ExtSIOp>(to, value);
  return b.createOrFold<arith::TruncIOp>(to, value);
}

Value Evaluator::combineLanes(Combiner combiner, Value vector) {
  int64_t width = widthOf(vector), half = width / 2;
  if (width == 1)
    return vector;
  Value result =
      combineLanes(combiner, combine(combiner, slice(vector, 0, half), slice(vector, half, half)));
  return width % 2 ? combine(combiner, result, slice(vector, width - 1, 1)) : result;
}

} // namespace tw::codegen
