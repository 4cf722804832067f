// Tilewright's runtime: loads a compiled module and calls its functions. See docs/guides/c-api.md.
//
// A module is native code. Trust it as you would a shared library.
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

// NOLINTBEGIN: this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Goes up whenever something is added. Nothing is changed or removed within libtilewright.so.1.
#define TW_API_VERSION 2

/// The TW_API_VERSION of the library that is loaded.
uint32_t tw_api_version(void);

/// The numbers are the commands' exit codes.
typedef enum tw_status {
  TW_OK = 0,
  /// A bad file or argument, a failed check, a device fault, or memory that cannot be had.
  TW_ERROR = 1,
  /// A null pointer or an unknown number where there must be none.
  TW_MISUSE = 2,
  TW_BUG = 70
} tw_status;

/// One line on this thread's last failure. It lasts until the thread's next.
const char *tw_last_error(void);

/// Integers have no sign, and `index` is TW_I64. A TW_I1 is a byte that holds 0 or 1. TW_I2, TW_I4
/// and TW_F4E2M1FN are packed through the whole tensor, the earlier element in the low bits.
typedef enum tw_element {
  TW_I1 = 1,
  TW_I2,
  TW_I4,
  TW_I8,
  TW_I16,
  TW_I32,
  TW_I64,
  TW_F16,
  TW_BF16,
  TW_F32,
  TW_F64,
  TW_F8E4M3FN,
  TW_F8E5M2,
  TW_F8E4M3FNUZ,
  TW_F8E5M2FNUZ,
  TW_F8E8M0FNU,
  TW_F4E2M1FN
} tw_element;

/// In a signature, a size that each call chooses.
#define TW_DYNAMIC (-1)

/// A dense row-major tensor in host memory. A scalar has rank 0.
typedef struct tw_tensor {
  tw_element element;
  size_t rank;
  const int64_t *sizes;
  /// Null in a signature.
  const void *data;
} tw_tensor;

/// A file of weights, or a Hugging Face folder. With a null scope it serves every scope.
typedef struct tw_parameter_file {
  const char *scope;
  const char *path;
} tw_parameter_file;

/// Zero is each field's default.
typedef struct tw_options {
  /// `sizeof(tw_options)`, so that later versions can add fields.
  size_t size;
  /// `auto`, `cpu`, `cuda`, `hip` or `emulator`. `cuda://1` picks a GPU.
  const char *device;
  /// For the CPU and the emulator; by default the cores that this process may use.
  int threads;
  size_t parameter_file_count;
  const tw_parameter_file *parameter_files;
} tw_options;

typedef struct tw_module tw_module;

/// Loads a `.twm` file on a device and runs its initializer. `options` may be null.
tw_status tw_module_open(const char *path, const tw_options *options, tw_module **module);
/// The same for a file's bytes, which are not needed afterwards.
tw_status tw_module_open_bytes(const void *bytes, size_t size, const tw_options *options,
                               tw_module **module);
/// No call may be under way. Takes null too.
void tw_module_close(tw_module *module);

/// Such as `cpu (8 threads)`. It names the emulator if that is what runs the module.
const char *tw_module_device(const tw_module *module);

/// An exported function, which lasts as long as its module.
typedef struct tw_function {
  const char *name;
  size_t argument_count;
  const tw_tensor *arguments;
  size_t result_count;
  const tw_tensor *results;
} tw_function;

/// Null past the last.
const tw_function *tw_module_function(const tw_module *module, size_t index);

/// Whether the function writes that argument. Only tw_enqueue can call such a function.
int tw_function_updates(const tw_function *function, size_t argument);

/// What the model calls that argument or result: "" if nothing, and null past the last.
const char *tw_function_argument_name(const tw_function *function, size_t argument);
const char *tw_function_result_name(const tw_function *function, size_t result);

typedef struct tw_results {
  size_t count;
  const tw_tensor *tensors;
} tw_results;

/// Calls the function of that name, or for null the only one or `main`, and waits for it. Several
/// threads may call one module at once. The arguments are never written, nor needed afterwards.
tw_status tw_call(tw_module *module, const char *function, const tw_tensor *arguments,
                  size_t argument_count, tw_results **results);
/// Results last until then, even if their module is closed. Takes null too.
void tw_results_free(tw_results *results);

/// On the CPU the two are the same.
typedef enum tw_memory { TW_HOST = 0, TW_DEVICE } tw_memory;

/// A dense row-major tensor of the caller's. A GPU uses it in place if it is in the memory of the
/// module's device and starts on a multiple of 256 bytes. Otherwise it is copied.
typedef struct tw_buffer {
  tw_element element;
  size_t rank;
  const int64_t *sizes;
  void *data;
  tw_memory memory;
} tw_buffer;

/// Memory that is ordered by a stream, as that of `cudaMallocAsync` and `cudaFreeAsync` is: a block
/// is released while work that uses it is still queued, and only later work on `stream` may get it.
typedef struct tw_allocator {
  /// Returns null if it cannot. A block starts on a multiple of 256 bytes, or of 8 on the CPU.
  void *(*allocate)(void *user, size_t bytes, void *stream);
  void (*release)(void *user, void *block, size_t bytes, void *stream);
  void *user;
} tw_allocator;

/// What a call runs in. Zero is each field's default.
typedef struct tw_context {
  /// `sizeof(tw_context)`, so that later versions can add fields.
  size_t size;
  /// A `cudaStream_t` or `hipStream_t` of the module's GPU, which may be capturing a graph.
  void *stream;
  /// For results, and on a GPU for working memory too. By default the runtime has one for each
  /// stream.
  const tw_allocator *allocator;
  /// Asked about every 50 ms of a long call, on the calling thread. Unless it returns 0, the call
  /// ends with TW_ERROR.
  int (*should_stop)(void *user);
  void *user;
  /// What a failed check of the data does on a GPU. By default the message is printed and the
  /// kernel traps, so that the next wait for the stream fails. Unless this is 0, a call that has
  /// checks waits for its kernels instead, and ends with TW_ERROR. A captured call cannot.
  int waits_for_checks;
} tw_context;

/// Like tw_call, but queues the work on the context's stream and returns. It waits only for what
/// goes from or to host memory. `context` may be null. The buffers must last until the work is
/// done.
///
/// `destinations` is null, or has a buffer for each result, with the result's type and sizes. No
/// destination may overlap another, or an argument. A result whose buffer is missing or all zeros
/// is allocated on the device, or on the host if it is an integer scalar. `results` describes
/// them all, and may be null if none is allocated. Free them once their readers are queued on the
/// same stream, or have finished.
tw_status tw_enqueue(tw_module *module, const char *function, const tw_context *context,
                     const tw_buffer *arguments, size_t argument_count,
                     const tw_buffer *destinations, tw_results **results);

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif
