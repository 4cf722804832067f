// tw-batch-kernels. A kernel that is too small to fill a GPU takes about as long as its launch, so
// independent ones that are alike become one kernel with several outputs. Weights that are
// arguments bring two kinds, which for constant weights tw-hoist-weights and tw-merge-matmuls take
// away:
//
// - The work on arguments alone, such as a batch norm's factors or a filter's copy, for each layer.
// - Small layers on the same activations, such as attention's query, key and value. Their weights
//   stay where they are, so they become siblings (kernel/cores/Siblings.h).
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Bounds on a batch of work on arguments: the buffers that its launch passes, and the bytes of its
/// results, which are all made before the first is needed.
constexpr size_t mostBuffers = 48;
constexpr double mostBytes = 16 << 20;
/// The most siblings, and the most elements in the result of each.
constexpr size_t mostLayers = 3;
constexpr double smallResult = 1 << 18;

double bytesOf(const Kernel &kernel) {
  double bytes = 0;
  for (const Output &output : kernel.outputs)
    bytes += double(product(output.shape).valueOr(INT64_MAX)) * storageBits(output.element) / 8;
  return bytes;
}

/// Kernels that will become one, in the place of the first.
struct Batch {
  SmallVector<RunOp> ops;
  Kernel kernel;

  /// The kernel that it would be with `other`. Nothing if that cannot run as early.
  std::optional<Kernel> with(RunOp op, const Kernel &other) const {
    auto isThere = [&](Value value) {
      return !value.getDefiningOp() || value.getDefiningOp()->isBeforeInBlock(ops[0]);
    };
    if (other.loops != kernel.loops || !llvm::all_of(op->getOperands(), isThere))
      return std::nullopt;
    Kernel both = kernel;
    llvm::append_range(both.outputs, other.outputs);
    llvm::append_range(both.stores, other.stores);
    for (Location origin : other.origins)
      if (!llvm::is_contained(both.origins, origin))
        both.origins.push_back(origin);
    return both;
  }
};

class Batcher {
public:
  explicit Batcher(MLIRContext *context) : pool(context), anonymous(context) {}

  void run(Block &block) {
    for (RunOp op : block.getOps<RunOp>()) {
      if (op.getPlan() || !op.getInits().empty() || op.getInputs().empty() ||
          !llvm::all_of(op->getUses(), [](OpOperand &use) { return bool(readerOf(use)); }))
        continue;
      Kernel kernel = readKernel(op, pool);
      if (kernel.loops.empty() || kernel.ordered || !tripCount(kernel.loops).isConstant())
        continue;
      if (loopsIn(kernel.stores).empty() && llvm::all_of(op->getOperands(), isArgument))
        addWorkOnArguments(op, kernel);
      else if (std::optional<Contraction> matmul = matchContraction(kernel))
        addLayer(op, kernel, *matmul);
    }
    // Later batches go first: they may read what an earlier one makes.
    for (Batch &batch : llvm::reverse(batches))
      if (batch.ops.size() > 1)
        write(batch);
  }

private:
  /// Joins the latest batch of that `family`, if `fits` accepts the outcome, or else starts one.
  void add(RunOp op, const Kernel &kernel, const Exprs &family,
           function_ref<bool(const Kernel &)> fits) {
    auto [latest, isNew] = latestOf.try_emplace(family, batches.size());
    if (!isNew) {
      Batch &batch = batches[latest->second];
      if (std::optional<Kernel> both = batch.with(op, kernel); both && fits(*both)) {
        batch.ops.push_back(op);
        batch.kernel = *both;
        return;
      }
    }
    latest->second = batches.size();
    batches.push_back({{op}, kernel});
  }

  void addWorkOnArguments(RunOp op, const Kernel &kernel) {
    add(op, kernel, readAnonymousKernel(op, anonymous).stores, [](const Kernel &both) {
      return both.inputs().size() + both.outputs.size() <= mostBuffers &&
             bytesOf(both) <= mostBytes;
    });
  }

  void addLayer(RunOp op, const Kernel &kernel, const Contraction &matmul) {
    Expr weight = narrowed(matmul.rhs).value;
    if (!matmul.isMatmul() || estimate(kernel.loops) > smallResult || weight->kind != Node::Load ||
        !isArgument(pool.valueOf(weight->id)) ||
        !llvm::all_of(loadsOf(matmul.accumulator), visitsOnce))
      return;
    add(op, kernel, {matmul.lhs, pool.indexOf(tripCount(matmul.n))}, [](const Kernel &both) {
      std::optional<Contraction> siblings = matchSiblings(both);
      return siblings && siblings->products().size() <= mostLayers;
    });
  }

  void write(Batch &batch) {
    OpBuilder builder(batch.ops[0]);
    ValueRange outputs = writeKernel(batch.kernel, pool, builder).getOutputs();
    for (RunOp op : batch.ops) {
      op->replaceAllUsesWith(outputs.take_front(op.getNumResults()));
      outputs = outputs.drop_front(op.getNumResults());
      op.erase();
    }
  }

  Pool pool, anonymous;
  std::vector<Batch> batches;
  std::map<Exprs, size_t> latestOf;
};

LogicalResult run(ModuleOp module) {
  // A CPU's launch is only a call.
  if (Settings settings = settingsOf(module); settings.optLevel >= 3 && !settings.chip.empty())
    for (auto function : module.getOps<func::FuncOp>())
      Batcher(module.getContext()).run(function.front());
  return success();
}

} // namespace

const PassInfo batchKernels{"tw-batch-kernels", "Make one launch of small kernels that are alike",
                            uses<KernelDialect>, run};

} // namespace tw::graph
