// Ids, lane operations, matrix instructions and the other intrinsics that are one instruction.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;

template <Operand (Translator::*method)(unsigned)>
Operand byDimension(const Call &c) {
  return (c.builder.*method)(c.name.back() - 'x');
}

Operand eachDword(const Call &c, unsigned index, function_ref<Operand(Operand, unsigned)> make) {
  Operand whole = c.words(index);
  Values dwords;
  for (unsigned i = 0; i < whole.size; ++i)
    dwords.push_back(make(c.builder.part(whole, i), i));
  return c.builder.pack(dwords);
}

/// An instruction on dwords, with the intrinsic's operands in order.
template <Op op>
Operand plain(const Call &c) {
  c.builder.require(op, c.op);
  Values in;
  for (size_t i = 0; i < infoOf(op).operands.size(); ++i) {
    in.push_back(c.at(i));
    if (Type type = c.op->getOperand(i).getType(); !type.isF32() && !type.isInteger(32))
      refuse(c.op, llvm::formatv("on the type {0}", type));
  }
  return c.builder.make(op, 1, in);
}

template <Op op>
Operand withImmediate(const Call &c) {
  c.builder.effect(op, dword(uint16_t(c.immediate(0))));
  return Operand();
}

template <Op op, unsigned dwords>
Operand transposingRead(const Call &c) {
  c.builder.require(op, c.op);
  if (c.at(0).size != 1)
    refuse(c.op, "unless the pointer is to LDS");
  return c.builder.access(op, c.builder.ldsPlace(c.at(0), c.op), {}, dwords);
}

Operand convertByte(const Call &c, Op op, unsigned byte) {
  c.builder.require(op, c.op);
  if (byte > 3)
    refuse(c.op, "of byte " + Twine(byte));
  return c.builder.make(op, 1, c.at(0), c.builder.program.intern("src0_sel:BYTE_" + Twine(byte)));
}

template <Op op>
Operand fromEightBits(const Call &c) {
  return convertByte(c, op, c.immediate(1));
}

template <Op op>
Operand pairFromEightBits(const Call &c) {
  unsigned first = c.immediate(1) ? 2 : 0;
  return c.builder.pack({convertByte(c, op, first), convertByte(c, op, first + 1)});
}

template <Op op>
Operand toEightBits(const Call &c) {
  c.builder.require(op, c.op);
  Operand old = c.at(2).isUndef() ? dword(0) : c.at(2);
  return c.builder.make(op, 1, {c.at(0), c.at(1), old}, c.immediate(3) ? "op_sel:[0,0,1]" : "");
}

std::string dppControl(const Call &c, unsigned code) {
  if (code < 0x100)
    return llvm::formatv("quad_perm:[{0},{1},{2},{3}]", code & 3, code >> 2 & 3, code >> 4 & 3,
                         code >> 6);
  for (auto [first, name] :
       {std::pair(0x100u, "row_shl"), {0x110u, "row_shr"}, {0x120u, "row_ror"}})
    if (code > first && code < first + 16)
      return llvm::formatv("{0}:{1}", name, code - first);
  if (code >> 4 == 0x15)
    return llvm::formatv("row_newbcast:{0}", code & 15);
  for (auto [known, name] : {std::pair(0x130u, "wave_shl:1"),
                             {0x134u, "wave_rol:1"},
                             {0x138u, "wave_shr:1"},
                             {0x13cu, "wave_ror:1"},
                             {0x140u, "row_mirror"},
                             {0x141u, "row_half_mirror"},
                             {0x142u, "row_bcast:15"},
                             {0x143u, "row_bcast:31"}})
    if (code == known)
      return name;
  refuse(c.op, "with the control " + Twine(code));
}

/// Operand 0 is what a lane keeps if it receives nothing. It may be the source too.
template <unsigned source>
Operand updateDpp(const Call &c) {
  StringRef modifiers = c.builder.program.intern(
      llvm::formatv("{0} row_mask:{1} bank_mask:{2}{3}", dppControl(c, c.immediate(source + 1)),
                    c.immediate(source + 2) & 15, c.immediate(source + 3) & 15,
                    c.immediate(source + 4) ? " bound_ctrl:1" : ""));
  Operand old = c.words(0);
  return eachDword(c, source, [&](Operand part, unsigned i) {
    return c.builder.make(Op::v_mov_b32_dpp, 1, {part, c.builder.part(old, i)}, modifiers);
  });
}

