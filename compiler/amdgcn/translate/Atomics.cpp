// Fences, barriers and atomics, after the memory model in LLVM's "User Guide for AMDGPU Backend".
// The waves of a workgroup share one L1 cache, so among them only LDS accesses need a wait.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Ordering = LLVM::AtomicOrdering;
using Update = LLVM::AtomicBinOp;

enum class Scope : uint8_t { Wave, Workgroup, Agent, System };

Scope scopeNamed(std::optional<StringRef> name) {
  return llvm::StringSwitch<Scope>(name.value_or(""))
      .StartsWith("singlethread", Scope::Wave)
      .StartsWith("wavefront", Scope::Wave)
      .StartsWith("workgroup", Scope::Workgroup)
      .StartsWith("agent", Scope::Agent)
      .Default(Scope::System);
}

/// `name` is the instruction's for memory, and `ldsName` that for LDS, both without their width.
Operand atomic(Translator &b, Place place, StringRef name, StringRef ldsName,
               ArrayRef<Operand> data, bool returns, Scope scope) {
  unsigned size = data[0].size;
  std::string bits = std::to_string(32 * size);
  place.access &= Unaliased;
  if (place.format == Format::Lds) {
    auto [stem, type] = ldsName.split('_');
    Op silent = opcodeNamed(("ds_" + ldsName + bits).str());
    if (!returns && silent != Op::none) {
      b.access(silent, place, data, 0);
      return Operand::undef(size);
    }
    return b.access(opcodeNamed(("ds_" + stem + "_rtn_" + type + bits).str()), place,
                    llvm::to_vector(llvm::reverse(data)), size);
  }
  StringRef family = place.format == Format::Global ? "global"
                     : place.format == Format::Flat ? "flat"
                                                    : "buffer";
  std::string suffix = name.ends_with("_f") ? bits : size == 2 ? "_x2" : "";
  place.modifiers = b.cachePolicy(returns | (scope == Scope::System ? 16 : 0));
  Operand packed = b.pack(data);
  // A buffer atomic returns in the registers of its data.
  unsigned resultSize = !returns ? 0 : place.format == Format::Buffer ? packed.size : size;
  return b
      .access(opcodeNamed((family + "_atomic_" + name + suffix).str()), place, packed, resultSize)
      .part(0, size);
}

/// Returns the old value. Nobody else sees a lane's scratch memory, so there it is no atomic.
Operand exchangeIfEqual(Translator &b, const Place &place, Operand expected, Operand desired,
                        Scope scope) {
  if (place.format != Format::Scratch)
    return atomic(b, place, "cmpswap", "cmpst_b", {desired, expected}, true, scope);
  Operand old = b.pack(b.load(place, 4 * desired.size, 4));
  Operand next = b.select(b.compare(Predicate::Eq, old, expected), desired, old);
  b.store(place, desired.size == 2 ? Values{b.part(next, 0), b.part(next, 1)} : Values{next},
          4 * desired.size, 4);
  return old;
}

/// Replaces a value of `width` bits by `change` of it, retrying until no other lane came between.
Operand updateInLoop(Translator &b, Place place, unsigned width, Scope scope,
                     function_ref<Operand(Operand)> change) {
  Operand shift = dword(0), &address = place.address[0];
  if (width < 32) {
    shift = b.shl(b.bitAnd(b.narrow(address), dword(3)), 3);
    address = b.bitAnd(address, Operand::constant(~3ull, address.size));
  }
  place.access = Volatile;
  Operand first = b.pack(b.load(place, std::max(width / 8, 4u), 8));
  Operand old = b.loop(first, [&](ArrayRef<Operand> in) {
    Operand next = change(b.binary(Op::lshr, in[0], shift));
    if (width < 32) {
      Operand field = b.binary(Op::shl, dword((1u << width) - 1), shift);
      next = b.make(Op::v_bfi_b32, 1, {field, b.binary(Op::shl, next, shift), in[0]});
    }
    Operand seen = exchangeIfEqual(b, place, in[0], next, scope);
    return Values{seen, b.compare(Predicate::Ne, seen, in[0])};
  })[0];
  return b.binary(Op::lshr, old, shift);
}

