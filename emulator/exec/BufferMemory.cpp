// buffer_* instructions ("Vector Memory Buffer Instructions" in the ISA guides). After binding, the
// sources are the data, the vector index and offset, the descriptor and the scalar offset.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Transfer.h"

#include <algorithm>

namespace tw::emulator {
namespace {

struct Plan {
  DataShape shape;
  u32 offset;
  bool hasOffset;
  bool hasIndex;
};

struct Descriptor {
  explicit Descriptor(const u32 *words)
      : base(join(words[0], field(words[1], 15, 0))), stride(field(words[1], 29, 16)),
        records(words[2]), indexStride(8 << field(words[3], 22, 21)), swizzled(bit(words[1], 31)),
        addsLane(bit(words[3], 23)), unbound(!addsLane && field(words[3], 18, 15) == 0) {}

  u64 base;
  u32 stride;
  u32 records;
  u32 indexStride;
  bool swizzled;
  bool addsLane;
  bool unbound;
};

class Access {
public:
  Access(Wave &wave, const Instruction &inst)
      : wave(wave), inst(inst), plan(inst.planAs<Plan>()), shape(plan.shape),
        buffer(&wave.scalars[inst.src[2].first]), scalarOffset(wave.scalar(inst.src[3])),
        lanes(wave.exec()), transfer(wave, inst, shape, inst.src[0]) {}

  void run() {
    for (unsigned source = 1; source < 4; ++source)
      requireDefinedAddress(wave, inst, inst.src[source], lanes);
    if (plan.hasOffset)
      offsets = wave.row(inst.src[1], plan.hasIndex);
    else
      offsets.fill(0);
    for (u32 &offset : offsets.lanes)
      offset += plan.offset;
    if (buffer.swizzled && !buffer.addsLane && !plan.hasIndex)
      ignoreSwizzle();
    if (buffer.swizzled && buffer.addsLane && buffer.base - kScratchBase < u64{1} << 32)
      runScratch();
    else if (!buffer.swizzled && !buffer.addsLane && !(plan.hasIndex && buffer.stride))
      runRaw();
    else
      runStructured();
    transfer.finish(plan.offset);
  }

private:
  /// Swizzling interleaves the records that an index picks. The guides' formula would spread a lone
  /// offset out too, but AMD's own simulator does not, and HipKittens' published runs depend on
  /// that.
  void ignoreSwizzle() {
    buffer.swizzled = false;
    dispute(lanes, "sources differ on whether a buffer is swizzled without an index",
            "clear bit 63 of the descriptor");
  }

  /// gfx90a's scratch. The base and the scalar offset count the bytes of a whole wave.
  void runScratch() {
    u32 start = (buffer.base - kScratchBase + scalarOffset) / kLanes;
    for (u32 &offset : offsets.lanes)
      offset += start;
    transfer.scratch(offsets.lanes, lanes);
  }

  /// The lanes whose first `bytes` lie within `limit`.
  u64 within(unsigned bytes, u32 limit) const {
    if (limit < bytes || buffer.unbound)
      return 0;
    u32 halves[2] = {};
    for (unsigned half = 0; half < 2; ++half)
      for (u32 lane = 0; lane < 32; ++lane)
        halves[half] |= u32{offsets[half * 32 + lane] <= limit - bytes} << lane;
    return join(halves[0], halves[1]) & lanes;
  }

  void dispute(u64 affected, const char *rule, const char *fix) const {
    if (!affected || !wave.wants(Check::DisputedBuffer, rule))
      return;
    unsigned lane = std::countr_zero(affected);
    wave.report(Check::DisputedBuffer, rule,
                {std::string(rule) + ": lane " + std::to_string(lane) + " has offset " +
                     std::to_string(offsets[lane]) + " and scalar offset " +
                     std::to_string(scalarOffset) + " in a buffer of " +
                     std::to_string(buffer.records) + " bytes",
                 nullptr, fix});
  }

  void checkAlignment(u64 inRange) const {
    u32 any = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      any |= addresses[lane];
    u64 misaligned = 0;
    for (unsigned lane : SetBits{any % 4 && shape.bytes >= 4 ? inRange : 0})
      misaligned |= u64{addresses[lane] % 4 != 0} << lane;
    dispute(misaligned, "sources differ on whether a buffer access may be unaligned",
            "keep accesses of a dword or more 4-aligned");
  }

