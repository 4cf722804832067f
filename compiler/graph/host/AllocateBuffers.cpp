// tw-allocate-buffers: temporaries of known size share one arena for each function, and two of them
// overlap only if their lifetimes do not. All other buffers are counted references at run time.
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;

namespace tw::graph {
namespace {

constexpr int64_t alignment = 256;

struct Temporary {
  OpResult buffer;
  int64_t bytes;
  /// Positions in the function, inclusive.
  size_t first, last;
  int64_t offset = 0;
};

/// Whether the use only reads the buffer, and keeps no reference to it.
bool onlyReads(OpOperand &use) {
  auto launch = dyn_cast<host::LaunchOp>(use.getOwner());
  return launch ? !llvm::is_contained(launch.getInits(), use.get())
                : isa<host::ReadOp, host::CheckOp, host::KeepOp>(use.getOwner());
}

std::vector<Temporary> temporariesOf(func::FuncOp function) {
  // In post-order a loop comes after its body, so a use inside a loop lasts until the loop ends.
  DenseMap<Operation *, size_t> positions;
  function.walk([&](Operation *op) { positions.insert({op, positions.size()}); });
  std::vector<Temporary> temporaries;
  function.walk([&](host::LaunchOp launch) {
    for (auto [output, size] :
         llvm::zip(launch->getResults().drop_front(launch.getInits().size()), launch.getBytes())) {
      std::optional<int64_t> bytes = getConstantIntValue(size);
      if (!bytes || !llvm::isUInt<48>(*bytes) || !llvm::all_of(output.getUses(), onlyReads))
        continue;
      size_t last = positions[launch];
      for (Operation *user : output.getUsers())
        last = std::max(last, positions[launch->getBlock()->findAncestorOpInBlock(*user)]);
      int64_t padded = llvm::alignTo(std::max<int64_t>(*bytes, 1), alignment);
      temporaries.push_back({output, padded, positions[launch], last});
    }
  });
  return temporaries;
}

/// Places the largest first, each in the lowest gap that fits. Returns the arena's size.
int64_t place(std::vector<Temporary> &temporaries) {
  llvm::sort(temporaries, [](const Temporary &a, const Temporary &b) {
    return std::tuple(b.bytes, a.first, a.buffer.getResultNumber()) <
           std::tuple(a.bytes, b.first, b.buffer.getResultNumber());
  });
  int64_t size = 0;
  for (auto next = temporaries.begin(); next != temporaries.end(); ++next) {
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (auto placed = temporaries.begin(); placed != next; ++placed)
      if (placed->first <= next->last && next->first <= placed->last)
        taken.emplace_back(placed->offset, placed->offset + placed->bytes);
    llvm::sort(taken);
    for (auto [begin, end] : taken)
      if (begin < next->offset + next->bytes)
        next->offset = std::max(next->offset, end);
    size = std::max(size, next->offset + next->bytes);
  }
  return size;
}

LogicalResult run(ModuleOp module) {
  // At -O0 every buffer is an allocation of its own, which memory checkers can see the ends of.
  if (kernel::optLevelOf(module) == 0)
    return success();
  Builder builder(module.getContext());
  for (auto function : module.getOps<func::FuncOp>()) {
    std::vector<Temporary> temporaries = temporariesOf(function);
    if (temporaries.empty())
      continue;
    function->setAttr(host::arenaAttrName, builder.getI64IntegerAttr(place(temporaries)));
    for (const Temporary &temporary : temporaries) {
      auto launch = cast<host::LaunchOp>(temporary.buffer.getOwner());
      SmallVector<int64_t> offsets(launch.getOffsets().value_or(ArrayRef<int64_t>()));
      offsets.resize(launch.getBytes().size(), -1);
      offsets[temporary.buffer.getResultNumber() - launch.getInits().size()] = temporary.offset;
      launch.setOffsets(offsets);
    }
  }
  return success();
}

} // namespace

const PassInfo allocateBuffers{"tw-allocate-buffers",
                               "Give temporaries places in memory that they share", uses<>, run};

} // namespace tw::graph
