// Loads and stores.
#include "compiler/amdgcn/Direct.h"
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// Bits of a buffer intrinsic's `aux`.
constexpr unsigned kCoherent = 1, kStreaming = 2, kSwizzled = 8, kSystem = 16, kVolatile = 1u << 31;

/// The pointer that `pointer` is derived from, one step back.
Value parentOf(Value pointer) {
  Operation *op = pointer.getDefiningOp();
  bool derives = op && (isa<LLVM::GEPOp, LLVM::AddrSpaceCastOp, LLVM::BitcastOp>(op) ||
                        op->getName().getStringRef() == "rocdl.make.buffer.rsrc");
  return derives ? op->getOperand(0) : Value();
}

/// The function, if `pointer` is an argument of a kernel.
LLVM::LLVMFuncOp kernelOf(Value pointer) {
  auto argument = dyn_cast<BlockArgument>(pointer);
  auto function =
      argument ? dyn_cast<LLVM::LLVMFuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return function && isKernel(function) ? function : nullptr;
}

/// Whether the pointer, and every one derived from it, is only ever loaded from.
bool isOnlyRead(Value pointer) {
  return llvm::all_of(pointer.getUsers(), [&](Operation *user) {
    if (isa<LLVM::LoadOp>(user) ||
        user->getName().getStringRef().starts_with("rocdl.raw.ptr.buffer.load"))
      return true;
    return user->getNumResults() == 1 && parentOf(user->getResult(0)) == pointer &&
           isOnlyRead(user->getResult(0));
  });
}

bool isReadOnly(Translator &b, Value pointer) {
  while (spaceOf(pointer) != ConstantSpace && parentOf(pointer))
    pointer = parentOf(pointer);
  LLVM::LLVMFuncOp kernel = kernelOf(pointer);
  auto has = [&](StringRef name) {
    return kernel.getArgAttr(cast<BlockArgument>(pointer).getArgNumber(), name);
  };
  auto [known, isNew] = b.readOnly.try_emplace(pointer);
  if (isNew)
    known->second =
        spaceOf(pointer) == ConstantSpace ||
        (kernel && has("llvm.noalias") && (has("llvm.readonly") || isOnlyRead(pointer)));
  return known->second;
}

