// s_load, s_store, scalar atomics and their buffer forms. After binding, the sources are the data,
// the base and the offset register; the first and last may be absent.
#include "emulator/counts/Traffic.h"
#include "emulator/exec/Bind.h"
#include "emulator/exec/Transfer.h"

#include <algorithm>

namespace tw::emulator {
namespace {

struct Plan {
  i64 offset = 0;
  unsigned dwords = 0;
  bool buffer = false;
  AtomicOperation atomic;
};

/// Runs `move`, which accesses `bytes` of the region that was resolved last.
template <typename Move>
void access(Wave &wave, const Instruction &inst, u64 address, unsigned bytes, Move move) {
  Row stored[4];
  for (unsigned dword = 0; inst.is(Store) && dword < bytes / 4; ++dword)
    stored[dword][0] = wave.scalars[inst.src[0].first + dword];
  accessGlobal(wave, {wave.group.recentRegion, &address, 1, 0, bytes, inst.is(Coherent)},
               inst.is(Store) ? stored : nullptr, move);
}

/// Compilers widen an aligned load, which cannot leave its page, so only the dwords that begin in
/// the allocation are read, and the others are undefined.
void load(Wave &wave, const Instruction &inst, u64 address, unsigned inRange) {
  unsigned bytes = 4 * inRange, valid = 0;
  u32 *result = &wave.scalars[inst.dst.first];
  std::fill_n(result, inst.dst.dwords, 0);
  if (inRange) {
    const u8 *from = resolveGlobal(wave, address, address % bytes ? bytes : 1, false, -1);
    const Region &region = *wave.group.recentRegion;
    valid = std::min<u64>(bytes, region.begin + region.size - address);
    access(wave, inst, address, valid, [&] { std::memcpy(result, from, valid); });
  }
  for (unsigned dword = 0; wave.checks && dword < inst.dst.dwords; ++dword) {
    bool past = dword < inRange && 4 * dword >= valid;
    wave.undefined.set(inst.dst.first + dword, kAllLanes,
                       {past ? kAllLanes : 0, {inst.index, Origin::kPastAllocation}});
  }
}

void store(Wave &wave, const Instruction &inst, u64 address, unsigned bytes) {
  u8 *to = resolveGlobal(wave, address, bytes, true, -1);
  access(wave, inst, address, bytes,
         [&] { std::memcpy(to, &wave.scalars[inst.src[0].first], bytes); });
}

void update(Wave &wave, const Instruction &inst, u64 address) {
  const AtomicOperation &atomic = inst.planAs<Plan>().atomic;
  u8 *place = resolveGlobal(wave, address, atomic.bytes, true, -1);
  if (address % atomic.bytes)
    wave.fail({"the address " + hex(address) + " is not aligned", nullptr,
               "align the address of an atomic", FaultKind::Address});
  Operand data = Operand::scalar(inst.src[0].first, atomic.bytes / 4), second;
  if (inst.src[0].dwords > data.dwords)
    second = Operand::scalar(data.first + data.dwords, data.dwords);
  u64 old = 0;
  access(wave, inst, address, atomic.bytes,
         [&] { old = atomic.update(place, wave.scalar(data), wave.scalar(second)); });
  if (inst.dst)
    wave.setScalar(inst.dst, old);
}

void execute(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  requireDefinedAddress(wave, inst, inst.src[1], kAllLanes);
  requireDefinedAddress(wave, inst, inst.src[2], kAllLanes);
  u64 base = wave.pair(inst.src[1].first), offset = plan.offset + wave.scalar(inst.src[2]);
  unsigned inRange = plan.dwords;
  if (plan.buffer) {
    u64 size = u64{wave.scalars[inst.src[1].first + 2]} * std::max(field(base, 61, 48), 1u);
    inRange = std::min<u64>(inRange, divideUp(size - std::min(size, offset & ~u64{3}), 4));
    base &= lowBits(48);
  }
  u64 address = (base + offset) & ~u64{3};
  if (inst.is(Load)) {
    load(wave, inst, address, inRange);
  } else if (inRange) {
    if (wave.tainted)
      wave.requireDefined(wave.undefined.lanes(inst.src[0], inst), "is stored to global memory");
    if (inst.is(Atomic))
      update(wave, inst, address);
    else
      store(wave, inst, address, 4 * inRange);
  }
  if (wave.group.counting && inRange) {
    Profile::Events &events = wave.group.eventsOf(inst);
    events.globalBytes += 4 * inRange;
    events.transactions += Transactions(&address, 1, 0, 4 * inRange).blocks().size();
  }
  if (inst.dst && inst.is(Coherent))
    wave.poll(address, wave.scalars[inst.dst.first]);
}

/// The clocks count the wave's instructions, so that runs repeat and timed waits end.
void readClock(Wave &wave, const Instruction &inst) {
  wave.setScalar(inst.dst, 4 * wave.executed);
  wave.undefined.setBits(inst.dst, {});
}

} // namespace

bool bindScalarMemory(Instruction &inst) {
  std::string_view name = inst.mnemonic;
  if (name == "s_memtime" || name == "s_memrealtime") {
    inst.run = readClock;
    return true;
  }
  if (name.starts_with("s_dcache_") || name.starts_with("s_atc_probe")) {
    inst.run = [](Wave &, const Instruction &) {};
    return true;
  }
  Plan plan;
  plan.buffer = consume(name, "s_buffer_");
  consume(name, "s_");
  constexpr unsigned kImmediate = 17;
  if (bit(inst.words[0], kImmediate))
    plan.offset = plan.buffer ? field(inst.words[1], 19, 0) : signExtend(inst.words[1], 21);

  const Operand *next = inst.src;
  Operand data = name.starts_with("load_") ? Operand{} : inst.dst ? inst.dst : *next++;
  Operand base = next[0], offset = next[1];
  if (consume(name, "atomic_")) {
    std::optional<AtomicOperation> operation = AtomicOperation::forMemory(name);
    if (!operation)
      return false;
    plan.atomic = *operation;
    plan.dwords = operation->bytes / 4;
    inst.dst.dwords = std::min<unsigned>(inst.dst.dwords, plan.dwords);
    inst.traits = Atomic;
  } else if (name.starts_with("load_") || name.starts_with("store_")) {
    plan.dwords = (data ? data : inst.dst).dwords;
    inst.traits = data ? Store : Load;
  } else {
    return false;
  }
  constexpr unsigned kGlc = 16;
  if (inst.is(Atomic) || bit(inst.words[0], kGlc))
    inst.traits |= Coherent;
  inst.sourceCount = 0;
  for (const Operand &source : {data, base, offset})
    inst.addSource(source);
  inst.bind(execute, plan);
  return base.kind == Operand::Scalar && base.dwords == (plan.buffer ? 4 : 2) &&
         (data ? data : inst.dst).kind == Operand::Scalar && offset.kind != Operand::Vector;
}

} // namespace tw::emulator
