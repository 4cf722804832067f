// Calls the module of scale.mlir on an AMD GPU, with this program's own memory, stream and graph.
// With CUDA, the functions of the same names do the same.
//
//   tilewright compile scale.mlir --target=gfx942 -o scale.twm
//   cc on_stream.c -ltilewright -lamdhip64 -o on_stream && ./on_stream scale.twm
#include <tilewright.h>

#include <stdio.h>
#include <stdlib.h>

// From <hip/hip_runtime_api.h>, so that this also builds against the emulator, without ROCm.
int hipStreamCreate(void **stream);
int hipStreamSynchronize(void *stream);
int hipMallocAsync(void **memory, size_t bytes, void *stream);
int hipFreeAsync(void *memory, void *stream);
int hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes, void *stream);
int hipMemcpyDtoHAsync(void *to, const void *from, size_t bytes, void *stream);
int hipStreamBeginCapture(void *stream, int mode);
int hipStreamEndCapture(void *stream, void **graph);
int hipGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
int hipGraphLaunch(void *executable, void *stream);

static void require(tw_status status) {
  if (status != TW_OK) {
    fprintf(stderr, "%s\n", tw_last_error());
    exit(status);
  }
}

static void require_hip(int status) {
  if (status != 0) {
    fprintf(stderr, "HIP error %d\n", status);
    exit(1);
  }
}

static void *allocate(void *user, size_t bytes, void *stream) {
  void *block = NULL;
  return hipMallocAsync(&block, bytes, stream) == 0 ? block : NULL;
}

static void release(void *user, void *block, size_t bytes, void *stream) {
  hipFreeAsync(block, stream);
}

static void print(const void *on_gpu, void *stream) {
  float y[3];
  require_hip(hipMemcpyDtoHAsync(y, on_gpu, sizeof y, stream));
  require_hip(hipStreamSynchronize(stream));
  printf("%g %g %g\n", y[0], y[1], y[2]);
}

int main(int argc, char **argv) {
  tw_module *module;
  tw_options options = {sizeof options, "hip"};
  require(tw_module_open(argc > 1 ? argv[1] : "scale.twm", &options, &module));

  // Kernels may read up to the next multiple of 256 bytes.
  void *stream, *x, *factor, *y;
  require_hip(hipStreamCreate(&stream));
  require_hip(hipMallocAsync(&x, 256, stream));
  require_hip(hipMallocAsync(&factor, 256, stream));
  require_hip(hipMallocAsync(&y, 256, stream));
  float values[] = {1, 2, 3}, factors[] = {2, 10, -1};
  require_hip(hipMemcpyHtoDAsync(x, values, sizeof values, stream));
  require_hip(hipMemcpyHtoDAsync(factor, &factors[0], sizeof(float), stream));

  // The result comes from our allocator.
  int64_t size = 3;
  tw_allocator allocator = {allocate, release};
  tw_context context = {sizeof context, stream, &allocator};
  tw_buffer arguments[] = {{TW_F32, 1, &size, x, TW_DEVICE}, {TW_F32, 0, NULL, factor, TW_DEVICE}};
  tw_results *results;
  require(tw_enqueue(module, "main", &context, arguments, 2, NULL, &results));
  print(results->tensors[0].data, stream);
  tw_results_free(results);

  // The result goes into our buffer, and the call into our graph.
  tw_buffer destination = {TW_F32, 1, &size, y, TW_DEVICE};
  void *graph, *executable;
  require_hip(hipStreamBeginCapture(stream, 0));
  require(tw_enqueue(module, "main", &context, arguments, 2, &destination, NULL));
  require_hip(hipStreamEndCapture(stream, &graph));
  require_hip(hipGraphInstantiateWithFlags(&executable, graph, 0));
  for (int i = 1; i < 3; ++i) {
    require_hip(hipMemcpyHtoDAsync(factor, &factors[i], sizeof(float), stream));
    require_hip(hipGraphLaunch(executable, stream));
    print(y, stream);
  }
  tw_module_close(module);
  return 0;
}
