#include "compiler/gpu/amd/Lowering.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/gpu/Emission.h"
#include "compiler/gpu/amd/Scheduled.h"
#include "compiler/gpu/amd/SmallFloats.h"
#include "compiler/ir/Workarounds.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::amd {
namespace {

/// Every buffer resource is this long, so a lane is masked by giving it this offset. That holds
/// whether or not the range check counts the scalar offset, on which the sources disagree: the two
/// offsets of a live lane add up to less, and those of a masked one do not wrap.
constexpr int64_t bufferBytes = int64_t(1) << 31;
/// The last word of a raw buffer's descriptor: 32-bit data, no swizzle.
constexpr int64_t rawBufferFlags = 0x27000;
/// s_waitcnt vmcnt(0) and lgkmcnt(0), with the other counters at their maximum.
constexpr int32_t vectorMemoryDone = 0x0f70, sharedMemoryDone = 0xc07f;

/// s_waitcnt vmcnt(`pending`). A smaller count only waits for more.
int32_t vectorMemoryWait(int32_t pending) {
  pending = std::min(pending, 62);
  return vectorMemoryDone | (pending & 15) | (pending >> 4 << 14);
}

class Lowering {
public:
  Lowering(const Chip &chip, ImplicitLocOpBuilder &b) : chip(chip), b(b) {}

  FailureOr<Value> lower(Operation *op) {
    return llvm::TypeSwitch<Operation *, FailureOr<Value>>(op)
        .Case([&](simt::ThreadIdOp) -> Value { return ROCDL::ThreadIdXOp::create(b, word); })
        .Case([&](simt::WorkgroupIdOp id) {
          return id.getY() ? Value(ROCDL::BlockIdYOp::create(b, word))
                           : Value(ROCDL::BlockIdXOp::create(b, word));
        })
        .Case([&](simt::AnyLaneOp any) -> Value {
          Value lanes =
              ROCDL::BallotOp::create(b, b.getIntegerType(chip.waveSize), any.getCondition());
          return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, lanes,
                                       constant(0, chip.waveSize));
        })
        .Case([&](simt::UniformOp uniform) -> Value {
          return ROCDL::ReadfirstlaneOp::create(b, word, uniform.getValue());
        })
        .Case([&](simt::RoughExp2Op power) -> Value {
          return ROCDL::ROCDLExp2::create(b, power.getType(), power.getValue());
        })
        .Case([&](simt::KeepOrderOp) {
          // Our own scheduler starts loads early by itself, and needs the room to deal them out.
          if (simt::isScheduled(op) || !amdgcn::settingOf(op, amdgcn::chipAttrName))
            ROCDL::SchedBarrier::create(b, 0);
          return Value();
        })
        .Case([&](simt::CommitCopiesOp) { return Value(); })
        .Case([&](simt::WaitCopiesOp wait) {
          int32_t pending = simt::isScheduled(op) ? int32_t(wait.getPending()) : 0;
          ROCDL::SWaitcntOp::create(b, vectorMemoryWait(pending));
          return Value();
        })
        .Case([&](simt::QuantisedMmaOp mma) { return lowerQuantisedMma(mma, chip, b); })
        .Case<simt::BarrierOp, simt::ShuffleXorOp, simt::MmaOp, simt::LoadOp, simt::StoreOp,
              simt::CopyOp, simt::LoadMatricesOp>([&](auto known) { return lower(known); })
        .Default([](Operation *) { return failure(); });
  }

private:
  Value constant(int64_t value, unsigned bits = 32) {
    return arith::ConstantIntOp::create(b, llvm::SignExtend64(value, bits), bits);
  }

