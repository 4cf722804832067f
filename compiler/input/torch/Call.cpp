#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Operation *definedBy(Value value, StringRef name) {
  Operation *op = value.getDefiningOp();
  return op && op->getName().getStringRef() == name ? op : nullptr;
}

} // namespace

StringRef Call::stem() const {
  return op->getName().stripDialect().split('.').second.split('.').first;
}

void Call::wrongKind(unsigned i, StringRef kind) {
  reject("needs " + kind + " as operand " + Twine(i));
}

bool Call::has(unsigned i) const {
  return i < op->getNumOperands() && !isa<NoneType>(op->getOperand(i).getType());
}

bool Call::isTensor(unsigned i) const {
  return has(i) && isa<RankedTensorType>(operand(i).getType());
}

bool Call::isList(unsigned i) const { return has(i) && definedBy(operand(i), listOpName); }

Value Call::operand(unsigned i) const {
  if (i >= op->getNumOperands())
    reject("needs at least " + Twine(i + 1) + " operands");
  return op->getOperand(i);
}

Value Call::asTensor(Value value, unsigned i) {
  if (!isa<RankedTensorType>(value.getType()) || !elementOf(value).isIntOrFloat())
    wrongKind(i, "a tensor");
  // Sizes that a rule has worked out stay known, though the export's type may hide them.
  auto cast = value.getDefiningOp<tensor::CastOp>();
  return cast && tensor::canFoldIntoConsumerOp(cast) ? cast.getSource() : value;
}

Num Call::asScalar(Value value, unsigned i) {
  if (!value.getType().isSignlessIntOrFloat())
    wrongKind(i, "a number");
  return {b, value};
}

int64_t Call::integer(unsigned i) {
  std::optional<int64_t> known = scalar(i).integer();
  if (!known)
    wrongKind(i, "a constant integer");
  return *known;
}

StringRef Call::text(unsigned i) const {
  if (!has(i))
    return "";
  Operation *constant = definedBy(operand(i), "torch.constant.str");
  auto value = constant ? constant->getAttrOfType<StringAttr>("value") : nullptr;
  if (!value)
    wrongKind(i, "a constant string");
  return value;
}

int64_t Call::wrapAxis(int64_t axis, int64_t rank) {
  // PyTorch lets a tensor of rank 0 be addressed as if it had one dimension.
  int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count)
    reject("asks for dimension " + Twine(axis) + " of " + Twine(rank));
  return axis < 0 ? axis + count : axis;
}

Axes Call::axes(unsigned i, int64_t rank) {
  Axes given = has(i) ? integers(i) : Axes();
  for (int64_t &axis : given)
    axis = wrapAxis(axis, rank);
  return given.empty() || rank == 0 ? axesBetween(0, rank) : given;
}

SmallVector<int64_t> Call::integers(unsigned i) {
  if (!isList(i))
    return {integer(i)};
  return llvm::map_to_vector(scalars(i), [&](const Num &number) {
    if (!number.integer())
      wrongKind(i, "a list of constant integers");
    return *number.integer();
  });
}

SmallVector<int64_t> Call::integers(unsigned i, int64_t count, int64_t least) {
  SmallVector<int64_t> given = has(i) ? integers(i) : SmallVector<int64_t>{least};
  if (given.size() <= 1)
    given.assign(count, given.empty() ? least : given[0]);
  if (int64_t(given.size()) != count ||
      llvm::any_of(given, [&](int64_t n) { return n < least || n > INT32_MAX; }))
    wrongKind(i, (Twine(count) + " integers from " + Twine(least) + " to 2^31").str());
  return given;
}

ValueRange Call::list(unsigned i) const {
  if (!isList(i))
    wrongKind(i, "a list that is built in this function");
  return operand(i).getDefiningOp()->getOperands();
}

Nums Call::scalars(unsigned i) {
  return llvm::map_to_vector<4>(list(i), [&](Value value) { return asScalar(value, i); });
}

Values Call::tensors(unsigned i, bool mayHoldNone) const {
  return llvm::map_to_vector<4>(list(i), [&](Value value) {
    return mayHoldNone && isa<NoneType>(value.getType()) ? Value() : asTensor(value, i);
  });
}

Value Call::convert(Value x, Type element) {
  if (!isa<FloatType>(elementOf(x)) || !element.isInteger() || element.isInteger(1))
    return castElements(x, element);
  bool isWide = element.isInteger(64) || element.isUnsignedInteger();
  Type whole = b.getIntegerType(isWide ? 64 : 32);
  return mapStored(x, element, [&](const Num &stored) {
    Num real = stored.to(computeType(stored.type())), limit = -*lowest(whole).real();
    if (element.isUnsignedInteger(64))
      return select(real >= limit, (real - limit).to(whole) + INT64_MIN, real.to(whole));
    return select(abs(real) < limit, real, -limit).to(whole);
  });
}

Type Call::element(unsigned result) const {
  if (result >= op->getNumResults())
    reject("has too few results");
  Type type = getElementTypeOrSelf(op->getResult(result));
  if (!type.isIntOrFloat())
    reject("must give a tensor or a number");
  return type;
}

// Floats come before integers and those before booleans; then tensors with dimensions before those
// without and before numbers; then the wider.
Type Call::promoted(unsigned first, unsigned second) {
  auto elementAt = [&](unsigned i) -> Type {
    if (isTensor(i))
      return elementOf(tensor(i));
    return scalar(i).isFloat() ? b.getF32Type() : operand(i).getType();
  };
  auto precedenceAt = [&](unsigned i) {
    Type type = elementAt(i);
    bool hasDimensions = isTensor(i) && rankOf(tensor(i)) > 0;
    return std::tuple(isa<FloatType>(type), !type.isInteger(1), hasDimensions, isTensor(i),
                      type.getIntOrFloatBitWidth());
  };
  Type one = elementAt(first), other = elementAt(second);
  if (precedenceAt(first) == precedenceAt(second) && one != other)
    return isa<FloatType>(one) ? Type(b.getF32Type()) : b.getI64Type();
  return precedenceAt(first) < precedenceAt(second) ? other : one;
}

bool Call::isUsed(unsigned result) const {
  return result < op->getNumResults() && !op->getResult(result).use_empty();
}

int64_t Call::spatialRank() const {
  int64_t count = stem()[stem().find_first_of("123")] - '0';
  if (rankOf(tensor(0)) <= count)
    reject("needs a tensor of rank above " + Twine(count));
  return count;
}

Value Call::result(const Num &number) {
  // A `!torch.number` is whatever it turns out to be.
  if (op->getNumResults() == 1 && isa<OpaqueType>(op->getResult(0).getType()))
    return number.as(number.isFloat() ? Type(b.getF64Type()) : b.getI64Type(), b);
  return number.as(element(), b);
}

Value Call::result(ValueRange list) {
  return b
      .OpBuilder::create(b.getLoc(), b.getStringAttr(listOpName), list,
                         OpaqueType::get(b.getStringAttr("torch"), "list"))
      ->getResult(0);
}

} // namespace tw::input::torch
