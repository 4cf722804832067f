// A kernel's interface: its limits, its LDS and scratch layout, its arguments and its ids.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/translate/Translator.h"
#include "compiler/ir/Pass.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

/// Of code object version 5.
constexpr unsigned kHiddenBytes = 256, kBlockCountOffset = 0, kGroupSizeOffset = 12,
                   kDynamicLdsSizeOffset = 120;
struct OptionalArgument {
  StringLiteral kind;
  unsigned offset, size;
};
constexpr OptionalArgument optionalHiddenArguments[] = {
    {"hidden_printf_buffer", 72, 8},
    {"hidden_hostcall_buffer", 80, 8},
    {"hidden_multigrid_sync_arg", 88, 8},
    {"hidden_heap_v1", 96, 8},
    {"hidden_default_queue", 104, 8},
    {"hidden_completion_action", 112, 8},
    {"hidden_dynamic_lds_size", kDynamicLdsSizeOffset, 4},
    {"hidden_private_base", 192, 4},
    {"hidden_shared_base", 196, 4},
    {"hidden_queue_ptr", 200, 8}};

constexpr unsigned kMaxScratchBytes = 128 << 10, kMaxKernargBytes = 4096;

/// The last number of a function attribute such as "1,256", given as ROCDL or as LLVM names it.
std::optional<unsigned> lastNumberOf(LLVM::LLVMFuncOp function, StringRef rocdl, StringRef llvm) {
  auto text = function->getAttrOfType<StringAttr>(rocdl);
  if (ArrayAttr passthrough = function.getPassthroughAttr(); passthrough && !text)
    for (Attribute entry : passthrough)
      if (auto pair = dyn_cast<ArrayAttr>(entry);
          pair && pair.size() == 2 && pair[0] == StringAttr::get(function.getContext(), llvm))
        text = dyn_cast<StringAttr>(pair[1]);
  unsigned number = 0;
  if (!text ||
      text.getValue().substr(text.getValue().rfind(',') + 1).trim().getAsInteger(10, number))
    return std::nullopt;
  return number;
}

} // namespace

void Translator::readLimits() {
  KernelFacts &limits = program.facts;
  // LLVM's default is 1024, and ROCDL's 256.
  int64_t most = kernel->hasAttr("rocdl.kernel") ? 256 : 1024;
  if (auto given = kernel->getAttrOfType<IntegerAttr>("rocdl.max_flat_work_group_size"))
    most = given.getValue().getSExtValue();
  most = lastNumberOf(kernel, "rocdl.flat_work_group_size", "amdgpu-flat-work-group-size")
             .value_or(most);
  for (StringRef name : requiredSizeAttrNames)
    if (auto sizes = kernel->getAttrOfType<DenseI32ArrayAttr>(name); sizes && sizes.size() == 3) {
      most = 1;
      knownSize.emplace();
      for (unsigned i = 0; i < 3; ++i)
        most *= (*knownSize)[i] = std::clamp(sizes[i], 0, 2048);
    }
  if (most < 1 || most > 1024)
    throw Refusal(kernel.getLoc(), "a workgroup has 1 to 1024 work-items, not " + Twine(most));
  limits.workgroupSize = most;
  if (auto given = dyn_cast_or_null<IntegerAttr>(settingOf(kernel, maxRegistersAttrName))) {
    if (given.getValue().slt(kFewestRegisters))
      throw Refusal(kernel.getLoc(),
                    "the register limit must be at least " + Twine(kFewestRegisters));
    limits.maxRegisters = given.getValue().getLimitedValue(kVectorRegisters);
  }
}

