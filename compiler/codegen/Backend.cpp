#include "compiler/codegen/Backend.h"

using namespace mlir;

namespace tw::codegen {
namespace {

constexpr StringLiteral planAttrName = "kernel.plan", launchAttrName = "kernel.launch";
constexpr StringLiteral mapsAttrName = "kernel.tensor_maps";

} // namespace

std::unique_ptr<Backend> backendOf(ModuleOp module) {
  return std::unique_ptr<Backend>(&dynamic_cast<Backend &>(*kernel::targetOf(module).release()));
}

void KernelInfo::attachTo(Operation *container) const {
  kernel::Plan launch;
  launch.set("workgroup_size", workgroupSize).set("shared_bytes", sharedBytes);
  launch.set("scratch_bytes", scratchBytes);
  container->setAttr(planAttrName, plan.toAttribute(container->getContext()));
  container->setAttr(launchAttrName, launch.toAttribute(container->getContext()));
  Builder builder(container->getContext());
  SmallVector<Attribute> maps;
  for (const TensorMap &map : tensorMaps) {
    SmallVector<int32_t> numbers;
    llvm::append_values(numbers, map.argument, map.elementBytes, map.swizzleBytes);
    llvm::append_range(numbers, llvm::concat<const uint32_t>(map.box, map.steps));
    maps.push_back(builder.getDenseI32ArrayAttr(numbers));
  }
  if (!maps.empty())
    container->setAttr(mapsAttrName, builder.getArrayAttr(maps));
}

bool KernelInfo::isAttachedTo(Operation *container) { return container->hasAttr(launchAttrName); }

KernelInfo KernelInfo::of(Operation *container) {
  kernel::Plan launch(container->getAttrOfType<DictionaryAttr>(launchAttrName));
  KernelInfo info{kernel::Plan(container->getAttrOfType<DictionaryAttr>(planAttrName)),
                  launch.number("workgroup_size"), launch.number("shared_bytes"),
                  launch.number("scratch_bytes")};
  auto maps = container->getAttrOfType<ArrayAttr>(mapsAttrName);
  for (Attribute map : maps ? maps.getValue() : ArrayRef<Attribute>()) {
    auto numbers = dyn_cast<DenseI32ArrayAttr>(map);
    if (!numbers || numbers.size() < 5)
      throw std::invalid_argument("the kernel's tensor maps are malformed");
    ArrayRef<int32_t> rest = numbers.asArrayRef().drop_front(3);
    const int32_t *middle = rest.begin() + rest.size() / 2;
    info.tensorMaps.push_back({uint32_t(numbers[0]),
                               uint32_t(numbers[1]),
                               uint32_t(numbers[2]),
                               {rest.begin(), middle},
                               {middle, rest.end()}});
  }
  return info;
}

SmallVector<Operation *> containersOf(ModuleOp module) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                [](Operation *op) { return op->hasTrait<OpTrait::SymbolTable>(); });
}

} // namespace tw::codegen