/// A constant is added afterwards, where the scalar unit or an offset takes it.
Operand firstLaneOf(Translator &b, Operand value) {
  if (const Instr *sum = b.program.definedBy(value, Op::add); sum && sum->operands[1].isConst())
    return b.add(firstLaneOf(b, sum->operands[0]), sum->operands[1]);
  return value.isTemp() ? b.make(Op::v_readfirstlane_b32, 1, value) : value;
}

/// The odd runs of 16 or 32 lanes in the first operand change places with the even ones of the
/// second.
template <Op op>
Operand swapLanes(const Call &c) {
  c.builder.require(op, c.op);
  auto defined = [&](unsigned i) { return c.at(i).isUndef() ? dword(0) : c.at(i); };
  if (c.at(0).size != 1 || c.at(1).size != 1)
    refuse(c.op, "unless each operand has 4 bytes");
  StringRef modifiers[] = {"", "fi:1", "bound_ctrl:1", "bound_ctrl:1 fi:1"};
  return c.builder.make(op, 2, c.builder.pack({defined(0), defined(1)}),
                        modifiers[bool(c.immediate(2)) + 2 * bool(c.immediate(3))]);
}

template <Op op>
Operand dotProduct(const Call &c) {
  Values in{c.words(0), c.words(1), c.words(2)};
  if (llvm::any_of(in, [](const Operand &operand) { return operand.size != 1; }))
    refuse(c.op, "unless each operand has 4 bytes");
  return c.builder.make(op, 1, in, c.immediate(3) ? "clamp" : "");
}

/// The dwords of A and of C follow from the name: `f32.16x16x4f16` is D's type, M, N, K and A's
/// type.
std::pair<unsigned, unsigned> matrixSizes(StringRef name) {
  auto [output, shape] = name.drop_front(strlen("mfma.")).split('.');
  unsigned side = 0, depth = 0;
  shape.consumeInteger(10, side);
  shape = shape.drop_front().split('x').second;
  shape.consumeInteger(10, depth);
  unsigned bits = shape.contains("16")   ? 16
                  : shape.contains("32") ? 32
                  : shape.contains("64") ? 64
                                         : 8;
  // The forms with a short K multiply several blocks at once, so that A fills its registers.
  unsigned least =
      bits == 64 || (bits == 16 && (!shape.contains("bf16") || shape.contains("1k"))) ? 2 : 1;
  unsigned blocks = std::max(least * 32 * kWaveSize / (side * depth * bits), 1u);
  return {side * depth * bits * blocks / (32 * kWaveSize),
          side * side * blocks * (output == "f64" ? 2 : 1) / kWaveSize};
}

/// A dword and the byte of it that a scaled matrix instruction takes. It looks at no other byte.
std::pair<Operand, unsigned> scaleOf(const Program &program, Operand dword, unsigned byte) {
  if (const Instr *mask = program.definedBy(dword, Op::bit_and);
      mask && mask->operands[1].isConst() && uint8_t(mask->operands[1].bits >> 8 * byte) == 0xff)
    dword = mask->operands[0];
  if (const Instr *shift = program.definedBy(dword, Op::lshr);
      shift && shift->operands[1].isConst())
    if (unsigned bits = shift->operands[1].bits; bits % 8 == 0 && byte + bits / 8 < 4)
      return {shift->operands[0], byte + bits / 8};
  return {dword, byte};
}

