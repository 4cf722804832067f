#include "emulator/counts/Occupancy.h"
#include "emulator/hip/Modules.h"

#include <algorithm>

namespace tw::emulator::hip {

extern "C" hipError_t hipEventRecord(void *event, void *stream);

namespace {

void checkShape(Device &device, const Kernel &kernel, const LaunchShape &shape) {
  auto check = [&](bool holds, hipError_t code, auto cause) {
    if (!holds)
      refuse(code, "cannot launch " + kernel.name + ": " + cause());
  };
  using std::to_string;
  for (unsigned axis = 0; axis < 3; ++axis) {
    check(shape.workgroup[axis] - 1 < kMaxWorkgroupSize && shape.grid[axis] - 1 < 0xffffffff,
          hipErrorInvalidConfiguration, [&] {
            return std::string("along ") + "xyz"[axis] + " the grid has " +
                   to_string(shape.grid[axis]) + " work-items and a workgroup " +
                   to_string(shape.workgroup[axis]) + "; the ranges are 1 to 2^32-1 and 1 to 1024";
          });
  }
  u64 groups = 0;
  check(!__builtin_mul_overflow(shape.groups(0) * shape.groups(1), shape.groups(2), &groups),
        hipErrorInvalidConfiguration, [] { return "the grid has 2^64 workgroups or more"; });
  u32 most = std::min(kernel.maxWorkgroupSize, kMaxWorkgroupSize);
  check(shape.workgroupSize() <= most, hipErrorInvalidConfiguration, [&] {
    return "a workgroup has " + to_string(shape.workgroupSize()) +
           " work-items, and the kernel allows " + to_string(most);
  });
  const Chip &chip = device.chip();
  u64 lds = u64{kernel.ldsBytes} + shape.dynamicLdsBytes;
  check(lds <= chip.ldsBytes, hipErrorInvalidValue, [&] {
    return "it needs " + to_string(lds) + " bytes of LDS, and " + chip.name + " has " +
           to_string(chip.ldsBytes);
  });
  check(occupancyOf(kernel, chip, shape.workgroupSize(), shape.dynamicLdsBytes).workgroups,
        hipErrorLaunchOutOfResources, [&] {
          return to_string(shape.waves()) + " waves of " + to_string(kernel.vectorRegisters) +
                 " vector registers do not fit a compute unit";
        });
}

std::vector<u8> packArguments(const Kernel &kernel, void **arguments, void **extra) {
  std::vector<u8> bytes(kernel.argumentBytes);
  require(!arguments || !extra);
  if (extra) {
    enum : u64 { BufferPointer = 1, BufferSize = 2, End = 3 };
    const void *values[3] = {};
    for (u64 key; (key = reinterpret_cast<u64>(extra[0])) && key != End; extra += 2) {
      require(key < End);
      values[key] = extra[1];
    }
    require(values[BufferPointer] && values[BufferSize]);
    std::copy_n(static_cast<const u8 *>(values[BufferPointer]),
                std::min(loadAs<size_t>(values[BufferSize]), bytes.size()), bytes.data());
    return bytes;
  }
  for (const Argument &argument : kernel.arguments) {
    if (argument.hidden())
      continue;
    if (!arguments || !*arguments)
      refuse(hipErrorInvalidValue, "cannot launch " + kernel.name + ": an argument is missing");
    std::copy_n(static_cast<const u8 *>(*arguments++), argument.size,
                bytes.data() + argument.offset);
  }
  return bytes;
}

hipError_t launch(const void *function, const LaunchShape &shape, void *stream, void **arguments,
                  void **extra, bool cooperative = false) {
  return call([&](Device &device) {
    std::shared_ptr<Function> found = findFunction(device, function);
    Work work = launchWork(device, found, shape, arguments, extra);
    if (cooperative) {
      Occupancy fit =
          occupancyOf(found->kernel, device.chip(), shape.workgroupSize(), shape.dynamicLdsBytes);
      require(shape.groupCount() <= u64{fit.workgroups} * device.chip().computeUnits,
              hipErrorCooperativeLaunchTooLarge);
    }
    device.submit(stream, std::move(work));
  });
}

template <typename Launch>
hipError_t betweenEvents(void *start, void *stop, void *stream, Launch launchIt) {
  hipError_t status = start ? hipEventRecord(start, stream) : hipSuccess;
  status = status ? status : launchIt();
  return status || !stop ? status : hipEventRecord(stop, stream);
}

} // namespace

LaunchShape shapeOf(Dim3 workgroups, Dim3 workgroup, size_t sharedBytes) {
  return {{u64{workgroups.x} * workgroup.x, u64{workgroups.y} * workgroup.y,
           u64{workgroups.z} * workgroup.z},
          {workgroup.x, workgroup.y, workgroup.z},
          static_cast<u32>(std::min<size_t>(sharedBytes, 0xffffffff))};
}

Work launchWork(Device &device, const std::shared_ptr<Function> &function, LaunchShape shape,
                void **arguments, void **extra) {
  checkShape(device, function->kernel, shape);
  shape.stackBytes = device.stackBytes;
  auto run = [&device, function, shape, bytes = packArguments(function->kernel, arguments, extra)] {
    std::shared_ptr<const Program> program(function, &function->program());
    device.launch(program, shape, bytes);
  };
  return {NodeType::Kernel, std::move(run)};
}

TW_HIP_EXPORT hipError_t hipModuleLaunchKernel(void *function, unsigned gridX, unsigned gridY,
                                               unsigned gridZ, unsigned blockX, unsigned blockY,
                                               unsigned blockZ, unsigned sharedBytes, void *stream,
                                               void **arguments, void **extra) {
  return launch(function, shapeOf({gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes),
                stream, arguments, extra);
}

TW_HIP_EXPORT hipError_t hipModuleLaunchCooperativeKernel(void *function, unsigned gridX,
                                                          unsigned gridY, unsigned gridZ,
                                                          unsigned blockX, unsigned blockY,
                                                          unsigned blockZ, unsigned sharedBytes,
                                                          void *stream, void **arguments) {
  return launch(function, shapeOf({gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes),
                stream, arguments, nullptr, /*cooperative=*/true);
}

/// Its grid counts work-items, so the last workgroups may be partial.
TW_HIP_EXPORT hipError_t hipExtModuleLaunchKernel(void *function, u32 itemsX, u32 itemsY,
                                                  u32 itemsZ, u32 blockX, u32 blockY, u32 blockZ,
                                                  size_t sharedBytes, void *stream,
                                                  void **arguments, void **extra, void *start,
                                                  void *stop, u32) {
  LaunchShape shape = shapeOf({}, {blockX, blockY, blockZ}, sharedBytes);
  shape.grid = {itemsX, itemsY, itemsZ};
  return betweenEvents(start, stop, stream,
                       [&] { return launch(function, shape, stream, arguments, extra); });
}

/// Before ROCm 6.1 that function had C++ linkage.
TW_HIP_EXPORT [[gnu::alias("hipExtModuleLaunchKernel")]] decltype(hipExtModuleLaunchKernel)
    mangledExtModuleLaunchKernel asm("_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_"
                                     "tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");

TW_HIP_EXPORT hipError_t hipDrvLaunchKernelEx(const DriverLaunchConfig *config, void *function,
                                              void **arguments, void **extra) {
  if (!config)
    return lastError() = hipErrorInvalidValue;
  return launch(function, shapeOf(config->grid, config->block, config->sharedBytes), config->stream,
                arguments, extra);
}

TW_HIP_EXPORT hipError_t hipLaunchKernel(const void *function, Dim3 grid, Dim3 block,
                                         void **arguments, size_t sharedBytes, void *stream) {
  return launch(function, shapeOf(grid, block, sharedBytes), stream, arguments, nullptr);
}

TW_HIP_EXPORT hipError_t hipLaunchKernelExC(const LaunchConfig *config, const void *function,
                                            void **arguments) {
  if (!config)
    return lastError() = hipErrorInvalidValue;
  return hipLaunchKernel(function, config->grid, config->block, arguments, config->sharedBytes,
                         config->stream);
}

TW_HIP_EXPORT hipError_t hipExtLaunchKernel(const void *function, Dim3 grid, Dim3 block,
                                            void **arguments, size_t sharedBytes, void *stream,
                                            void *start, void *stop, int) {
  return betweenEvents(start, stop, stream, [&] {
    return hipLaunchKernel(function, grid, block, arguments, sharedBytes, stream);
  });
}

TW_HIP_EXPORT hipError_t hipLaunchCooperativeKernel(const void *function, Dim3 grid, Dim3 block,
                                                    void **arguments, unsigned sharedBytes,
                                                    void *stream) {
  return launch(function, shapeOf(grid, block, sharedBytes), stream, arguments, nullptr,
                /*cooperative=*/true);
}

} // namespace tw::emulator::hip
