// The chips, and the instruction table that drives the dialect and every pass.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace tw::amdgcn {

enum class Chip : uint8_t { Gfx90a, Gfx942, Gfx950 };
std::optional<Chip> chipNamed(llvm::StringRef name);
llvm::StringRef nameOf(Chip chip);

constexpr unsigned kWaveSize = 64;
constexpr unsigned kSgprs = 102;
constexpr unsigned kVgprs = 256;
/// VGPRs and AGPRs together, shared by the waves of a SIMD.
constexpr unsigned kVectorRegisters = 512;
constexpr unsigned kMaxVmCount = 63, kMaxLgkmCount = 15;
constexpr unsigned ldsBytesOf(Chip chip) { return chip == Chip::Gfx950 ? 160 << 10 : 64 << 10; }

/// Scalar registers that are never allocated, by their encoding.
enum SpecialRegister : uint8_t {
  FlatScratch = 102,
  Vcc = 106,
  M0 = 124,
  Exec = 126,
  SharedBase = 235,
  PrivateBase = 237
};

/// The waves that fit a SIMD when each has this many vector registers, and the reverse.
unsigned wavesWith(unsigned registers);
unsigned registersFor(unsigned waves);

enum class Opcode : uint16_t {
#define OP(name, ...) name,
#include "compiler/amdgcn/ir/Opcodes.def"
  count
};
constexpr Opcode operator+(Opcode op, unsigned rows) { return Opcode(unsigned(op) + rows); }

enum class Format : uint8_t {
  Pseudo,
  Generic,
  Control,
  Salu,
  Valu,
  Mfma,
  Smem,
  Lds,
  Global,
  Flat,
  Scratch,
  Buffer
};

enum Trait : uint32_t {
  Reads = 1 << 0,
  Writes = 1 << 1,
  /// Never removed, and kept in order with memory accesses.
  Effect = 1 << 2,
  /// Depends on which lanes are active, so it stays in its region.
  Wave = 1 << 3,
  /// Differs between lanes whatever its operands are.
  Varies = 1 << 4,
  Commutes = 1 << 5,
  /// Has a four-byte form, whose first source may be a literal.
  Short = 1 << 6,
  /// The last operand shares the result's registers.
  Tied = 1 << 7,
  /// The result may overlap no operand.
  LateOperands = 1 << 8,
  /// Becomes two instructions, for the low and the high halves.
  TwoSteps = 1 << 9,
  KeepsScc = 1 << 10,
  ReadsVcc = 1 << 11,
  Transcendental = 1 << 12,
  /// From gfx942, the next VALU instruction cannot use the result.
  Forwards = 1 << 13,
  Shifts64 = 1 << 14,
  ToLds = 1 << 15,
  /// Matrix instructions with f32 and f64 inputs.
  Single = 1 << 16,
  Double = 1 << 17,
  Since942 = 1 << 18,
  Since950 = 1 << 19,
  /// A dot product, whose result only the next of its chain may use at once.
  Dot = 1 << 20,
};

struct OpcodeInfo {
  llvm::StringLiteral name;
  Format format;
  llvm::StringLiteral results, operands;
  uint32_t traits;
  uint8_t passes[3];
};

extern const OpcodeInfo opcodeTable[];
inline const OpcodeInfo &infoOf(Opcode op) { return opcodeTable[unsigned(op)]; }
/// `Opcode::none` if the table has no such row.
Opcode opcodeNamed(llvm::StringRef name);
bool existsOn(Opcode op, Chip chip);

/// Each is next to its opposite.
enum class Predicate : uint8_t { Eq, Ne, Lt, Ge, Gt, Le, Ult, Uge, Ugt, Ule };
constexpr Predicate opposite(Predicate p) { return Predicate(unsigned(p) ^ 1); }
/// The same relation with its operands exchanged.
constexpr Predicate mirrored(Predicate p) {
  return p <= Predicate::Ne ? p : Predicate(((unsigned(p) - 2) ^ 2) + 2);
}

constexpr bool isSignedOrder(Predicate p) { return p >= Predicate::Lt && p <= Predicate::Le; }
/// Of a signed order only.
constexpr Predicate asUnsigned(Predicate p) { return Predicate(unsigned(p) + 4); }

/// What a `fence` waits for, and whether it leaves the order of other memory than LDS alone.
enum FenceKind : uint8_t { LdsAccesses = 1, LoadsToLds = 2, VectorMemory = 4, OnlyLds = 8 };

/// The kinds of instruction that `order` and `group` name, as LLVM's intrinsics number them.
enum InstrKind : uint16_t {
  AnyAlu = 1 << 0,
  VectorAlu = 1 << 1,
  ScalarAlu = 1 << 2,
  MatrixAlu = 1 << 3,
  AnyVmem = 1 << 4,
  VmemRead = 1 << 5,
  VmemWrite = 1 << 6,
  AnyLds = 1 << 7,
  LdsRead = 1 << 8,
  LdsWrite = 1 << 9,
  TranscendentalAlu = 1 << 10,
};

/// Whether a constant of one or two dwords costs no literal.
bool isInlineConstant(uint64_t bits, unsigned dwords);

} // namespace tw::amdgcn
