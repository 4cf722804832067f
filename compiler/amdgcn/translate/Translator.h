// From the LLVM dialect to a generic program. Internal to this folder.
//
// Every value becomes a list of leaves, one for each scalar in it. An i1 is a lane mask. Any other
// leaf is one dword or two, and the bits above its type's width are arbitrary: whoever cares about
// them extends first. A wider integer is several leaves. A buffer resource is four dwords, and a
// fat pointer a resource and an offset.
#pragma once

#include "compiler/amdgcn/ir/Builder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringMap.h"

namespace tw::amdgcn {

enum AddressSpace : unsigned {
  GenericSpace = 0,
  GlobalSpace = 1,
  LdsSpace = 3,
  ConstantSpace = 4,
  PrivateSpace = 5,
  FatPointerSpace = 7,
  ResourceSpace = 8,
};

class Translator;

/// One element of an elementwise op.
struct Lane {
  Translator &builder;
  mlir::Operation *op;
  /// The element types of the first operand and of the result.
  mlir::Type type, result;
  ArrayRef<Operand> in;
  unsigned width() const;
};

/// A ROCDL op or an AMDGPU intrinsic, whose attributes follow its operands as constants.
struct Call {
  Translator &builder;
  mlir::Operation *op;
  StringRef name;
  SmallVector<Values> in;
  Operand at(unsigned i) const;
  uint32_t immediate(unsigned i) const;
  /// Operand `i` as a tuple of dwords.
  Operand words(unsigned i) const;
};

struct Handlers {
  llvm::StringMap<Operand (*)(const Lane &)> lanewise;
  llvm::StringMap<Values (*)(Translator &, mlir::Operation *)> whole;
  /// By name without `rocdl.` or `llvm.amdgcn.`. They return the result's dwords.
  llvm::StringMap<Operand (*)(const Call &)> calls;
};
void addIntegerOps(Handlers &handlers);
void addFloatOps(Handlers &handlers);
void addMathFunctions(Handlers &handlers);
void addFloatConversions(Handlers &handlers);
void addVectorOps(Handlers &handlers);
void addPointerOps(Handlers &handlers);
void addMemoryOps(Handlers &handlers);
void addAtomicOps(Handlers &handlers);
void addWaveOps(Handlers &handlers);
void addInlineAssembly(Handlers &handlers);
const Handlers &handlers();

[[noreturn]] void refuse(mlir::Operation *op, const llvm::Twine &why = "");

unsigned widthOf(mlir::Type leaf);
uint64_t sizeOf(mlir::Type type);
uint64_t alignmentOf(mlir::Type type);
uint64_t offsetOf(mlir::LLVM::LLVMStructType type, unsigned field);
/// The bytes that a load or a store of a scalar or a vector touches.
uint64_t storedBytes(mlir::Type type);
/// Calls `visit(type, offset)` for each scalar or vector in an aggregate.
void forEachField(mlir::Type type, uint64_t offset,
                  llvm::function_ref<void(mlir::Type, uint64_t)> visit);
unsigned spaceOf(mlir::Value pointer);
/// False if the type has no leaves of ours.
bool appendLeaves(mlir::Type type, llvm::SmallVectorImpl<mlir::Type> &leaves);

Predicate predicateOf(mlir::LLVM::ICmpOp op);
/// An elementwise op whose operand or result has more than 64 bits.
Values translateWide(Translator &b, mlir::Operation *op);

/// Rewrites a function's branches as `scf` ops.
void structurize(mlir::LLVM::LLVMFuncOp function);
/// Turns the counted loops among a region's `cf` branches into `scf.for`. Returns their bodies,
/// which may still have several blocks.
SmallVector<mlir::Region *> raiseCountedLoops(mlir::Region &region);
/// On an `scf.for` whose counter wraps around if a step takes it past the greatest number.
constexpr llvm::StringLiteral mayWrapAttrName = "amdgcn.may_wrap";

/// Where an access goes: the address operands of its instruction family.
struct Place {
  Format format;
  Operands address;
  uint8_t access = 0;
  std::string modifiers;
};

class Translator : public Builder {
public:
  Translator(Program &program, mlir::LLVM::LLVMFuncOp kernel, bool unrolls)
      : Builder(program), chip(program.chip), kernel(kernel), unrolls(unrolls) {}
  void run();

  const Values &operator[](mlir::Value value) const { return values.find(value)->second; }
  Operand scalar(mlir::Value value) const { return (*this)[value][0]; }
  SmallVector<mlir::Type> leavesOf(mlir::Type type, mlir::Operation *user);
  void require(Opcode op, mlir::Operation *user) const;

  // Integers.cpp
  /// Defines the bits above `width`. A mask becomes a dword.
  Operand extend(Operand value, unsigned width, bool isSigned);
  Operand resize(Operand value, unsigned from, unsigned to, bool isSigned);

  // Remainders.cpp
  struct Division {
    Operand dividend;
    uint32_t divisor;
  };
  /// The result of an addition or a subtraction, simpler if it hides a remainder.
  Operand foldRemainders(Operand value);