/// Whether scopes say that no load to LDS in the function writes what excludes these.
bool avoidsLoadsToLds(Operation *function, ArrayAttr excluded) {
  auto mayAlias = [&](Operation *op) {
    auto scopes = op->getAttrOfType<ArrayAttr>("alias_scopes");
    bool isApart = scopes && !scopes.empty() && llvm::all_of(scopes, [&](Attribute scope) {
                     return llvm::is_contained(excluded, scope);
                   });
    auto intrinsic = dyn_cast<LLVM::CallIntrinsicOp>(op);
    bool mayCopy = op->getName().getStringRef().ends_with(".lds") ||
                   isa<LLVM::CallOp, LLVM::InlineAsmOp>(op) ||
                   (intrinsic && intrinsic.getIntrin().contains(".lds"));
    return mayCopy && !isApart ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !function->walk(mayAlias).wasInterrupted();
}

Opcode firstLoadOf(Format format) {
  return format == Format::Lds       ? Op::ds_read_u8
         : format == Format::Global  ? Op::global_load_ubyte
         : format == Format::Flat    ? Op::flat_load_ubyte
         : format == Format::Scratch ? Op::scratch_load_ubyte
                                     : Op::buffer_load_ubyte;
}
/// The table has six loads and then six stores.
constexpr unsigned kStoreRows = 6;
unsigned rowOf(unsigned bytes) { return bytes < 4 ? bytes - 1 : 1 + bytes / 4; }

Place advanced(Translator &b, Place place, uint64_t bytes) {
  place.address[0] = b.add(place.address[0], Operand::constant(bytes, place.address[0].size));
  return place;
}

/// Cuts an access into instructions: calls `piece(offset, bytes)`.
void split(Translator &b, const Place &place, uint64_t bytes, uint64_t alignment,
           function_ref<void(unsigned, unsigned)> piece) {
  alignment =
      std::max<uint64_t>(alignment, 1u << llvm::countr_zero(b.facts[place.address[0]].ones | 16));
  // Under ROCm, global memory and LDS take any alignment. A misaligned LDS access is slow, but less
  // so than its bytes or halves would be one by one. Scratch memory is interleaved by dwords.
  bool mayBeScratch = place.format == Format::Scratch ||
                      (place.format == Format::Flat && b.program.facts.scratchBytes > 0);
  if (place.format == Format::Lds ? alignment < 4 : alignment >= 4 || !mayBeScratch)
    alignment = 16;
  for (unsigned offset = 0; offset < bytes;) {
    uint64_t size = std::min<uint64_t>({bytes - offset, alignment, 16});
    size = size >= 4 ? size & ~3u : llvm::bit_floor(size);
    piece(offset, size);
    offset += size;
  }
}

template <typename Access>
Place placeFor(Translator &b, Access op, bool isLoad) {
  Place place = b.placeOf(op.getAddr(), op);
  bool isAtomic = op.getOrdering() != LLVM::AtomicOrdering::not_atomic;
  if (op.getVolatile_() || isAtomic)
    place.access = Volatile;
  if (place.format == Format::Lds)
    return place;
  unsigned aux = 0;
  if (b.chip == Chip::Gfx90a)
    aux = (place.access & Volatile) && isLoad ? kCoherent
          : op.getNontemporal()               ? kCoherent | kStreaming
                                              : 0;
  else
    aux = (place.access & Volatile) ? kCoherent | kSystem : op.getNontemporal() ? kStreaming : 0;
  place.modifiers = b.cachePolicy(aux);
  return place;
}

Values translateLoad(Translator &b, Operation *op) {
  auto load = cast<LLVM::LoadOp>(op);
  (void)b.leavesOf(load.getType(), op);
  Place place = placeFor(b, load, true);
  uint64_t alignment = load.getAlignment().value_or(alignmentOf(load.getType()));
  if (!(place.access & Volatile) && place.format != Format::Lds && load.getInvariant())
    place.access |= Invariant;
  if (load.getOrdering() == LLVM::AtomicOrdering::seq_cst)
    b.fence(load.getOrdering(), load.getSyncscope(), true, false);
  Values leaves;
  forEachField(load.getType(), 0, [&](Type type, uint64_t offset) {
    Values dwords =
        b.load(advanced(b, place, offset), storedBytes(type), llvm::MinAlign(alignment, offset));
    // Such values tend to be sizes and addresses.
    if (isa<IntegerType, LLVM::LLVMPointerType>(type))
      for (Operand &part : dwords)
        part = b.unary(Op::prefer_scalar, part);
    leaves.append(b.fromDwords(dwords, type));
  });
  b.fence(load.getOrdering(), load.getSyncscope(), false, true);
  return leaves;
}

Values translateStore(Translator &b, Operation *op) {
  auto store = cast<LLVM::StoreOp>(op);
  Type stored = store.getValue().getType();
  Place place = placeFor(b, store, false);
  uint64_t alignment = store.getAlignment().value_or(alignmentOf(stored));
  b.fence(store.getOrdering(), store.getSyncscope(), true, false);
  ArrayRef<Operand> leaves = b[store.getValue()];
  forEachField(stored, 0, [&](Type type, uint64_t offset) {
    Values own(leaves.take_front(b.leavesOf(type, op).size()));
    leaves = leaves.drop_front(own.size());
    if (unsigned width = widthOf(type);
        isa<IntegerType>(type) && width > 1 && width < 64 && width % 8)
      own[0] = b.extend(own[0], width, false);
    b.store(advanced(b, place, offset), b.toDwords(own, type), storedBytes(type),
            llvm::MinAlign(alignment, offset));
  });
  return {};
}

/// Neighbouring elements under the same condition are accessed together, and others alone.
template <bool isLoad, bool isContiguous>
Values translateMasked(Translator &b, Operation *op) {
  Value pointer = op->getOperand(isLoad ? 0 : 1);
  Values mask = b[op->getOperand(isLoad ? 1 : 2)];
  Type element = getElementTypeOrSelf(isLoad ? op->getResult(0) : op->getOperand(0));
  unsigned bytes = widthOf(element) / 8;
  if (widthOf(element) != 8 * sizeOf(element))
    refuse(op, llvm::formatv("on elements of type {0}", element));
  auto given = op->getAttrOfType<IntegerAttr>("alignment");
  uint64_t alignment = llvm::MinAlign(given ? given.getInt() : 0, bytes);
  // What is stored, or what a disabled element of a load gets.
  Values data = !isLoad ? b[op->getOperand(0)]
                : op->getNumOperands() > 2
                    ? b[op->getOperand(2)]
                    : Values(mask.size(), Operand::constant(0, (bytes + 3) / 4));
  Place first = b.placeOf(pointer, op);
  Values results;
  for (size_t i = 0, count = 0; i < mask.size(); i += count) {
    for (count = 1; isContiguous && i + count < mask.size() && mask[i + count] == mask[i];)
      ++count;
    Place place = advanced(b, first, isContiguous ? i * bytes : 0);
    if (!isContiguous && place.format == Format::Buffer)
      place.address = {b[pointer][2 * i + 1], b[pointer][2 * i], dword(0)};
    else if (!isContiguous)
      place.address[0] = b.part(b[pointer][i], 0, place.address[0].size);
    Type run = VectorType::get(count, element);
    Values dwords = b.toDwords(ArrayRef(data).slice(i, count), run);
    auto enabled = [&]() -> Values {
      if (isLoad)
        return b.load(place, count * bytes, alignment);
      b.store(place, dwords, count * bytes, alignment);
      return {};
    };
    Values loaded = b.branch(mask[i], enabled, [&] { return isLoad ? dwords : Values(); });
    if (isLoad)
      results.append(b.fromDwords(loaded, run));
  }
  return results;
}

/// Short ones of a known length are unrolled, and others go byte by byte.
template <bool copies>
Values translateFill(Translator &b, Operation *op) {
  Place to = b.placeOf(op->getOperand(0), op),
        from = copies ? b.placeOf(op->getOperand(1), op) : to;
  Operand length =
      b.resize(b.scalar(op->getOperand(2)), widthOf(op->getOperand(2).getType()), 64, false);
  auto move = [&](Operand offset, unsigned bytes) {
    Place source = from, target = to;
    for (Place *place : {&source, &target})
      place->address[0] = b.add(place->address[0], b.part(offset, 0, place->address[0].size));
    Values dwords =
        copies ? b.load(source, bytes, 1)
               : Values(llvm::divideCeil(bytes, 4),
                        b.mul(b.extend(b.scalar(op->getOperand(1)), 8, false), dword(0x01010101)));
    b.store(target, dwords, bytes, 1);
  };
  if (length.isConst() && length.bits <= 256) {
    for (unsigned done = 0; done < length.bits; done += 16)
      move(qword(done), std::min<unsigned>(length.bits - done, 16));
    return {};
  }
  auto step = [&](ArrayRef<Operand> done) {
    move(done[0], 1);
    Operand next = b.add(done[0], qword(1));
    return Values{next, b.compare(Predicate::Ne, next, length)};
  };
  auto run = [&] {
    b.loop(qword(0), step);
    return Values();
  };
  return b.branch(b.compare(Predicate::Ne, length, qword(0)), run, [] { return Values(); });
}

Operand makeResource(const Call &c) {
  Translator &b = c.builder;
  if (c.at(0).size != 2)
    refuse(c.op, "unless the base is a 64-bit pointer");
  Operand high = b.bitAnd(b.part(c.at(0), 1), dword(0xffff));
  high = b.bitOr(high, b.shl(c.at(1), 16));
  // A fat pointer's offset follows, and is zero.
  return b.pack({b.part(c.at(0), 0), high, b.narrow(c.at(2)), c.at(3)});
}

Operand loadToLds(const Call &c, Place place, unsigned pointer, unsigned offset) {
  unsigned bytes = c.immediate(pointer + 1);
  if (!llvm::is_contained({1u, 2u, 4u, 12u, 16u}, bytes) ||
      (place.format != Format::Buffer && place.format != Format::Global))
    refuse(c.op, "of " + Twine(bytes) + " bytes from this address space");
  Op op = (place.format == Format::Buffer ? Op::buffer_load_lds_ubyte : Op::global_load_lds_ubyte) +
          2 * (rowOf(bytes) - (bytes > 4));
  c.builder.require(op, c.op);
  // The instruction's offset would move both addresses.
  place = advanced(c.builder, place, c.immediate(offset));
  place.access = 0;
  place.modifiers = c.builder.cachePolicy(c.immediate(offset + 1));
  return c.builder.access(op, place, c.builder.add(c.at(pointer), c.at(offset)), 0);
}

} // namespace

