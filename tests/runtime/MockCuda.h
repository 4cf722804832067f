// A stand-in for libcuda.so.1 that runs Kernels.cpp on the host. A stream does its work only when
// that very work is waited for, so a missing order between streams gives wrong values. It refuses
// what the real driver refuses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

struct MockCudaState {
  int capability = 90;
  int multiprocessors = 132, sharedBytesOfBlock = 227 << 10;
  /// Those that no cluster can use, being left over in their groups.
  int strayMultiprocessors = 0;
  unsigned lastGridX = 0;
  size_t freeBytes = 1 << 30;
  int allocations = 0, launches = 0, graphLaunches = 0, graphs = 0, patches = 0, copies = 0;
  /// Kernels that have run, and the calls that made the host wait.
  int kernelsRun = 0, waits = 0;
  bool refusesPatches = false;
  /// Buffers, streams, events, modules, graphs and contexts that have not been given back.
  int liveObjects = 0;
  /// Calls that need the GPU's context, and were made while another, or none, was current.
  int callsOutOfContext = 0;
};

MockCudaState &mockCuda();
/// The calling thread's stack of contexts. The last is the current one.
std::vector<void *> &mockCudaContexts();

// What tests call in the role of the runtime's caller, with `&mockCuda()` as the current context.
extern "C" {
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamSynchronize(void *stream);
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphLaunch(void *executable, void *stream);
int cuGraphDestroy(void *graph);
int cuThreadExchangeStreamCaptureMode(int *mode);
}
