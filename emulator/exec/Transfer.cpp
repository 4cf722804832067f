#include "emulator/exec/Transfer.h"

#include "emulator/counts/Traffic.h"
#include "emulator/exec/Bind.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

namespace tw::emulator {
namespace {

/// Copies `Bytes` for each lane between its `place` and the rows.
template <unsigned Bytes, typename Place>
void copyLanes(bool loads, Row *rows, u64 lanes, Place place) {
  constexpr unsigned kPiece = std::min(Bytes, 4u);
  auto each = [lanes](auto copy) {
    if (lanes == kAllLanes) {
#pragma clang loop vectorize(disable) unroll_count(4)
      for (unsigned lane = 0; lane < kLanes; ++lane)
        copy(lane);
    } else {
      for (unsigned lane : SetBits{lanes})
        copy(lane);
    }
  };
  if (loads) {
    return each([=](unsigned lane) {
      const u8 *from = place(lane);
#pragma unroll
      for (unsigned dword = 0; dword * 4 < Bytes; ++dword) {
        u32 value = 0;
        std::memcpy(&value, from + 4 * dword, kPiece);
        rows[dword][lane] = value;
      }
    });
  }
  each([=](unsigned lane) {
    u32 data[4];
#pragma unroll
    for (unsigned dword = 0; dword * 4 < Bytes; ++dword)
      data[dword] = rows[dword][lane];
    std::memcpy(place(lane), data, Bytes);
  });
}

template <typename Place>
void copyLanes(unsigned bytes, bool loads, Row *rows, u64 lanes, Place place) {
  switch (bytes) {
  case 1:
    return copyLanes<1>(loads, rows, lanes, place);
  case 2:
    return copyLanes<2>(loads, rows, lanes, place);
  case 4:
    return copyLanes<4>(loads, rows, lanes, place);
  case 8:
    return copyLanes<8>(loads, rows, lanes, place);
  case 12:
    return copyLanes<12>(loads, rows, lanes, place);
  default:
    return copyLanes<16>(loads, rows, lanes, place);
  }
}

template <typename T>
void copyAtomically(bool loads, u8 *memory, u8 *registers) {
  std::atomic_ref<T> cell(*reinterpret_cast<T *>(memory));
  if (loads)
    storeAs(registers, cell.load());
  else
    cell.store(loadAs<T>(registers));
}

/// A kernel's atomic loads and stores are ordinary ones that bypass the cache. Workgroups on other
/// threads may be using the same bytes, so the host's accesses are atomic, in aligned pieces.
void copyCoherently(unsigned bytes, bool loads, Row *rows, unsigned lane, u8 *memory) {
  u32 data[4] = {};
  unsigned dwords = divideUp(bytes, 4);
  for (unsigned dword = 0; !loads && dword < dwords; ++dword)
    data[dword] = rows[dword][lane];
  constexpr std::array byLog2{copyAtomically<u8>, copyAtomically<u16>, copyAtomically<u32>,
                              copyAtomically<u64>};
  unsigned log2 = std::countr_zero(reinterpret_cast<u64>(memory) | bytes | 8);
  for (unsigned at = 0; at < bytes; at += 1 << log2)
    byLog2[log2](loads, memory + at, reinterpret_cast<u8 *>(data) + at);
  for (unsigned dword = 0; loads && dword < dwords; ++dword)
    rows[dword][lane] = data[dword];
}

LdsShadow::Request describeRequest(const u32 *addresses, u64 lanes, unsigned bytes) {
  u32 least = ~0u, most = 0, bits = 0;
  for (unsigned half = 0; half < kLanes; half += 32) {
    for (u32 lane = 0, mask = lanes >> half; lane < 32; ++lane) {
      u32 on = -(mask >> lane & 1), address = addresses[half + lane];
      least = std::min(least, address | ~on);
      most = std::max(most, address & on);
      bits |= address & on;
    }
  }
  return {addresses, lanes, bytes, least, std::min(most, ~0u - bytes) + bytes, bits};
}

std::string accessText(const Instruction &inst, int lane, unsigned bytes, bool writes) {
  return (lane < 0 ? "the wave" : "lane " + std::to_string(lane)) +
         (inst.is(Atomic) ? " updates "
          : writes        ? " writes "
                          : " reads ") +
         std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes");
}

void requireAligned(Wave &wave, u64 address, unsigned bytes, unsigned lane) {
  if (address % bytes)
    wave.fail({accessText(*wave.current, lane, bytes, true) + " at " + hex(address) +
                   ", which is not a multiple of that size",
               nullptr, "align the address of an atomic", FaultKind::Address});
}

/// For an access that no allocation permits.
Report describeStray(const Wave &wave, u64 address, unsigned bytes, bool writes, int lane) {
  const Region *region = wave.group.dispatch.regionBefore(address);
  std::string cause = accessText(*wave.current, lane, bytes, writes) + " at " + hex(address);
  constexpr u64 kNear = 1 << 19;
  const Region *next = wave.group.dispatch.regionBefore(address + kNear);
  if (region && region->holds(address, bytes))
    cause += ", which is read-only";
  else if (region && address - region->begin < region->size + kOverreadBytes)
    cause += ", outside its allocation: at offset " + std::to_string(address - region->begin) +
             " of the " + std::to_string(region->size) + " bytes at " + hex(region->begin);
  else if (next && next != region)
    cause += ", outside its allocation: " + std::to_string(next->begin - address) +
             " bytes before the one at " + hex(next->begin);
  else
    cause += ", outside every allocation";
  return {cause, nullptr,
          "mask the lanes that are out of range, and pass only memory that HIP allocated or "
          "registered",
          FaultKind::Address};
}

} // namespace

u8 *resolveGlobal(Wave &wave, u64 address, unsigned bytes, bool writes, int lane) {
  const Region *region = wave.group.recentRegion;
  if (!region->holds(address, bytes))
    region = wave.group.dispatch.regionBefore(address);
  if (!region || !region->holds(address, bytes) || (writes && !region->writable))
    wave.fail(describeStray(wave, address, bytes, writes, lane));
  wave.group.recentRegion = region;
  return reinterpret_cast<u8 *>(address);
}

std::optional<DataShape> DataShape::forMemory(std::string_view name, Instruction &inst,
                                              const CodeObject &object) {
  DataShape shape;
  if (inst.words[0] & (inst.encoding == Encoding::Buffer ? 3 << 14 : 1 << 16 | 1 << 25))
    inst.traits |= Coherent;
  if (consume(name, "atomic_")) {
    std::optional<AtomicOperation> operation = AtomicOperation::forMemory(name);
    if (!operation)
      return std::nullopt;
    inst.traits |= Atomic | Coherent;
    shape.atomic = *operation;
    shape.bytes = operation->bytes;
    return shape;
  }
  if (consume(name, "load_"))
    inst.traits |= inst.dst ? Load : Load | ToLds | EarlyM0;
  else if (consume(name, "store_"))
    inst.traits |= Store;
  else
    return std::nullopt;
  if (inst.is(ToLds)) {
    consume(name, "lds_");
    inst.reads.add(kM0);
  }
  shape.half = consumeBack(name, "_d16_hi") ? High : consumeBack(name, "_d16") ? Low : Whole;
  shape.keepsOtherHalf = object.sramEcc == Feature::Off;
  shape.signExtends = name == "sbyte" || name == "sshort";
  if (name.ends_with("byte") || name.ends_with("short"))
    shape.bytes = name.ends_with("byte") ? 1 : 2;
  else if (consume(name, "dword"))
    shape.bytes = name.empty() ? 4 : 4 * (name.back() - '0');
  else
    return std::nullopt;
  return shape;
}

bool DataShape::fits(const Instruction &inst, const Operand &data) const {
  bool returnFits = !inst.dst || (inst.dst.kind == Operand::Vector && inst.dst.dwords <= 4 &&
                                  (inst.is(Atomic) || inst.dst.dwords >= dwords()));
  return returnFits && (inst.is(Load) || (data.kind == Operand::Vector && data.dwords >= dwords() &&
                                          data.dwords <= 4));
}

Transfer::Transfer(Wave &wave, const Instruction &inst, const DataShape &shape, const Operand &data)
    : wave(wave), inst(inst), shape(shape) {
  for (unsigned dword = 0; dword < data.dwords; ++dword) {
    rows[dword] = wave.row(data, dword);
    if (wave.tainted)
      undefined[dword] = wave.undefined.lanes(data, dword, inst);
  }
  if (data && shape.half == DataShape::High)
    for (u32 &lane : rows[0].lanes)
      lane >>= 16;
}

void Transfer::clear() {
  for (unsigned dword = 0; inst.is(Load) && dword < shape.dwords(); ++dword)
    rows[dword].fill(0);
}

u64 Transfer::operand(unsigned position, unsigned lane) const {
  return shape.bytes == 4 ? rows[position][lane]
                          : join(rows[2 * position][lane], rows[2 * position + 1][lane]);
}

void Transfer::setReturned(unsigned lane, u64 old, unsigned first) {
  for (unsigned dword = first; dword < first + shape.dwords(); ++dword, old >>= 32) {
    rows[dword][lane] = old;
    undefined[dword].mask &= ~(u64{1} << lane);
  }
}

void Transfer::countGlobal(const u64 *addresses, u64 lanes, unsigned offset, unsigned bytes) {
  Profile::Events &events = wave.group.eventsOf(inst);
  events.globalBytes += std::popcount(lanes) * bytes;
  Transactions transactions(addresses, lanes, offset, bytes);
  events.transactions += transactions.blocks().size();
  if (wave.group.sample && inst.is(Load))
    wave.group.sample->addLoad(inst, *wave.group.recentRegion, transactions.blocks());
}

/// Where a tensor ends in part of a tile, AMD's kernels load the whole tile to LDS, or its one-byte
/// scales, and discard the rest; and one has a descriptor that is a few bytes too long. If that is
/// what the lane does, it gets the bytes that exist and zeros. Other stray loads are faults.
bool Transfer::overreads(u64 address, unsigned bytes, unsigned lane, unsigned first) {
  const Region *region = wave.group.recentRegion;
  if (region->holds(address, bytes))
    return false;
  region = wave.group.dispatch.regionBefore(address);
  if (!region || region->kind > RegionKind::Mapped)
    return false;
  constexpr u64 kPageBytes = 4096;
  u64 end = region->begin + region->size;
  u64 reach = inst.is(ToLds) || bytes == 1        ? end + kOverreadBytes
              : inst.encoding == Encoding::Buffer ? roundUp(end, kPageBytes)
                                                  : end;
  if (address >= reach || address + bytes > reach || address + bytes <= end) {
    wave.group.recentRegion = region;
    return false;
  }
  static constexpr const char *kRule = "overread";
  if (wave.wants(Check::Overread, kRule))
    wave.report(Check::Overread, kRule, describeStray(wave, address, bytes, false, lane));
  u32 data[4] = {};
  std::memcpy(data, reinterpret_cast<const u8 *>(address), end - std::min(end, address));
  for (unsigned dword = 0; dword * 4 < bytes; ++dword)
    rows[first + dword][lane] = data[dword];
  return true;
}

void Transfer::global(const u64 *addresses, u64 lanes, unsigned first, unsigned count) {
  if (!lanes)
    return;
  unsigned bytes = count ? std::min(4 * count, shape.bytes) : shape.bytes, offset = 4 * first;
  bool loads = inst.is(Load);
  for (unsigned dword = first; !loads && wave.tainted && dword < first + divideUp(bytes, 4);
       ++dword)
    wave.requireDefined(undefined[dword] & lanes, "is stored to global memory");

  // Usually all lanes fall in the allocation of the first.
  for (u64 left = lanes; left;) {
    unsigned lane = std::countr_zero(left);
    if (loads && overreads(addresses[lane] + offset, bytes, lane, first)) {
      left &= left - 1;
      continue;
    }
    resolveGlobal(wave, addresses[lane] + offset, bytes, !loads, lane);
    const Region *region = wave.group.recentRegion;
    u64 begin = region->begin - offset, last = region->size - bytes, outside = 0;
    for (u64 other = 0; other < kLanes; ++other)
      outside |= u64{addresses[other] - begin > last} << other;
    moveGlobal({region, addresses, left & ~outside, offset, bytes, inst.is(Coherent)}, first);
    left &= outside;
  }
  if (wave.group.counting)
    countGlobal(addresses, lanes, offset, bytes);
  unsigned leader = std::countr_zero(lanes);
  if (inst.dst && inst.is(Coherent))
    wave.poll(addresses[leader], rows[first][leader]);
}

void Transfer::moveGlobal(GlobalShadow::Request request, unsigned first) {
  auto place = [addresses = request.addresses, offset = request.offset](unsigned lane) {
    return reinterpret_cast<u8 *>(addresses[lane] + offset);
  };
  accessGlobal(wave, request, inst.is(Store) ? rows + first : nullptr, [&] {
    if (inst.is(Atomic)) {
      for (unsigned lane : SetBits{request.lanes}) {
        requireAligned(wave, request.addresses[lane], request.bytes, lane);
        setReturned(lane, shape.atomic.update(place(lane), operand(0, lane), operand(1, lane)), 0);
      }
    } else if (request.atomic) {
      for (unsigned lane : SetBits{request.lanes})
        copyCoherently(request.bytes, inst.is(Load), rows + first, lane, place(lane));
    } else {
      copyLanes(request.bytes, inst.is(Load), rows + first, request.lanes, place);
    }
  });
}

void Transfer::scratch(const u32 *offsets, u64 lanes) {
  bool loads = inst.is(Load);
  u32 size = wave.group.dispatch.scratchBytes;
  for (unsigned lane : SetBits{lanes}) {
    u32 offset = offsets[lane];
    if (u64{offset} + shape.bytes > size || inst.is(Atomic))
      wave.fail({accessText(inst, lane, shape.bytes, !loads) + " at offset " +
                     std::to_string(offset) +
                     (inst.is(Atomic) ? " of scratch, which has no atomics"
                                      : ", past its " + std::to_string(size) + " bytes of scratch"),
                 nullptr,
                 "check the index; for recursion, raise hipLimitStackSize; in assembly, raise "
                 ".amdhsa_private_segment_fixed_size",
                 FaultKind::Address});
    u64 self = u64{1} << lane;
    unsigned piece = (offset | shape.bytes) % 4 ? 1 : 4;
    for (unsigned at = 0; at < shape.bytes; at += piece) {
      u32 &cell = wave.scratch[(offset + at) / 4][lane], &value = rows[at / 4][lane];
      Taint &stored = wave.scratchUndefined[(offset + at) / 4], &held = undefined[at / 4];
      unsigned cellShift = (offset + at) % 4 * 8, valueShift = at % 4 * 8;
      u32 mask = lowBits(8 * piece);
      if (loads) {
        value = (valueShift ? value : 0) | (cell >> cellShift & mask) << valueShift;
        bool fresh = stored.origin.reader == kNoInstruction;
        if (!valueShift)
          held |= Taint{stored.mask & self,
                        fresh ? Origin{inst.index, Origin::kScratch} : stored.origin};
      } else {
        cell = (cell & ~(mask << cellShift)) | (value >> valueShift & mask) << cellShift;
        if (!(held.mask & self))
          stored.mask &= ~self;
        else if (piece == 4)
          stored = Taint{self, held.origin} | stored;
      }
    }
  }
}

/// Returns the lanes that are in bounds.
u64 Transfer::requireInLds(const u32 *addresses, u64 lanes, unsigned bytes) {
  u32 size = wave.group.dispatch.ldsBytes;
  bool reads = inst.is(Load) && !inst.is(ToLds);
  for (unsigned lane : SetBits{lanes}) {
    if (u64{addresses[lane]} + bytes <= size)
      continue;
    // The hardware reads zeros and drops writes. Some of AMD's kernels clear registers that way.
    lanes &= ~(u64{1} << lane);
    bool deliberate = reads && addresses[lane] >= wave.group.chip.ldsBytes;
    Check check = deliberate ? Check::LdsZeros : Check::LdsBounds;
    static constexpr const char *kRule = "past LDS";
    if (!wave.wants(check, kRule))
      continue;
    Report report{accessText(inst, lane, bytes, !reads) + " at LDS address " +
                      std::to_string(addresses[lane]) + ", past the " + std::to_string(size) +
                      " bytes that the workgroup has",
                  nullptr, "check the index, or give the kernel more static or dynamic LDS",
                  FaultKind::Address};
    wave.report(check, kRule, report);
  }
  return lanes;
}

void Transfer::lds(const u32 *addresses, u64 lanes, unsigned first) {
  Workgroup &group = wave.group;
  unsigned bytes = inst.is(ToLds) ? 4 * shape.dwords() : shape.bytes;
  bool loads = inst.is(Load) && !inst.is(ToLds);
  LdsShadow::Request request = describeRequest(addresses, lanes, bytes);
  if (request.end > group.dispatch.ldsBytes) {
    u64 inBounds = requireInLds(addresses, lanes, bytes);
    for (unsigned lane : SetBits{loads ? lanes & ~inBounds : 0})
      setReturned(lane, 0, first);
    lanes = inBounds;
    request = describeRequest(addresses, lanes, bytes);
  }
  if (!lanes)
    return;
  if (group.counting)
    countLdsCycles(addresses, lanes, bytes, inst, group.chip, group.eventsOf(inst));

  group.loads.land(wave.now, group.lds.data());
  u64 masks[4] = {};
  auto place = [addresses, memory = group.lds.data()](unsigned lane) {
    return memory + addresses[lane];
  };
  if (inst.is(Atomic)) {
    for (unsigned lane : SetBits{lanes})
      requireAligned(wave, addresses[lane], bytes, lane);
    if (wave.checks) {
      wave.requireDefined(undefined[0] & lanes, "is the operand of an atomic");
      masks[0] = masks[1] = group.shadow.update(wave, request);
    }
    for (unsigned lane : SetBits{lanes}) {
      u64 data = operand(first / shape.dwords(), lane);
      setReturned(lane, shape.atomic.update(place(lane), data, operand(1, lane)), first);
    }
  } else {
    for (unsigned dword = 0; !loads && dword < shape.dwords(); ++dword)
      masks[dword] = undefined[first + dword].mask;
    if (wave.checks && !loads)
      group.shadow.write(wave, request, rows + first, masks);
    if (inst.is(ToLds))
      group.loads.add(wave.waits.vm.flightOf(wave.waits.vm.issued).finish, addresses[0], lanes,
                      rows, shape.dwords());
    else
      copyLanes(bytes, loads, rows + first, lanes, place);
    if (wave.checks && loads)
      group.shadow.read(wave, request, rows + first, masks);
  }
  for (unsigned dword = 0; inst.dst && dword < shape.dwords(); ++dword)
    undefined[first + dword] |= {masks[dword], {inst.index, Origin::kLds}};
}

void Transfer::extend() {
  unsigned unused = 32 - 8 * shape.bytes;
  if (shape.signExtends)
    for (u32 &lane : rows[0].lanes)
      lane = i32(lane << unused) >> unused;
  if (shape.half == DataShape::Whole)
    return;
  unsigned shift = shape.half == DataShape::High ? 16 : 0;
  u32 kept = shape.keepsOtherHalf ? 0xffff0000 >> shift : 0;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    rows[0][lane] = (rows[0][lane] & 0xffff) << shift | (wave.row(inst.dst)[lane] & kept);
}

void Transfer::writeToLds(i32 offset) {
  if (wave.tainted)
    wave.requireDefined(wave.undefined.get(kM0, inst), "is used as an address");
  u32 base = field(wave.scalars[kM0], wave.group.chip.arch == Arch::Gfx950 ? 17 : 15, 0) + offset;
  u32 addresses[kLanes];
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = base + lane * (shape.bytes > 4 ? 16 : 4);
  lds(addresses, wave.exec());
}

void Transfer::finish(i32 ldsOffset) {
  if (inst.is(Load) && shape.bytes < 4)
    extend();
  if (inst.is(ToLds))
    return writeToLds(ldsOffset);
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword) {
    wave.row(inst.dst, dword).merge(rows[dword], wave.exec());
    if (wave.tainted || (wave.checks && undefined[dword]))
      wave.undefined.set(inst.dst.first + dword, wave.exec(), undefined[dword]);
  }
}

} // namespace tw::emulator
