#include "emulator/hip/Copies.h"

namespace tw::emulator::hip {
namespace {

/// Returns what keeps the memory alive.
std::shared_ptr<u8> checkRange(Device &device, const void *pointer, size_t pitch, Rectangle size,
                               bool onDevice) {
  require(pitch >= size.width, hipErrorInvalidPitchValue);
  if (!size.width || !size.height)
    return nullptr;
  size_t bytes = 0;
  require(pointer && !__builtin_mul_overflow(pitch, size.height - 1, &bytes) &&
          !__builtin_add_overflow(bytes, size.width, &bytes));
  auto address = reinterpret_cast<u64>(pointer);
  std::optional<Region> region = device.memory.find(address);
  if (!region && onDevice)
    refuse(hipErrorInvalidValue, hex(address) + " is not device memory");
  // A registered range may be part of a larger host array.
  if (region && !region->holds(address, bytes) &&
      (onDevice || region->kind != RegionKind::Registered))
    refuse(hipErrorInvalidValue, "a copy or fill of " + std::to_string(bytes) +
                                     " bytes at offset " + std::to_string(address - region->begin) +
                                     " overruns an allocation of " + std::to_string(region->size));
  return region ? region->owner : nullptr;
}

/// A blocking call waits for the stream first, and so returns its fault.
hipError_t submitCall(void *stream, bool blocks, const std::function<Work(Device &)> &make) {
  return call([&](Device &device) {
    Work work = make(device);
    if (blocks)
      device.synchronize(stream ? device.stream(stream).get() : nullptr);
    device.submit(stream, std::move(work));
  });
}

hipError_t copy(void *to, const void *from, size_t bytes, int kind, void *stream, bool blocks) {
  return submitCall(stream, blocks,
                    [&](Device &device) { return copyWork(device, to, from, bytes, kind); });
}

hipError_t fill(void *to, u32 value, unsigned elementBytes, size_t count, void *stream = nullptr) {
  return submitCall(stream, false, [&](Device &device) {
    return fillWork(device, to, count * elementBytes, value, elementBytes, {count});
  });
}

} // namespace

Work copyWork(Device &device, void *to, size_t toPitch, const void *from, size_t fromPitch,
              Rectangle size, int kind) {
  constexpr int kDeviceToDeviceWithoutComputeUnits = 1024;
  kind = kind == kDeviceToDeviceWithoutComputeUnits ? DeviceToDevice : kind;
  require(kind >= HostToHost && kind <= Default, hipErrorInvalidMemcpyDirection);
  std::array owners = {
      checkRange(device, to, toPitch, size, kind == HostToDevice || kind == DeviceToDevice),
      checkRange(device, from, fromPitch, size, kind == DeviceToHost || kind == DeviceToDevice)};
  return {NodeType::Memcpy, [=, owners = std::move(owners)] {
            for (size_t row = 0; size.width && row < size.height; ++row)
              std::memmove(static_cast<u8 *>(to) + row * toPitch,
                           static_cast<const u8 *>(from) + row * fromPitch, size.width);
          }};
}

Work fillWork(Device &device, void *to, size_t pitch, u32 value, unsigned elementBytes,
              Rectangle size) {
  require(elementBytes == 1 || elementBytes == 2 || elementBytes == 4);
  require(!__builtin_mul_overflow(size.width, elementBytes, &size.width));
  return {NodeType::Memset, [=, owner = checkRange(device, to, pitch, size, true)] {
            for (size_t row = 0; size.width && row < size.height; ++row) {
              u8 *begin = static_cast<u8 *>(to) + row * pitch;
              std::memcpy(begin, &value, elementBytes);
              for (size_t done = elementBytes; done < size.width; done *= 2)
                std::memcpy(begin + done, begin, std::min(done, size.width - done));
            }
          }};
}

TW_HIP_EXPORT hipError_t hipMemcpy(void *to, const void *from, size_t bytes, int kind) {
  return copy(to, from, bytes, kind, nullptr, true);
}
TW_HIP_EXPORT hipError_t hipMemcpyWithStream(void *to, const void *from, size_t bytes, int kind,
                                             void *stream) {
  return copy(to, from, bytes, kind, stream, true);
}
TW_HIP_EXPORT hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind,
                                        void *stream) {
  return copy(to, from, bytes, kind, stream, false);
}
TW_HIP_EXPORT hipError_t hipMemcpyPeer(void *to, int toDevice, const void *from, int fromDevice,
                                       size_t bytes) {
  if (toDevice || fromDevice)
    return lastError() = hipErrorInvalidDevice;
  return hipMemcpy(to, from, bytes, DeviceToDevice);
}
TW_HIP_EXPORT hipError_t hipMemcpyPeerAsync(void *to, int toDevice, const void *from,
                                            int fromDevice, size_t bytes, void *stream) {
  if (toDevice || fromDevice)
    return lastError() = hipErrorInvalidDevice;
  return hipMemcpyAsync(to, from, bytes, DeviceToDevice, stream);
}
TW_HIP_EXPORT hipError_t hipMemcpyHtoD(void *to, const void *from, size_t bytes) {
  return hipMemcpy(to, from, bytes, HostToDevice);
}
TW_HIP_EXPORT hipError_t hipMemcpyDtoH(void *to, const void *from, size_t bytes) {
  return hipMemcpy(to, from, bytes, DeviceToHost);
}
TW_HIP_EXPORT hipError_t hipMemcpyDtoD(void *to, const void *from, size_t bytes) {
  return hipMemcpy(to, from, bytes, DeviceToDevice);
}
TW_HIP_EXPORT hipError_t hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes,
                                            void *stream) {
  return hipMemcpyAsync(to, from, bytes, HostToDevice, stream);
}
TW_HIP_EXPORT hipError_t hipMemcpyDtoHAsync(void *to, const void *from, size_t bytes,
                                            void *stream) {
  return hipMemcpyAsync(to, from, bytes, DeviceToHost, stream);
}
TW_HIP_EXPORT hipError_t hipMemcpyDtoDAsync(void *to, const void *from, size_t bytes,
                                            void *stream) {
  return hipMemcpyAsync(to, from, bytes, DeviceToDevice, stream);
}

