// A stand-in for libhsa-runtime64, the layer between AMD's HIP and the kernel driver. It shows HIP
// two GPUs, and hands each dispatch to the emulator. A queue's packets run when its doorbell rings,
// on the thread that rang it, and device memory is host memory that the emulator has registered.
//
// The tests build it against each ROCm's headers, with EMULATOR as the path of that library, and
// give it the chip in TILEWRIGHT_EMULATOR_CHIP. A function that is not here fails.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <list>
#include <mutex>
#include <string>
#include <thread>

namespace {

constexpr hsa_status_t ok = HSA_STATUS_SUCCESS;
constexpr size_t pageBytes = 4096;
enum Agent : uint64_t { Cpu = 1, FirstGpu, SecondGpu };
enum Pool : uint64_t { HostArguments = 1, HostCoarse, DeviceMemory, Lds };

/// Calls the emulator's HIP function. The arguments must have the parameters' types.
template <typename... Arguments>
int emulator(const char *name, Arguments... arguments) {
  static void *library = dlopen(EMULATOR, RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

std::string chip() { return std::getenv("TILEWRIGHT_EMULATOR_CHIP"); }

template <typename Value>
hsa_status_t give(void *to, const Value &value) {
  std::memcpy(to, &value, sizeof value);
  return ok;
}
hsa_status_t giveText(void *to, const std::string &text) {
  std::strcpy(static_cast<char *>(to), text.c_str());
  return ok;
}

template <typename Object, typename Handle>
Object &objectOf(Handle handle) {
  return *reinterpret_cast<Object *>(handle.handle);
}
template <typename Handle, typename Object>
hsa_status_t publish(Handle *handle, Object *object) {
  handle->handle = reinterpret_cast<uint64_t>(object);
  return ok;
}

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

struct Queue;
struct Signal {
  std::atomic<hsa_signal_value_t> value;
  /// If this is a doorbell.
  Queue *queue = nullptr;
  uint64_t start = 0, end = 0;
};

struct Queue : hsa_queue_t {
  std::atomic<uint64_t> read = 0, written = 0;
  std::mutex running;
};

struct Kernel {
  /// A kernel object is the address of its descriptor.
  struct alignas(64) Descriptor {
    uint32_t ldsBytes, scratchBytes, argumentBytes;
  } descriptor;
  void *function;
  bool isHipsCopy;
};

struct Executable {
  void *module = nullptr;
  std::list<Kernel> kernels;
};

bool holds(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t other) {
  hsa_signal_value_t value = objectOf<Signal>(signal).value;
  return std::array{value == other, value != other, (value < other), (value >= other)}[condition];
}

void await(hsa_signal_t signal) {
  while (signal.handle && !holds(signal, HSA_SIGNAL_CONDITION_LT, 1))
    std::this_thread::yield();
}

void complete(hsa_signal_t handle, uint64_t start) {
  if (!handle.handle)
    return;
  auto &signal = objectOf<Signal>(handle);
  signal.start = start;
  signal.end = now();
  --signal.value;
}

/// The emulator refuses the copy kernel of HIP 6.3, which is launched with more work-items than its
/// metadata allows, and traps unless the firmware preloads its arguments.
void copyAsHipWould(const void *kernelArguments) {
  struct Arguments {
    char *from, *to;
    uint64_t bytes;
  };
  const auto &arguments = *static_cast<const Arguments *>(kernelArguments);
  std::memmove(arguments.to, arguments.from, arguments.bytes);
}

/// A fault ends the process, as it does on a GPU. The emulator has printed it.
void dispatch(const hsa_kernel_dispatch_packet_t &packet) {
  const auto &kernel = *reinterpret_cast<Kernel *>(packet.kernel_object);
  if (kernel.isHipsCopy && HSA_AMD_INTERFACE_VERSION_MINOR >= 6)
    return copyAsHipWould(packet.kernarg_address);
  size_t bytes = kernel.descriptor.argumentBytes;
  void *extra[] = {reinterpret_cast<void *>(1), packet.kernarg_address, reinterpret_cast<void *>(2),
                   &bytes, reinterpret_cast<void *>(3)};
  size_t dynamicLds = packet.group_segment_size - kernel.descriptor.ldsBytes;
  if (emulator("hipExtModuleLaunchKernel", kernel.function, packet.grid_size_x, packet.grid_size_y,
               packet.grid_size_z, uint32_t{packet.workgroup_size_x},
               uint32_t{packet.workgroup_size_y}, uint32_t{packet.workgroup_size_z}, dynamicLds,
               nullptr, nullptr, +extra, nullptr, nullptr, 0U) != 0 ||
      emulator("hipDeviceSynchronize") != 0)
    std::_Exit(3);
}

void run(Queue &queue, uint64_t lastIndex) {
  std::lock_guard lock(queue.running);
  for (; queue.read <= lastIndex; ++queue.read) {
    auto &packet =
        static_cast<hsa_kernel_dispatch_packet_t *>(queue.base_address)[queue.read % queue.size];
    uint64_t start = now();
    if ((packet.header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH)
      dispatch(packet);
    else if ((packet.header & 0xff) == HSA_PACKET_TYPE_BARRIER_AND)
      for (hsa_signal_t signal : reinterpret_cast<hsa_barrier_and_packet_t &>(packet).dep_signal)
        await(signal);
    // Every kind of packet ends with its completion signal.
    complete(packet.completion_signal, start);
  }
}

hsa_status_t copy(void *to, const void *from, size_t bytes, uint32_t count,
                  const hsa_signal_t *after, hsa_signal_t done) {
  for (uint32_t i = 0; i < count; ++i)
    await(after[i]);
  uint64_t start = now();
  std::memmove(to, from, bytes);
  complete(done, start);
  return ok;
}

/// Runs the handlers with which HIP learns that a batch of commands is done. As in ROCr there is
/// one thread for all of them, and hsa_shut_down joins it.
///
/// HIP relies on that thread being prompt. Before it frees a stream it waits only for the last
/// batch's handler, and at exit it frees its devices before it calls hsa_shut_down, although every
/// handler uses both. Here a whole program ends within one time slice of a busy machine, so
/// promptness is made a rule: handlers run in the order given, and all have returned before HIP's
/// destructors start.
class HandlerThread {
public:
  struct Handler {
    hsa_signal_t signal;
    hsa_signal_condition_t condition;
    hsa_signal_value_t other;
    hsa_amd_signal_handler function;
    void *data;
  };

  /// Never destroyed, since HIP's destructors call hsa_shut_down.
  static HandlerThread &instance() {
    static auto *only = new HandlerThread;
    return *only;
  }

  void add(const Handler &handler) {
    std::lock_guard lock(mutex);
    if (!thread.joinable()) {
      thread = std::thread([this] { serve(); });
      // HIP has registered its destructors by now, so this runs before them.
      std::atexit([] { instance().drain(); });
    }
    pending.push_back(handler);
    changed.notify_all();
  }

  void stop() {
    {
      std::lock_guard lock(mutex);
      isStopping = true;
      changed.notify_all();
    }
    if (thread.joinable())
      thread.join();
  }

private:
  void drain() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return pending.empty(); });
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return isStopping || !pending.empty(); });
      if (pending.empty())
        return;
      Handler handler = pending.front();
      lock.unlock();
      // HIP gives a handler just before it rings the doorbell, so this wait is short.
      while (!holds(handler.signal, handler.condition, handler.other))
        std::this_thread::yield();
      bool isKept = handler.function(objectOf<Signal>(handler.signal).value, handler.data);
      lock.lock();
      pending.pop_front();
      if (isKept)
        pending.push_back(handler);
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  /// The first is the one that is running.
  std::deque<Handler> pending;
  bool isStopping = false;
  std::thread thread;
};

} // namespace

