// Ops that make a tensor from nothing: constants, fills, ranges and random numbers.
#include "compiler/input/build/Random.h"
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// Each half is counted from its own end, so that both ends are exact.
Results evenlySpaced(Call &c) {
  bool isWhole = !isa<FloatType>(c.element());
  Type type = isWhole ? c.b.getF64Type() : computeType(c.element());
  auto endAt = [&](unsigned i) {
    return c.scalar(i).to(isWhole ? c.b.getI64Type() : type).to(type);
  };
  Num start = endAt(0), end = endAt(1), count = c.scalar(2);
  Num step = (end - start) / max(count - 1, 1).to(type);
  return c.generate({count}, c.element(), [&](const Nums &at) {
    return select(at[0] < max(count / 2, 1), start + at[0].to(type) * step,
                  end - (count - 1 - at[0]).to(type) * step);
  });
}

Value identity(Call &c, const Num &rows, const Num &columns) {
  return c.generate({rows, columns}, c.element(),
                    [](const Nums &at) { return equal(at[0], at[1]); });
}

Value counting(Call &c, const Num &start, const Num &step, const Num &count) {
  bool isWhole = !isa<FloatType>(c.element()) || (!start.isFloat() && !step.isFloat());
  Type type = isWhole ? Type(c.b.getI64Type()) : c.b.getF64Type();
  return c.generate({count}, c.element(), [&](const Nums &at) {
    Num scaled = at[0].to(type) * step.to(type);
    return start.is(0) ? scaled : start.to(type) + scaled;
  });
}

Value arange(Call &c, const Num &start, const Num &end, const Num &step) {
  if (step.is(0))
    reject("needs a step that is not zero");
  Num span = end - start;
  if (!span.isFloat() && !step.isFloat()) {
    Num count = step.real() > 0 ? ceilDiv(span, step) : -(-span / step);
    return counting(c, start, step, start.is(0) && step.is(1) ? count : max(count, 0));
  }
  Num steps = span.to(c.b.getF64Type()) / step;
  Num count = steps.isLiteral() ? Num(std::ceil(*steps.real())) : math("ceil", steps);
  return counting(c, start, step, max(count.to(c.b.getI64Type()), 0));
}

/// `ones` and its kin give 1, and `zeros` and `empty` and theirs give 0.
Value filled(Call &c, const Shape &shape) {
  return c.full(shape, c.element(), c.stem().contains("ones"));
}

Results literal(Call &c) {
  auto value = c.op->getAttrOfType<DenseElementsAttr>("value");
  Type element = value ? value.getElementType() : nullptr;
  if (!element || !element.isIntOrFloat() || !isa<RankedTensorType>(value.getType()))
    reject("needs a dense tensor of numbers");
  if (element.isSignedInteger())
    value = value.bitcast(c.b.getIntegerType(element.getIntOrFloatBitWidth()));
  if (!element.isUnsignedInteger())
    return arith::ConstantOp::create(c.b, value).getResult();
  Value bits = arith::ConstantOp::create(
      c.b, value.bitcast(c.b.getIntegerType(element.getIntOrFloatBitWidth())));
  return c.convert(bits, element);
}

/// The Python backend's random ops start with a seed, a stream and the sizes.
Draw drawOf(Call &c) { return {c.tensor(0), c.integer(1), c.scalars(2), c.element()}; }

// clang-format off
constexpr Rule rules[] = {
    {"vtensor.literal", literal},
    {"arange", [](Call &c) -> Results { return arange(c, 0, c.scalar(0), 1); }},
    {"arange.start", [](Call &c) -> Results { return arange(c, c.scalar(0), c.scalar(1), 1); }},
    {"arange.start_step",
     [](Call &c) -> Results { return arange(c, c.scalar(0), c.scalar(1), c.scalar(2, 1)); }},
    {"prims.iota",
     [](Call &c) -> Results { return counting(c, c.scalar(1), c.scalar(2), c.scalar(0)); }},
    {"linspace", evenlySpaced},
    {"eye", [](Call &c) -> Results { return identity(c, c.scalar(0), c.scalar(0)); }},
    {"eye.m", [](Call &c) -> Results { return identity(c, c.scalar(0), c.scalar(1)); }},
    {"zeros ones empty.memory_format empty_strided",
     [](Call &c) -> Results { return filled(c, c.scalars(0)); }},
    {"zeros_like ones_like empty_like",
     [](Call &c) -> Results { return filled(c, c.shapeOf(c.tensor(0))); }},
    {"new_zeros new_ones new_empty", [](Call &c) -> Results { return filled(c, c.scalars(1)); }},
    {"full", [](Call &c) -> Results { return c.full(c.scalars(0), c.element(), c.scalar(1)); }},
    {"new_full", [](Call &c) -> Results { return c.full(c.scalars(1), c.element(), c.scalar(2)); }},
    {"full_like fill.Scalar",
     [](Call &c) -> Results { return c.full(c.shapeOf(c.tensor(0)), c.element(), c.scalar(1)); }},
    {"scalar_tensor prim.NumToTensor.Scalar",
     [](Call &c) -> Results { return c.full({}, c.element(), c.scalar(0)); }},
    {"seeded_rand", [](Call &c) -> Results { return drawUniform(c, drawOf(c)); }},
    {"seeded_randn", [](Call &c) -> Results { return drawNormal(c, drawOf(c)); }},
    {"seeded_randint",
     [](Call &c) -> Results { return drawIntegers(c, drawOf(c), c.scalar(3), c.scalar(4)); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> creationRules() { return rules; }

} // namespace tw::input::torch
