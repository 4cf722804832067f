// Numbers, sizes, lists and assertions: the part of an export that runs on the host.
#include "compiler/input/torch/Rules.h"
#include "compiler/ir/Tw.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

Results constant(Call &c) {
  auto value = c.op->getAttrOfType<TypedAttr>("value");
  if (!isa_and_present<IntegerAttr, FloatAttr>(value) || !value.getType().isSignlessIntOrFloat())
    reject("needs a number");
  return arith::ConstantOp::create(c.b, value).getResult();
}

/// Booleans count as integers.
Num number(Call &c, unsigned i) {
  Num given = c.scalar(i);
  return given.isFloat() ? given : given.to(c.b.getI64Type());
}

template <Combine combine>
Results binary(Call &c) {
  return c.result(combine(number(c, 0), number(c, 1)));
}

Results item(Call &c) {
  Value x = c.reshape(c.tensor(0), {});
  return c.result(c.read(x, {}));
}

Results listElement(Call &c) {
  ValueRange list = c.list(0);
  auto length = int64_t(list.size());
  int64_t position = c.integer(1);
  if (position < -length || position >= length)
    reject("asks for element " + Twine(position) + " of " + Twine(length));
  return list[position < 0 ? position + length : position];
}

Results check(Call &c) {
  auto message = c.op->getAttrOfType<StringAttr>("message");
  Num holds = c.scalar(0);
  if (!holds.isLiteral() || holds.is(0))
    cf::AssertOp::create(c.b, holds.as(c.b.getI1Type(), c.b), message ? message : c.text(1));
  return {};
}

/// The device checks this one, so the host does not wait for it.
Results checkTensor(Call &c) {
  Value fails = c.map(c.reshape(c.tensor(0), {}), c.b.getI1Type(),
                      [](const Nums &v) { return equal(v[0], 0); });
  StringRef message = c.text(1);
  ir::AssertZeroOp::create(c.b, fails, message.empty() ? "assertion failed" : message, Value());
  return {};
}

Results checkRange(Call &c) {
  Num size = c.scalar(0);
  c.require((size >= c.scalar(1, INT64_MIN)) & (size <= c.scalar(2, INT64_MAX)),
            "a number within the stated range");
  return {};
}

// clang-format off
constexpr Rule rules[] = {
    {"constant.int constant.float constant.bool constant.number", constant},
    {"torch_c.to_i64 torch_c.from_i64 torch_c.to_f64 torch_c.from_f64 torch_c.to_i1 "
     "torch_c.from_i1 Int.Scalar Int.float Int.bool Float.Scalar Bool.int Bool.float",
     [](Call &c) -> Results { return c.result(c.scalar(0)); }},
    {"item _local_scalar_dense Int.Tensor Float.Tensor Bool.Tensor", item},
    {"derefine", [](Call &c) -> Results { return c.operand(0); }},

    {"size.int sym_size.int", [](Call &c) -> Results {
       return c.result(c.size(c.tensor(0), c.axis(1, rankOf(c.tensor(0))))); }},
    {"numel sym_numel",
     [](Call &c) -> Results { return c.result(productOf(c.shapeOf(c.tensor(0)))); }},

    {"add.int add.float add.float_int add", binary<operator+>},
    {"sub.int sub.float sub", binary<operator- >},
    {"mul.int mul.float mul.int_float mul.float_int mul", binary<operator*>},
    {"floordiv.int", binary<operator/>},
    {"remainder.int", binary<operator% >},
    {"prim.max.int", binary<max>},
    {"prim.min.int", binary<min>},
    {"div.int div.float div", [](Call &c) -> Results {
       return c.result(number(c, 0).to(c.b.getF64Type()) / number(c, 1)); }},
    {"pow.int_float", [](Call &c) -> Results {
       return c.result(power(number(c, 0).to(c.b.getF64Type()), number(c, 1))); }},
    {"sqrt.int", [](Call &c) -> Results {
       return c.result(power(number(c, 0).to(c.b.getF64Type()), 0.5)); }},
    {"neg.int neg.float", [](Call &c) -> Results { return c.result(-number(c, 0)); }},
    {"eq.int ne.int lt.int le.int gt.int ge.int eq.float ne.float lt.float le.float gt.float "
     "ge.float",
     [](Call &c) -> Results { return c.result(compare(c.stem(), number(c, 0), number(c, 1))); }},
    {"__and__.bool", binary<operator&>},
    {"__or__.bool", binary<operator|>},
    {"__not__", [](Call &c) -> Results { return c.result(equal(number(c, 0), 0)); }},

    {"prim.ListUnpack", [](Call &c) -> Results { return Values(c.list(0)); }},
    {"__getitem__.t", listElement},

    {"runtime.assert _assert_scalar", check},
    {"_assert_async _assert_async.msg", checkTensor},
    {"sym_constrain_range sym_constrain_range_for_size", checkRange},
    // The types say all that this could check.
    {"_assert_tensor_metadata", [](Call &) { return Results(); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> scalarRules() { return rules; }

} // namespace tw::input::torch