extern "C" {

hsa_status_t unsupported() { return HSA_STATUS_ERROR; }
hsa_status_t hsa_init() { return ok; }
hsa_status_t hsa_shut_down() {
  HandlerThread::instance().stop();
  return ok;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
  switch (int{attribute}) {
  case HSA_SYSTEM_INFO_TIMESTAMP:
    return give(value, now());
  case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
    return give(value, uint64_t{1'000'000'000});
  default:
    return give(value, false);
  }
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t, uint16_t, size_t, void *table) {
  static_cast<hsa_ven_amd_loader_1_00_pfn_t *>(table)->hsa_ven_amd_loader_query_host_address =
      [](const void *device, const void **host) {
        *host = device;
        return ok;
      };
  return ok;
}

// Agents.

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
  for (Agent agent : {Cpu, FirstGpu, SecondGpu})
    visit({agent}, data);
  return ok;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  switch (static_cast<int>(attribute)) {
  case HSA_AGENT_INFO_DEVICE:
    return give(value, agent.handle == Cpu ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
  case HSA_AGENT_INFO_NAME:
    return giveText(value, chip());
  case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
    return giveText(value, "Stand-in");
  case HSA_AMD_AGENT_INFO_UUID:
    return giveText(value, "GPU-000000000000000" + std::to_string(agent.handle));
  case HSA_AGENT_INFO_PROFILE:
    return give(value, HSA_PROFILE_BASE);
  case HSA_AGENT_INFO_VERSION_MAJOR:
  case HSA_AGENT_INFO_VERSION_MINOR:
    return give(value, uint16_t{1});
  case HSA_AGENT_INFO_WAVEFRONT_SIZE:
  case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
  case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
  case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    return give(value, 64);
  case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
  case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
  case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
  case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:
  case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:
    return give(value, 1024);
  case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
    return give(value, std::array<uint16_t, 3>{1024, 1024, 1024});
  case HSA_AGENT_INFO_CACHE_SIZE:
    return give(value, std::array{32 << 10, 4 << 20, 0, 0});
  case HSA_AGENT_INFO_EXTENSIONS:
    return give(value, std::array<uint8_t, 128>{});
  case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
    return give(value, 32);
  case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
  case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
    return give(value, 4);
  case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
  case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY:
    return give(value, uint64_t{1'000'000'000});
  case HSA_AMD_AGENT_INFO_HDP_FLUSH:
    return give(value, hsa_amd_hdp_flush_t{});
  case HSA_AMD_AGENT_INFO_CHIP_ID:
  case HSA_AMD_AGENT_INFO_BDFID:
  case HSA_AMD_AGENT_INFO_DOMAIN:
  case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
  case HSA_AMD_AGENT_INFO_ASIC_REVISION:
    return give(value, uint32_t(agent.handle));
  // The rest are features, or start with flags for them.
  default:
    return give(value, false);
  }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void *),
                                    void *data) {
  return visit({1}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t attribute, void *value) {
  std::string name = "amdgcn-amd-amdhsa--" + chip() + ":sramecc+:xnack-";
  return attribute == HSA_ISA_INFO_NAME ? giveText(value, name)
                                        : give(value, uint32_t(name.size()));
}

// Memory.

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
  visit({agent.handle == Cpu ? HostArguments : DeviceMemory}, data);
  return visit({agent.handle == Cpu ? HostCoarse : Lds}, data);
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value) {
  switch (attribute) {
  case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
    return give(value, pool.handle == Lds ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
  case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
    return give(value, pool.handle == HostArguments
                           ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT |
                                 HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED
                           : int{HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED});
  case HSA_AMD_MEMORY_POOL_INFO_SIZE:
    return give(value, size_t{1} << (pool.handle == Lds ? 16 : 32));
  // The rest that HIP asks for are granules.
  default:
    return give(value, pageBytes);
  }
}

/// The host cannot reach device memory, so HIP copies as it does for a card on PCIe.
hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void *value) {
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO)
    return give(value, hsa_amd_memory_pool_link_info_t{.link_type = HSA_AMD_LINK_INFO_TYPE_PCIE});
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS)
    return give(value, 1);
  return give(value, agent.handle == Cpu ? HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
                                         : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t, size_t bytes, uint32_t,
                                          void **address) {
  if (posix_memalign(address, pageBytes, bytes) != 0)
    return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  return emulator("hipHostRegister", *address, bytes, 0U) == 0 ? ok : HSA_STATUS_ERROR;
}

hsa_status_t hsa_amd_memory_pool_free(void *address) {
  emulator("hipHostUnregister", address);
  std::free(address);
  return ok;
}

/// HIP then copies through buffers of its own.
hsa_status_t hsa_amd_memory_lock_to_pool(void *, size_t, hsa_agent_t *, int, hsa_amd_memory_pool_t,
                                         uint32_t, void **) {
  return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t *, const uint32_t *,
                                         const void *) {
  return ok;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes) {
  return copy(to, from, bytes, 0, nullptr, {});
}

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t, const void *from, hsa_agent_t,
                                       size_t bytes, uint32_t count, const hsa_signal_t *after,
                                       hsa_signal_t done) {
  return copy(to, from, bytes, count, after, done);
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t, const void *from,
                                                 hsa_agent_t, size_t bytes, uint32_t count,
                                                 const hsa_signal_t *after, hsa_signal_t done,
                                                 hsa_amd_sdma_engine_id_t, bool) {
  return copy(to, from, bytes, count, after, done);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t *engines) {
  *engines = 0xf;
  return ok;
}

// Signals. They are never freed, so a handler cannot outlive its own.

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *,
                               hsa_signal_t *signal) {
  return publish(signal, new Signal{value});
}
hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *,
                                   uint64_t, hsa_signal_t *signal) {
  return publish(signal, new Signal{value});
}
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return ok; }
hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) {
  return objectOf<Signal>(signal).value;
}
void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  objectOf<Signal>(signal).value += value;
}
void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  objectOf<Signal>(signal).value -= value;
}
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  objectOf<Signal>(signal).value = value;
}
void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_silent_store_relaxed(signal, value);
  if (Queue *queue = objectOf<Signal>(signal).queue)
    run(*queue, value);
}
void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_relaxed(signal, value);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t other, uint64_t timeout,
                                             hsa_wait_state_t) {
  for (uint64_t start = now(); !holds(signal, condition, other) && now() - start < timeout;)
    std::this_thread::yield();
  return hsa_signal_load_relaxed(signal);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t other, hsa_amd_signal_handler handler,
                                          void *data) {
  HandlerThread::instance().add({signal, condition, other, handler, data});
  return ok;
}