TW_HIP_EXPORT hipError_t hipMemcpy2D(void *to, size_t toPitch, const void *from, size_t fromPitch,
                                     size_t width, size_t height, int kind) {
  return submitCall(nullptr, true, [&](Device &device) {
    return copyWork(device, to, toPitch, from, fromPitch, {width, height}, kind);
  });
}

TW_HIP_EXPORT hipError_t hipMemcpy2DAsync(void *to, size_t toPitch, const void *from,
                                          size_t fromPitch, size_t width, size_t height, int kind,
                                          void *stream) {
  return submitCall(stream, false, [&](Device &device) {
    return copyWork(device, to, toPitch, from, fromPitch, {width, height}, kind);
  });
}

TW_HIP_EXPORT hipError_t hipMemset(void *to, int value, size_t count) {
  return fill(to, value, 1, count);
}
TW_HIP_EXPORT hipError_t hipMemsetD8(void *to, u8 value, size_t count) {
  return fill(to, value, 1, count);
}
TW_HIP_EXPORT hipError_t hipMemsetD16(void *to, u16 value, size_t count) {
  return fill(to, value, 2, count);
}
TW_HIP_EXPORT hipError_t hipMemsetD32(void *to, int value, size_t count) {
  return fill(to, value, 4, count);
}
TW_HIP_EXPORT hipError_t hipMemsetAsync(void *to, int value, size_t count, void *stream) {
  return fill(to, value, 1, count, stream);
}
TW_HIP_EXPORT hipError_t hipMemsetD8Async(void *to, u8 value, size_t count, void *stream) {
  return fill(to, value, 1, count, stream);
}
TW_HIP_EXPORT hipError_t hipMemsetD16Async(void *to, u16 value, size_t count, void *stream) {
  return fill(to, value, 2, count, stream);
}
TW_HIP_EXPORT hipError_t hipMemsetD32Async(void *to, int value, size_t count, void *stream) {
  return fill(to, value, 4, count, stream);
}
TW_HIP_EXPORT hipError_t hipMemset2DAsync(void *to, size_t pitch, int value, size_t width,
                                          size_t height, void *stream) {
  return submitCall(stream, false, [&](Device &device) {
    return fillWork(device, to, pitch, value, 1, {width, height});
  });
}
TW_HIP_EXPORT hipError_t hipMemset2D(void *to, size_t pitch, int value, size_t width,
                                     size_t height) {
  return hipMemset2DAsync(to, pitch, value, width, height, nullptr);
}

TW_HIP_EXPORT hipError_t hipStreamWriteValue32(void *stream, void *to, u32 value, unsigned) {
  return fill(to, value, sizeof value, 1, stream);
}
TW_HIP_EXPORT hipError_t hipStreamWriteValue64(void *stream, void *to, u64 value, unsigned) {
  return submitCall(stream, false, [&](Device &device) -> Work {
    return {NodeType::Memset, [=, owner = checkRange(device, to, sizeof value, {sizeof value},
                                                     true)] { storeAs(to, value); }};
  });
}

} // namespace tw::emulator::hip