std::string Translator::cachePolicy(unsigned aux) const {
  bool old = chip == Chip::Gfx90a;
  SmallVector<StringRef> words;
  for (auto [bit, word] : {std::pair(kCoherent, old ? "glc" : "sc0"),
                           {kStreaming, old ? "slc" : "nt"},
                           {old ? 0 : kSystem, "sc1"}})
    if (aux & bit)
      words.push_back(word);
  return llvm::join(words, " ");
}

Place Translator::placeOf(Value pointer, Operation *user) {
  Value root = pointer;
  while (spaceOf(root) == GenericSpace && parentOf(root))
    root = parentOf(root);
  unsigned space = spaceOf(root);
  Operand address = scalar(pointer);
  if (space == ResourceSpace)
    refuse(user, "on a buffer resource");
  if (space == LdsSpace)
    return ldsPlace(narrow(address), user);
  if (space == PrivateSpace)
    return {Format::Scratch, {narrow(address), Operand::undef()}};
  if (space == GenericSpace && hasFlatPointers && !kernelOf(root))
    return {Format::Flat, {address, Operand::undef()}};
  uint8_t access = isReadOnly(*this, pointer) ? Invariant : 0;
  if (space == FatPointerSpace)
    return {Format::Buffer, {(*this)[pointer][1], address, dword(0)}, access};
  return {Format::Global, {address, Operand::undef()}, access};
}

