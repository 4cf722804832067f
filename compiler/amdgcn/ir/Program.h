// A kernel's machine program in memory. Dialect.h turns it into MLIR and back without loss.
//
// Until it is flattened a program is in SSA form, with structured control flow: values leave a
// region only as results of its `when` or `loop`. A value is a tuple of dwords, and an operand may
// name any part of one.
#pragma once

#include "compiler/amdgcn/ir/Isa.h"

#include "mlir/IR/Location.h"
#include "llvm/ADT/SmallVector.h"

#include <deque>
#include <numeric>
#include <set>
#include <string>
#include <vector>

namespace tw::amdgcn {

using llvm::ArrayRef;
using llvm::SmallVector;
using llvm::StringRef;

/// `Any` and `Mask` are gone after legalisation. Spilled scalars live in a `Lane` of a reserved
/// VGPR, and spilled vectors in an AGPR or in `Scratch` memory.
enum class Bank : uint8_t { Any, Mask, Sgpr, Vgpr, Agpr, Lane, Scratch };
constexpr unsigned kBanks = 7;
constexpr bool isScalar(Bank bank) { return bank == Bank::Sgpr || bank == Bank::Lane; }

struct Operand {
  enum Kind : uint8_t { Undef, Temp, Const, Reg };
  Kind kind = Undef;
  /// In dwords. A constant of more than two repeats its low dword.
  uint8_t size = 1;
  uint8_t offset = 0;
  /// Of a `Reg` only.
  Bank bank = Bank::Any;
  bool neg = false, abs = false;
  /// The value's number, the constant, or the first register.
  uint64_t bits = 0;

  static Operand undef(unsigned size = 1) { return {.size = uint8_t(size)}; }
  static Operand constant(uint64_t bits, unsigned size = 1) {
    return {.kind = Const, .size = uint8_t(size), .bits = size == 2 ? bits : uint32_t(bits)};
  }
  static Operand mask(bool set) { return constant(set ? ~0ull : 0, 2); }
  static Operand reg(Bank bank, unsigned first, unsigned size = 1) {
    return {.kind = Reg, .size = uint8_t(size), .bank = bank, .bits = first};
  }

  bool isUndef() const { return kind == Undef; }
  bool isTemp() const { return kind == Temp; }
  bool isConst() const { return kind == Const; }
  bool isReg() const { return kind == Reg; }
  bool is(int64_t value) const { return isConst() && signedBits() == value; }
  bool isLiteral() const { return isConst() && !isInlineConstant(bits, size); }
  int64_t signedBits() const { return size == 2 ? int64_t(bits) : int32_t(bits); }
  unsigned id() const { return bits; }

  Operand part(unsigned first, unsigned count = 1) const;
  Operand negated() const;
  /// Without negation and absolute value.
  Operand plain() const { return {kind, size, offset, bank, false, false, bits}; }
  bool overlaps(const Operand &other) const {
    return isReg() && other.isReg() && bank == other.bank && bits < other.bits + other.size &&
           other.bits < bits + size;
  }
  bool operator==(const Operand &) const = default;
};

using Operands = SmallVector<Operand, 3>;
inline Operand dword(uint32_t bits) { return Operand::constant(bits); }
inline Operand qword(uint64_t bits) { return Operand::constant(bits, 2); }

struct Instr;

struct Region {
  SmallVector<Operand, 0> arguments;
  std::vector<Instr *> body;
  Instr &terminator() const { return *body.back(); }
};

enum Access : uint8_t {
  /// Kept, and kept in order.
  Volatile = 1,
  /// Reads memory that the kernel does not change.
  Invariant = 2,
  /// The address is a multiple of four.
  Aligned = 4,
  /// An LDS access that no load to LDS can alias.
  Unaliased = 8,
};

struct Instr {
  Opcode op = Opcode::none;
  /// The scalar comparison that decides a `when`, `repeat` or `s_cselect`. Without one, control
  /// flow goes by a lane mask.
  Opcode test = Opcode::none;
  uint8_t access = 0;
  /// A byte offset, a label or a predicate.
  int32_t imm = 0;
  /// Passed on to the assembler, as `sc0 nt`.
  StringRef modifiers;
  SmallVector<Operand, 1> results;
  Operands operands;
  SmallVector<Region, 0> regions;

