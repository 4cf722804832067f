#include "compiler/gpu/reduce/RowArithmetic.h"

#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Whether this is a sum of exp(x - max x), which is at least 1.
bool isSoftmaxSum(Expr sum) {
  if (sum->kind != Node::Reduce || sum->combiner() != Combiner::Add ||
      !sum->operands[0]->is<math::ExpOp>())
    return false;
  Expr shifted = sum->operands[0]->operands[0];
  if (!shifted->is<arith::SubFOp>())
    return false;
  Expr maximum = shifted->operands[1];
  // Fusion leaves the reduction's initial value in.
  if (isMaximum(combinerOf(maximum)) && maximum->operands[0]->kind == Node::Constant &&
      cast<FloatAttr>(maximum->operands[0]->attribute).getValue().isNegInfinity())
    maximum = maximum->operands[1];
  return maximum->kind == Node::Reduce && isMaximum(maximum->combiner()) &&
         maximum->loops == sum->loops && maximum->operands[0] == shifted->operands[0];
}

/// The load of 4- or 8-bit integers that `expr` converts to floats, and whether they have a sign.
std::pair<Expr, bool> convertedLoad(const Node &expr) {
  if (!expr.is<arith::SIToFPOp, arith::UIToFPOp>())
    return {};
  auto [load, isUnsigned] = narrowed(expr.operands[0]);
  if (load->kind != Node::Load || !(load->type.isInteger(4) || load->type.isInteger(8)) ||
      (expr.is<arith::UIToFPOp>() && expr.operands[0]->is<arith::ExtSIOp>()))
    return {};
  return {load, expr.is<arith::SIToFPOp>() && !isUnsigned};
}

bool dequantizes(Expr value) {
  return llvm::any_of(postOrder(value), [](Expr e) { return convertedLoad(*e).first; });
}

/// A field that is masked in place and given the right exponent reads as a power of two plus its
/// value.
Expr floatsFromBits(Pool &pool, Expr load, bool isSigned, Expr unknownZero) {
  int64_t bits = storageBits(load->type), perWord = 32 / bits, perHalf = perWord / 2;
  Index offset = load->offset(), first = offset.substitute(laneLoop, 0),
        lane = Evaluator::lanes(load->width);
  if (!load->data().empty() || load->guard()->varies[laneLoop] || offset != first + lane ||
      first.alignment() % perWord != 0 || load->width % perWord != 0)
    return nullptr;
  Type word = pool.intType(32), real = Float32Type::get(pool.context);
  auto number = [&](const Index &index) { return pool.resize(pool.indexOf(index), word); };
  auto shifted = [&](const Index &value, const Index &by) {
    return pool.op<arith::ShLIOp>(word, {number(value), number(by)});
  };
  Expr words = pool.load(load->id, word, {product(load->shape).ceilDiv(perWord)},
                         {offset.floorDiv(perWord)}, load->guard());
  // The upper fields must come down into the fraction. One that landed on bit 0 would be taken by a
  // slower instruction.
  Index shift = lane.floorDiv(perHalf).mod(2) * (bits == 4 ? 12 : 16),
        place = lane.mod(perWord) * bits - shift;
  Expr halves = pool.op<arith::ShRUIOp>(word, {words, number(shift)});
  constexpr int64_t fractionBits = 23, bias = 127;
  Expr zero = pool.combine(Combiner::Or, shifted(bias + fractionBits - place, fractionBits),
                           shifted(isSigned ? 1 << (bits - 1) : 0, place));
  Expr field = pool.combine(Combiner::And, halves, shifted((1 << bits) - 1, place));
  Expr biased = pool.combine(Combiner::Xor, field, pool.combine(Combiner::Add, zero, unknownZero));
  return pool.op<arith::SubFOp>(
      real, {pool.op<arith::BitcastOp>(real, biased), pool.op<arith::BitcastOp>(real, zero)});
}

/// Whether its types keep it so far below f32's range that a sum of products of two such fits.
bool isModerate(Expr value) {
  constexpr int largestExponent = 32;
  if (auto constant = dyn_cast_if_present<FloatAttr>(value->attribute);
      constant && value->kind == Node::Constant)
    return std::abs(constant.getValueAsDouble()) < std::ldexp(1.0, largestExponent);
  auto real = dyn_cast<FloatType>(value->type);
  if (!real)
    return storageBits(value->type) <= largestExponent;
  return APFloat::semanticsMaxExponent(real.getFloatSemantics()) < largestExponent ||
         (value->is<arith::ExtFOp, arith::SIToFPOp, arith::UIToFPOp, arith::AddFOp, arith::SubFOp,
                    arith::SelectOp>() &&
          llvm::all_of(value->operands, isModerate));
}

} // namespace

void simplifyRowArithmetic(Kernel &kernel, Pool &pool) {
  kernel.stores = Rewriter(pool).onNode([&](Node &node) {
    if (!node.type || !node.type.isF32())
      return;
    if (node.is<arith::ExtFOp>() && inReduction(node.operands[0]->varies) &&
        dequantizes(node.operands[0])) {
      node = *dequantisedIn(pool, node.operands[0], node.type);
    } else if (node.is<arith::DivFOp>() && isSoftmaxSum(node.operands[1])) {
      Expr one = pool.identity(Combiner::Mul, node.type);
      node = *pool.combine(Combiner::Mul, node.operands[0],
                           pool.op<arith::DivFOp>(node.type, {one, node.operands[1]}));
    }
  })(kernel.stores);
}

ProductAdder::ProductAdder(Evaluator &e, ArrayRef<Expr> roots) : e(e) {
  Type word = e.b.getI32Type();
  if (llvm::none_of(roots, dequantizes))
    return;
  // The first lane of any wave is even.
  Value odd = arith::AndIOp::create(e.b, simt::ThreadIdOp::create(e.b, word),
                                    e.value(e.pool.integer(word, 1)));
  unknownZero = e.placeholder(simt::UniformOp::create(e.b, word, odd));
}

Value ProductAdder::operator()(Value total, Expr product, int64_t lanes) {
  Rewriter conversions(e.pool);
  for (Expr expr : postOrder(product))
    if (auto [load, isSigned] = convertedLoad(*expr); load && expr->type.isF32())
      if (Expr cheaper = floatsFromBits(e.pool, load, isSigned, unknownZero))
        conversions.replace(expr, cheaper);
  Exprs factors = product->operands;
  Expr scale = nullptr;
  for (Expr &factor : factors)
    for (int side : {0, 1})
      if (!scale && factor->is<arith::MulFOp>() && !factor->operands[side]->varies[laneLoop]) {
        scale = factor->operands[side];
        factor = factor->operands[1 - side];
      }
  // The sum without its scale could overflow where the scaled terms do not.
  if (!llvm::all_of(factors, isModerate)) {
    factors = product->operands;
    scale = nullptr;
  }
  factors = conversions(factors);

  Value x = e.value(factors[0], lanes), y = e.value(factors[1], lanes);
  Value sum = arith::MulFOp::create(e.b, e.slice(x, 0, 1), e.slice(y, 0, 1));
  for (int64_t i = 1; i < lanes; ++i)
    sum = math::FmaOp::create(e.b, e.slice(x, i, 1), e.slice(y, i, 1), sum);
  if (scale)
    return math::FmaOp::create(e.b, sum, e.value(scale), total);
  return arith::AddFOp::create(e.b, total, sum);
}

} // namespace tw::gpu
