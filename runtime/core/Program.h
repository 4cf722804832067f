// A module loaded on a device.
//
//   Program program(readModule(path), options);
//   const format::FunctionT &main = program.function("main");
//   std::vector<Tensor> results = program.call(main, randomInputs(main)).results;
#pragma once

#include "runtime/core/Constants.h"
#include "runtime/core/Status.h"

namespace tw::runtime {

class Workspace;

/// A launch, as its observer sees it. `launch.arguments` index `registers` and `slots`.
struct LaunchState {
  const format::LaunchT &launch;
  const format::KernelT &kernel;
  const std::string &place;
  Grid grid;
  std::span<const int64_t> registers;
  std::span<const Buffer> slots;
  Device &device;
  Work work;
};

/// Sees every launch of a call that has work to do. Device::download gives it a buffer's contents;
/// on the CPU that tensor shares the buffer, so download a Device::clone to keep a snapshot.
class Observer {
public:
  virtual ~Observer() = default;
  virtual void beforeLaunch(const LaunchState &state) {}
  virtual void afterLaunch(const LaunchState &state) {}
};

/// A value on the device: what a format::PortT names.
struct Value {
  Buffer buffer;
  /// The dynamic sizes, or the one value of an integer scalar.
  std::vector<int64_t> integers;
};

struct CallResult {
  /// As `outputsOf` lists them.
  std::vector<Tensor> results;
  /// An error line for each `check.*` op that failed.
  std::vector<std::string> failedChecks;
};

/// The state of one call, and what it leaves on the device. Reusing one saves its allocations.
struct Frame {
  /// Where the work goes, and what places its buffers. By default the device does both.
  Queue *queue = nullptr;
  Workspace *workspace = nullptr;

  std::vector<Value> results;
  std::vector<std::string> failedChecks;
  /// False if the call read device memory or set a global, so that its launches cannot stand for
  /// it.
  bool replayable = true;

  OnFailure onFailure = OnFailure::Raise;
  /// Where the call's kernels report a failed check; null if none has been launched that could.
  std::shared_ptr<Status> status;
  /// Throws a FailedCheck if one has. On a GPU, wait for the call first.
  void raiseFailure() const {
    if (status)
      status->raise();
  }

  std::vector<int64_t> registers;
  std::vector<Buffer> slots;
  std::vector<uint64_t> kernelArguments;
};

/// Calls may run on several threads at once. Every member throws tw::Error.
class Program {
public:
  /// Loads the kernels, constants and parameters, and runs the initializer. The program does not
  /// read `parameters`, their files or their memory afterwards.
  Program(format::ModuleT module, std::shared_ptr<Device> device,
          const Parameters &parameters = {});
  /// The same, on a device of its own.
  explicit Program(format::ModuleT module, const DeviceOptions &options = {},
                   const Parameters &parameters = {});

  /// The bytes of its constants have moved to the device.
  const format::ModuleT &module() const { return definition; }
  Device &device() const { return *where; }
  bool isOnCpu() const { return definition.target->name == "cpu"; }
  const format::FunctionT &function(std::string_view name) const;
  Status *stoppingStatus() const { return statuses.stopping(); }

  /// Uploads, invokes and downloads. It is copies of the tensors that the function updates.
  CallResult call(const format::FunctionT &function, std::span<const Tensor> arguments,
                  Observer *observer = nullptr);

  /// Checks the arguments against the signature and puts them on the device. Where `resident` has a
  /// buffer, that holds the argument's bytes already, and the tensor gives only its type.
  /// Otherwise an updated argument gets memory of its own.
  std::vector<Value> upload(const format::FunctionT &function, std::span<const Tensor> arguments,
                            std::span<const Buffer> resident = {});
  /// Runs the host program. Its launches may still be running on return.
  void invoke(const format::FunctionT &function, std::span<const Value> arguments, Frame &frame,
              Observer *observer = nullptr);
  Tensor download(const format::PortT &port, const Value &value, Queue &queue);
  Tensor download(const format::PortT &port, const Value &value) {
    return download(port, value, *where);
  }
  /// Waits for the call that left `frame`.
  CallResult download(const format::FunctionT &function, Frame frame);

private:
  friend class Interpreter;
  friend class MutableGlobals;
  void start(const Parameters &parameters);
  void initialize();
  Tensor download(const Buffer &buffer, const Type &type, Queue &queue);

  format::ModuleT definition;
  std::shared_ptr<Device> where;
  Statuses statuses;
  std::unique_ptr<Executable> executable;
  Constants constants;
  std::mutex globalsMutex;
  std::vector<Value> globals;
};

format::ModuleT readModule(const std::string &path);

/// The exported function of that name; for an empty name, the only one, or else `main`.
const format::FunctionT &findFunction(const format::ModuleT &module, std::string_view name);

/// Throws tw::Error unless the arguments' count and types are the function's.
void checkArguments(const format::ModuleT &module, const format::FunctionT &function,
                    std::span<const Tensor> arguments);

/// The function's results, and then the arguments that it updates.
std::vector<const format::PortT *> outputsOf(const format::FunctionT &function);

/// The same for the count alone, and for one argument.
void checkArgumentCount(const format::ModuleT &module, const format::FunctionT &function,
                        size_t count);
void checkArgument(const format::ModuleT &module, const format::FunctionT &function, size_t index,
                   Element element, std::span<const int64_t> sizes);

/// The port's type with the value's sizes.
Type typeOf(const format::PortT &port, const Value &value);

/// Whether any of its instructions is of that kind.
bool has(const format::FunctionT &function, format::Action action);

/// `@main(tensor<?xf32>, i32)`
std::string signatureText(const format::FunctionT &function);

/// `file:line:column`, or nothing if the module has no places.
const std::string &placeOf(const format::ModuleT &module, uint32_t placeIndex);

/// Whether a tensor of type `given` can be an argument of type `wanted`. Signedness is ignored, i64
/// serves for index, and a scalar and a tensor of rank 0 serve for each other.
bool fits(const Type &given, const Type &wanted);

} // namespace tw::runtime
