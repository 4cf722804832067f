// ds_* instructions ("Data Share Operations" in the ISA guides). The sources are the address, if
// there is one, and then the data.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Transfer.h"

#include <algorithm>

namespace tw::emulator {
namespace {

struct Plan {
  DataShape shape;
  /// In bytes. The forms with 2 in their names have two.
  u32 offsets[2] = {};
  unsigned accesses = 1;
  /// The address is M0 plus four bytes for each lane.
  bool byLane = false;
  /// The width of the items that a transposing read moves, or 0.
  unsigned transposedBits = 0;
};

/// Within each 16 lanes, item n of lane l comes from item l % items of lane l / items + n * step.
void transpose(Wave &wave, const Plan &plan, Transfer &transfer) {
  static constexpr const char *kRule = "a transposing read runs with lanes switched off";
  if (wave.exec() != kAllLanes)
    wave.report(Check::Restriction, kRule,
                {kRule, nullptr, "set all of EXEC, and give the idle lanes any valid address"});
  unsigned bits = plan.transposedBits, dwords = plan.shape.dwords();
  unsigned items = 32 * dwords / bits, step = 16 / items;
  Row result[4] = {};
  Taint undefined[3];
  for (unsigned dword = 0; dword < dwords; ++dword)
    undefined[dword] = {kAllLanes, (transfer.undefined[0] | transfer.undefined[1]).origin};
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    for (unsigned item = 0; item < items; ++item) {
      unsigned source = (lane & 48) + lane % 16 / items + item * step;
      unsigned from = lane % items * bits, to = item * bits;
      u64 window =
          join(transfer.rows[from / 32][source], transfer.rows[(from + bits - 1) / 32][source]);
      u64 value = (window >> from % 32 & lowBits(bits)) << to % 32;
      result[to / 32][lane] |= value;
      result[to / 32 + 1][lane] |= value >> 32;
      if (!bit(transfer.undefined[from / 32].mask, source))
        undefined[to / 32].mask &= ~(u64{1} << lane);
    }
  }
  std::copy_n(result, dwords, transfer.rows);
  std::copy_n(undefined, dwords, transfer.undefined);
}

u32 baseInM0(Wave &wave, const Instruction &inst) {
  if (wave.tainted)
    wave.requireDefined(wave.undefined.get(kM0, inst) & 0xffff, "is used as an address");
  return field(wave.scalars[kM0], 15, 0);
}

void access(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  const Operand &data = inst.src[!plan.byLane], &second = inst.src[2];
  Transfer transfer(wave, inst, plan.shape, data);
  for (unsigned dword = 0; dword < second.dwords; ++dword) {
    transfer.rows[data.dwords + dword] = wave.row(second, dword);
    if (wave.tainted)
      transfer.undefined[data.dwords + dword] = wave.undefined.lanes(second, dword, inst);
  }
  Row base;
  if (plan.byLane) {
    for (u32 lane = 0, start = baseInM0(wave, inst); lane < kLanes; ++lane)
      base[lane] = start + 4 * lane;
  } else {
    requireDefinedAddress(wave, inst, inst.src[0], wave.exec());
    base = wave.row(inst.src[0]);
  }
  for (unsigned which = 0; which < plan.accesses; ++which) {
    Row addresses;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      addresses[lane] = base[lane] + plan.offsets[which];
    transfer.lds(addresses.lanes, wave.exec(), which * plan.shape.dwords());
  }
  if (plan.transposedBits)
    transpose(wave, plan, transfer);
  transfer.finish();
}

/// ds_append and ds_consume: one atomic for the wave, by the number of active lanes.
void count(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  Transfer transfer(wave, inst, plan.shape, {});
  Row addresses;
  addresses.fill(baseInM0(wave, inst) + plan.offsets[0]);
  transfer.rows[0].fill(std::popcount(wave.exec()));
  transfer.lds(addresses.lanes, wave.exec() != 0);
  transfer.rows[0].fill(transfer.rows[0][0]);
  transfer.undefined[0] = transfer.undefined[0].spread();
  transfer.finish();
}

/// Each active lane gets `data` from lane `sources[lane]`, or zero if that is not one of `senders`.
void gather(Wave &wave, const Instruction &inst, const Operand &data, const Row &sources,
            u64 senders, const Taint &undefinedSources) {
  Row result;
  const Row &values = wave.row(data);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    result[lane] = sources[lane] < kLanes && bit(senders, sources[lane] % kLanes)
                       ? values[sources[lane] % kLanes]
                       : 0;
  if (wave.tainted) {
    Taint from = wave.undefined.lanes(data, inst) & senders, to{0, from.origin};
    for (unsigned lane = 0; from && lane < kLanes; ++lane)
      to.mask |= u64{sources[lane] < kLanes && bit(from.mask, sources[lane])} << lane;
    wave.undefined.set(inst.dst.first, wave.exec(), to | undefinedSources);
  }
  wave.row(inst.dst).merge(result, wave.exec());
  // The crossbar is as busy as for a read without conflicts.
  wave.group.eventsOf(inst).ldsCycles += kLanes / wave.group.chip.ldsBanks;
}

template <bool Backward>
void permute(Wave &wave, const Instruction &inst) {
  Row partners, sources;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    partners[lane] = (wave.row(inst.src[0])[lane] + field(inst.words[0], 15, 0)) / 4 % kLanes;
  if (Backward)
    return gather(wave, inst, inst.src[1], partners, wave.exec(),
                  wave.tainted ? wave.undefined.lanes(inst.src[0], inst) : Taint{});
  requireDefinedAddress(wave, inst, inst.src[0], wave.exec());
  sources.fill(kLanes);
  for (unsigned lane : SetBits{wave.exec()})
    sources[partners[lane]] = lane;
  gather(wave, inst, inst.src[1], sources, wave.exec(), {});
}

unsigned swizzleSource(u32 pattern, unsigned lane) {
  u32 mask = field(pattern, 4, 0), within = lane % 32, half = lane & 32;
  if (pattern >= 0xe000)
    return half | (__builtin_bitreverse32(within) >> 27 >> std::popcount(mask)) | (within & mask);
  if (pattern >= 0xc000) {
    u32 distance = bit(pattern, 10) ? -field(pattern, 9, 5) : field(pattern, 9, 5);
    return half | (within & mask) | ((within + distance) & ~mask & 31);
  }
  if (pattern >= 0x8000)
    return (lane & ~3) + (pattern >> lane % 4 * 2 & 3);
  return half | (((within & mask) | field(pattern, 9, 5)) ^ field(pattern, 14, 10));
}

void swizzle(Wave &wave, const Instruction &inst) {
  gather(wave, inst, inst.src[0], inst.planAs<Row>(), wave.exec(), {});
}

/// `name` is what follows `read` or `write`, and any `2` or `2st64`: `_u8_d16_hi`, `_b64_tr_b4`.
void readShape(std::string_view name, const CodeObject &object, Plan &plan) {
  DataShape &shape = plan.shape;
  plan.byLane = consume(name, "_addtid");
  shape.half = consumeBack(name, "_d16_hi") ? DataShape::High
               : consumeBack(name, "_d16")  ? DataShape::Low
                                            : DataShape::Whole;
  shape.keepsOtherHalf = object.sramEcc == Feature::Off;
  shape.signExtends = name[1] == 'i';
  name.remove_prefix(2);
  shape.bytes = consumeNumber(name) / 8;
  if (consume(name, "_tr_b"))
    plan.transposedBits = consumeNumber(name);
}

bool bindCrossbar(Instruction &inst, std::string_view name) {
  if (name == "swizzle_b32") {
    Row sources;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      sources[lane] = swizzleSource(field(inst.words[0], 15, 0), lane);
    inst.bind(swizzle, sources);
  } else if (name == "permute_b32" || name == "bpermute_b32") {
    inst.run = name == "permute_b32" ? permute<false> : permute<true>;
  } else if (name == "nop") {
    inst.run = [](Wave &, const Instruction &) {};
  }
  return inst.run;
}

} // namespace

