// Where pointers come from, and the arithmetic on them.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;

constexpr unsigned kDeepestIndex = 5;
constexpr uint64_t kMostConstantBytes = 16 << 20, kConstantAlignment = 256;

Operation *loopAround(Value value) {
  return value.getParentRegion()->getParentOfType<LoopLikeOpInterface>();
}

/// The 64-bit extension of an index that may not overflow, term by term, if that sets a constant
/// or a loop's invariants apart. In `a[row * n + i + 1]` the ranges alone prove nothing.
std::optional<Operand> extendTerms(Translator &b, Value index, unsigned depth = kDeepestIndex) {
  if (auto extension = index.getDefiningOp<LLVM::SExtOp>())
    index = extension.getArg();
  auto op = index.getDefiningOp<LLVM::IntegerOverflowFlagsInterface>();
  if (!depth || !op || !op.hasNoSignedWrap() || !index.getType().isInteger(32) ||
      !isa<LLVM::AddOp, LLVM::MulOp, LLVM::ShlOp>(*op))
    return std::nullopt;
  Op kind = isa<LLVM::AddOp>(*op) ? Op::add : isa<LLVM::MulOp>(*op) ? Op::mul : Op::shl;
  Value left = op->getOperand(0), right = op->getOperand(1);
  Operand x = b.scalar(left), y = b.scalar(right);
  if (b.facts.isExact({.op = kind, .operands = {x, y}}) || (kind != Op::add && !y.isConst()))
    return std::nullopt;
  std::optional<Operand> wideX = extendTerms(b, left, depth - 1),
                         wideY = extendTerms(b, right, depth - 1);
  bool parts =
      kind == Op::add && (x.isConst() || y.isConst() || loopAround(left) != loopAround(right));
  if (!parts && !wideX && !wideY)
    return std::nullopt;
  x = wideX ? *wideX : b.widen(x, true);
  return b.binary(kind, x, kind == Op::shl ? y : wideY ? *wideY : b.widen(y, true));
}

Values translateGep(Translator &b, Operation *op) {
  auto gep = cast<LLVM::GEPOp>(op);
  unsigned space = spaceOf(gep.getBase());
  if (space == ResourceSpace)
    refuse(op, "on a buffer resource");
  Values pointers = b[gep.getBase()];
  size_t each = space == FatPointerSpace ? 2 : 1;
  for (size_t count = b.leavesOf(gep.getType(), op).size(); pointers.size() < count;)
    pointers.push_back(Operand(pointers[pointers.size() % each]));
  for (size_t lane = 0; lane < pointers.size() / each; ++lane) {
    Operand &pointer = pointers[each * lane + each - 1];
    unsigned size = pointer.size;
    Operand offset = Operand::constant(0, size);
    Type type;
    for (auto index : gep.getIndices()) {
      auto fixed = dyn_cast<IntegerAttr>(index);
      if (auto record = dyn_cast_or_null<LLVM::LLVMStructType>(type)) {
        offset = b.add(offset, Operand::constant(offsetOf(record, fixed.getInt()), size));
        type = record.getBody()[fixed.getInt()];
        continue;
      }
      auto array = dyn_cast_or_null<LLVM::LLVMArrayType>(type);
      type = !type   ? gep.getElemType()
             : array ? array.getElementType()
                     : getElementTypeOrSelf(type);
      Operand count = Operand::constant(fixed ? fixed.getInt() : 0, size);
      if (auto value = dyn_cast<Value>(index)) {
        bool isVector = isa<VectorType>(value.getType());
        unsigned width = std::min(widthOf(getElementTypeOrSelf(value)), 64u);
        std::optional<Operand> wide = size == 2 ? extendTerms(b, value) : std::nullopt;
        count = wide ? *wide : b.resize(b[value][isVector ? lane : 0], width, 32 * size, true);
      }
      offset = b.add(offset, b.mul(count, Operand::constant(sizeOf(type), size)));
    }
    pointer = b.add(pointer, offset);
  }
  return pointers;
}

Values translateCast(Translator &b, Operation *op) {
  unsigned from = spaceOf(op->getOperand(0)), to = spaceOf(op->getResult(0));
  Values leaves = b[op->getOperand(0)];
  if (from == ResourceSpace && to == FatPointerSpace && leaves.size() == 1)
    return {leaves[0], dword(0)};
  auto isSegment = [](unsigned space) { return space == LdsSpace || space == PrivateSpace; };
  if (from != to &&
      (from >= FatPointerSpace || to >= FatPointerSpace ||
       (isSegment(from) && to != GenericSpace) || (isSegment(to) && from != GenericSpace)))
    refuse(op, "from address space " + Twine(from) + " to " + Twine(to));
  // The null pointer of LDS and scratch is -1.
  for (Operand &pointer : leaves) {
    if (isSegment(from) && from != to) {
      Operand base = b.make(Op::aperture, 2, dword(from == LdsSpace ? SharedBase : PrivateBase));
      pointer = b.select(b.compare(Predicate::Ne, pointer, dword(-1)),
                         b.pack({pointer, base.part(1)}), qword(0));
    } else if (isSegment(to) && from != to) {
      pointer = b.select(b.compare(Predicate::Ne, pointer, qword(0)), b.narrow(pointer), dword(-1));
    }
  }
  return leaves;
}

