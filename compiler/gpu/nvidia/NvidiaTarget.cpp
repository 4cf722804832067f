#include "compiler/codegen/Llvm.h"
#include "compiler/gpu/nvidia/Nvidia.h"
#include "compiler/gpu/nvidia/Ptx.h"
#include "compiler/gpu/nvidia/PtxasFaults.h"
#include "compiler/gpu/nvidia/hopper/HopperAttention.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/ir/Workarounds.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

class NvidiaTarget : public GpuTarget {
public:
  NvidiaTarget(const kernel::Settings &settings, const kernel::Fields &forced)
      : GpuTarget(chips(), settings, forced) {}

  MathSupport mathSupport() const override {
    return {.f16Conversions = true, .bf16Conversions = chip.convertsBf16};
  }
  std::pair<StringRef, StringRef> suffixes() const override { return {".ptx", ".ptx"}; }
  Requirements requirements() const override { return {isHopper() ? "sm_90" : "sm_80"}; }

  Object compile(Operation *container, const CompileOptions &options) const override {
    auto machine = createMachine("nvptx64-nvidia-cuda", isHopper() ? "sm_90a" : "sm_80", "+ptx80",
                                 options.optLevel);
    llvm::LLVMContext context;
    std::unique_ptr<llvm::Module> module = translate(container, context, *machine);
    optimize(*module, *machine, options.optLevel, true);
    std::string ptx = emitAssembly(*module, *machine);
    if (isHopper())
      keepLoadsBehindWait(ptx);
    if (worksAround(Workaround::PtxasHighProduct, container))
      widenHighProducts(ptx);
    if (worksAround(Workaround::PtxasPackedAdd, container))
      splitPackedAdditions(ptx);
    KernelInfo info = KernelInfo::of(container);
    return {ptx, ptx, {{"threads", info.workgroupSize}, {"shared_bytes", info.sharedBytes}}};
  }

private:
  bool isHopper() const { return chip.name == "sm_90"; }

  std::vector<kernel::Kernel> planTiled(const kernel::Kernel &kernel,
                                        kernel::Pool &pool) const override {
    if (isHopper() && optLevel >= 3 && forced("wgmma") != 0)
      if (std::vector<kernel::Kernel> kernels =
              (kernel::matchAttention(kernel) ? planWgmmaAttention : planWgmma)(kernel, pool,
                                                                                *this);
          !kernels.empty())
        return kernels;
    return GpuTarget::planTiled(kernel, pool);
  }

  std::vector<Alternative> alternatives(const kernel::Kernel &kernel) const override {
    return otherTiles(kernel, chip);
  }

  void emitBody(const kernel::Kernel &kernel, Emission &emission) const override {
    if (kernel.plan.part(fallbackPrefix).empty())
      return GpuTarget::emitBody(kernel, emission);
    if ((kernel.plan.path() == "wgmma" ? emitWgmma : emitWgmmaAttention)(kernel, emission))
      return;

    kernel::Kernel general = kernel;
    emission.info.plan = general.plan = innerPlan(kernel.plan, fallbackPrefix);
    GpuTarget::emitBody(general, emission);
  }