// Queues and their clocks.

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t size, hsa_queue_type32_t,
                              void (*)(hsa_status_t, hsa_queue_t *, void *), void *, uint32_t,
                              uint32_t, hsa_queue_t **result) {
  auto *queue = new Queue{{.base_address = new hsa_kernel_dispatch_packet_t[size], .size = size}};
  *result = queue;
  return publish(&queue->doorbell_signal, new Signal{0, queue});
}
hsa_status_t hsa_queue_destroy(hsa_queue_t *) { return ok; }
hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t *, hsa_amd_queue_priority_t) { return ok; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) {
  return static_cast<const Queue *>(queue)->read;
}
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) {
  return hsa_queue_load_read_index_relaxed(queue);
}
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) {
  return static_cast<const Queue *>(queue)->written;
}
uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) {
  return static_cast<Queue *>(const_cast<hsa_queue_t *>(queue))->written.fetch_add(count);
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *, int) { return ok; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return ok; }
hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
  *time = {objectOf<Signal>(signal).start, objectOf<Signal>(signal).end};
  return ok;
}
hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t *time) {
  *time = {objectOf<Signal>(signal).start, objectOf<Signal>(signal).end};
  return ok;
}

// Code.

hsa_status_t hsa_code_object_reader_create_from_memory(const void *image, size_t,
                                                       hsa_code_object_reader_t *reader) {
  return publish(reader, image);
}
hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t) { return ok; }

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t,
                                       const char *, hsa_executable_t *executable) {
  return publish(executable, new Executable);
}
hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t,
                                                   hsa_code_object_reader_t reader, const char *,
                                                   hsa_loaded_code_object_t *) {
  return emulator("hipModuleLoadData", &objectOf<Executable>(executable).module, reader.handle) == 0
             ? ok
             : HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
}
hsa_status_t hsa_executable_freeze(hsa_executable_t, const char *) { return ok; }
hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
  emulator("hipModuleUnload", objectOf<Executable>(executable).module);
  delete &objectOf<Executable>(executable);
  return ok;
}

/// HIP asks for each kernel's descriptor, NAME.kd.
hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t handle, const char *name,
                                               const hsa_agent_t *,
                                               hsa_executable_symbol_t *symbol) {
  auto &executable = objectOf<Executable>(handle);
  std::string kernelName(name, std::strlen(name) - std::strlen(".kd"));
  Kernel::Descriptor *descriptor = nullptr;
  void *function = nullptr;
  if (emulator("hipModuleGetGlobal", &descriptor, nullptr, executable.module, name) != 0 ||
      emulator("hipModuleGetFunction", &function, executable.module, kernelName.c_str()) != 0)
    return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
  return publish(symbol, &executable.kernels.emplace_back(Kernel{
                             *descriptor, function, kernelName == "__amd_rocclr_copyBuffer"}));
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol,
                                            hsa_executable_symbol_info_t attribute, void *value) {
  return attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT ? give(value, symbol.handle)
                                                               : give(value, false);
}
}