/// The bytes of an initial value that is given as an attribute.
std::optional<std::string> bytesOf(Attribute value, uint64_t size) {
  std::string bytes;
  auto append = [&](const APInt &bits) {
    APInt padded = bits.zext(8 * llvm::bit_ceil(llvm::divideCeil(bits.getBitWidth(), 8)));
    for (unsigned i = 0; i < padded.getBitWidth(); i += 8)
      bytes.push_back(char(padded.extractBitsAsZExtValue(8, i)));
  };
  if (auto text = dyn_cast<StringAttr>(value))
    bytes = text.str();
  else if (auto integer = dyn_cast<IntegerAttr>(value))
    append(integer.getValue().sextOrTrunc(8 * size));
  else if (auto real = dyn_cast<FloatAttr>(value))
    append(real.getValue().bitcastToAPInt());
  else if (auto integers = dyn_cast<DenseIntElementsAttr>(value))
    llvm::for_each(integers, append);
  else if (auto reals = dyn_cast<DenseFPElementsAttr>(value))
    llvm::for_each(reals, [&](const APFloat &element) { append(element.bitcastToAPInt()); });
  else if (isa<LLVM::ZeroAttr, LLVM::UndefAttr, LLVM::PoisonAttr>(value))
    bytes.resize(size);
  return bytes.size() == size ? std::optional(bytes) : std::nullopt;
}

} // namespace

Operand Translator::addressOf(LLVM::GlobalOp global, Operation *user) {
  if (global.getAddrSpace() == LdsSpace)
    return dword(addresses.at(global));
  Type type = global.getType();
  uint64_t size = sizeOf(type),
           alignment = std::max(global.getAlignment().value_or(4), alignmentOf(type));
  Block *initializer = global.getInitializerBlock();
  Attribute value = global.getValueOrNull();
  if (!global.getConstant() || global.getExternallyInitialized() || (!initializer && !value) ||
      widthOf(user->getResult(0).getType()) != 64)
    refuse(user, "of a global that is neither in LDS nor a constant with a value");
  if (size == 0 || size > kMostConstantBytes || alignment > kConstantAlignment)
    refuse(user, "of a constant of this size or alignment");

  std::string &data = program.constants;
  auto [entry, isNew] =
      addresses.try_emplace(global, llvm::alignTo(data.size(), std::max<uint64_t>(alignment, 4)));
  unsigned start = entry->second;
  if (isNew)
    data.resize(start + size);
  if (isNew && value) {
    std::optional<std::string> bytes = bytesOf(value, size);
    if (!bytes)
      refuse(global, "with this kind of value");
    data.replace(start, size, *bytes);
  } else if (isNew) {
    Values all = translateBlock(*initializer);
    ArrayRef<Operand> leaves = all;
    forEachField(type, start, [&](Type field, uint64_t offset) {
      ArrayRef<Operand> own = leaves.take_front(leavesOf(field, global).size());
      leaves = leaves.drop_front(own.size());
      Values dwords = toDwords(own, field);
      for (uint64_t i = 0; i < storedBytes(field); ++i) {
        if (dwords[i / 4].isTemp())
          refuse(global, "whose value holds an address");
        data[offset + i] = char(dwords[i / 4].bits >> i % 4 * 8);
      }
    });
  }
  return add(make(Op::constants, 2, {}), qword(start));
}

void addPointerOps(Handlers &handlers) {
  auto &ops = handlers.whole;
  ops["llvm.getelementptr"] = translateGep;
  ops["llvm.addrspacecast"] = translateCast;
  ops["llvm.alloca"] = [](Translator &b, Operation *op) {
    return Values{dword(b.addresses.at(op))};
  };
  ops["llvm.mlir.addressof"] = [](Translator &b, Operation *op) {
    auto global =
        dyn_cast_or_null<LLVM::GlobalOp>(symbolOf(b, cast<LLVM::AddressOfOp>(op).getGlobalName()));
    if (!global || (global.getAddrSpace() == LdsSpace && !b.addresses.contains(global)))
      refuse(op, "of anything but a variable");
    return Values{b.addressOf(global, op)};
  };
  handlers.lanewise["llvm.intr.ptrmask"] = [](const Lane &l) {
    unsigned width = widthOf(getElementTypeOrSelf(l.op->getOperand(1)));
    return l.builder.bitAnd(l.in[0], l.builder.resize(l.in[1], width, l.width(), true));
  };
}

} // namespace tw::amdgcn
