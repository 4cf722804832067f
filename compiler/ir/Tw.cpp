#include "compiler/ir/Tw.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include "compiler/ir/TwDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/ir/TwAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/ir/TwOps.cpp.inc"

namespace tw::ir {
namespace {

struct AlwaysInline : mlir::DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;
  bool isLegalToInline(mlir::Operation *, mlir::Region *, bool, mlir::IRMapping &) const final {
    return true;
  }
};

/// The global that `user` names, if there is one and it holds a `type`.
GlobalOp findGlobal(mlir::Operation *user, mlir::FlatSymbolRefAttr name, mlir::Type type,
                    mlir::SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<GlobalOp>(user, name);
  if (!global) {
    mlir::emitError(user->getLoc()) << "there is no global " << name;
    return {};
  }
  if (global.getType() != type) {
    mlir::emitError(user->getLoc())
        << "global " << name << " has type " << global.getType() << ", not " << type;
    return {};
  }
  return global;
}

} // namespace

std::vector<std::string> ParameterAttr::getSourceElements() const {
  std::vector<std::string> names;
  if (mlir::ArrayAttr types = getSourceTypes())
    for (mlir::Attribute type : types)
      llvm::raw_string_ostream(names.emplace_back()) << type;
  return names;
}

mlir::LogicalResult GlobalOp::verify() {
  mlir::Attribute initial = getInitialAttr();
  if (!initial)
    return mlir::success();
  if (mlir::isa<ParameterAttr>(initial)) {
    auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(getType());
    if (tensor && tensor.hasStaticShape())
      return mlir::success();
    return mlir::emitError(getLoc()) << "a parameter must be a tensor of static shape";
  }
  if (!mlir::isa<mlir::ElementsAttr, mlir::IntegerAttr, mlir::FloatAttr>(initial))
    return mlir::emitError(getLoc()) << "a global starts as a constant or a named parameter";
  mlir::Type type = mlir::cast<mlir::TypedAttr>(initial).getType();
  if (type != getType())
    return mlir::emitError(getLoc())
           << "a global of type " << getType() << " cannot start as a " << type;
  return mlir::success();
}

mlir::LogicalResult GlobalLoadOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  return mlir::success(findGlobal(*this, getGlobalAttr(), getType(), symbols));
}

mlir::LogicalResult GlobalStoreOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  GlobalOp global = findGlobal(*this, getGlobalAttr(), getValue().getType(), symbols);
  if (!global)
    return mlir::failure();
  // A private function is judged once it has been inlined into its callers.
  auto function = (*this)->getParentOfType<mlir::SymbolOpInterface>();
  if (global.getIsMutable() || !function || !function.isPublic() ||
      function->hasAttr(initializerAttrName))
    return mlir::success();
  return mlir::emitError(getLoc()) << "global " << getGlobalAttr()
                                   << " is not mutable, so only an initializer may store to it";
}

mlir::LogicalResult CheckOp::verify() {
  bool unary = getKind() == "true" || getKind() == "false";
  if (!unary && getKind() != "equal" && getKind() != "almost_equal")
    return emitOpError() << "has the unknown kind '" << getKind() << "'";
  if (unary == static_cast<bool>(getExpected()))
    return emitOpError() << "of kind '" << getKind() << "' takes " << (unary ? 1 : 2) << " values";
  mlir::Type type = getActual().getType();
  if (unary && !mlir::getElementTypeOrSelf(type).isIntOrIndex())
    return mlir::emitError(getLoc()) << "only an integer is true or false, not " << type;
  if (!unary && (mlir::failed(mlir::verifyCompatibleShape(type, getExpected().getType())) ||
                 mlir::getElementTypeOrSelf(type) != mlir::getElementTypeOrSelf(getExpected())))
    return mlir::emitError(getLoc())
           << "cannot compare " << type << " with " << getExpected().getType();
  if (!(getAtol().convertToDouble() >= 0 && getRtol().convertToDouble() >= 0))
    return mlir::emitError(getLoc()) << "a tolerance cannot be negative";
  return mlir::success();
}

mlir::LogicalResult AttentionOp::verify() {
  auto error = [&] { return mlir::emitError(getLoc()) << "attention "; };
  mlir::RankedTensorType query = getQuery().getType(), key = getKey().getType(),
                         value = getValue().getType(), result = getResult().getType();
  mlir::Type element = query.getElementType();
  int64_t rank = query.getRank();
  auto isReal = [](mlir::Type t) { return t.isF16() || t.isBF16() || t.isF32() || t.isF64(); };
  for (mlir::RankedTensorType type : {key, value, result})
    if (rank < 2 || !isReal(element) || type.getRank() != rank || type.getElementType() != element)
      return error() << "needs tensors of one float type and one rank of at least 2, not " << query
                     << " and " << type;

  auto agree = [](int64_t a, int64_t b) {
    return mlir::succeeded(mlir::verifyCompatibleDims({a, b}));
  };
  if (!agree(query.getDimSize(rank - 1), key.getDimSize(rank - 1)))
    return error() << "has queries " << query << " and keys " << key << " of different head sizes";
  if (!agree(key.getDimSize(rank - 2), value.getDimSize(rank - 2)))
    return error() << "has keys " << key << " and values " << value << " of different lengths";
  for (mlir::RankedTensorType type : {key, value})
    for (auto [own, wanted] : llvm::zip(type.getShape().drop_back(2), query.getShape()))
      if (!agree(own, wanted) && (own == 0 || wanted % own != 0))
        return error() << "cannot share the heads of " << type << " among those of " << query;

  llvm::SmallVector<int64_t> shape(query.getShape());
  shape.back() = value.getShape().back();
  if (mlir::failed(mlir::verifyCompatibleShape(shape, result.getShape())))
    return error() << "gives " << query.clone(shape) << ", not " << result;
  if (getLogSumExp()) {
    mlir::RankedTensorType stated = getLogSumExp().getType();
    auto wanted = mlir::RankedTensorType::get(
        query.getShape().drop_back(),
        element.isF64() ? element : mlir::Float32Type::get(getContext()));
    if (stated.getElementType() != wanted.getElementType() ||
        mlir::failed(mlir::verifyCompatibleShape(stated, wanted)))
      return error() << "gives a log-sum-exp of " << wanted << ", not " << stated;
  }
  if (!getMask())
    return mlir::success();
  mlir::RankedTensorType mask = getMask().getType();
  if (!isReal(mask.getElementType()) && !mask.getElementType().isSignlessInteger(1))
    return error() << "needs a mask of floats or of i1, not " << mask;
  shape.back() = key.getDimSize(rank - 2);
  bool broadcasts = mask.getRank() <= rank;
  for (auto [own, wanted] : llvm::zip(llvm::reverse(mask.getShape()), llvm::reverse(shape)))
    broadcasts &= own == 1 || agree(own, wanted);
  if (!broadcasts)
    return error() << "cannot broadcast the mask " << mask << " to the scores "
                   << query.clone(shape);
  return mlir::success();
}

void TwDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/ir/TwAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/TwOps.cpp.inc"
      >();
  addInterfaces<AlwaysInline>();
}

} // namespace tw::ir