/// Scopes say nothing about a caller's loads, so only those in the kernel itself count.
Place Translator::ldsPlace(Operand address, Operation *user) {
  auto excluded = user->getAttrOfType<ArrayAttr>("noalias_scopes");
  if (!excluded || callStack.size() > 1)
    return {Format::Lds, {address}};
  auto [known, isNew] = coversLoadsToLds.try_emplace(excluded);
  if (isNew)
    known->second = avoidsLoadsToLds(kernel, excluded);
  return {Format::Lds, {address}, uint8_t(known->second ? Unaliased : 0)};
}

Place Translator::bufferPlace(const Call &call, unsigned first) {
  Operand resource = call.words(first);
  if (resource.size != 4)
    refuse(call.op, "unless its resource has 128 bits");
  Value source = call.op->getOperand(first);
  unsigned aux = call.immediate(call.in.size() - 1);
  if (aux & kSwizzled)
    refuse(call.op, "on a swizzled buffer");
  bool isFixed = isa<LLVM::LLVMPointerType>(source.getType()) && isReadOnly(*this, source);
  return {Format::Buffer,
          {call.at(first + 1), resource, call.at(first + 2)},
          uint8_t(aux & kVolatile ? Volatile
                  : isFixed       ? Invariant
                                  : 0),
          cachePolicy(aux)};
}

