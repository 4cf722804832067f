#include "compiler/driver/KernelFiles.h"

#include "compiler/amdgcn/Direct.h"
#include "compiler/driver/Launchers.h"
#include "compiler/gpu/amd/DeviceLibrary.h"

#include "mlir/Dialect/UB/IR/UBOps.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using mlir::gpu::GPUModuleOp;
using mlir::gpu::LaunchFuncOp;

namespace tw::driver {
namespace {

constexpr uint64_t largestWorkgroup = 1024;

void checkRequiredSize(Operation *kernel, LaunchFuncOp launch) {
  for (StringRef name : amdgcn::requiredSizeAttrNames)
    if (auto sizes = kernel ? kernel->getAttrOfType<DenseI32ArrayAttr>(name) : nullptr;
        sizes && !llvm::equal(sizes.asArrayRef(), workgroupOf(launch)))
      throw Refusal(launch.getLoc(), llvm::formatv("the kernel needs a workgroup of {0:$[ x ]}",
                                                   llvm::iterator_range(sizes.asArrayRef())));
}

/// Only in these files do the user's names become symbols in assembly, and names of files.
void checkNames(GPUModuleOp container) {
  auto check = [](Operation *op) {
    auto name = op->getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
    if (name && !llvm::Regex("^[A-Za-z0-9_$.][A-Za-z0-9_$.-]*$").match(name))
      throw Refusal(op->getLoc(), "a name among kernels may hold only letters, digits and _$.-");
  };
  check(container);
  for (Operation &op : container.getOps())
    check(&op);
  if (constexpr size_t longest = 200; container.getName().size() > longest)
    throw Refusal(container.getLoc(),
                  "a module's name may have at most " + Twine(longest) + " characters");
}

bool haveDistinctKernelNames(ArrayRef<GPUModuleOp> containers) {
  llvm::StringSet<> names;
  for (GPUModuleOp container : containers)
    for (Operation &op : container.getOps())
      if (amdgcn::isKernel(&op) && !names.insert(SymbolTable::getSymbolName(&op)).second)
        return false;
  return true;
}

/// Each module's functions and globals are its own, so those whose names clash get new ones.
void moveSymbols(GPUModuleOp from, GPUModuleOp to) {
  auto isDeclaration = [](Operation *op) {
    return isa<LLVM::LLVMFuncOp>(op) && cast<LLVM::LLVMFuncOp>(op).isExternal();
  };
  SymbolTable source(from), target(to);
  for (Operation &op : llvm::make_early_inc_range(from.getOps())) {
    auto name = op.getAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName());
    Operation *rival = name ? target.lookup(name) : nullptr;
    if (!rival)
      continue;
    if (isDeclaration(&op) && isDeclaration(rival) &&
        op.getAttr("function_type") == rival->getAttr("function_type"))
      source.erase(&op);
    else if (failed(amdgcn::isKernel(&op) ? target.renameToUnique(rival, &source)
                                          : source.renameToUnique(&op, &target)))
      throw Refusal(op.getLoc(), "another module has a @" + name.getValue() + " too");
  }
  to.getBody()->getOperations().splice(to.getBody()->end(), from.getBody()->getOperations());
}

void handSettingsToKernels(GPUModuleOp container) {
  for (StringRef name : {amdgcn::optLevelAttrName, amdgcn::maxRegistersAttrName})
    if (Attribute setting = container->removeAttr(name))
      for (Operation &op : container.getOps())
        if (amdgcn::isKernel(&op) && !op.hasAttr(name))
          op.setAttr(name, setting);
}

/// One module gives one code object, which can be written as a `.hsaco`.
void mergeModules(ModuleOp module) {
  auto containers = llvm::to_vector(module.getOps<GPUModuleOp>());
  if (containers.size() < 2 || !haveDistinctKernelNames(containers))
    return;
  for (GPUModuleOp container : containers)
    handSettingsToKernels(container);
  for (GPUModuleOp container : llvm::drop_begin(containers)) {
    moveSymbols(container, containers.front());
    container.erase();
  }
  module.walk([&](LaunchFuncOp launch) {
    launch.setKernelAttr(SymbolRefAttr::get(containers.front().getSymNameAttr(),
                                            FlatSymbolRefAttr::get(launch.getKernelName())));
  });
}

} // namespace

void registerKernelFileDialects(DialectRegistry &registry) {
  gpu::amd::registerDeviceLibraryDialects(registry);
  registry.insert<mlir::gpu::GPUDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  scf::SCFDialect, ub::UBDialect>();
}

bool isKernelFile(ModuleOp module) {
  return llvm::any_of(module.getOps(),
                      [](Operation &op) { return isa<GPUModuleOp>(op) || amdgcn::isKernel(&op); });
}

void prepareKernelFile(ModuleOp module) {
  // Lifting branches creates their ops, perhaps on several threads.
  DialectRegistry needed;
  registerKernelFileDialects(needed);
  for (StringRef name : needed.getDialectNames())
    module.getContext()->getOrLoadDialect(name);
  auto b = OpBuilder::atBlockBegin(module.getBody());
  if (module.getOps<GPUModuleOp>().empty()) {
    auto container = GPUModuleOp::create(b, module.getLoc(), "kernels");
    for (Operation &op : llvm::make_early_inc_range(module.getOps()))
      if (isa_and_present<LLVM::LLVMDialect>(op.getDialect()))
        op.moveBefore(container.getBody(), container.getBody()->end());
  }
  for (auto container : module.getOps<GPUModuleOp>()) {
    checkNames(container);
    if (auto functions = container.getOps<mlir::gpu::GPUFuncOp>(); !functions.empty())
      throw Refusal(
          (*functions.begin()).getLoc(),
          "a kernel must be an 'llvm.func'; convert 'gpu.func' to the LLVM dialect first, with "
          "tilewright-opt --tw-lower-to-rocdl");
    auto kernels =
        llvm::filter_to_vector(llvm::make_pointer_range(container.getOps()), amdgcn::isKernel);
    if (kernels.empty())
      throw Refusal(container.getLoc(),
                    "the module has no kernel: no 'llvm.func' is marked 'rocdl.kernel'");
    for (Operation *kernel : kernels)
      if (kernel->hasAttr("gpu.kernel"))
        kernel->setAttr("rocdl.kernel", b.getUnitAttr());
    gpu::amd::linkDeviceLibrary(container);
  }
  mergeModules(module);
  DenseMap<Operation *, uint64_t> largest;
  for (auto function : module.getOps<func::FuncOp>())
    for (auto launch : function.getOps<LaunchFuncOp>()) {
      uint64_t size = 1;
      for (uint32_t extent : workgroupOf(launch))
        size = llvm::SaturatingMultiply<uint64_t>(size, extent);
      if (size == 0 || size > largestWorkgroup)
        throw Refusal(launch.getLoc(), "a workgroup has 1 to 1024 work-items, not " + Twine(size));
      Operation *kernel = SymbolTable::lookupNearestSymbolFrom(launch, launch.getKernel());
      checkRequiredSize(kernel, launch);
      uint64_t &most = largest[kernel];
      most = std::max(most, size);
    }
  for (auto [kernel, size] : largest)
    if (kernel && !kernel->hasAttr("rocdl.flat_work_group_size") &&
        !kernel->hasAttr("rocdl.max_flat_work_group_size"))
      kernel->setAttr("rocdl.max_flat_work_group_size", b.getI32IntegerAttr(size));
}

} // namespace tw::driver
