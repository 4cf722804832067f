// A decoded instruction. The decoder fills what the encoding says; binding (exec/Bind.h) then adds
// what the opcode means, and the handler that executes it.
#pragma once

#include "emulator/base/Chip.h"

#include <memory>

namespace tw::emulator {

// Registers of all kinds share one numbering. Scalar ones have their hardware encodings, and SCC
// takes the one that is unused. Vector register n, with AGPRs after VGPRs, is kFirstVector + n.
constexpr unsigned kSgprCount = 102;
constexpr unsigned kFlatScratch = 102;
constexpr unsigned kVcc = 106;
constexpr unsigned kM0 = 124;
constexpr unsigned kScc = 125;
constexpr unsigned kExec = 126;
constexpr unsigned kFirstVector = 128;
constexpr unsigned kRegisterCount = kFirstVector + kVectorRegistersPerSimd;

struct Operand {
  enum Kind : u8 { None, Scalar, Vector, Constant, VccZero, ExecZero };
  Kind kind = None;
  u8 dwords = 0;
  u16 first = 0;
  u64 value = 0;

  static Operand scalar(unsigned first, u8 dwords) { return {Scalar, dwords, u16(first)}; }
  static Operand constant(u64 value, u8 dwords = 1) { return {Constant, dwords, 0, value}; }

  explicit operator bool() const { return kind != None; }
  bool isRegister() const { return kind == Scalar || kind == Vector; }
  bool overlaps(const Operand &other) const {
    return isRegister() && other.isRegister() && first < other.first + other.dwords &&
           other.first < first + dwords;
  }
  bool operator==(const Operand &) const = default;
};

class RegisterSet {
public:
  void add(unsigned slot) { words[slot / 64] |= u64{1} << slot % 64; }
  void remove(unsigned slot) { words[slot / 64] &= ~(u64{1} << slot % 64); }
  bool has(unsigned slot) const { return bit(words[slot / 64], slot % 64); }

  void add(const Operand &operand) {
    for (unsigned dword = 0; operand.isRegister() && dword < operand.dwords; ++dword)
      add(operand.first + dword);
  }

  bool overlaps(const Operand &operand) const {
    for (unsigned dword = 0; operand.isRegister() && dword < operand.dwords; ++dword)
      if (has(operand.first + dword))
        return true;
    return false;
  }

  bool overlaps(const RegisterSet &other) const { return common(other, 0, kWords); }
  bool any() const { return overlaps(*this); }
  bool overlapsInScalars(const RegisterSet &other) const { return common(other, 0, 2); }
  bool overlapsInVectors(const RegisterSet &other) const { return common(other, 2, kWords); }

  /// The lowest register in both sets, which must overlap.
  unsigned firstCommon(const RegisterSet &other) const {
    unsigned word = 0;
    while (!(words[word] & other.words[word]))
      ++word;
    return word * 64 + std::countr_zero(words[word] & other.words[word]);
  }

  RegisterSet &operator|=(const RegisterSet &other) {
    for (unsigned word = 0; word < kWords; ++word)
      words[word] |= other.words[word];
    return *this;
  }

private:
  static constexpr unsigned kWords = kRegisterCount / 64;

  bool common(const RegisterSet &other, unsigned begin, unsigned end) const {
    u64 any = 0;
    for (unsigned word = begin; word < end; ++word)
      any |= words[word] & other.words[word];
    return any;
  }

