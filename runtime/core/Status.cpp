#include "runtime/core/Status.h"

#include "format/Status.h"
#include "runtime/core/Program.h"

#include <atomic>
#include <cstdio>
#include <thread>

namespace tw::runtime {
namespace {

using format::StatusRecord;

/// A GPU may write the record at any time.
std::atomic_ref<int64_t> fieldOf(const Buffer &memory, int64_t StatusRecord::*field) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): shared memory has one address everywhere
  return std::atomic_ref(reinterpret_cast<StatusRecord *>(memory.address)->*field);
}

/// A thread that looks at the records which stop a stream, for as long as there are any. Nothing
/// else would: a graph that the caller has captured runs with no code of ours on the host.
class Watcher {
public:
  static void watch(const std::shared_ptr<Status> &status) {
    // It is made after the driver has started, so it ends before the driver frees the records.
    static Watcher watcher;
    std::lock_guard lock(watcher.state->mutex);
    watcher.state->statuses.push_back(status);
    if (!std::exchange(watcher.state->isRunning, true))
      std::thread([state = watcher.state] { run(*state); }).detach();
  }

  Watcher() = default;
  Watcher(const Watcher &) = delete;
  ~Watcher() {
    std::lock_guard lock(state->mutex);
    look(*state);
    state->statuses.clear();
  }

private:
  struct State {
    std::mutex mutex;
    std::vector<std::weak_ptr<Status>> statuses;
    bool isRunning = false;
  };

  static void look(State &state) {
    std::erase_if(state.statuses, [](const std::weak_ptr<Status> &watched) {
      std::shared_ptr<Status> status = watched.lock();
      if (status)
        status->deliver();
      return !status;
    });
  }

  static void run(State &state) {
    // A failed kernel waits for the message some twenty times as long.
    constexpr std::chrono::milliseconds period(50);
    for (bool goesOn = true; goesOn;) {
      std::this_thread::sleep_for(period);
      std::lock_guard lock(state.mutex);
      look(state);
      goesOn = state.isRunning = !state.statuses.empty();
    }
  }

  std::shared_ptr<State> state = std::make_shared<State>();
};

} // namespace

Status::Status(Device &device, std::shared_ptr<const Assertions> all, OnFailure onFailure)
    : memory(device.allocateShared(sizeof(StatusRecord))), assertions(std::move(all)) {
  if (onFailure != OnFailure::StopStream)
    return;
  fieldOf(memory, &StatusRecord::stopsStream) = 1;
  for (const Assertion &assertion : *assertions)
    lines.emplace_back(Error(assertion.place, assertion.message).what());
}

const Status::Assertion *Status::failed() const {
  static const Assertion unknown{"", "a kernel failed a check that the module does not list",
                                 false};
  auto number = static_cast<uint64_t>(fieldOf(memory, &StatusRecord::assertion).load());
  if (number == 0)
    return nullptr;
  return number <= assertions->size() ? &(*assertions)[number - 1] : &unknown;
}

std::string Status::withValues(std::string message, const Assertion &assertion) const {
  if (!assertion.isIndex)
    return message;
  // From the end, since the name of a file could hold braces too.
  for (auto field : {&StatusRecord::bound, &StatusRecord::value})
    if (size_t position = message.rfind("{}"); position != std::string::npos)
      message.replace(position, 2, std::to_string(fieldOf(memory, field).load()));
  return message;
}

void Status::raise() {
  const Assertion *assertion = failed();
  if (!assertion)
    return;
  std::string message = withValues(assertion->message, *assertion);
  if (fieldOf(memory, &StatusRecord::stopsStream) == 0)
    clear();
  throw FailedCheck(assertion->place, message, assertion->isIndex);
}

void Status::clear() { fieldOf(memory, &StatusRecord::assertion) = 0; }

void Status::deliver() {
  const Assertion *assertion = failed();
  if (!assertion || fieldOf(memory, &StatusRecord::isDelivered) != 0)
    return;
  std::lock_guard lock(mutex);
  auto position = static_cast<size_t>(fieldOf(memory, &StatusRecord::assertion) - 1);
  std::string line = position < lines.size() ? lines[position] : assertion->message;
  std::fprintf(stderr, "tilewright: %s\n", withValues(line, *assertion).c_str());
  std::fflush(stderr);
  fieldOf(memory, &StatusRecord::isDelivered) = 1;
}

void Status::reword(const std::function<std::string(const std::string &)> &change) {
  std::vector<std::string> changed;
  changed.reserve(assertions->size());
  for (const Assertion &assertion : *assertions)
    changed.push_back(change(Error(assertion.place, assertion.message).what()));
  std::lock_guard lock(mutex);
  lines = std::move(changed);
}

void Statuses::start(Device &where, const format::ModuleT &module) {
  if (module.assertions.empty())
    return;
  Status::Assertions all;
  for (const auto &each : module.assertions)
    all.push_back({placeOf(module, each->place_index), each->message, each->is_index});
  assertions = std::make_shared<const Status::Assertions>(std::move(all));
  device = &where;
  // Now, since memory cannot be pinned while the caller captures a graph.
  if (module.target->name != "cpu")
    shared = std::make_shared<Status>(where, assertions, OnFailure::StopStream);
}

std::shared_ptr<Status> Statuses::acquire(OnFailure onFailure) {
  if (!assertions)
    return nullptr;
  if (onFailure == OnFailure::StopStream && shared) {
    std::call_once(watched, Watcher::watch, shared);
    return shared;
  }
  std::lock_guard lock(mutex);
  for (const std::shared_ptr<Status> &status : own)
    if (status.use_count() == 1) {
      status->clear();
      return status;
    }
  return own.emplace_back(std::make_shared<Status>(*device, assertions, OnFailure::Raise));
}

} // namespace tw::runtime
