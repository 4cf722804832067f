#include "emulator/hip/Device.h"

#include "emulator/check/Report.h"
#include "support/Error.h"
#include "support/Files.h"

#include <algorithm>
#include <cstdlib>

namespace tw::emulator::hip {
namespace {

void requireSuitableCpu() {
#ifdef __x86_64__
  if (std::string_view(TILEWRIGHT_EMULATOR_MARCH) == "x86-64-v3" &&
      !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2")))
    throw Error("", "this build needs a CPU with AVX2 and FMA; configure with "
                    "-DTILEWRIGHT_EMULATOR_MARCH=x86-64");
#endif
}

void writeCounts() {
  Device &device = Device::get();
  const std::string &destination = device.options().counts;
  try {
    std::string text = device.takeCounts(/*json=*/destination != "-");
    if (destination == "-")
      std::fputs(text.c_str(), stderr);
    else
      writeFile(destination, text);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "tilewright-emulator: %s\n", error.what());
  }
}

void writeTrace() {
  try {
    if (std::string text = Device::get().timeline.json(); !text.empty())
      writeFile(Device::get().options().trace, text);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "tilewright-emulator: %s\n", error.what());
  }
}

hipError_t statusOf(FaultKind kind) {
  switch (kind) {
  case FaultKind::Address:
    return hipErrorIllegalAddress;
  case FaultKind::Runaway:
    return hipErrorLaunchTimeOut;
  case FaultKind::Trap:
    return hipErrorAssert;
  default:
    return hipErrorLaunchFailure;
  }
}

} // namespace

void refuse(hipError_t code, const std::string &cause) {
  // Names from a damaged file may hold anything.
  std::string line = cause;
  std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, '?');
  std::fprintf(stderr, "tilewright-emulator: error: %s\n", line.c_str());
  throw Status{code};
}

void *Graph::add(Work work, Nodes dependencies) {
  std::lock_guard lock(mutex);
  // From the end, since a capture's nodes depend on the latest ones.
  for (void *dependency : dependencies)
    require(std::any_of(nodes.rbegin(), nodes.rend(),
                        [&](const auto &node) { return node.get() == dependency; }));
  nodes.push_back(std::make_shared<Node>(Node{std::move(work), std::move(dependencies)}));
  return nodes.back().get();
}

Device &Device::get() {
  static auto *device = new Device;
  return *device;
}

void Device::initialize() {
  try {
    requireSuitableCpu();
    chosen = Options::fromEnvironment();
  } catch (const Error &error) {
    std::fprintf(stderr, "tilewright-emulator: %s\n", error.what());
    return;
  }
  // A program that asks for counts through the API is after times. Any other may trust its results.
  if (chosen->samplesOnly && chosen->counts != "api")
    std::fputs("tilewright-emulator: warning: TILEWRIGHT_EMULATOR_SAMPLE is set, so results are "
               "wrong and nothing is checked\n",
               stderr);
  if (!chosen->counts.empty() && chosen->counts != "api")
    std::atexit(writeCounts);
  if (!chosen->trace.empty())
    std::atexit(writeTrace);
}

const Options &Device::options() {
  std::call_once(once, [this] { initialize(); });
  require(chosen.has_value(), hipErrorNoDevice);
  return *chosen;
}

std::shared_ptr<Stream> Device::stream(const void *handle) const {
  constexpr u64 kPerThreadStream = 2;
  return reinterpret_cast<u64>(handle) <= kPerThreadStream ? defaultStream : streams.get(handle);
}

void Device::submit(const void *handle, Work work) {
  std::shared_ptr<Stream> target = stream(handle);
  {
    std::lock_guard lock(streamMutex);
    if (Capture &capture = target->capture) {
      capture.last = {capture.graph->add(std::move(work), capture.last)};
      return;
    }
  }
  try {
    work.run();
  } catch (const Fault &fault) {
    std::fputs(fault.what(), stderr);
    std::lock_guard lock(streamMutex);
    faults.emplace(target, statusOf(fault.kind));
  }
}

void Device::record(const std::shared_ptr<const Program> &program, const Dispatch &dispatch,
                    const Profile &profile) {
  if (!options().counts.empty())
    counts.record(program, dispatch, profile);
  if (!options().trace.empty())
    timeline.add(dispatch);
}

void Device::launch(const std::shared_ptr<const Program> &program, const LaunchShape &shape,
                    std::span<const u8> arguments) {
  if (isSampling())
    return launchSamples(program, shape, arguments);
  Dispatch dispatch(*program, shape, arguments, memory.snapshot(), options());
  record(program, dispatch, dispatch.run());
}

void Device::launchSamples(const std::shared_ptr<const Program> &program, const LaunchShape &shape,
                           std::span<const u8> arguments) {
  // Starting a launch's samples takes about as long as executing this many instructions.
  constexpr u64 kCostOfLaunch = 20'000;
  std::lock_guard lock(samplingMutex);
  u64 unlimited = ~u64{0};
  u64 &budget = samplingBudget ? *samplingBudget : unlimited;
  budget -= std::min(budget, kCostOfLaunch);
  if (!budget)
    return counts.recordOmission();
  Options unchecked = options().sampling();
  Dispatch dispatch(*program, shape, arguments, memory.snapshot(), unchecked);
  try {
    if (std::optional<Profile> profile = dispatch.runSamples(budget))
      return record(program, dispatch, *profile);
  } catch (const Fault &) {
    // It may come of an earlier launch's wrong results. The program that asked for samples can find
    // out, by running the launches whole.
    if (options().samplesOnly)
      throw;
    budget = 0;
  }
  counts.recordOmission();
}

void Device::sample(u64 instructions) {
  const Options &given = options();
  bool isForbidden = given.samplingIsFixed && !given.samplesOnly;
  require(given.product && !given.counts.empty() && !isForbidden, hipErrorNotSupported);
  std::lock_guard lock(samplingMutex);
  samplingBudget = instructions ? std::optional(instructions) : std::nullopt;
}

bool Device::isSampling() {
  std::lock_guard lock(samplingMutex);
  return options().samplesOnly || samplingBudget;
}

std::string Device::takeCounts(bool json) { return counts.take(options(), isSampling(), json); }

Work Device::stamp(const std::shared_ptr<Event> &event) {
  return {NodeType::RecordEvent, [this, event] {
            std::lock_guard lock(streamMutex);
            event->time = std::chrono::steady_clock::now();
          }};
}

void Device::synchronize(const Stream *stream) {
  std::lock_guard lock(streamMutex);
  require(!stream || !stream->capture, hipErrorStreamCaptureUnsupported);
  hipError_t status = hipSuccess;
  std::erase_if(faults, [&](const auto &fault) {
    constexpr unsigned kNonBlocking = 1;
    // The null stream waits for every stream that blocks.
    bool taken = !stream || fault.first.get() == stream ||
                 (stream == defaultStream.get() && !(fault.first->flags & kNonBlocking));
    status = taken ? fault.second : status;
    return taken;
  });
  require(status == hipSuccess, status);
}

hipError_t &lastError() {
  thread_local hipError_t error = hipSuccess;
  return error;
}

hipError_t runCall(void (*body)(Device &, const void *), const void *closure) {
  try {
    Device &device = Device::get();
    device.options();
    body(device, closure);
    return hipSuccess;
  } catch (const Status &status) {
    return lastError() = status.code;
  } catch (const std::bad_alloc &) {
    return lastError() = hipErrorOutOfMemory;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "tilewright-emulator: internal error: %s\n", error.what());
    return lastError() = hipErrorUnknown;
  }
}

} // namespace tw::emulator::hip
