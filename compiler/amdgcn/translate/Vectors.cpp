// Constants, and the ops that only rearrange leaves or their bits.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {

Operand Translator::join(Operand low, Operand high, unsigned width) {
  if (high.isUndef() || (low.isTemp() && high.isTemp() && lshr(low, width) == high))
    return low;
  if (chip == Chip::Gfx950 && width == 16)
    for (auto [single, pair] : {std::pair(Opcode::v_cvt_f16_f32, Opcode::v_cvt_pk_f16_f32),
                                {Opcode::v_cvt_pk_bf16_f32, Opcode::v_cvt_pk_bf16_f32}})
      if (Instr *a = program.definedBy(low, single), *b = program.definedBy(high, single); a && b)
        return make(pair, 1, {a->operands[0], b->operands[0]});
  // Where a half comes from: a dword, and the first byte.
  auto origin = [&](Operand half) {
    const Instr *shift = program.definedBy(half, Opcode::lshr);
    if (shift && shift->operands[1].isConst() && shift->operands[1].bits % 8 == 0 &&
        shift->operands[1].bits + width <= 32)
      return std::pair(shift->operands[0], unsigned(shift->operands[1].bits / 8));
    return std::pair(half, 0u);
  };
  auto [first, firstByte] = origin(low);
  auto [second, secondByte] = origin(high);
  if (width % 8 || !low.isTemp() || !high.isTemp() ||
      (facts[low].fitsUnsigned(width) && !firstByte && !secondByte)) {
    low = low.isUndef() ? dword(0) : extend(low, width, false);
    return bitOr(low, shl(high, width));
  }
  uint32_t selector = 0x0c0c0c0c;
  for (unsigned i = 0, bytes = width / 8; i < 2 * bytes; ++i)
    selector ^= (0x0c ^ (i < bytes ? firstByte + i : 4 + secondByte + i - bytes)) << 8 * i;
  return make(Opcode::v_perm_b32, 1, {second, first, dword(selector)});
}

Values Translator::toDwords(ArrayRef<Operand> leaves, Type type) {
  unsigned width = widthOf(getElementTypeOrSelf(type));
  Values parts;
  if (width % 32 == 0 || width > 64) {
    for (const Operand &leaf : leaves)
      for (unsigned i = 0; i < leaf.size; ++i)
        parts.push_back(part(leaf, i));
    return parts;
  }
  if (width > 1 && llvm::isPowerOf2_32(width)) {
    parts.append(leaves.begin(), leaves.end());
    for (; width < 32; width *= 2) {
      for (size_t i = 0; i < parts.size(); i += 2)
        parts[i / 2] = i + 1 < parts.size() ? join(parts[i], parts[i + 1], width) : parts[i];
      parts.truncate(llvm::divideCeil(parts.size(), 2));
    }
    return parts;
  }
  parts.assign(llvm::divideCeil(leaves.size() * width, 32), dword(0));
  for (auto [i, leaf] : llvm::enumerate(leaves)) {
    Operand bits = extend(leaf, width, false);
    for (size_t start = i * width, word = start / 32; 32 * word < start + width; ++word)
      parts[word] = bitOr(parts[word], 32 * word <= start ? shl(narrow(bits), start % 32)
                                                          : narrow(lshr(bits, 32 * word - start)));
  }
  return parts;
}

Values Translator::fromDwords(ArrayRef<Operand> tuples, Type type) {
  Values dwords, leaves;
  for (const Operand &tuple : tuples)
    for (unsigned i = 0; i < tuple.size; ++i)
      dwords.push_back(part(tuple, i));
  auto at = [&](size_t i) { return i < dwords.size() ? dwords[i] : dword(0); };
  size_t start = 0;
  for (Type leaf : leavesOf(type, kernel)) {
    unsigned width = widthOf(leaf), shift = start % 32;
    Values own;
    for (size_t done = 0, word = start / 32; done < width; done += 32, ++word) {
      own.push_back(shift && !at(word).isUndef() ? lshr(at(word), shift) : at(word));
      if (shift + std::min<size_t>(width - done, 32) > 32)
        own.back() = bitOr(own.back(), shl(at(word + 1), 32 - shift));
    }
    leaves.push_back(width == 1 ? resize(own[0], 32, 1, false) : pack(own));
    start += width;
  }
  return leaves;
}