struct UpdateRow {
  Update kind;
  /// The instructions, if there are any, and the op that computes the new value.
  StringRef memory, lds, op;
};
constexpr UpdateRow updates[] = {
    {Update::xchg, "swap", "wrxchg_b", ""},
    {Update::add, "add", "add_u", "llvm.add"},
    {Update::sub, "sub", "sub_u", "llvm.sub"},
    {Update::_and, "and", "and_b", "llvm.and"},
    {Update::nand, "", "", "llvm.and"},
    {Update::_or, "or", "or_b", "llvm.or"},
    {Update::_xor, "xor", "xor_b", "llvm.xor"},
    {Update::max, "smax", "max_i", "llvm.intr.smax"},
    {Update::min, "smin", "min_i", "llvm.intr.smin"},
    {Update::umax, "umax", "max_u", "llvm.intr.umax"},
    {Update::umin, "umin", "min_u", "llvm.intr.umin"},
    {Update::uinc_wrap, "inc", "inc_u", ""},
    {Update::udec_wrap, "dec", "dec_u", ""},
    {Update::usub_sat, "", "", "llvm.intr.usub.sat"},
    {Update::fadd, "add_f", "add_f", "llvm.fadd"},
    {Update::fsub, "", "", "llvm.fsub"},
    {Update::fmax, "", "", "llvm.intr.maxnum"},
    {Update::fmin, "", "", "llvm.intr.minnum"},
    {Update::fmaximum, "", "", "llvm.intr.maximum"},
    {Update::fminimum, "", "", "llvm.intr.minimum"},
};

Operand stepAndWrap(Translator &b, Update kind, Operand old, Operand limit) {
  Operand one = Operand::constant(1, old.size);
  if (kind == Update::uinc_wrap)
    return b.select(b.compare(Predicate::Ult, old, limit), b.add(old, one),
                    Operand::constant(0, old.size));
  return b.binary(Op::umin, b.sub(old, one), limit);
}

/// `value` and the result are tuples of dwords.
Operand update(Translator &b, Operation *op, const Place &place, Update kind, Operand value,
               Type type, Scope scope, bool trustsHardware) {
  const UpdateRow *row = llvm::find_if(updates, [&](const UpdateRow &r) { return r.kind == kind; });
  unsigned width = 8 * sizeOf(type);
  if (row == std::end(updates) || width > 64)
    refuse(op, "with this operation");
  bool isNative = !row->memory.empty() && width >= 32 && !isa<VectorType>(type) &&
                  place.format != Format::Scratch &&
                  (trustsHardware || place.format == Format::Lds);
  if (isNative)
    return atomic(b, place, row->memory, row->lds, value, !op->use_empty(), scope);
  Type element = getElementTypeOrSelf(type);
  return updateInLoop(b, place, width, scope, [&](Operand old) {
    if (kind == Update::xchg)
      return value;
    if (kind == Update::uinc_wrap || kind == Update::udec_wrap)
      return stepAndWrap(b, kind, b.extend(old, width, false), b.extend(value, width, false));
    Values leaves = b.fromDwords(old, type), given = b.fromDwords(value, type);
    for (auto [leaf, other] : llvm::zip_equal(leaves, given))
      leaf = handlers().lanewise.at(row->op)({b, op, element, element, {leaf, other}});
    Operand next = b.pack(b.toDwords(leaves, type));
    return kind == Update::nand ? b.bitXor(next, Operand::constant(~0ull, next.size)) : next;
  });
}

/// Whether the instruction is right on whatever memory the pointer may name. PCIe carries only
/// additions and exchanges of integers to the host's memory or a peer's. From gfx942 that matters
/// only at system scope. gfx90a's float atomics also flush denormals.
bool trustsInstruction(Chip chip, LLVM::AtomicRMWOp rmw) {
  Update kind = rmw.getBinOp();
  bool isCoarse = rmw->hasAttr("rocdl.no_fine_grained_memory");
  if (kind == Update::add || kind == Update::xchg)
    return true;
  if (chip == Chip::Gfx90a)
    return isCoarse && kind != Update::fadd;
  return isCoarse || rmw->hasAttr("rocdl.no_remote_memory") ||
         scopeNamed(rmw.getSyncscope()) != Scope::System;
}

/// A flat atomic of 64 bits does not reach scratch memory, so such lanes go their own way.
Operand whereverItLies(Translator &b, const Place &place, unsigned width,
                       function_ref<Operand(const Place &)> access) {
  if (place.format != Format::Flat || width != 64 || b.program.facts.scratchBytes == 0)
    return access(place);
  Operand address = place.address[0], aperture = b.make(Op::aperture, 2, dword(PrivateBase));
  Place scratch{Format::Scratch, {b.part(address, 0), Operand::undef()}};
  return b.branch(
      b.compare(Predicate::Eq, b.part(address, 1), b.part(aperture, 1)),
      [&] { return Values{access(scratch)}; }, [&] { return Values{access(place)}; })[0];
}

Values translateUpdate(Translator &b, Operation *op) {
  auto rmw = cast<LLVM::AtomicRMWOp>(op);
  Type type = rmw.getType();
  b.fence(rmw.getOrdering(), rmw.getSyncscope(), true, false);
  Operand value = b.pack(b.toDwords(b[rmw.getVal()], type));
  Operand old =
      whereverItLies(b, b.placeOf(rmw.getPtr(), op), 8 * sizeOf(type), [&](const Place &place) {
        return update(b, op, place, rmw.getBinOp(), value, type, scopeNamed(rmw.getSyncscope()),
                      trustsInstruction(b.chip, rmw));
      });
  b.fence(rmw.getOrdering(), rmw.getSyncscope(), false, true);
  return b.fromDwords(old, type);
}