Operand matrix(const Call &c) {
  Translator &b = c.builder;
  bool isScaled = c.name.starts_with("mfma.scale.");
  std::string name =
      ("v_" + (isScaled ? c.name.take_front(c.name.find("f8f6f4") + 6) : c.name)).str();
  llvm::replace(name, '.', '_');
  Op op = opcodeNamed(name);
  if (op == Op::none)
    refuse(c.op);
  b.require(op, c.op);
  Operands in{c.words(0), c.words(1), c.words(2)};
  auto [inputs, outputs] =
      isScaled ? std::pair(0u, c.name.contains("32x32") ? 16u : 4u) : matrixSizes(c.name);
  std::string modifiers;
  auto option = [&](StringRef key, unsigned index, unsigned most) {
    if (c.immediate(index) > most)
      refuse(c.op, "with " + key + " above " + Twine(most));
    if (unsigned value = c.immediate(index);
        value && key == "blgp" && (infoOf(op).traits & Double) && b.chip != Chip::Gfx90a)
      modifiers += llvm::formatv(" neg:[{0},{1},{2}]", value & 1, value >> 1 & 1, value >> 2);
    else if (value)
      modifiers += llvm::formatv(" {0}:{1}", key, value);
  };
  if (isScaled) {
    auto [leftScale, left] = scaleOf(b.program, c.at(6), c.immediate(5) & 3);
    auto [rightScale, right] = scaleOf(b.program, c.at(8), c.immediate(7) & 3);
    modifiers = llvm::formatv("op_sel:[{0},{1},0] op_sel_hi:[{2},{3},0]", left & 1, right & 1,
                              left >> 1 & 1, right >> 1 & 1);
    option("cbsz", 3, 4);
    option("blgp", 4, 4);
    in.append({leftScale, rightScale});
  } else {
    option("cbsz", 3, 7);
    option("abid", 4, 15);
    option("blgp", 5, 7);
  }
  for (unsigned i = 0; i < 3; ++i) {
    unsigned size = i == 2 ? outputs : isScaled ? 8 - c.immediate(3 + i) / 2 * 2 : inputs;
    if (isScaled && i < 2 && in[i].size > size)
      in[i] = b.part(in[i], 0, size);
    if (in[i].size != size)
      refuse(c.op, "unless operand " + Twine(i) + " has " + Twine(4 * size) + " bytes");
  }
  if (llvm::all_of(llvm::seq(outputs), [&](unsigned i) { return b.part(in[2], i).is(0); }))
    in[2] = Operand::constant(0, outputs);
  return b.make(op, outputs, in, b.program.intern(StringRef(modifiers).ltrim()));
}

} // namespace

Operand Translator::laneId() {
  Operand low = make(Op::v_mbcnt_lo_u32_b32, 1, {dword(-1), dword(0)});
  return make(Op::v_mbcnt_hi_u32_b32, 1, {dword(-1), low});
}

void Translator::waitFor(uint32_t counters) {
  uint32_t vm = (counters & 15) | (counters >> 10 & 48), lgkm = counters >> 8 & 15;
  effect(Op::s_waitcnt, {dword(vm), dword(lgkm)});
}

