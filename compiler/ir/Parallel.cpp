#include "compiler/ir/Parallel.h"

#include "support/Threads.h"

#include "mlir/IR/Threading.h"

namespace tw {

void forEachInParallel(mlir::MLIRContext *context, size_t count,
                       llvm::function_ref<void(size_t)> work) {
  std::vector<std::exception_ptr> faults(count);
  mlir::parallelFor(context, 0, count, [&](size_t i) {
    reserveSignalStack();
    try {
      work(i);
    } catch (...) {
      faults[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr &fault : faults)
    if (fault)
      std::rethrow_exception(fault);
}

} // namespace tw
