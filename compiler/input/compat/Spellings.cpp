#include "compiler/input/compat/Spellings.h"

#include <mutex>

using namespace mlir;

namespace tw::input {
namespace {

TypeID idOf(const Spelling &spelling) {
  static std::mutex mutex;
  static std::map<const Spelling *, SelfOwningTypeID> ids;
  std::lock_guard lock(mutex);
  return ids[&spelling];
}

/// An op that has a parser and nothing else. One class serves every spelling, where an Op<> for
/// each would take seconds to compile.
class SpellingModel : public OperationName::Impl {
public:
  SpellingModel(Dialect &dialect, const Spelling &spelling)
      : Impl(spelling.name, &dialect, idOf(spelling), {}), spelling(spelling) {}

  OperationName::ParseAssemblyFn getParseAssemblyFn() final {
    return [this](OpAsmParser &parser, OperationState &state) {
      if (!spelling.becomes.empty()) {
        state.getContext()->getOrLoadDialect(spelling.becomes.split('.').first);
        state.name = OperationName(spelling.becomes, state.getContext());
        state.location = NameLoc::get(getName(), state.location);
      }
      return spelling.parse(parser, state);
    };
  }
  void printAssembly(Operation *op, OpAsmPrinter &printer, StringRef) final {
    printer.printGenericOp(op);
  }

  LogicalResult foldHook(Operation *, ArrayRef<Attribute>, SmallVectorImpl<OpFoldResult> &) final {
    return failure();
  }
  void getCanonicalizationPatterns(RewritePatternSet &, MLIRContext *) final {}
  // The op that ends a spelling's region is a spelling too, and no terminator.
  bool hasTrait(TypeID trait) final { return trait == TypeID::get<OpTrait::NoTerminator>(); }
  void populateDefaultAttrs(const OperationName &, NamedAttrList &) final {}
  LogicalResult verifyInvariants(Operation *) final { return success(); }
  LogicalResult verifyRegionInvariants(Operation *) final { return success(); }
  std::optional<Attribute> getInherentAttr(Operation *, StringRef) final { return std::nullopt; }
  void setInherentAttr(Operation *, StringAttr, Attribute) final {}
  void populateInherentAttrs(Operation *, NamedAttrList &) final {}
  LogicalResult verifyInherentAttrs(OperationName, NamedAttrList &,
                                    function_ref<InFlightDiagnostic()>) final {
    return success();
  }

  // The generic form of a renamed op keeps its `<{...}>` as one attribute, for repairOlderOps.
  int getOpPropertyByteSize() final { return spelling.becomes.empty() ? 0 : sizeof(Attribute); }
  void initProperties(OperationName, OpaqueProperties storage, OpaqueProperties init) final {
    if (storage)
      new (storage.as<Attribute *>()) Attribute(init ? *init.as<Attribute *>() : Attribute());
  }
  void deleteProperties(OpaqueProperties) final {}
  void populateDefaultProperties(OperationName, OpaqueProperties) final {}
  LogicalResult setPropertiesFromAttr(OperationName, OpaqueProperties storage, Attribute value,
                                      function_ref<InFlightDiagnostic()> emitError) final {
    if (spelling.becomes.empty())
      return emitError() << "this op is read only in its custom syntax";
    *storage.as<Attribute *>() = value;
    return success();
  }
  Attribute getPropertiesAsAttr(Operation *op) final {
    return spelling.becomes.empty() ? Attribute() : *op->getPropertiesStorage().as<Attribute *>();
  }
  void copyProperties(OpaqueProperties to, OpaqueProperties from) final {
    if (to && from)
      *to.as<Attribute *>() = *from.as<Attribute *>();
  }
  bool compareProperties(OpaqueProperties a, OpaqueProperties b) final {
    return !a || !b || *a.as<Attribute *>() == *b.as<Attribute *>();
  }
  llvm::hash_code hashProperties(OpaqueProperties) final { return 0; }

private:
  const Spelling &spelling;
};

} // namespace

void addSpellings(Dialect &dialect, ArrayRef<Spelling> spellings) {
  for (const Spelling &spelling : spellings)
    if (spelling.name.split('.').first == dialect.getNamespace() &&
        !RegisteredOperationName::lookup(spelling.name, dialect.getContext()))
      RegisteredOperationName::insert(std::make_unique<SpellingModel>(dialect, spelling), {});
}

} // namespace tw::input