void Translator::layOutMemory() {
  struct Variable {
    Operation *op;
    uint64_t bytes, alignment;
    bool isLds;
  };
  SmallVector<Variable> variables;
  llvm::SetVector<Operation *> reached;
  reached.insert(kernel);
  for (size_t i = 0; i < reached.size(); ++i) {
    if (auto global = dyn_cast<LLVM::GlobalOp>(reached[i])) {
      if (global.getAddrSpace() == LdsSpace)
        variables.push_back(
            {global, sizeOf(global.getType()),
             std::max(global.getAlignment().value_or(1), alignmentOf(global.getType())), true});
      continue;
    }
    auto function = dyn_cast<LLVM::LLVMFuncOp>(reached[i]);
    if (!function || function.isExternal())
      continue;
    SmallVector<LLVM::AllocaOp> allocas;
    bodyOf(function).walk([&](Operation *op) {
      Operation *symbol = nullptr;
      if (auto address = dyn_cast<LLVM::AddressOfOp>(op))
        symbol = symbolOf(*this, address.getGlobalName());
      else if (auto call = dyn_cast<LLVM::CallOp>(op); call && call.getCallee())
        symbol = symbolOf(*this, *call.getCallee());
      else if (auto alloca = dyn_cast<LLVM::AllocaOp>(op))
        allocas.push_back(alloca);
      else if (isa<LLVM::AddrSpaceCastOp>(op))
        hasFlatPointers |= llvm::is_contained({LdsSpace, PrivateSpace}, spaceOf(op->getOperand(0)));
      if (symbol)
        reached.insert(symbol);
    });
    for (LLVM::AllocaOp alloca : allocas) {
      APInt count;
      if (!matchPattern(alloca.getArraySize(), m_ConstantInt(&count)))
        refuse(alloca, "of a size that is not constant");
      if (spaceOf(alloca) != LdsSpace && spaceOf(alloca) != PrivateSpace)
        refuse(alloca, "outside address spaces 3 and 5");
      Type element = alloca.getElemType();
      variables.push_back({alloca,
                           llvm::SaturatingMultiply(sizeOf(element), count.getLimitedValue()),
                           std::max(alloca.getAlignment().value_or(1), alignmentOf(element)),
                           spaceOf(alloca) == LdsSpace});
    }
  }

  // Arrays without a size are the launch's dynamic LDS, and all start where the rest ends.
  stableSort(variables, [](const Variable &a, const Variable &b) {
    return std::pair(a.bytes > 0, a.alignment) > std::pair(b.bytes > 0, b.alignment);
  });
  for (const Variable &variable : variables) {
    unsigned &end = variable.isLds ? program.facts.ldsBytes : program.facts.scratchBytes;
    uint64_t start =
        llvm::alignTo(end, std::max<uint64_t>(variable.alignment, variable.bytes >= 16 ? 16 : 1));
    uint64_t limit = variable.isLds ? ldsBytesOf(chip) : kMaxScratchBytes;
    if (uint64_t total = llvm::SaturatingAdd(start, variable.bytes); total > limit)
      throw Refusal(variable.op->getLoc(), "the kernel needs at least " + Twine(total) +
                                               " bytes of " +
                                               (variable.isLds ? "LDS" : "scratch memory") +
                                               ", but " + nameOf(chip) + " has " + Twine(limit));
    addresses[variable.op] = start;
    hasDynamicLds |= variable.isLds && variable.bytes == 0;
    end = start + variable.bytes;
  }
}

Operand Translator::loadConstant(Operand base, unsigned offset, unsigned dwords) {
  return emit({.op = Opcode::s_load_dword + llvm::Log2_32(dwords),
               .access = Invariant,
               .imm = int32_t(offset),
               .operands = {base}},
              {{Bank::Any, dwords}})
      ->results[0];
}

void Translator::loadArguments() {
  Shape one{Bank::Any, 1};
  entry.append(emit({.op = Opcode::entry}, {{Bank::Any, 2}, one, one, one, one})->results);
  Block &body = bodyOf(kernel);
  uint64_t end = 0;
  for (BlockArgument argument : body.getArguments()) {
    Type type = argument.getType();
    auto byRef = kernel.getArgAttrOfType<TypeAttr>(argument.getArgNumber(), "llvm.byref");
    auto given = kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), "llvm.align");
    bool isPointer = isa<LLVM::LLVMPointerType>(type);
    if (byRef)
      type = byRef.getValue();
    else if (isa<LLVM::LLVMStructType, LLVM::LLVMArrayType>(type) ||
             leavesOf(type, kernel).empty() || (isPointer && widthOf(type) != 64))
      refuse(kernel, llvm::formatv("with an argument of type {0}", type));
    uint64_t offset = llvm::alignTo(end, byRef && given ? given.getInt() : alignmentOf(type));
    end = llvm::SaturatingAdd(offset, sizeOf(type));
    if (end > kMaxKernargBytes)
      refuse(kernel, "with more than " + Twine(kMaxKernargBytes) + " bytes of arguments");
    program.arguments.push_back({isPointer && !byRef ? "global_buffer" : "by_value",
                                 unsigned(offset), unsigned(end - offset)});
  }
  program.facts.kernargBytes = explicitBytes = llvm::alignTo(end, 4);

  Values dwords;
  while (unsigned left = explicitBytes / 4 - dwords.size()) {
    Operand loaded = loadConstant(entry[0], 4 * dwords.size(), llvm::bit_floor(std::min(left, 8u)));
    for (unsigned i = 0; i < loaded.size; ++i)
      dwords.push_back(loaded.part(i));
  }
  for (auto [argument, slot] : llvm::zip_equal(body.getArguments(), program.arguments)) {
    if (kernel.getArgAttr(argument.getArgNumber(), "llvm.byref")) {
      define(argument, add(entry[0], qword(slot.offset)), kernel);
      continue;
    }
    Values own(ArrayRef(dwords).slice(slot.offset / 4, llvm::divideCeil(slot.size, 4)));
    own[0] = lshr(own[0], slot.offset % 4 * 8);
    define(argument, fromDwords(own, argument.getType()), kernel);
  }
}

