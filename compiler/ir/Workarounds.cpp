#include "compiler/ir/Workarounds.h"

using namespace mlir;

namespace tw {
namespace {

constexpr StringLiteral disabledAttrName = "tw.disabled_workarounds";

} // namespace

ArrayRef<WorkaroundInfo> workarounds() {
  static const std::vector<StringLiteral> cdna{"gfx90a", "gfx942", "gfx950"};
  static const WorkaroundInfo table[] = {
      {Workaround::AmdgpuBarrierWait, "amdgpu-barrier-wait", "LLVM 22.1", cdna,
       "drops a fence's wait for shared memory before a barrier that opens a loop"},
      {Workaround::AmdgpuSunkLoad, "amdgpu-sunk-load", "LLVM 22.1", cdna,
       "moves a load past a barrier and its fences, into a later block that uses it"},
      {Workaround::AmdgpuPowSign, "amdgpu-pow-sign", "LLVM 22.1", cdna,
       "computes pow as exp2(y log2 x), which is NaN for a negative x"},
      {Workaround::AmdgpuTanh, "amdgpu-tanh", "LLVM 22.1", cdna, "cannot compile tanh"},
      {Workaround::AmdgpuF64Sine, "amdgpu-f64-sine", "LLVM 22.1", cdna,
       "aborts on the sine or cosine of an f64"},
      {Workaround::PtxasHighProduct,
       "ptxas-high-product",
       "CUDA 13.0",
       {"sm_80", "sm_90"},
       "joins a product's high half with an addition, and may then take two with different addends "
       "for one"},
      {Workaround::PtxasPackedAdd,
       "ptxas-packed-add",
       "CUDA 13.0",
       {"sm_90"},
       "drops the constant from an addition of i16 pairs if only one half of the sum is used"},
      {Workaround::X86ConstantMask,
       "x86-constant-mask",
       "LLVM 22.1",
       {"cpu"},
       "loads a whole AVX register, or aborts, where that register's part of a mask is all false"},
      {Workaround::X86HalfMinnum,
       "x86-half-minnum",
       "LLVM 22.1",
       {"cpu"},
       "narrows a minnum or maxnum of widened f16 values again, and then calls fminf for each"},
      {Workaround::X86NarrowingStore,
       "x86-narrowing-store",
       "LLVM 22.1",
       {"cpu"},
       "forgets that a masked store of one lane narrows it, and overwrites its neighbours"},
  };
  return table;
}

void disableWorkarounds(ModuleOp module, ArrayRef<std::string> names) {
  module->removeAttr(disabledAttrName);
  if (!names.empty())
    module->setAttr(disabledAttrName,
                    Builder(module).getStrArrayAttr(llvm::to_vector_of<StringRef>(names)));
}

bool worksAround(Workaround fault, Operation *op) {
  auto isFault = [&](Attribute name) {
    const WorkaroundInfo *row =
        llvm::find_if(workarounds(), [&](const WorkaroundInfo &info) { return info.id == fault; });
    return isa<StringAttr>(name) && cast<StringAttr>(name) == row->name;
  };
  for (; op; op = op->getParentOp())
    if (isa<ModuleOp>(op))
      if (auto names = op->getAttrOfType<ArrayAttr>(disabledAttrName))
        return llvm::none_of(names, isFault);
  return true;
}

} // namespace tw
