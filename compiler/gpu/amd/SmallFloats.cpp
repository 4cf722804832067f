#include "compiler/gpu/amd/SmallFloats.h"

#include "compiler/gpu/matmul/QuantisedMma.h"
#include "compiler/ir/SmallFloats.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::amd {
namespace {

constexpr int64_t wordBytes = 4;

bool isBf8(Type format) { return isa<Float8E5M2Type, Float8E5M2FNUZType>(format); }

/// A format's number in the `cbsz` and `blgp` fields of an f8f6f4 instruction.
int32_t codeOf(Type format) {
  constexpr int32_t fp8 = 0, bf8 = 1, fp4 = 4;
  return isa<Float4E2M1FNType>(format) ? fp4 : isBf8(format) ? bf8 : fp8;
}

/// Converts scalars and vectors of any length, whose lanes the instructions take two at a time.
class Converter {
public:
  explicit Converter(Operation *op) : b(op->getLoc(), op) {}

  Value widen(Value small) {
    int64_t width = widthOf(small);
    bool bf8 = isBf8(getElementTypeOrSelf(small));
    Value bytes = arith::BitcastOp::create(b, vectorOf(byte, width), small);
    Values lanes;
    for (Value word : wordsOf(bytes))
      for (bool isUpper : {false, true}) {
        if (std::ssize(lanes) >= width)
          break;
        Type two = vectorOf(b.getF32Type(), 2);
        Value pair = bf8 ? Value(ROCDL::CvtPkF32Bf8Op::create(b, two, word, isUpper))
                         : Value(ROCDL::CvtPkF32Fp8Op::create(b, two, word, isUpper));
        llvm::append_range(lanes, lanesOf(pair));
      }
    return fromLanes(ArrayRef(lanes).take_front(width));
  }

  Value narrow(Value wide, Type format) {
    int64_t width = widthOf(wide);
    Values lanes = lanesOf(wide), words;
    lanes.resize(llvm::alignTo(width, 2), lanes.back());
    for (size_t i = 0; i < lanes.size(); i += 2) {
      bool isUpper = i % wordBytes != 0;
      Value kept = isUpper ? words.pop_back_val() : arith::ConstantIntOp::create(b, word, 0);
      words.push_back(
          isBf8(format)
              ? Value(ROCDL::CvtPkBf8F32Op::create(b, word, lanes[i], lanes[i + 1], kept, isUpper))
              : Value(
                    ROCDL::CvtPkFp8F32Op::create(b, word, lanes[i], lanes[i + 1], kept, isUpper)));
    }
    Value bytes =
        LLVM::BitcastOp::create(b, vectorOf(byte, std::ssize(words) * wordBytes), fromLanes(words));
    if (width % wordBytes != 0)
      bytes = fromLanes(ArrayRef<Value>(lanesOf(bytes)).take_front(width));
    if (isa<Float8E5M2Type>(format))
      bytes = withUsualNan(bytes, wide);
    return arith::BitcastOp::create(b, vectorOf(format, width), bytes);
  }

private:
  Values lanesOf(Value value) {
    if (!isa<VectorType>(value.getType()))
      return {value};
    return llvm::map_to_vector(llvm::seq(widthOf(value)), [&](int64_t lane) -> Value {
      return vector::ExtractOp::create(b, value, lane);
    });
  }

  Value fromLanes(ArrayRef<Value> lanes) {
    Type type = vectorOf(lanes[0].getType(), std::ssize(lanes));
    return lanes.size() == 1 ? lanes[0] : vector::FromElementsOp::create(b, type, lanes);
  }

  /// The last is filled up with any bytes.
  Values wordsOf(Value bytes) {
    auto count = int64_t(llvm::divideCeil(widthOf(bytes), wordBytes));
    if (widthOf(bytes) == 1)
      return {arith::ExtUIOp::create(b, word, bytes)};
    if (widthOf(bytes) % wordBytes != 0) {
      Values lanes = lanesOf(bytes);
      lanes.resize(count * wordBytes, lanes.back());
      bytes = fromLanes(lanes);
    }
    return lanesOf(LLVM::BitcastOp::create(b, vectorOf(word, count), bytes));
  }