namespace {

void appendConstant(Translator &b, Operation *op, Attribute value, Values &leaves) {
  auto append = [&](const APInt &bits, unsigned width) {
    if (width == 1)
      return leaves.push_back(Operand::mask(!bits.isZero()));
    APInt own = bits.sextOrTrunc(width).zext(llvm::alignTo(width, 64));
    for (unsigned i = 0; i < width; i += 64)
      leaves.push_back(Operand::constant(own.extractBitsAsZExtValue(64, i), width > 32 ? 2 : 1));
  };
  Type type = op->getResult(0).getType();
  if (auto integer = dyn_cast<IntegerAttr>(value)) {
    append(integer.getValue(), widthOf(type.isIntOrIndex() ? type : integer.getType()));
  } else if (auto real = dyn_cast<FloatAttr>(value)) {
    append(real.getValue().bitcastToAPInt(), widthOf(real.getType()));
  } else if (auto integers = dyn_cast<DenseIntElementsAttr>(value)) {
    Type element = isa<VectorType>(type) ? getElementTypeOrSelf(type) : integers.getElementType();
    for (const APInt &bits : integers)
      append(bits, widthOf(element));
  } else if (auto reals = dyn_cast<DenseFPElementsAttr>(value)) {
    for (const APFloat &element : reals)
      append(element.bitcastToAPInt(), widthOf(reals.getElementType()));
  } else if (auto fields = dyn_cast<ArrayAttr>(value)) {
    for (Attribute field : fields)
      appendConstant(b, op, field, leaves);
  } else {
    refuse(op, "with this kind of value");
  }
}

template <bool isZero>
Values filled(Translator &b, Operation *op) {
  Values leaves;
  for (Type leaf : b.leavesOf(op->getResult(0).getType(), op)) {
    unsigned size = leaf.isInteger(1) ? 2 : llvm::divideCeil(widthOf(leaf), 32);
    leaves.push_back(isZero ? Operand::constant(0, size) : Operand::undef(size));
  }
  return leaves;
}

Operand choose(Translator &b, Type leaf, Operand condition, Operand x, Operand y) {
  return leaf.isInteger(1) ? b.selectMask(condition, x, y) : b.select(condition, x, y);
}

Values translateSelect(Translator &b, Operation *op) {
  Type type = op->getResult(0).getType();
  Values conditions = b[op->getOperand(0)], x = b[op->getOperand(1)], y = b[op->getOperand(2)];
  SmallVector<Type> leaves = b.leavesOf(type, op);
  if (isa<VectorType>(type) && llvm::all_equal(conditions) && widthOf(leaves[0]) > 1) {
    x = b.toDwords(x, type);
    y = b.toDwords(y, type);
    for (auto [left, right] : llvm::zip_equal(x, y))
      left = b.select(conditions[0], left, right);
    return b.fromDwords(x, type);
  }
  for (auto [i, leaf] : llvm::enumerate(leaves))
    x[i] = choose(b, leaf, conditions[i * conditions.size() / leaves.size()], x[i], y[i]);
  return x;
}

/// Two for fat pointers, and otherwise one.
size_t leavesPerElement(Translator &b, Value vector) {
  return b[vector].size() / cast<VectorType>(vector.getType()).getNumElements();
}

Operand isIndex(Translator &b, Value index, size_t i) {
  unsigned width = widthOf(index.getType());
  Operand value = b.extend(b.scalar(index), std::min(width, 64u), false);
  return b.compare(Predicate::Eq, value, Operand::constant(i, value.size));
}

/// The leaves that a position in an aggregate covers.
std::pair<size_t, size_t> spanOf(Translator &b, Operation *op, Type type,
                                 ArrayRef<int64_t> position) {
  size_t first = 0;
  for (int64_t index : position) {
    if (auto array = dyn_cast<LLVM::LLVMArrayType>(type)) {
      type = array.getElementType();
      first += index * b.leavesOf(type, op).size();
      continue;
    }
    ArrayRef<Type> fields = cast<LLVM::LLVMStructType>(type).getBody();
    for (Type earlier : fields.take_front(index))
      first += b.leavesOf(earlier, op).size();
    type = fields[index];
  }
  return {first, b.leavesOf(type, op).size()};
}

Values translateReduction(Translator &b, Operation *op) {
  StringRef kind = op->getName().getStringRef().rsplit('.').second;
  auto name = llvm::StringSwitch<std::string>(kind)
                  .Cases({"fmin", "fmax"}, "llvm.intr." + kind.drop_front().str() + "num")
                  .Cases({"fminimum", "fmaximum"}, "llvm.intr." + kind.drop_front().str())
                  .Cases({"smin", "smax", "umin", "umax"}, "llvm.intr." + kind.str())
                  .Default("llvm." + kind.str());
  Type type = op->getResult(0).getType();
  Values terms;
  for (Value operand : op->getOperands())
    terms.append(b[operand]);
  Operand total = terms[0];
  for (const Operand &term : llvm::drop_begin(terms))
    total = handlers().lanewise.at(name)({b, op, type, type, {total, term}});
  return {total};
}

} // namespace

