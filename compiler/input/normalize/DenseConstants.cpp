#include "compiler/input/normalize/DenseConstants.h"

#include "compiler/input/Rewriting.h"
#include "compiler/input/compat/Spellings.h"
#include "compiler/input/parse/Limits.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace tw::input {
namespace {

/// The attributes in which constants and globals hold their values.
constexpr StringLiteral valueAttrNames[] = {"value", "values", "initial", "initial_value",
                                            castInitialAttrName};

DenseElementsAttr fromResource(Operation *op, DenseResourceElementsAttr resource) {
  ShapedType type = resource.getType();
  Type element = type.getElementType();
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  std::string name = "the resource '" + resource.getRawHandle().getKey().str() + "'";
  if (!blob)
    refuse(op, "uses " + name + ", whose data is not in the file");
  if (!element.isIntOrIndexOrFloat() || !type.hasStaticShape())
    refuse(op, "is not supported on " + describe(type));
  ArrayRef<char> data = blob->getData();
  uint64_t bits = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  uint64_t count = type.getNumElements();
  if (data.size() == count * llvm::divideCeil(bits, 8) && bits >= 8)
    return DenseElementsAttr::getFromRawBuffer(type, data);
  // Sub-byte elements come a byte each, or packed with the earlier one in the low bits.
  bool packed = data.size() != count;
  if (bits == 0 || bits >= 8 ||
      (packed && (8 % bits || data.size() != llvm::divideCeil(count * bits, 8))))
    refuse(op,
           "uses " + name + ", whose " + Twine(data.size()) + " bytes are not a " + describe(type));
  SmallVector<char> bytes(count);
  for (uint64_t i = 0; i < count; ++i)
    bytes[i] = (packed ? data[i * bits / 8] >> (i * bits % 8) : data[i]) & ((1 << bits) - 1);
  if (bits == 1)
    return DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

DenseElementsAttr fromSparse(SparseElementsAttr sparse) {
  ShapedType type = sparse.getType();
  Type element = type.getElementType();
  unsigned width = element.isIndex() ? 8 : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
  std::vector<uint8_t> bytes(type.getNumElements() * width);
  auto given = sparse.getValues().value_begin<Attribute>();
  auto coordinate = sparse.getIndices().value_begin<uint64_t>();
  for (int64_t entry = 0; entry < sparse.getValues().size(); ++entry, ++given) {
    uint64_t position = 0;
    for (int64_t size : type.getShape())
      position = position * size + *coordinate++;
    auto real = dyn_cast<FloatAttr>(*given);
    APInt bits = real ? real.getValue().bitcastToAPInt() : cast<IntegerAttr>(*given).getValue();
    llvm::StoreIntToMemory(bits, &bytes[position * width], width);
  }
  if (element.isInteger(1))
    return DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(bytes.begin(), bytes.end())));
  return DenseElementsAttr::getFromRawBuffer(
      type, {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
}

} // namespace

void makeConstantsDense(ModuleOp module) {
  SmallVector<std::pair<Operation *, StringRef>> sparseValues;
  int64_t elements = 0;
  for (Operation *op : opsIn(module))
    for (StringRef name : valueAttrNames) {
      Attribute value = op->getAttr(name);
      if (auto resource = dyn_cast_if_present<DenseResourceElementsAttr>(value))
        op->setAttr(name, fromResource(op, resource));
      auto sparse = dyn_cast_if_present<SparseElementsAttr>(value);
      if (!sparse)
        continue;
      Type element = sparse.getElementType();
      if (!element.isIndex() && (!element.isIntOrFloat() || element.isInteger(0) ||
                                 element.getIntOrFloatBitWidth() > 64 || element.isTF32()))
        refuse(op, "is not supported on " + describe(sparse.getType()));
      elements += sparse.getNumElements();
      if (elements > maxSparseElements)
        refuse(op, "gives the sparse constants more than " + Twine(maxSparseElements) +
                       " elements in all");
      sparseValues.emplace_back(op, name);
    }
  for (auto [op, name] : sparseValues)
    op->setAttr(name, fromSparse(op->getAttrOfType<SparseElementsAttr>(name)));
}

} // namespace tw::input
