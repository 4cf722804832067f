// A stand-in for libcuda.so.1 that runs Kernels.cpp on the host. Like a GPU, it does queued work
// only when it is waited for, and it refuses what the real driver refuses.
#pragma once

#include <cstddef>
#include <vector>

struct MockCudaState {
  int capability = 90;
  int multiprocessors = 132, sharedBytesOfBlock = 227 << 10;
  /// Those that no cluster can use, being left over in their groups.
  int strayMultiprocessors = 0;
  unsigned lastGridX = 0;
  size_t freeBytes = 1 << 30;
  int allocations = 0, launches = 0, graphLaunches = 0;
  /// Buffers, streams, events, modules, graphs and contexts that have not been given back.
  int liveObjects = 0;
  /// Calls that need the GPU's context, and were made while another, or none, was current.
  int callsOutOfContext = 0;
};

MockCudaState &mockCuda();
/// The calling thread's stack of contexts. The last is the current one.
std::vector<void *> &mockCudaContexts();
