#include "runtime/gpu/GpuKernels.h"

#include "support/Error.h"

namespace tw::runtime {

GpuKernels::GpuKernels(const format::ModuleT &module, Driver gpuDriver, Handle ownStream)
    : replays(*this, gpuDriver), driver(std::move(gpuDriver)), ownStream(std::move(ownStream)),
      mayStartEarly(module.target->name == "sm_90") {
  CurrentGpu gpu(*driver);
  for (const auto &binary : module.binaries)
    modules.push_back(own(driver, driver->loadModule(binary->data), gpu->unloadModule));
  for (const auto &kernel : module.kernels) {
    Kernel &entry = kernels.emplace_back(Kernel{kernel->name, kernel->shared_bytes});
    std::ranges::copy(kernel->workgroup_size, entry.size.begin());
    if (std::ranges::count(entry.size, 0) != 0)
      throw Error("", "the kernel " + kernel->name + " has an empty workgroup");
    for (const auto &map : kernel->tensor_maps) {
      entry.maps.push_back(*map);
      entry.layoutArguments += 2 * map->box.size() - 1;
    }
    entry.largestGrid = driver->largestGrid(entry.size);
    driver->check(gpu->getFunction(&entry.function, modules[kernel->binary_index].get(),
                                   kernel->name.c_str()),
                  "cannot find the kernel " + kernel->name);
    driver->prepareFunction(entry.function, *kernel);
    if (kernel->persistent_cluster != 0)
      entry.mostWorkgroups = driver->residentWorkgroups(entry.function, *kernel);
  }
}

GpuKernels::~GpuKernels() {
  CurrentGpu(*driver)->synchronizeStream(ownStream.get());
  replays.clear();
}

Grid GpuKernels::gridFor(uint32_t kernelIndex, const Grid &whole) const {
  const Kernel &kernel = kernels[kernelIndex];
  Grid grid{std::min(whole[0], kernel.mostWorkgroups), whole[1], whole[2]};
  for (size_t axis = 0; axis < grid.size(); ++axis)
    if (grid[axis] > kernel.largestGrid[axis])
      throw Error("", "the kernel " + kernel.name + " needs " + std::to_string(grid[axis]) +
                          " workgroups along " + "xyz"[axis] + ", and the GPU allows " +
                          std::to_string(kernel.largestGrid[axis]));
  return grid;
}

GpuLaunch GpuKernels::requestFor(const Launch &launch, void *stream) const {
  const Kernel &kernel = kernels[launch.kernelIndex];
  thread_local std::vector<void *> pointers;
  thread_local std::vector<EncodedTensorMap> maps;
  pointers.clear();
  maps.clear();
  maps.reserve(kernel.maps.size());
  std::span<const uint64_t> layouts = launch.arguments.last(kernel.layoutArguments);
  for (const uint64_t &argument : launch.arguments.first(launch.arguments.size() - layouts.size()))
    pointers.push_back(const_cast<uint64_t *>(&argument));
  for (const format::TensorMapT &map : kernel.maps) {
    size_t count = 2 * map.box.size() - 1;
    maps.push_back(driver->encode(map, launch.arguments[map.argument], layouts.first(count)));
    pointers.push_back(&maps.back());
    layouts = layouts.subspan(count);
  }
  return {kernel.function,
          {unsigned(launch.grid[0]), unsigned(launch.grid[1]), unsigned(launch.grid[2])},
          kernel.size,
          kernel.sharedBytes,
          stream,
          pointers.data(),
          mayStartEarly};
}

void GpuKernels::launch(void *stream, const Launch &launch) const {
  CurrentGpu gpu(*driver);
  if (int status = driver->launch(requestFor(launch, stream)))
    driver->check(status,
                  "the kernel " + kernels[launch.kernelIndex].name + ", or one before it, failed");
}

bool GpuKernels::patch(void *graph, void *node, const Launch &launch) const {
  CurrentGpu gpu(*driver);
  return driver->patch(graph, node, requestFor(launch, nullptr));
}

} // namespace tw::runtime