Operand Translator::access(Opcode op, const Place &place, ArrayRef<Operand> data,
                           unsigned resultSize) {
  Instr instr{.op = op,
              .access = place.access,
              .modifiers = program.intern(place.modifiers),
              .operands = place.address};
  instr.operands.append(data.begin(), data.end());
  if (instr.has(Writes))
    instr.access &= ~Invariant;
  if (!resultSize) {
    emit(std::move(instr), {});
    return Operand();
  }
  return emit(std::move(instr), {{Bank::Any, resultSize}})->results[0];
}

Values Translator::load(const Place &place, uint64_t bytes, uint64_t alignment) {
  Values dwords;
  split(*this, place, bytes, alignment, [&](unsigned offset, unsigned size) {
    Place own = advanced(*this, place, offset);
    own.access |= alignment >= 4 ? Aligned : 0;
    Operand loaded =
        access(firstLoadOf(place.format) + rowOf(size), own, {}, llvm::divideCeil(size, 4));
    if (offset % 4)
      dwords.back() = bitOr(dwords.back(), shl(loaded, offset % 4 * 8));
    else
      for (unsigned i = 0; i < loaded.size; ++i)
        dwords.push_back(loaded.part(i));
  });
  return dwords;
}

void Translator::store(const Place &place, ArrayRef<Operand> dwords, uint64_t bytes,
                       uint64_t alignment) {
  split(*this, place, bytes, alignment, [&](unsigned offset, unsigned size) {
    Operand data = pack(dwords.slice(offset / 4, llvm::divideCeil(size, 4)));
    if (offset % 4)
      data = lshr(data, offset % 4 * 8);
    access(firstLoadOf(place.format) + kStoreRows + rowOf(size), advanced(*this, place, offset),
           data, 0);
  });
}

void addMemoryOps(Handlers &handlers) {
  auto &ops = handlers.whole;
  ops["llvm.load"] = translateLoad;
  ops["llvm.store"] = translateStore;
  ops["llvm.intr.masked.load"] = translateMasked<true, true>;
  ops["llvm.intr.masked.store"] = translateMasked<false, true>;
  ops["llvm.intr.masked.gather"] = translateMasked<true, false>;
  ops["llvm.intr.masked.scatter"] = translateMasked<false, false>;
  ops["llvm.intr.memcpy"] = translateFill<true>;
  ops["llvm.intr.memset"] = translateFill<false>;

  auto &calls = handlers.calls;
  calls["make.buffer.rsrc"] = makeResource;
  calls["raw.ptr.buffer.load"] = calls["raw.buffer.load"] = [](const Call &c) {
    Place place = c.builder.bufferPlace(c, 0);
    if (c.op->getNumResults() != 1 || storedBytes(c.op->getResult(0).getType()) > 128)
      refuse(c.op, "of more than 128 bytes");
    return c.builder.pack(c.builder.load(place, storedBytes(c.op->getResult(0).getType()), 16));
  };
  calls["raw.ptr.buffer.store"] = calls["raw.buffer.store"] = [](const Call &c) {
    Place place = c.builder.bufferPlace(c, 1);
    Type type = c.op->getOperand(0).getType();
    c.builder.store(place, c.builder.toDwords(c.in[0], type), storedBytes(type), 16);
    return Operand();
  };
  calls["raw.ptr.buffer.load.lds"] = [](const Call &c) {
    return loadToLds(c, {Format::Buffer, {c.at(3), c.at(0), c.at(4)}}, 1, 5);
  };
  calls["load.to.lds"] = calls["global.load.lds"] = [](const Call &c) {
    (void)c.at(4);
    return loadToLds(c, c.builder.placeOf(c.op->getOperand(0), c.op), 1, 3);
  };
}

} // namespace tw::amdgcn