  void runRaw() {
    for (unsigned lane = 0; lane < kLanes; ++lane)
      addresses[lane] = buffer.base + scalarOffset + offsets[lane];
    u32 limit = buffer.records - std::min(buffer.records, scalarOffset);
    u64 whole = within(shape.bytes, limit);
    if (wave.checks)
      checkAlignment(whole);
    if (whole == lanes)
      return transfer.global(addresses, lanes);

    // Each dword is tested by itself, except in an atomic.
    transfer.clear();
    transfer.global(addresses, whole);
    unsigned piece = inst.is(Atomic) ? shape.bytes : std::min(shape.bytes, 4u);
    for (unsigned end = piece; end <= shape.bytes; end += piece) {
      u64 inRange = within(end, limit);
      dispute(within(end, buffer.records) & ~inRange,
              "sources differ on whether the scalar offset counts in a buffer's range check",
              "put the offset of a lane that may be out of range in its VGPR");
      dispute(within(end - piece + 1, limit) & ~inRange,
              "sources differ on an access that straddles the end of a buffer",
              "use narrower accesses for the tail");
      transfer.global(addresses, inRange & ~whole, (end - piece) / 4, 1);
    }
    dropAtomics(lanes & ~whole);
  }

  void dropAtomics(u64 dropped) {
    for (unsigned dword = 0; inst.is(Atomic) && dword < shape.dwords(); ++dword) {
      transfer.undefined[dword].mask &= ~dropped;
      for (unsigned lane : SetBits{dropped})
        transfer.rows[dword][lane] = 0;
    }
  }

  u64 structuredAddress(u32 index, u32 offset) const {
    u64 start = buffer.base + scalarOffset;
    if (!buffer.swizzled)
      return start + u64{index} * buffer.stride + offset;
    u64 row = u64{index / buffer.indexStride} * buffer.stride + offset / 4 * 4;
    return start + row * buffer.indexStride + index % buffer.indexStride * 4 + offset % 4;
  }

  void runStructured() {
    u64 inRange = 0;
    Row indices;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      indices[lane] =
          (plan.hasIndex ? wave.row(inst.src[1])[lane] : 0) + (buffer.addsLane ? lane : 0);
      bool unchecked = buffer.addsLane && !plan.hasIndex;
      inRange |= u64{!buffer.unbound && (unchecked || indices[lane] < buffer.records)} << lane;
    }
    transfer.clear();
    unsigned pieces = buffer.swizzled && !inst.is(Atomic) ? shape.dwords() : 1;
    for (unsigned dword = 0; dword < pieces; ++dword) {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        addresses[lane] = structuredAddress(indices[lane], offsets[lane] + 4 * dword) - 4 * dword;
      transfer.global(addresses, lanes & inRange, dword, pieces > 1);
    }
    dropAtomics(lanes & ~inRange);
  }

  Wave &wave;
  const Instruction &inst;
  const Plan &plan;
  const DataShape &shape;
  Descriptor buffer;
  u32 scalarOffset;
  u64 lanes;
  Row offsets;
  u64 addresses[kLanes];
  Transfer transfer;
};

} // namespace

bool bindBuffer(Instruction &inst, const CodeObject &object) {
  std::string_view name = inst.mnemonic;
  if (!consume(name, "buffer_"))
    return false;
  // The emulator has no caches to write back or invalidate, but the host's stores need ordering.
  if (name.starts_with("wb") || name.starts_with("inv")) {
    inst.run = [](Wave &, const Instruction &) { __atomic_thread_fence(__ATOMIC_SEQ_CST); };
    return true;
  }
  std::optional<DataShape> shape = DataShape::forMemory(name, inst, object);
  if (!shape)
    return false;
  Plan plan{*shape, field(inst.words[0], 11, 0), bit(inst.words[0], 12), bit(inst.words[0], 13)};

  const Operand *next = inst.src;
  Operand data = inst.is(Load) ? Operand{} : inst.dst ? inst.dst : *next++;
  Operand vector = plan.hasOffset || plan.hasIndex ? *next++ : Operand{};
  Operand descriptor = next[0], scalarOffset = next[1];
  // A compare-and-swap returns into the first half of its data.
  inst.dst.dwords = std::min<unsigned>(inst.dst.dwords, shape->dwords());
  inst.laneBytes = shape->bytes;
  inst.sourceCount = 0;
  for (const Operand &source : {data, vector, descriptor, scalarOffset})
    inst.addSource(source);
  inst.bind([](Wave &wave, const Instruction &self) { Access(wave, self).run(); }, plan);
  return shape->fits(inst, data) && descriptor.kind == Operand::Scalar && descriptor.dwords == 4 &&
         scalarOffset.kind != Operand::Vector && vector.dwords == plan.hasOffset + plan.hasIndex;
}

} // namespace tw::emulator