Values translateExchange(Translator &b, Operation *op) {
  auto exchange = cast<LLVM::AtomicCmpXchgOp>(op);
  unsigned width = widthOf(exchange.getVal().getType());
  if (width > 64)
    refuse(op, "on more than 64 bits");
  Operand expected = b.extend(b.scalar(exchange.getCmp()), width, false),
          desired = b.scalar(exchange.getVal());
  Place place = b.placeOf(exchange.getPtr(), op);
  Scope scope = scopeNamed(exchange.getSyncscope());
  auto matches = [&](Operand old) {
    return b.compare(Predicate::Eq, b.extend(old, width, false), expected);
  };
  b.fence(exchange.getSuccessOrdering(), exchange.getSyncscope(), true, false);
  Operand old = width >= 32
                    ? whereverItLies(b, place, width,
                                     [&](const Place &own) {
                                       return exchangeIfEqual(b, own, expected, desired, scope);
                                     })
                    : updateInLoop(b, place, width, scope, [&](Operand seen) {
                        return b.select(matches(seen), desired, seen);
                      });
  bool failureAcquires = exchange.getFailureOrdering() >= Ordering::acquire;
  b.fence(failureAcquires ? Ordering::acquire : exchange.getSuccessOrdering(),
          exchange.getSyncscope(), false, true);
  return {old, matches(old)};
}

template <Update kind>
Operand bufferUpdate(const Call &c) {
  Place place = c.builder.bufferPlace(c, 1);
  return update(c.builder, c.op, place, kind, c.words(0), c.op->getOperand(0).getType(),
                Scope::Agent, true);
}

} // namespace

void Translator::fence(Ordering ordering, std::optional<StringRef> name, bool before, bool after,
                       bool onlyLds) {
  Scope scope = scopeNamed(name);
  bool releases = before && ordering >= Ordering::release;
  bool acquires = after && ordering >= Ordering::acquire && ordering != Ordering::release;
  if (!releases && !acquires)
    return;
  unsigned waits = scope == Scope::Wave ? 0 : LdsAccesses | (releases ? LoadsToLds : 0);
  if (scope < Scope::Agent || onlyLds)
    return effect(Op::fence, {}, waits | (onlyLds ? OnlyLds : 0));
  bool old = chip == Chip::Gfx90a, system = scope == Scope::System;
  StringRef reach = old ? "" : system ? "sc0 sc1" : "sc1";
  if (releases && (system || !old))
    effect(Op::buffer_wbl2, {}, 0, reach);
  effect(Op::fence, {}, waits | VectorMemory);
  if (acquires && old && system)
    effect(Op::buffer_invl2);
  if (acquires)
    effect(old ? Op::buffer_wbinvl1_vol : Op::buffer_inv, {}, 0, reach);
}

void addAtomicOps(Handlers &handlers) {
  handlers.whole["llvm.atomicrmw"] = translateUpdate;
  handlers.whole["llvm.cmpxchg"] = translateExchange;
  handlers.whole["llvm.fence"] = [](Translator &b, Operation *op) {
    auto tag = op->getAttrOfType<LLVM::MMRATagAttr>(LLVM::LLVMDialect::getMmraAttrName());
    bool onlyLds = tag && tag.getPrefix() == "amdgpu-synchronize-as" && tag.getSuffix() == "local";
    auto fence = cast<LLVM::FenceOp>(op);
    b.fence(fence.getOrdering(), fence.getSyncscope(), true, true, onlyLds);
    return Values();
  };
  auto &calls = handlers.calls;
  calls["s.barrier"] = [](const Call &c) {
    c.builder.effect(Op::s_barrier);
    return Operand();
  };
  calls["barrier"] = [](const Call &c) {
    c.builder.fence(Ordering::release, "workgroup", true, false);
    c.builder.effect(Op::s_barrier);
    return Operand();
  };
  for (std::string stem : {"raw.ptr.buffer.atomic.", "raw.buffer.atomic."}) {
    calls[stem + "fadd"] = bufferUpdate<Update::fadd>;
    calls[stem + "fmax"] = bufferUpdate<Update::fmax>;
    calls[stem + "smax"] = bufferUpdate<Update::max>;
    calls[stem + "umin"] = bufferUpdate<Update::umin>;
    calls[stem + "add"] = bufferUpdate<Update::add>;
    calls[stem + "cmpswap"] = [](const Call &c) {
      Place place = c.builder.bufferPlace(c, 2);
      if (c.words(0).size > 2)
        refuse(c.op, "on more than 64 bits");
      return exchangeIfEqual(c.builder, place, c.words(1), c.words(0), Scope::Agent);
    };
  }
}

} // namespace tw::amdgcn