bool bindLds(Instruction &inst, const CodeObject &object) {
  std::string spelling = inst.mnemonic;
  if (size_t at = spelling.find("_rtn"); at != spelling.npos)
    spelling.erase(at, 4);
  std::string_view name = spelling;
  consume(name, "ds_");
  constexpr unsigned kGds = 16;
  if (bit(inst.words[0], kGds))
    return false;
  if (bindCrossbar(inst, name))
    return true;

  Plan plan;
  plan.offsets[0] = field(inst.words[0], 15, 0);
  if (name == "append" || name == "consume") {
    plan.shape.atomic = *AtomicOperation::forLds(name == "append" ? "add_u32" : "sub_u32");
    inst.traits = Atomic;
    inst.reads.add(kM0);
    inst.bind(count, plan);
    return true;
  }
  bool exchanges = consume(name, "wrxchg");
  inst.traits = exchanges                ? Atomic
                : consume(name, "read")  ? Load
                : consume(name, "write") ? Store
                                         : Atomic;
  unsigned scale = consume(name, "2st64") ? 64 : consume(name, "2");
  if (inst.is(Atomic)) {
    auto operation = AtomicOperation::forLds((exchanges ? "wrxchg" : "") + std::string(name));
    if (!operation)
      return false;
    plan.shape.atomic = *operation;
    plan.shape.bytes = operation->bytes;
  } else {
    readShape(name, object, plan);
  }
  if (scale) {
    plan.accesses = 2;
    plan.offsets[0] = field(inst.words[0], 7, 0) * scale * plan.shape.bytes;
    plan.offsets[1] = field(inst.words[0], 15, 8) * scale * plan.shape.bytes;
  }
  if (plan.byLane) {
    inst.traits |= EarlyM0;
    inst.reads.add(kM0);
  }
  inst.laneBytes = plan.accesses * plan.shape.bytes;
  inst.bind(access, plan);
  return plan.shape.fits(inst, inst.src[!plan.byLane]);
}

} // namespace tw::emulator