  // WaveOps.cpp
  Operand laneId();
  /// An `s_waitcnt` with this immediate.
  void waitFor(uint32_t counters);

  // Vectors.cpp: a value's bits as they lie in memory, and back.
  Values toDwords(ArrayRef<Operand> leaves, mlir::Type type);
  Values fromDwords(ArrayRef<Operand> tuples, mlir::Type type);
  /// `low`'s first `width` bits, then `high`'s.
  Operand join(Operand low, Operand high, unsigned width);

  // Pointers.cpp
  Operand addressOf(mlir::LLVM::GlobalOp global, mlir::Operation *user);

  // Memory.cpp
  Place placeOf(mlir::Value pointer, mlir::Operation *user);
  Place ldsPlace(Operand address, mlir::Operation *user);
  Place bufferPlace(const Call &call, unsigned first);
  Values load(const Place &place, uint64_t bytes, uint64_t alignment);
  void store(const Place &place, ArrayRef<Operand> dwords, uint64_t bytes, uint64_t alignment);
  Operand access(Opcode op, const Place &place, ArrayRef<Operand> data, unsigned resultSize);
  /// The cache bits of a buffer intrinsic's `aux`, as this chip spells them.
  std::string cachePolicy(unsigned aux) const;

  // Atomics.cpp
  void fence(mlir::LLVM::AtomicOrdering ordering, std::optional<StringRef> scope, bool before,
             bool after, bool onlyLds = false);

  // KernelInterface.cpp
  Operand workitemId(unsigned dimension);
  Operand workgroupId(unsigned dimension);
  Operand workgroupSize(unsigned dimension);
  Operand workgroupCount(unsigned dimension);
  Operand hiddenArguments();
  Operand loadConstant(Operand base, unsigned offset, unsigned dwords);

  Chip chip;
  /// The addresses of globals and allocas.
  llvm::DenseMap<mlir::Operation *, unsigned> addresses;
  /// For pointers that are derived from no other, whether their memory stays as it is.
  llvm::DenseMap<mlir::Value, bool> readOnly;
  /// The divisions of a natural dword by a constant that is no power of two, by their results.
  llvm::DenseMap<unsigned, Division> divisions;
  /// Floats.cpp: a minimum or maximum of several floats, before NaN takes its place.
  struct Extreme {
    Opcode op;
    Operand number;
    /// The lanes in which no input is NaN, but for an input `unchecked` that awaits a partner.
    Operand isOrdered, unchecked;
  };
  llvm::DenseMap<unsigned, Extreme> extremes;
  /// Whether a generic pointer may point to LDS or scratch.
  bool hasFlatPointers = false;

private:
  void readLimits();
  void layOutMemory();
  void loadArguments();
  void listOptionalHiddenArguments();
  /// Returns the leaves of the terminator's operands.
  Values translateBlock(mlir::Block &block);
  void translate(mlir::Operation *op);
  void define(mlir::ValueRange results, ArrayRef<Operand> leaves, mlir::Operation *user);
  Values translateLanewise(mlir::Operation *op, Operand (*lane)(const Lane &));
  Values translateIntrinsic(mlir::Operation *op, StringRef name);
  Values translateCall(mlir::LLVM::CallOp call);
  Values translateIf(mlir::Operation *op);
  Values translateSwitch(mlir::Operation *op, unsigned firstCase);
  Values translateFor(mlir::Operation *op);
  Values translateWhile(mlir::Operation *op);
  /// Control flow carries narrow vectors packed.
  Values carry(ArrayRef<Operand> leaves, mlir::TypeRange types, mlir::Operation *user);
  Values uncarry(ArrayRef<Operand> carried, mlir::TypeRange types, mlir::Operation *user);
  SmallVector<Bank> carriedBanks(mlir::TypeRange types, mlir::Operation *user);
  Values undefined(mlir::TypeRange types, mlir::Operation *user);
  /// The function, or a copy of it without branches.
  mlir::Block &bodyOf(mlir::LLVM::LLVMFuncOp function);

  mlir::LLVM::LLVMFuncOp kernel;
  bool unrolls;
  llvm::DenseMap<mlir::Value, Values> values;
  std::map<mlir::Operation *, mlir::OwningOpRef<mlir::LLVM::LLVMFuncOp>> structured;
  SmallVector<mlir::Operation *> callStack;
  Values entry;
  /// For each list of scopes, whether it covers all of the kernel's loads to LDS.
  llvm::DenseMap<mlir::Attribute, bool> coversLoadsToLds;
  std::optional<std::array<unsigned, 3>> knownSize;
  unsigned explicitBytes = 0;
  bool hasDynamicLds = false;

  friend mlir::Operation *symbolOf(Translator &translator, StringRef name);
};

/// Looks beside the kernel, since copies of functions belong to no module.
mlir::Operation *symbolOf(Translator &translator, StringRef name);

} // namespace tw::amdgcn
