#include "compiler/input/linalg_ext/Comparator.h"

using namespace mlir;

namespace tw::input::linalg_ext {
namespace {

/// Bounds the recursion. A longer comparator still sorts, by the general method.
constexpr size_t mostOps = 512;

class Matcher {
public:
  explicit Matcher(Block &comparator) : comparator(comparator) {}

  SmallVector<Key> keys(Value precedes) {
    auto either = precedes.getDefiningOp<arith::OrIOp>();
    if (!either) {
      std::optional<Key> only = key(precedes);
      return only ? SmallVector<Key>{*only} : SmallVector<Key>{};
    }
    for (unsigned side : {0, 1}) {
      std::optional<Key> first = key(either->getOperand(side));
      auto both = either->getOperand(1 - side).getDefiningOp<arith::AndIOp>();
      for (unsigned tie : {0, 1}) {
        if (!first || !first->isStrict || !both || !isTie(both->getOperand(tie), *first))
          continue;
        SmallVector<Key> rest = keys(both->getOperand(1 - tie));
        if (!rest.empty())
          rest.insert(rest.begin(), *first);
        return rest;
      }
    }
    return {};
  }

private:
  /// The last letters of a comparison's predicate, as `lt`. Empty for any other op.
  static StringRef relationOf(Operation *op) {
    if (auto integers = dyn_cast_if_present<arith::CmpIOp>(op))
      return stringifyEnum(integers.getPredicate()).take_back(2);
    auto floats = dyn_cast_if_present<arith::CmpFOp>(op);
    return floats ? stringifyEnum(floats.getPredicate()).take_back(2) : "";
  }

  std::optional<Key> key(Value comparison) {
    Operation *op = comparison.getDefiningOp();
    StringRef relation = relationOf(op);
    if (!llvm::is_contained<StringRef>({"lt", "le", "gt", "ge"}, relation))
      return std::nullopt;
    auto integers = dyn_cast<arith::CmpIOp>(op);
    for (unsigned a : {0, 1})
      if (matches(op->getOperand(a), op->getOperand(1 - a), 1))
        return Key{.value = op->getOperand(a),
                   .descending = relation.starts_with("g") == (a == 0),
                   .isUnsigned =
                       integers && stringifyEnum(integers.getPredicate()).starts_with("u"),
                   .isStrict = relation.ends_with("t")};
    return std::nullopt;
  }

  bool isTie(Value comparison, const Key &key) {
    Operation *op = comparison.getDefiningOp();
    return relationOf(op) == "eq" && llvm::any_of(llvm::seq(2), [&](int a) {
             return matches(key.value, op->getOperand(a), 0) &&
                    matches(key.value, op->getOperand(1 - a), 1);
           });
  }

  /// Whether `x` is a function of the a's, and `y` the same one of the a's (side 0) or the b's.
  bool matches(Value x, Value y, unsigned side) {
    if (x.getParentBlock() != &comparator || y.getParentBlock() != &comparator)
      return x == y;
    Operation *p = x.getDefiningOp(), *q = y.getDefiningOp();
    if (!p || !q) {
      auto a = dyn_cast<BlockArgument>(x), b = dyn_cast<BlockArgument>(y);
      return a && b && a.getArgNumber() % 2 == 0 && b.getArgNumber() == a.getArgNumber() + side;
    }
    if (auto found = known.find({x, y, side}); found != known.end())
      return found->second;
    bool same = p->getName() == q->getName() && p->getNumRegions() == 0 &&
                x.getType() == y.getType() && p->getAttrDictionary() == q->getAttrDictionary() &&
                cast<OpResult>(x).getResultNumber() == cast<OpResult>(y).getResultNumber() &&
                llvm::all_of_zip(p->getOperands(), q->getOperands(),
                                 [&](Value a, Value b) { return matches(a, b, side); });
    return known[{x, y, side}] = same;
  }

  Block &comparator;
  DenseMap<std::tuple<Value, Value, unsigned>, bool> known;
};

} // namespace

SmallVector<Key> keysOf(Block &comparator) {
  if (comparator.getOperations().size() > mostOps)
    return {};
  SmallVector<Key> keys = Matcher(comparator).keys(yieldedBy(comparator));
  auto isScalar = [](const Key &key) { return key.value.getType().isIntOrIndexOrFloat(); };
  return llvm::all_of(keys, isScalar) ? keys : SmallVector<Key>{};
}

Value computeKey(Call &c, const Key &key, const Values &operands, bool nanLoses) {
  Type own = key.value.getType(), type = own;
  bool isFloat = isa<FloatType>(own);
  if (!isFloat && !own.isInteger(8) && !own.isInteger(16) && !own.isInteger(32))
    type = c.b.getI64Type();
  int64_t rank = rankOf(operands[0]);
  Subscripts all = c.loops(0, rank);
  auto reads = llvm::map_to_vector(operands, [&](Value x) { return Access{x, all}; });
  return c.generic(rank, reads, {c.empty(c.shapeOf(operands[0]), type), all}, [&](const Nums &v) {
    Nums twice;
    for (const Num &element : ArrayRef(v).drop_back())
      twice.append(2, element);
    Num value = c.apply(twice, key.value);
    if (isFloat) {
      value = value.to(computeType(own));
      double last = key.descending ? -INFINITY : INFINITY;
      return nanLoses ? select(isNan(value), last, value) : value;
    }
    // As a signed number, true is -1.
    if (own.isInteger(1))
      return key.isUnsigned ? value.to(type) : -value.to(type);
    // Extending the sign keeps the unsigned order too, and turning the top bit over makes it
    // signed.
    return key.isUnsigned ? value.to(type) ^ lowest(type) : value.to(type);
  });
}

} // namespace tw::input::linalg_ext
