// A module's kernels on a GPU.
#pragma once

#include "runtime/gpu/Replay.h"

namespace tw::runtime {

class GpuKernels : public Executable {
public:
  GpuKernels(const format::ModuleT &module, Driver driver, Handle ownStream);
  GpuKernels(const GpuKernels &) = delete;
  ~GpuKernels() override;

  /// The grid that the kernel is launched with. Throws tw::Error if the GPU does not allow it.
  Grid gridFor(uint32_t kernelIndex, const Grid &whole) const;
  void launch(void *stream, const Launch &launch) const;
  /// Makes a node of an executable graph stand for this launch. False if the driver declines.
  bool patch(void *graph, void *node, const Launch &launch) const;

  Replays replays;

private:
  struct Kernel {
    std::string name;
    unsigned sharedBytes;
    WorkgroupSize size{1, 1, 1};
    Grid largestGrid{};
    /// Along x. A persistent kernel's workgroups do the work of the rest.
    int64_t mostWorkgroups = INT64_MAX;
    void *function = nullptr;
    std::vector<format::TensorMapT> maps;
    size_t layoutArguments = 0;
  };

  /// It points into `launch`, and into memory that this thread's next request takes over.
  GpuLaunch requestFor(const Launch &launch, void *stream) const;

  Driver driver;
  Handle ownStream;
  bool mayStartEarly;
  std::vector<Handle> modules;
  std::vector<Kernel> kernels;
};

} // namespace tw::runtime