  /// E5M2 has three NaNs of each sign, and the instruction's is not that of the other targets.
  Value withUsualNan(Value bytes, Value wide) {
    auto each = [&](uint8_t bits) -> Value {
      TypedAttr value = b.getIntegerAttr(byte, APInt(8, bits));
      if (auto vector = dyn_cast<VectorType>(bytes.getType()))
        value = DenseElementsAttr::get(vector, value);
      return arith::ConstantOp::create(b, value);
    };
    Value nan = arith::OrIOp::create(b, arith::AndIOp::create(b, bytes, each(0x80)), each(0x7E));
    Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, wide, wide);
    return arith::SelectOp::create(b, isNan, nan, bytes);
  }

  ImplicitLocOpBuilder b;
  Type byte = b.getI8Type(), word = b.getI32Type();
};

} // namespace

FailureOr<Value> lowerQuantisedMma(simt::QuantisedMmaOp op, const Chip &chip,
                                   ImplicitLocOpBuilder &b) {
  // The accumulator is square.
  auto m = int64_t(std::sqrt(double(widthOf(op.getAccumulator()) * chip.waveSize)));
  const MmaAtom *atom = quantisedAtom(chip, op.getLhsFormat(), op.getRhsFormat(), m);
  if (!atom || op.getScales().size() != (atom->a.scales ? 2 : 0))
    return failure();
  Type word = b.getI32Type();
  auto constant = [&](int32_t value) -> Value {
    return arith::ConstantIntOp::create(b, word, value);
  };
  // The atom's layouts are those of swapped operands.
  auto mfma = [&](ValueRange operands) {
    OperationState state(b.getLoc(), ("rocdl.mfma." + atom->intrinsic).str(), operands,
                         op.getType());
    return b.create(state)->getResult(0);
  };
  Value accumulator = op.getAccumulator(), zero = constant(0);

  if (atom->a.scales) {
    auto words = [&](Value bytes) -> Value {
      return LLVM::BitcastOp::create(b, vectorOf(word, widthOf(bytes) / wordBytes), bytes);
    };
    // A scale is a word, and the number of the byte in it.
    auto scale = [&](int side) -> std::pair<Value, Value> {
      auto byte = op.getScales()[side].getDefiningOp<vector::ExtractOp>();
      if (!byte || byte.hasDynamicPosition() || widthOf(byte.getSource()) != wordBytes)
        return {arith::ExtUIOp::create(b, word, op.getScales()[side]), zero};
      return {LLVM::BitcastOp::create(b, word, byte.getSource()),
              constant(int32_t(byte.getStaticPosition()[0]))};
    };
    auto [rhsScales, rhsByte] = scale(1);
    auto [lhsScales, lhsByte] = scale(0);
    return mfma({words(op.getRhs()), words(op.getLhs()), accumulator,
                 constant(codeOf(op.getRhsFormat())), constant(codeOf(op.getLhsFormat())), rhsByte,
                 rhsScales, lhsByte, lhsScales});
  }

  // K may be summed in any order, so a chunk is simply dealt out to the instructions.
  int64_t bytes = atom->a.layout->inputSize(Dim::Item), count = widthOf(op.getLhs()) / bytes;
  auto part = [&](Value chunk, int64_t i) -> Value {
    Type pieces = VectorType::get(count, b.getIntegerType(bytes * 8));
    return vector::ExtractOp::create(b, LLVM::BitcastOp::create(b, pieces, chunk), i);
  };
  for (int64_t i = 0; i < count; ++i)
    accumulator = mfma({part(op.getRhs(), i), part(op.getLhs(), i), accumulator, zero, zero, zero});
  return accumulator;
}

void lowerFp8Conversions(Operation *root, const Chip &chip) {
  // A chip converts the kinds that it multiplies.
  auto isOwn = [&](Type type) {
    Type format = getElementTypeOrSelf(type);
    return ir::isSmallFloat(format) && format.getIntOrFloatBitWidth() == 8 &&
           quantisedAtom(chip, format, format);
  };
  root->walk([&](Operation *op) {
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
      return;
    Value from = op->getOperand(0), to = op->getResult(0);
    if (isOwn(from.getType()) && getElementTypeOrSelf(to).isF32())
      to.replaceAllUsesWith(Converter(op).widen(from));
    else if (isOwn(to.getType()) && getElementTypeOrSelf(from).isF32())
      to.replaceAllUsesWith(Converter(op).narrow(from, getElementTypeOrSelf(to)));
    else
      return;
    op->erase();
  });
}

} // namespace tw::gpu::amd
