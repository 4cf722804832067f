// How a check that fails in a kernel reaches the caller.
//
// The kernel writes a format::StatusRecord in the host's memory. A caller who waits for the results
// through this runtime is then given an exception, and may call again. But one who has the GPU's
// stream, as PyTorch has, reads them without asking. So there the kernel traps, as PyTorch's own
// assertions do, once a thread of ours has printed the message.
#pragma once

#include "runtime/core/Device.h"
#include "support/Error.h"

namespace tw::runtime {

/// An assertion about a call's data that does not hold.
class FailedCheck : public Error {
public:
  FailedCheck(const std::string &place, const std::string &cause, bool isIndex)
      : Error(place, cause), isIndex(isIndex) {}

  /// Whether an index was out of range.
  bool isIndex;
};

/// What a failed check does on a GPU. On the CPU the call always throws at once.
enum class OnFailure : uint8_t {
  /// The call goes on. Whoever waits for it must then call Status::raise.
  Raise,
  StopStream,
};

/// One record, and the module's words for what it may come to hold.
class Status {
public:
  struct Assertion {
    std::string place, message;
    bool isIndex;
  };
  using Assertions = std::vector<Assertion>;

  Status(Device &device, std::shared_ptr<const Assertions> assertions, OnFailure onFailure);
  Status(const Status &) = delete;

  uint64_t address() const { return memory.address; }
  /// Throws a FailedCheck if a kernel has reported one. Unless that has stopped the stream, the
  /// record is then empty again.
  void raise();
  /// No kernel may be running with the record.
  void clear();
  /// Prints a failure that is about to stop the stream, once, and lets its kernel go on.
  void deliver();
  /// Changes the lines that `deliver` prints, whose `{}` are yet to be filled in.
  void reword(const std::function<std::string(const std::string &)> &change);

private:
  /// Null while nothing has failed.
  const Assertion *failed() const;
  std::string withValues(std::string message, const Assertion &assertion) const;

  Buffer memory;
  std::shared_ptr<const Assertions> assertions;
  std::mutex mutex;
  std::vector<std::string> lines;
};

/// The records of a loaded module. Calls on several threads may ask for them at once.
class Statuses {
public:
  /// A module without assertions has no records, and so its kernels report nothing.
  void start(Device &device, const format::ModuleT &module);
  /// For `Raise`, an empty record that no other call has. Null if there are no records.
  std::shared_ptr<Status> acquire(OnFailure onFailure);
  /// The record of all calls that stop their stream; null if there can be none.
  Status *stopping() const { return shared.get(); }

private:
  Device *device = nullptr;
  std::shared_ptr<const Status::Assertions> assertions;
  std::shared_ptr<Status> shared;
  std::mutex mutex;
  std::once_flag watched;
  std::vector<std::shared_ptr<Status>> own;
};

/// Makes the module's kernels go on as if every check had passed, with indices clamped. That suits
/// inputs that are drawn at random, which know nothing of a vocabulary's size.
inline void ignoreFailedChecks(format::ModuleT &module) { module.assertions.clear(); }

} // namespace tw::runtime
