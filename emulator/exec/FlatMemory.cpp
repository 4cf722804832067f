// global_*, scratch_* and flat_* instructions. After binding, the sources are the data, the vector
// address and the scalar address; any may be absent.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Transfer.h"

#include <utility>

namespace tw::emulator {
namespace {

struct Plan {
  DataShape shape;
  i32 offset;
};

void findAddresses(Wave &wave, const Instruction &inst, u64 *__restrict addresses) {
  const Operand &vector = inst.src[1], &scalar = inst.src[2];
  requireDefinedAddress(wave, inst, vector, wave.exec());
  requireDefinedAddress(wave, inst, scalar, wave.exec());
  u64 base = wave.scalar(scalar) + inst.planAs<Plan>().offset;
  static const Row kZeros = {};
  const Row &low = vector ? wave.row(vector) : kZeros;
  const Row &high = vector.dwords > 1 ? wave.row(vector, 1) : kZeros;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = base + join(low[lane], high[lane]);
}

Row lowHalves(const u64 *addresses) {
  Row row;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    row[lane] = addresses[lane];
  return row;
}

enum class Segment : u8 { Flat, Scratch, Global };

template <Segment Where>
void execute(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  u64 addresses[kLanes], lanes = wave.exec();
  findAddresses(wave, inst, addresses);
  Transfer transfer(wave, inst, plan.shape, inst.src[0]);
  u64 shared = 0, scratch = Where == Segment::Scratch ? lanes : 0;
  if (Where == Segment::Flat) {
    for (unsigned lane : SetBits{lanes}) {
      shared |= u64{addresses[lane] >> 32 == kSharedAperture >> 32} << lane;
      scratch |= u64{addresses[lane] >> 32 == kPrivateAperture >> 32} << lane;
    }
  }
  if (shared) {
    wave.waits.issueToLds(inst, wave.now);
    transfer.lds(lowHalves(addresses).lanes, shared);
  }
  if (scratch)
    transfer.scratch(lowHalves(addresses).lanes, scratch);
  transfer.global(addresses, lanes & ~shared & ~scratch);
  transfer.finish(plan.offset);
}

} // namespace

bool bindFlat(Instruction &inst, const CodeObject &object) {
  std::string_view name = inst.mnemonic;
  bool flat = consume(name, "flat_"), global = consume(name, "global_");
  consume(name, "scratch_");
  std::optional<DataShape> shape = DataShape::forMemory(name, inst, object);
  if (!shape)
    return false;

  // LLVM puts the data after the vector address, except in a store to scratch.
  Operand data, vector, scalar;
  for (const Operand &source : inst.src) {
    if (source.kind == Operand::Scalar)
      scalar = source;
    else if (source.kind == Operand::Vector)
      vector = std::exchange(data, source);
  }
  if (inst.is(Load))
    vector = std::exchange(data, {});
  else if (!flat && !global && vector)
    std::swap(data, vector);
  inst.sourceCount = 0;
  for (const Operand &source : {data, vector, scalar})
    inst.addSource(source);

  inst.laneBytes = shape->bytes;
  if (flat)
    inst.traits |= GenericAddress;
  i32 offset = flat ? field(inst.words[0], 11, 0) : signExtend(inst.words[0], 13);
  inst.bind(flat     ? execute<Segment::Flat>
            : global ? execute<Segment::Global>
                     : execute<Segment::Scratch>,
            Plan{*shape, offset});
  return shape->fits(inst, data);
}

} // namespace tw::emulator
