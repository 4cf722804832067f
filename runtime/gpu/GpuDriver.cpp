#include "runtime/gpu/GpuDriver.h"

#include "support/Error.h"
#include "support/Text.h"

namespace tw::runtime {

CurrentGpu::CurrentGpu(const GpuDriver &driver) : driver(driver), previous(driver.enter()) {
  driver.functions.exchangeCaptureMode(&captureMode);
}

CurrentGpu::~CurrentGpu() {
  driver.functions.exchangeCaptureMode(&captureMode);
  if (previous)
    driver.leave(*previous);
}

Handle own(const Driver &driver, void *handle, int (*destroy)(void *)) {
  return {handle, [driver, destroy](void *owned) {
            CurrentGpu gpu(*driver);
            destroy(owned);
          }};
}

Handle createStream(const Driver &driver) {
  constexpr unsigned nonBlocking = 1;
  void *created = nullptr;
  CurrentGpu gpu(*driver);
  driver->check(gpu->createStream(&created, nonBlocking), "cannot create a stream");
  return own(driver, created, gpu->destroyStream);
}

Handle createEvent(const Driver &driver, bool isTimed) {
  constexpr unsigned withoutTiming = 2;
  void *created = nullptr;
  CurrentGpu gpu(*driver);
  driver->check(gpu->createEvent(&created, isTimed ? 0 : withoutTiming), "cannot create an event");
  return own(driver, created, gpu->destroyEvent);
}

EncodedTensorMap GpuDriver::encode(const format::TensorMapT &, uint64_t,
                                   std::span<const uint64_t>) const {
  throw Error("", "the module needs tensor maps, which " + description() + " lacks");
}

int GpuDriver::launch(const GpuLaunch &request) const {
  return functions.launch(request.function, request.grid[0], request.grid[1], request.grid[2],
                          request.size[0], request.size[1], request.size[2], request.sharedBytes,
                          request.stream, request.arguments, nullptr);
}

bool GpuDriver::isCaptured(void *stream) const {
  int captureStatus = 0;
  check(CurrentGpu(*this)->isCapturing(stream, &captureStatus), "cannot use the caller's stream");
  return captureStatus != 0;
}

void GpuDriver::check(int status, std::string_view failure) const {
  if (status != 0)
    throw Error("", std::string(failure) + ": " + errorText(status));
}

void selectGpu(GpuDriver &driver, const std::string &target, std::optional<int> ordinal) {
  int count = driver.deviceCount();
  if (count == 0 || ordinal >= count)
    throw Error("", "the driver sees " + counted(count, "GPU"));
  std::vector<std::string> seen;
  for (int index = ordinal.value_or(0); index <= ordinal.value_or(count - 1); ++index) {
    driver.select(index);
    if (driver.runs(target))
      return;
    seen.push_back(driver.description());
  }
  throw Error("", "found only " + join(seen, ", "));
}

std::vector<std::string> describeGpus(GpuDriver &driver) {
  std::vector<std::string> descriptions;
  for (int index = 0, count = driver.deviceCount(); index < count; ++index) {
    driver.select(index);
    descriptions.push_back(driver.description());
  }
  return descriptions;
}

} // namespace tw::runtime
