// Calls in a caller's context: on its stream, with its allocator, and on its memory where that
// lies. The C API, the Python package and the PyTorch backend all call through here.
//
//   Call call(caller, position, {.stream = stream, .allocate = allocate});
//   call.pass({Element::F32, sizes, address, Memory::Device});
//   std::vector<Value> results = call.run();      // on a GPU the work is queued, not done
#pragma once

#include "runtime/core/MutableGlobals.h"
#include "runtime/core/Workspace.h"

#include <deque>

namespace tw::runtime {

/// What a program's calls share. Several threads may call at once.
class Caller {
public:
  explicit Caller(Program &program);
  Caller(const Caller &) = delete;
  /// Waits for the calls, whose kernels and constants must stay until they have run.
  ~Caller();

  Program &program;

private:
  friend class Call;
  struct Callee {
    Callee(const format::FunctionT &function, MutableGlobals::Uses uses)
        : function(function), uses(std::move(uses)), plans(function) {}

    const format::FunctionT &function;
    const MutableGlobals::Uses uses;
    MemoryPlans plans;
  };

  MutableGlobals globals;
  std::deque<Callee> callees;
  std::mutex mutex;
  /// These keep the memory of callers' graphs that were captured without an allocator.
  std::vector<std::shared_ptr<Queue>> capturedQueues;
};

struct CallContext {
  /// A GPU's stream, where null is the default stream. Without one, the device's own.
  std::optional<void *> stream;
  /// For the results, and on a GPU for all else too. The CPU keeps its temporaries between calls,
  /// since fresh pages would cost more than the kernels that fill them.
  Allocate allocate;
  /// With `Raise`, a call that has checks waits for its kernels. Under capture it cannot, so there
  /// a failure always stops the stream.
  OnFailure onFailure = OnFailure::Raise;
};

enum class Memory { Host, Device };

/// A caller's dense tensor. On the CPU both kinds of memory are the same.
struct LentTensor {
  Element element;
  std::span<const int64_t> sizes;
  const void *data;
  Memory memory;
};

/// One call. Every member throws tw::Error.
class Call {
public:
  /// `position` is among the module's functions.
  Call(Caller &caller, size_t position, CallContext context = {});
  Call(const Call &) = delete;
  ~Call();

  const format::FunctionT &function() const { return callee.function; }
  Queue &queue() const { return *where; }

  /// Gives the next argument. It is used in place if the kernels can, and is written if the
  /// function updates it. Its memory must last until the call's work is done.
  void pass(const LentTensor &tensor);
  /// The same for a value that the call keeps alive, and that the function does not update.
  void pass(const Tensor &tensor);

  /// Has a result written to the caller's tensor, which must have its type and overlap nothing.
  void receive(size_t result, const LentTensor &tensor);

  /// Queues the work, and waits only if a value or a check's outcome must reach the host. Each
  /// tensor among the results lies where `receive` said, or else in memory of its own from the
  /// context's allocator. Throws FailedCheck too.
  std::vector<Value> run();
  /// A result of `run`, on the host.
  Tensor download(size_t result, const Value &value);
  /// Waits for the work.
  void wait();
  /// Ends the call, as its destructor would, and returns what Queue::finish does.
  std::shared_ptr<const Fence> finish();

private:
  /// Memory that the caller wants written.
  struct Output {
    size_t index;
    Type type;
    Buffer memory;
    bool isOnDevice;
  };

  const format::PortT &nextPort(Element element, std::span<const int64_t> sizes) const;
  void add(const format::PortT &port, std::span<const int64_t> sizes, Buffer buffer);
  void checkOverlaps() const;
  void invoke(Frame &frame);
  void secureResults(std::vector<Value> &results);
  void deliver(const Output &output, const Buffer &value);
  Buffer allocateResult(uint64_t bytes);

  Caller &caller;
  Caller::Callee &callee;
  Device &device;
  const bool isOnCpu;
  const CallContext context;
  std::shared_ptr<Queue> where;
  bool isFinished = false;

  std::vector<Value> arguments;
  /// The caller's memory of each argument that the kernels get a copy of.
  std::vector<std::pair<size_t, Buffer>> copied;
  /// Those of them that are updated.
  std::vector<Output> staged;
  std::vector<Output> received;
  /// By result: those of `received` that kernels can write directly.
  std::vector<Buffer> destinations;
};

} // namespace tw::runtime