void addWaveOps(Handlers &handlers) {
  auto &calls = handlers.calls;
  for (std::string axis : {"x", "y", "z"}) {
    calls["workitem.id." + axis] = byDimension<&Translator::workitemId>;
    calls["workgroup.id." + axis] = byDimension<&Translator::workgroupId>;
    calls["workgroup.dim." + axis] = byDimension<&Translator::workgroupSize>;
    calls["grid.dim." + axis] = byDimension<&Translator::workgroupCount>;
  }
  calls["implicitarg.ptr"] = [](const Call &c) { return c.builder.hiddenArguments(); };
  calls["wavefrontsize"] = [](const Call &) { return dword(kWaveSize); };

  calls["readfirstlane"] = [](const Call &c) {
    return eachDword(c, 0, [&](Operand part, unsigned) { return firstLaneOf(c.builder, part); });
  };
  calls["readlane"] = [](const Call &c) {
    return eachDword(c, 0, [&](Operand part, unsigned) {
      return c.builder.make(Op::v_readlane_b32, 1,
                            {part, c.at(1).isConst() ? dword(c.at(1).bits % kWaveSize) : c.at(1)});
    });
  };
  calls["writelane"] = [](const Call &c) {
    Operand isChosen = c.builder.compare(Predicate::Eq, c.builder.laneId(),
                                         c.builder.bitAnd(c.at(1), dword(kWaveSize - 1)));
    return c.builder.select(isChosen, c.words(0), c.words(2));
  };
  calls["ballot"] = [](const Call &c) { return c.builder.make(Op::ballot, 2, c.at(0)); };
  calls["mbcnt.lo"] = plain<Op::v_mbcnt_lo_u32_b32>;
  calls["mbcnt.hi"] = plain<Op::v_mbcnt_hi_u32_b32>;
  calls["ds_bpermute"] = calls["ds.bpermute"] = plain<Op::ds_bpermute_b32>;
  calls["ds.permute"] = plain<Op::ds_permute_b32>;
  calls["ds_swizzle"] = calls["ds.swizzle"] = [](const Call &c) {
    return c.builder
        .emit({.op = Op::ds_swizzle_b32, .imm = uint16_t(c.immediate(1)), .operands = {c.at(0)}},
              {{Bank::Any, 1}})
        ->results[0];
  };
  calls["update.dpp"] = updateDpp<1>;
  calls["mov.dpp"] = updateDpp<0>;
  calls["permlane16.swap"] = swapLanes<Op::v_permlane16_swap_b32>;
  calls["permlane32.swap"] = swapLanes<Op::v_permlane32_swap_b32>;
  calls["ds.read.tr4.b64"] = transposingRead<Op::ds_read_b64_tr_b4, 2>;
  calls["ds.read.tr6.b96"] = transposingRead<Op::ds_read_b96_tr_b6, 3>;
  calls["ds.read.tr8.b64"] = transposingRead<Op::ds_read_b64_tr_b8, 2>;
  calls["ds.read.tr16.b64"] = transposingRead<Op::ds_read_b64_tr_b16, 2>;
  calls["mfma"] = matrix;
  calls["fdot2"] = dotProduct<Op::v_dot2_f32_f16>;
  calls["sdot4"] = dotProduct<Op::v_dot4_i32_i8>;
  calls["udot4"] = dotProduct<Op::v_dot4_u32_u8>;
  calls["sdot8"] = dotProduct<Op::v_dot8_i32_i4>;
  calls["udot8"] = dotProduct<Op::v_dot8_u32_u4>;

  calls["rcp"] = plain<Op::v_rcp_f32>;
  calls["rsq"] = plain<Op::v_rsq_f32>;
  calls["sqrt"] = plain<Op::v_sqrt_f32>;
  calls["exp2"] = plain<Op::v_exp_f32>;
  calls["log"] = plain<Op::v_log_f32>;
  calls["sin"] = plain<Op::v_sin_f32>;
  calls["cos"] = plain<Op::v_cos_f32>;
  calls["fract"] = plain<Op::v_fract_f32>;
  calls["fmed3"] = plain<Op::v_med3_f32>;
  calls["ubfe"] = plain<Op::v_bfe_u32>;
  calls["sbfe"] = plain<Op::v_bfe_i32>;
  calls["perm"] = plain<Op::v_perm_b32>;
  calls["cvt.pkrtz"] = plain<Op::v_cvt_pkrtz_f16_f32>;
  calls["cvt.f32.fp8"] = fromEightBits<Op::v_cvt_f32_fp8_sdwa>;
  calls["cvt.f32.bf8"] = fromEightBits<Op::v_cvt_f32_bf8_sdwa>;
  calls["cvt.pk.f32.fp8"] = pairFromEightBits<Op::v_cvt_f32_fp8_sdwa>;
  calls["cvt.pk.f32.bf8"] = pairFromEightBits<Op::v_cvt_f32_bf8_sdwa>;
  calls["cvt.pk.fp8.f32"] = toEightBits<Op::v_cvt_pk_fp8_f32>;
  calls["cvt.pk.bf8.f32"] = toEightBits<Op::v_cvt_pk_bf8_f32>;

  calls["s.waitcnt"] = [](const Call &c) {
    c.builder.waitFor(c.immediate(0));
    return Operand();
  };
  calls["s.nop"] = withImmediate<Op::s_nop>;
  calls["s.sleep"] = withImmediate<Op::s_sleep>;
  calls["s.setprio"] = withImmediate<Op::s_setprio>;
  calls["sched.barrier"] = [](const Call &c) {
    c.builder.effect(Op::order, {}, c.immediate(0));
    return Operand();
  };
  calls["wave.barrier"] = [](const Call &c) {
    c.builder.effect(Op::fence);
    return Operand();
  };
  calls["sched.group.barrier"] = [](const Call &c) {
    c.builder.effect(Op::group,
                     {dword(c.immediate(0)), dword(c.immediate(1)), dword(c.immediate(2))});
    return Operand();
  };
  // It asks for accesses between matrix instructions, which is where they go anyway.
  calls["iglp.opt"] = [](const Call &) { return Operand(); };
  handlers.whole["llvm.intr.trap"] = [](Translator &b, Operation *) {
    b.effect(Op::s_trap, dword(2));
    return Values();
  };
}

} // namespace tw::amdgcn