void addVectorOps(Handlers &handlers) {
  auto &ops = handlers.whole;
  ops["llvm.mlir.constant"] = ops["arith.constant"] = [](Translator &b, Operation *op) {
    (void)b.leavesOf(op->getResult(0).getType(), op);
    Values leaves;
    appendConstant(b, op, op->getAttr("value"), leaves);
    return leaves;
  };
  ops["llvm.mlir.poison"] = ops["llvm.mlir.undef"] = ops["ub.poison"] = filled<false>;
  ops["llvm.mlir.zero"] = filled<true>;
  ops["llvm.freeze"] = [](Translator &b, Operation *op) {
    Values leaves = b[op->getOperand(0)];
    for (Operand &leaf : leaves)
      leaf = leaf.isUndef() ? Operand::constant(0, leaf.size) : leaf;
    return leaves;
  };
  ops["llvm.select"] = translateSelect;
  // Partial conversions leave these around the `index` counters of loops.
  ops["builtin.unrealized_conversion_cast"] = [](Translator &b, Operation *op) {
    auto isCounter = [](TypeRange types) {
      return types.size() == 1 && (types[0].isIndex() || types[0].isInteger(64));
    };
    if (!isCounter(op->getOperandTypes()) || !isCounter(op->getResultTypes()))
      refuse(op, "except between index and i64");
    return b[op->getOperand(0)];
  };
  ops["llvm.bitcast"] = [](Translator &b, Operation *op) {
    Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
    Values leaves = b[op->getOperand(0)];
    if (widthOf(getElementTypeOrSelf(from)) == widthOf(getElementTypeOrSelf(to)))
      return leaves;
    return b.fromDwords(b.toDwords(leaves, from), to);
  };
  ops["llvm.shufflevector"] = [](Translator &b, Operation *op) {
    Values both = b[op->getOperand(0)], leaves;
    both.append(b[op->getOperand(1)]);
    size_t each = leavesPerElement(b, op->getOperand(0));
    for (int32_t index : cast<LLVM::ShuffleVectorOp>(op).getMask())
      for (size_t i = 0, first = each * uint32_t(index); i < each; ++i)
        leaves.push_back(first < both.size() ? both[first + i] : Operand::undef(both[i].size));
    return leaves;
  };
  ops["llvm.extractelement"] = [](Translator &b, Operation *op) {
    ArrayRef<Operand> all = b[op->getOperand(0)];
    size_t each = leavesPerElement(b, op->getOperand(0));
    if (Operand index = b.scalar(op->getOperand(1));
        index.isConst() && index.bits < all.size() / each)
      return Values(all.slice(each * index.bits, each));
    Values picked(all.take_front(each));
    for (size_t i = each; i < all.size(); ++i)
      picked[i % each] = choose(b, op->getResult(0).getType(),
                                isIndex(b, op->getOperand(1), i / each), all[i], picked[i % each]);
    return picked;
  };
  ops["llvm.insertelement"] = [](Translator &b, Operation *op) {
    Values all = b[op->getOperand(0)];
    Value element = op->getOperand(1);
    size_t each = b[element].size();
    if (Operand index = b.scalar(op->getOperand(2));
        index.isConst() && index.bits < all.size() / each)
      llvm::copy(b[element], all.begin() + each * index.bits);
    else
      for (auto [i, leaf] : llvm::enumerate(all))
        leaf = choose(b, element.getType(), isIndex(b, op->getOperand(2), i / each),
                      b[element][i % each], leaf);
    return all;
  };
  ops["llvm.extractvalue"] = [](Translator &b, Operation *op) {
    auto [first, count] =
        spanOf(b, op, op->getOperand(0).getType(), cast<LLVM::ExtractValueOp>(op).getPosition());
    return Values(ArrayRef(b[op->getOperand(0)]).slice(first, count));
  };
  ops["llvm.insertvalue"] = [](Translator &b, Operation *op) {
    Values all = b[op->getOperand(0)];
    size_t first =
        spanOf(b, op, op->getOperand(0).getType(), cast<LLVM::InsertValueOp>(op).getPosition())
            .first;
    llvm::copy(b[op->getOperand(1)], all.begin() + first);
    return all;
  };
  ops["llvm.intr.stepvector"] = [](Translator &b, Operation *op) {
    Values leaves = filled<true>(b, op);
    for (auto [i, leaf] : llvm::enumerate(leaves))
      leaf.bits = i;
    return leaves;
  };
  for (StringRef kind : {"add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "fadd",
                         "fmul", "fmin", "fmax", "fminimum", "fmaximum"})
    ops[("llvm.intr.vector.reduce." + kind).str()] = translateReduction;
  // Hints that produce no code.
  for (StringRef name :
       {"assume", "lifetime.start", "lifetime.end", "dbg.value", "dbg.declare", "dbg.label",
        "experimental.noalias.scope.decl", "prefetch", "invariant.end"})
    ops[("llvm.intr." + name).str()] = [](Translator &, Operation *) { return Values(); };
}

} // namespace tw::amdgcn