  u64 words[kWords] = {};
};

enum class Encoding : u8 {
  Invalid,
  Sop1,
  Sop2,
  Sopk,
  Sopc,
  Sopp,
  Smem,
  /// VOP1, VOP2 or VOPC in four bytes.
  Vop,
  Sdwa,
  Dpp,
  Vop3,
  Vop3p,
  Ds,
  Flat,
  Buffer,
  Other,
};

/// The classes that counts report.
enum class Unit : u8 { Valu, Mfma, Salu, Smem, Lds, Vmem, Branch, Wait, Barrier, Nop };
constexpr unsigned kUnitCount = 10;
inline constexpr const char *kUnitNames[kUnitCount] = {"valu", "mfma",   "salu", "smem",    "lds",
                                                       "vmem", "branch", "wait", "barrier", "nop"};

/// What the checks and the issue model need to know about an opcode.
enum Trait : u32 {
  Transcendental = 1 << 0,
  Dot = 1 << 1,
  DoublePrecision = 1 << 2,
  /// Writes part of a dword, which the hardware cannot forward at once.
  PartialWrite = 1 << 3,
  /// LLVM treats it as a partial write, and AMD's guides do not.
  DisputedPartialWrite = 1 << 4,
  ReadLane = 1 << 5,
  WriteLane = 1 << 6,
  LaneSwap = 1 << 7,
  /// Reads or writes lanes that EXEC has off.
  CrossLane = 1 << 8,
  Load = 1 << 9,
  Store = 1 << 10,
  Atomic = 1 << 11,
  ToLds = 1 << 12,
  /// A flat access, which may reach any memory and retire out of order.
  GenericAddress = 1 << 13,
  /// Needs a wait state after a scalar write to M0.
  EarlyM0 = 1 << 14,
  Jump = 1 << 15,
  ConditionalJump = 1 << 16,
  IndirectJump = 1 << 17,
  Call = 1 << 18,
  End = 1 << 19,
  /// An LDS read that begins a compare-and-swap loop, and so is meant to race with atomics.
  OpensSwapLoop = 1 << 20,
  Fma64 = 1 << 21,
  DivFmas = 1 << 22,
  SetHardwareRegister = 1 << 23,
  GetHardwareRegister = 1 << 24,
  Shift64 = 1 << 25,
  /// An MFMA whose inputs have at most 16 bits, or are xf32.
  NarrowInputs = 1 << 26,
  /// An MFMA of one block of 16x16 f64.
  WideDouble = 1 << 27,
  /// Keeps part of its result register, and so reads it.
  MergesResult = 1 << 28,
  /// An atomic, or an access that bypasses the cache with glc, sc0 or sc1, as code that polls must.
  Coherent = 1 << 29,
  /// Packed f32 arithmetic, which cannot overlap an MFMA.
  PackedFloat = 1 << 30,
};

class Wave;
struct Instruction;
using Handler = void (*)(Wave &, const Instruction &);

constexpr u32 kNoInstruction = ~u32{0};

struct Instruction {
  Handler run = nullptr;
  /// Positions in the program.
  u32 index = 0;
  u32 next = kNoInstruction;
  u32 target = kNoInstruction;
  u32 traits = 0;
  Unit unit = Unit::Salu;
  Encoding encoding = Encoding::Invalid;
  /// Whether some path to this instruction may lack wait states.
  bool mayLackWaitStates = false;
  /// Whether it names a VGPR at or past the accumulator offset, which is an AGPR by another name.
  bool aliasesAgprs = false;
  /// The wait states that it provides, and an MFMA's passes.
  u8 waitStates = 1;
  u8 passes = 0;
  /// What a vector memory or LDS instruction moves for each lane.
  u8 laneBytes = 0;
  u8 size = 4;
  u8 sourceCount = 0;

  /// Neither holds the implicit read of EXEC, or the kept part of a partial write.
  RegisterSet touched;
  Operand dst;
  /// A carry, or the second register of a swap.
  Operand dst2;
  Operand src[5];
  /// Set by binding; its type is the handler's business.
  std::shared_ptr<const void> plan;
  RegisterSet reads;
  RegisterSet writes;

  u32 words[4] = {};
  /// In the code object's image.
  u64 offset = 0;
  /// Without the suffix that names the encoding.
  std::string mnemonic;
  std::string text;
  /// Why executing it is a fault, and what to do; empty if it is not.
  std::string problem;
  std::string fix;

  bool is(u32 anyOf) const { return traits & anyOf; }
  bool isVectorAlu() const { return unit == Unit::Valu || unit == Unit::Mfma; }
  u64 bits() const { return join(words[0], words[1]); }

  template <typename Plan>
  const Plan &planAs() const {
    return *static_cast<const Plan *>(plan.get());
  }

  template <typename Plan>
  void bind(Handler handler, Plan what) {
    run = handler;
    plan = std::make_shared<const Plan>(std::move(what));
  }

  void addSource(const Operand &operand) { src[sourceCount++] = operand; }

  /// Adds the operands to the register sets, which may already hold implicit registers.
  void collectRegisters() {
    for (const Operand &source : src)
      reads.add(source);
    writes.add(dst);
    writes.add(dst2);
    touched = reads;
    touched |= writes;
  }
};

} // namespace tw::emulator