  FailureOr<Value> lower(simt::BarrierOp op) {
    if (simt::isScheduled(op)) {
      // A workgroup's fence would wait for the copies too. A wave's binds only the compiler.
      LLVM::FenceOp::create(b, LLVM::AtomicOrdering::release, "wavefront");
      ROCDL::SWaitcntOp::create(b, sharedMemoryDone);
      ROCDL::SBarrierOp::create(b);
      LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acquire, "wavefront");
      return Value();
    }
    // The fences order only shared memory, so loads from global memory stay in flight.
    auto fence = [&](LLVM::AtomicOrdering ordering) {
      LLVM::FenceOp::create(b, ordering, "workgroup")
          ->setDiscardableAttr(LLVM::LLVMDialect::getMmraAttrName(),
                               b.getAttr<LLVM::MMRATagAttr>("amdgpu-synchronize-as", "local"));
    };
    fence(LLVM::AtomicOrdering::release);
    // The fence implies this wait, but where a barrier opens a loop LLVM 22 drops it before it has
    // seen the writes that come round the back edge.
    if (worksAround(Workaround::AmdgpuBarrierWait, op))
      ROCDL::SWaitcntOp::create(b, sharedMemoryDone);
    ROCDL::SBarrierOp::create(b);
    fence(LLVM::AtomicOrdering::acquire);
    return Value();
  }

  FailureOr<Value> lower(simt::ShuffleXorOp op) {
    Value other =
        arith::XOrIOp::create(b, ROCDL::ThreadIdXOp::create(b, word), constant(op.getMask()));
    // The instruction takes a byte address, and wraps it around the wave.
    return Value(ROCDL::DsBpermuteOp::create(b, word, arith::ShLIOp::create(b, other, constant(2)),
                                             op.getValue()));
  }

  FailureOr<Value> lower(simt::MmaOp op) {
    Type element = getElementTypeOrSelf(op.getLhs());
    const MmaAtom *atom =
        chip.mmaOf(op->hasAttr("tf32") ? b.getTF32Type() : element, widthOf(op.getAccumulator()));
    if (!atom || op.getLhs().getType() != op.getRhs().getType())
      return failure();
    // K may be summed in any order, so a chunk is simply dealt out to the instructions.
    int64_t items = atom->a.layout->inputSize(Dim::Item);
    int64_t count = widthOf(op.getLhs()) / items;
    if (count * items != widthOf(op.getLhs()))
      return failure();
    int64_t bits = items * element.getIntOrFloatBitWidth();
    Type taken = vectorOf(element, items);
    if (element.isInteger(8))
      taken = bits <= 64 ? b.getIntegerType(bits) : vectorOf(word, bits / 32);
    else if (element.isBF16() && bits == 64)
      taken = vectorOf(b.getI16Type(), items);
    auto part = [&](Value chunk, int64_t i) -> Value {
      if (count == 1)
        return b.createOrFold<LLVM::BitcastOp>(taken, chunk);
      Type pieces = vectorOf(b.getIntegerType(bits), count);
      Value piece = vector::ExtractOp::create(b, LLVM::BitcastOp::create(b, pieces, chunk), i);
      return b.createOrFold<LLVM::BitcastOp>(taken, piece);
    };
    Value accumulator = op.getAccumulator(), zero = constant(0);
    for (int64_t i = 0; i < count; ++i) {
      // The atom's layouts are those of swapped operands.
      Values operands{part(op.getRhs(), i), part(op.getLhs(), i), accumulator, zero, zero, zero};
      OperationState mfma(b.getLoc(), ("rocdl.mfma." + atom->intrinsic).str(), operands,
                          accumulator.getType());
      accumulator = b.create(mfma)->getResult(0);
    }
    return accumulator;
  }

  FailureOr<Value> lower(simt::LoadMatricesOp op) {
    Type half = vectorOf(b.getI16Type(), 4);
    if (!op.getTransposed() ||
        !chip.copies.transposing(getElementTypeOrSelf(op.getType()).getIntOrFloatBitWidth()) ||
        widthOf(op) != 4)
      return failure();
    Value read = ROCDL::ds_read_tr16_b64::create(b, half, op.getRow(), nullptr, nullptr, nullptr);
    return b.createOrFold<LLVM::BitcastOp>(op.getType(), read);
  }

  /// A buffer instruction's resource and offset.
  struct Place {
    Value resource, offset;
  };

  /// In a scheduled loop, a guard that all lanes share empties the buffer instead. What is left of
  /// it seldom changes, so the loop has no vector instructions for its addresses.
  Place placeOf(auto access) {
    Guards guards{.ofLanes = access.getGuard()};
    if (simt::isScheduled(access))
      guards = splitGuard(access.getGuard(), b);
    Value bytes = constant(bufferBytes, 64);
    if (guards.ofWave)
      bytes = arith::SelectOp::create(b, guards.ofWave, bytes, constant(0, 64));
    return {resource(access.getBase(), bytes), masked(access.getOffset(), guards.ofLanes)};
  }

  Value resource(Value base, Value bytes) {
    return ROCDL::MakeBufferRsrcOp::create(b, LLVM::LLVMPointerType::get(b.getContext(), 8), base,
                                           constant(0, 16), bytes, constant(rawBufferFlags));
  }

  Value masked(Value offset, Value guard) {
    return b.createOrFold<arith::SelectOp>(guard, offset, constant(bufferBytes));
  }

  /// Buffer instructions move bytes, shorts and one to four words.
  Type movedType(Type type) {
    auto vector = dyn_cast<VectorType>(type);
    int64_t bits =
        getElementTypeOrSelf(type).getIntOrFloatBitWidth() * (vector ? vector.getNumElements() : 1);
    return bits <= 32 ? b.getIntegerType(bits) : vectorOf(word, bits / 32);
  }

  FailureOr<Value> lower(simt::LoadOp op) {
    Place place = placeOf(op);
    Value moved = ROCDL::RawPtrBufferLoadOp::create(b, movedType(op.getType()), place.resource,
                                                    place.offset, constant(op.getConstant()),
                                                    constant(0), nullptr, nullptr, nullptr);
    return b.createOrFold<LLVM::BitcastOp>(op.getType(), moved);
  }

  FailureOr<Value> lower(simt::StoreOp op) {
    Value moved =
        b.createOrFold<LLVM::BitcastOp>(movedType(op.getValue().getType()), op.getValue());
    ROCDL::RawPtrBufferStoreOp::create(b, moved, resource(op.getBase(), constant(bufferBytes, 64)),
                                       masked(op.getOffset(), op.getGuard()),
                                       constant(op.getConstant()), constant(0), nullptr, nullptr,
                                       nullptr);
    return Value();
  }

  FailureOr<Value> lower(simt::CopyOp op) {
    if (!chip.copies.async || !op.getOffset())
      return failure();
    Place place = placeOf(op);
    ROCDL::RawPtrBufferLoadLdsOp::create(
        b, place.resource, op.getDestination(), constant(chunkBytes), place.offset,
        constant(op.getConstant()), constant(0), constant(0), nullptr, nullptr, nullptr);
    return Value();
  }

  const Chip &chip;
  ImplicitLocOpBuilder &b;
  Type word = b.getI32Type();
};

} // namespace

FailureOr<Value> lowerToRocdl(Operation *op, const Chip &chip, ImplicitLocOpBuilder &b) {
  return Lowering(chip, b).lower(op);
}

} // namespace tw::gpu::amd
