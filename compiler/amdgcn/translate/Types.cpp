// A type's size and layout in memory, and the leaves into which its values are split.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {

/// Bounds the code that one op can become.
static constexpr size_t kMostLeaves = 1 << 14;

unsigned widthOf(Type leaf) {
  if (auto pointer = dyn_cast<LLVM::LLVMPointerType>(leaf)) {
    unsigned space = pointer.getAddressSpace();
    return space == FatPointerSpace                     ? 160
           : space == ResourceSpace                     ? 128
           : space == LdsSpace || space == PrivateSpace ? 32
                                                        : 64;
  }
  return leaf.isIntOrFloat() ? leaf.getIntOrFloatBitWidth() : 64;
}

uint64_t alignmentOf(Type type) {
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    return alignmentOf(array.getElementType());
  if (auto record = dyn_cast<LLVM::LLVMStructType>(type)) {
    uint64_t most = 1;
    for (Type field : record.getBody())
      most = std::max(most, alignmentOf(field));
    return record.isPacked() ? 1 : most;
  }
  return isa<IntegerType>(type) ? std::min<uint64_t>(sizeOf(type), 8) : sizeOf(type);
}

uint64_t offsetOf(LLVM::LLVMStructType type, unsigned field) {
  uint64_t offset = 0;
  for (auto [i, member] : llvm::enumerate(type.getBody())) {
    offset = llvm::alignTo(offset, type.isPacked() ? 1 : alignmentOf(member));
    if (i == field)
      break;
    offset += sizeOf(member);
  }
  return offset;
}

uint64_t sizeOf(Type type) {
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    return llvm::SaturatingMultiply(array.getNumElements(), sizeOf(array.getElementType()));
  if (auto record = dyn_cast<LLVM::LLVMStructType>(type))
    return llvm::alignTo(offsetOf(record, -1), alignmentOf(type));
  auto vector = dyn_cast<VectorType>(type);
  uint64_t bits = widthOf(getElementTypeOrSelf(type)) * (vector ? vector.getNumElements() : 1);
  return llvm::bit_ceil(llvm::divideCeil(bits, 8));
}

uint64_t storedBytes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return llvm::divideCeil(
      widthOf(getElementTypeOrSelf(type)) * (vector ? vector.getNumElements() : 1), 8);
}

void forEachField(Type type, uint64_t offset, function_ref<void(Type, uint64_t)> visit) {
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    for (uint64_t i = 0; i < array.getNumElements(); ++i)
      forEachField(array.getElementType(), offset + i * sizeOf(array.getElementType()), visit);
  else if (auto record = dyn_cast<LLVM::LLVMStructType>(type))
    for (auto [i, field] : llvm::enumerate(record.getBody()))
      forEachField(field, offset + offsetOf(record, i), visit);
  else
    visit(type, offset);
}

unsigned spaceOf(Value pointer) {
  return cast<LLVM::LLVMPointerType>(getElementTypeOrSelf(pointer)).getAddressSpace();
}

bool appendLeaves(Type type, SmallVectorImpl<Type> &leaves) {
  auto repeat = [&](Type element, uint64_t count) {
    for (uint64_t i = 0; i < count; ++i)
      if (count > kMostLeaves || !appendLeaves(element, leaves))
        return false;
    return true;
  };
  MLIRContext *context = type.getContext();
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getRank() <= 1 && !vector.isScalable() &&
           (widthOf(vector.getElementType()) <= 64 ||
            isa<LLVM::LLVMPointerType>(vector.getElementType())) &&
           repeat(vector.getElementType(), vector.getNumElements());
  if (auto pointer = dyn_cast<LLVM::LLVMPointerType>(type)) {
    unsigned space = pointer.getAddressSpace();
    if (space == FatPointerSpace)
      leaves.append(
          {LLVM::LLVMPointerType::get(context, ResourceSpace), IntegerType::get(context, 32)});
    else
      leaves.push_back(type);
    return space != 2 && space != 6 && space <= ResourceSpace;
  }
  if (isa<IntegerType>(type) && widthOf(type) > 64)
    return repeat(IntegerType::get(context, 64), llvm::divideCeil(widthOf(type), 64));
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    return repeat(array.getElementType(), array.getNumElements());
  if (auto record = dyn_cast<LLVM::LLVMStructType>(type))
    return llvm::all_of(record.getBody(), [&](Type field) { return appendLeaves(field, leaves); });
  leaves.push_back(type);
  return leaves.size() <= kMostLeaves &&
         (isa<IndexType, Float16Type, BFloat16Type, Float32Type, Float64Type>(type) ||
          (isa<IntegerType>(type) && widthOf(type) > 0));
}

} // namespace tw::amdgcn