  LLVM::GlobalOp prepare(LLVM::LLVMFuncOp function, KernelInfo &info,
                         ImplicitLocOpBuilder &b) const override {
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
    function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                      b.getDenseI32ArrayAttr(info.workgroupSize));
    if (info.plan.has("resident"))
      function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                        b.getI32IntegerAttr(info.plan.number("resident")));
    if (info.plan.has("cluster") && info.plan.number("cluster") > 1)
      function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                        b.getDenseI32ArrayAttr({int32_t(info.plan.number("cluster")), 1, 1}));
    if (isHopper() && !awaitsPreviousKernel(function)) {
      auto atEntry = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.front());
      awaitPreviousKernel(atEntry);
    }
    if (info.sharedBytes == 0)
      return {};
    // Only memory that the launch asks for may exceed 48 KiB.
    return LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), false,
                                  LLVM::Linkage::External, "shared_memory", Attribute(), 1024, 3);
  }

  Value lowerMma(simt::MmaOp op, ImplicitLocOpBuilder &b) const {
    const MatrixInstruction *instruction = chip.instructionFor(getElementTypeOrSelf(op.getLhs()));
    if (!instruction || widthOf(op.getSum()) != 8 || !isChunk(op.getLhs()) || !isChunk(op.getRhs()))
      refuse(op);
    Values x = wordsOf(b, op.getLhs()), y = wordsOf(b, op.getRhs()), sums = lanesOf(b, op.getSum());
    Values results;
    for (size_t half : {0, 1}) {
      Values operands{x[0], x[1], x[2], x[3], y[half], y[half + 2]};
      llvm::append_range(operands, ArrayRef(sums).slice(4 * half, 4));
      llvm::append_range(
          results,
          ptx(b,
              instruction->mnemonic + " {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};",
              SmallVector<Type>(4, sums[0].getType()), operands, Effects::None));
    }
    return vectorFrom(b, results, op.getType());
  }

  Value lower(Operation *op, ImplicitLocOpBuilder &b) const override {
    Type word = b.getI32Type();
    auto constant = [&](int64_t value) { return arith::ConstantIntOp::create(b, value, 32); };
    auto only = [&](const Twine &text, ValueRange operands = {}) {
      return ptx(b, text, {}, operands), Value();
    };
    auto shuffle = [&](Value value, int64_t lane, NVVM::ShflKind kind) {
      return NVVM::ShflOp::create(b, word, constant(-1), value, constant(lane), constant(31), kind,
                                  nullptr);
    };
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case([&](simt::ThreadIdOp) { return NVVM::ThreadIdXOp::create(b, word); })
        .Case([&](simt::WorkgroupIdOp id) {
          return id.getY() ? Value(NVVM::BlockIdYOp::create(b, word))
                           : Value(NVVM::BlockIdXOp::create(b, word));
        })
        .Case([&](simt::BarrierOp) { return NVVM::Barrier0Op::create(b), Value(); })
        .Case([&](simt::ClusterBarrierOp barrier) {
          return only(Twine("barrier.cluster.arrive") + (barrier.getRelaxed() ? ".relaxed" : "") +
                      "; barrier.cluster.wait;");
        })
        .Case([&](simt::LoadPartnerOp load) {
          return ptx(b,
                     "{ .reg .b32 there; mapa.shared::cluster.u32 there, $1, $2; "
                     "ld.shared::cluster.u32 $0, [there]; }",
                     word, {sharedAddress(b, load.getAddress()), load.getPartner()})[0];
        })
        .Case([&](simt::UniformOp uniform) {
          return shuffle(uniform.getValue(), 0, NVVM::ShflKind::idx);
        })
        .Case([&](simt::ShuffleXorOp x) {
          return shuffle(x.getValue(), x.getMask(), NVVM::ShflKind::bfly);
        })
        .Case([&](simt::RoughExp2Op power) {
          return ptx(b, "ex2.approx.ftz.f32 $0, $1;", power.getType(), power.getValue(),
                     Effects::None)[0];
        })
        .Case([&](simt::KeepOrderOp) { return Value(); })
        .Case([&](simt::MmaOp mma) { return lowerMma(mma, b); })
        .Case([&](simt::LoadMatricesOp load) {
          Values words =
              ptx(b,
                  Twine("ldmatrix.sync.aligned.m8n8.x4") + (load.getTransposed() ? ".trans" : "") +
                      ".shared.b16 {$0,$1,$2,$3}, [$4];",
                  SmallVector<Type>(4, word), sharedAddress(b, load.getRow()));
          return vectorFrom(b, words, load.getType());
        })
        .Case([&](simt::CopyOp copy) {
          Value bytes =
              b.createOrFold<arith::SelectOp>(copy.getGuard(), constant(chunkBytes), constant(0));
          return only("cp.async.cg.shared.global [$0], [$1], 16, $2;",
                      {sharedAddress(b, copy.getDestination()), copy.getBase(), bytes});
        })
        .Case([&](simt::CommitCopiesOp) { return only("cp.async.commit_group;"); })
        .Case([&](simt::WaitCopiesOp wait) {
          return only("cp.async.wait_group " + Twine(wait.getPending()) + ";");
        })
        .Default([&](Operation *) -> Value { refuse(op); });
  }
};

} // namespace

const kernel::TargetFamily family{"nvidia",
                                  [](DialectRegistry &registry) {
                                    registerGpuDialects(registry);
                                    registerNVVMDialectTranslation(registry);
                                  },
                                  [](const kernel::Settings &settings, const kernel::Fields &forced)
                                      -> std::unique_ptr<kernel::Target> {
                                    return std::make_unique<NvidiaTarget>(settings, forced);
                                  }};

} // namespace tw::gpu::nvidia