  const OpcodeInfo &info() const { return infoOf(op); }
  Format format() const { return info().format; }
  bool has(uint32_t traits) const { return info().traits & traits; }
  bool isVmem() const { return format() >= Format::Global; }
  bool isMemory() const { return format() >= Format::Smem; }
  bool isBranch() const { return op >= Opcode::s_branch && op <= Opcode::s_cbranch_execnz; }
  bool swapsLanes() const {
    return op == Opcode::v_permlane16_swap_b32 || op == Opcode::v_permlane32_swap_b32;
  }
  bool isTerminator() const { return op == Opcode::yield || op == Opcode::repeat; }
  bool hasEffect() const { return has(Writes | Effect) || (access & Volatile); }
  /// May be computed anywhere that its operands are known.
  bool isPure() const {
    return !has(Reads | Writes | Effect | Wave) && regions.empty() && !isTerminator();
  }
  /// A `when` or `loop` that goes by a lane mask. Once allocated, its last result holds EXEC.
  bool isMasked() const;
  /// How many values a `when` or `loop` passes on.
  unsigned carriedCount() const;
  /// How many of the last operands are the condition.
  unsigned conditionSize() const;
  /// The operand's letter in the instruction table.
  char constraintOf(unsigned operand) const;
  /// The operand that should share the result's registers, or -1.
  int tiedOperand() const;
  /// The set of InstrKind that it belongs to.
  unsigned kinds() const;
  /// The passes of a matrix instruction.
  unsigned passes(Chip chip) const;
};

struct ValueInfo {
  Bank bank;
  uint8_t size;
  /// The first register, once allocated.
  int32_t reg = -1;
  /// Null for a loop's argument.
  Instr *definition = nullptr;
};

/// How far a program has come.
enum class Stage : uint8_t { Generic, Legal, Allocated, Flat };

struct Argument {
  std::string kind;
  unsigned offset, size;
};

/// What the kernel descriptor and the metadata say, and the limits that passes work within.
struct KernelFacts {
  unsigned workgroupSize = 1024;
  /// Caps each of the vector and scalar files; 0 for the hardware's limit.
  unsigned maxRegisters = 0;
  unsigned kernargBytes = 0, ldsBytes = 0, scratchBytes = 0;
  /// A bit for each workgroup id in use, and the last work-item id in use.
  unsigned workgroupIds = 0, workitemIds = 0;
  unsigned sgprs = 0, vgprs = 0, agprs = 0;
  unsigned spilledSgprs = 0, spilledVgprs = 0;
  /// Where spills start: the VGPRs that hold lanes, two temporary VGPRs, and the scratch offset.
  unsigned laneVgpr = 0, spareVgpr = 0, spillOffset = 0;

  unsigned vectorRegisters() const { return agprs ? (vgprs + 3) / 4 * 4 + agprs : vgprs; }
};

class Program {
public:
  Program(std::string name, Chip chip, mlir::Location location)
      : name(std::move(name)), chip(chip), location(location) {}
  Program(const Program &) = delete;

  Operand newValue(Bank bank, unsigned size);
  /// Takes ownership, and records it as the definition of its results.
  Instr *add(Instr instr);
  Instr *add(Opcode op, ArrayRef<Operand> results, ArrayRef<Operand> operands, int32_t imm = 0);
  /// A `pack` of the dwords of `source`.
  Instr *addCopy(Operand result, Operand source);
  StringRef intern(const llvm::Twine &text) { return *strings.insert(text.str()).first; }

  ValueInfo &operator[](const Operand &operand) { return values[operand.id()]; }
  const ValueInfo &operator[](const Operand &operand) const { return values[operand.id()]; }
  Bank bankOf(const Operand &operand) const {
    return operand.isTemp() ? (*this)[operand].bank : operand.bank;
  }
  /// The instruction whose whole first result is `operand`, if its opcode is `op`.
  Instr *definedBy(const Operand &operand, Opcode op) const;
  /// The registers of an allocated value; any other operand is returned as it is.
  Operand placeOf(const Operand &operand) const;

  /// The vector registers that one wave may use, given that its workgroup must fit.
  unsigned vectorLimit() const;
  unsigned scalarLimit() const;
  /// The most vector registers that allow as many waves as `needed` does.
  unsigned vectorBudget(unsigned needed) const;

  std::string name;
  Chip chip;
  mlir::Location location;
  Stage stage = Stage::Generic;
  KernelFacts facts;
  std::vector<Argument> arguments;
  /// The bytes of the constant globals that the kernel reads.
  std::string constants;
  Region top;
  std::vector<ValueInfo> values;

private:
  std::deque<Instr> instrs;
  std::set<std::string> strings;
};

/// Visits each instruction before those of its regions.
template <typename Visit>
void walk(const Region &region, Visit &&visit) {
  for (Instr *instr : region.body) {
    visit(*instr);
    for (const Region &inner : instr->regions)
      walk(inner, visit);
  }
}

/// libstdc++ 12's std::stable_sort does not compile without a warning in C++20.
template <typename Range, typename Less>
void stableSort(Range &range, Less less) {
  std::vector<typename Range::value_type> items(range.begin(), range.end());
  std::vector<unsigned> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::sort(order, [&](unsigned a, unsigned b) {
    return less(items[a], items[b]) || (a < b && !less(items[b], items[a]));
  });
  for (auto [item, index] : llvm::zip_equal(range, order))
    item = items[index];
}

/// Numbers the dwords of a program's values from zero.
class DwordIndex {
public:
  explicit DwordIndex(const Program &program);
  unsigned operator()(const Operand &temp) const { return first[temp.id()] + temp.offset; }
  unsigned size() const { return first.back(); }

private:
  std::vector<unsigned> first;
};

/// How many operands name each value.
std::vector<unsigned> countUses(const Program &program);

/// Also removes the results and carried values that nothing needs.
void removeDeadCode(Program &program);

/// An operand of flat code as the assembler spells it, without modifiers.
std::string spell(const Operand &operand);
/// The registers that `spell` gives this text for.
std::optional<Operand> registerNamed(StringRef text);

} // namespace tw::amdgcn