Operand Translator::hiddenArguments() {
  unsigned start = llvm::alignTo(explicitBytes, 8);
  if (program.facts.kernargBytes == explicitBytes) {
    program.facts.kernargBytes = start + kHiddenBytes;
    for (auto [stem, first, size] : {std::tuple("hidden_block_count_", kBlockCountOffset, 4u),
                                     {"hidden_group_size_", kGroupSizeOffset, 2u},
                                     {"hidden_remainder_", 18u, 2u},
                                     {"hidden_global_offset_", 40u, 8u}})
      for (unsigned i = 0; i < 3; ++i)
        program.arguments.push_back({std::string(stem) + "xyz"[i], start + first + i * size, size});
    program.arguments.push_back({"hidden_grid_dims", start + 64, 2});
  }
  return add(entry[0], qword(start));
}

/// The runtime fills only what is listed. It also prepares buffers for some of these, and takes a
/// kind that is newer than itself for an argument of the user's, so each is listed only if read.
void Translator::listOptionalHiddenArguments() {
  if (program.facts.kernargBytes == explicitBytes)
    return;
  auto offsetInSegment = [&](const Operand &address) -> std::optional<int64_t> {
    const Instr *sum = program.definedBy(address, Opcode::add);
    if (sum && sum->operands[0] == entry[0] && sum->operands[1].isConst())
      return sum->operands[1].signedBits();
    return address == entry[0] ? std::optional(0) : std::nullopt;
  };
  SmallVector<std::pair<int64_t, int64_t>> reads;
  bool hasUnknownReads = false;
  walk(program.top, [&](const Instr &instr) {
    for (auto [i, operand] : llvm::enumerate(instr.operands)) {
      std::optional<int64_t> offset = offsetInSegment(operand);
      if (offset && i == 0 && instr.has(Reads) && !instr.results.empty())
        reads.emplace_back(*offset + instr.imm, *offset + instr.imm + 4 * instr.results[0].size);
      else if (offset && (instr.op != Opcode::add || !offsetInSegment(instr.results[0])))
        hasUnknownReads = true;
    }
  });
  for (const OptionalArgument &argument : optionalHiddenArguments) {
    unsigned offset = llvm::alignTo(explicitBytes, 8) + argument.offset;
    bool isRead = llvm::any_of(reads, [&](std::pair<int64_t, int64_t> bytes) {
      return bytes.first < offset + argument.size && offset < bytes.second;
    });
    if (isRead || (argument.offset == kDynamicLdsSizeOffset && hasDynamicLds && hasUnknownReads))
      program.arguments.push_back({argument.kind.str(), offset, argument.size});
  }
}

Operand Translator::workitemId(unsigned dimension) {
  unsigned size = knownSize ? (*knownSize)[dimension] : program.facts.workgroupSize;
  if (size > 1)
    program.facts.workitemIds = std::max(program.facts.workitemIds, dimension);
  Operand id = lshr(entry[4], 10 * dimension);
  if (dimension > 0 || !knownSize || size != program.facts.workgroupSize)
    id = bitAnd(id, dword(0x3ff));
  return bounded(id, {0, size - 1});
}

Operand Translator::workgroupId(unsigned dimension) {
  program.facts.workgroupIds |= 1 << dimension;
  // A dispatch counts work-items in 32 bits.
  int64_t most = knownSize ? UINT32_MAX / (*knownSize)[dimension] : UINT32_MAX;
  return most > INT32_MAX ? entry[1 + dimension] : bounded(entry[1 + dimension], {0, most});
}

Operand Translator::workgroupSize(unsigned dimension) {
  if (knownSize)
    return dword((*knownSize)[dimension]);
  unsigned offset = kGroupSizeOffset + 2 * dimension;
  Operand pair = loadConstant(hiddenArguments(), offset & ~3u, 1);
  return bounded(extend(lshr(pair, offset % 4 * 8), 16, false), {1, program.facts.workgroupSize});
}

Operand Translator::workgroupCount(unsigned dimension) {
  return loadConstant(hiddenArguments(), kBlockCountOffset + 4 * dimension, 1);
}

} // namespace tw::amdgcn
