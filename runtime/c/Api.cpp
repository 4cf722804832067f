#include "runtime/c/tilewright.h"

#include "runtime/c/Tensors.h"
#include "runtime/core/Interrupt.h"
#include "support/Text.h"

#include <deque>
#include <dlfcn.h>
#include <filesystem>

using namespace tw;
using c::required;
using c::viewOf;

namespace {

thread_local std::string lastError;

template <typename Work>
tw_status guarded(Work work) noexcept {
  auto fail = [](tw_status status, const char *text) {
    try {
      lastError = oneLine(text);
    } catch (const std::bad_alloc &) {
      lastError.clear();
    }
    return status;
  };
  try {
    work();
    return TW_OK;
  } catch (const Error &error) {
    return fail(TW_ERROR, error.what());
  } catch (const UsageError &error) {
    return fail(TW_MISUSE, error.what());
  } catch (const std::bad_alloc &) {
    return fail(TW_ERROR, "error: out of memory");
  } catch (const std::exception &error) {
    return fail(TW_BUG, error.what());
  }
}

std::string emulatorBesideThisLibrary() {
  static const char inThisLibrary = 0;
  Dl_info self{};
  if (::dladdr(&inThisLibrary, &self) == 0)
    return "";
  std::error_code ignored;
  return std::filesystem::canonical(self.dli_fname, ignored).parent_path() /
         "tilewright/emulator/libamdhip64.so";
}

runtime::DeviceOptions deviceOf(const tw_options &options) {
  runtime::DeviceOptions device{.threads = options.threads,
                                .emulatorPath = emulatorBesideThisLibrary()};
  runtime::nameDevice(options.device ? options.device : "auto", device);
  if (options.threads < 0 || options.threads > 1024)
    throw UsageError("`threads` must be from 0 to 1024");
  return device;
}

runtime::Parameters parametersOf(const tw_options &options) {
  runtime::Parameters parameters;
  parameters.advice = "add its file to `parameter_files`";
  for (size_t index = 0; index < options.parameter_file_count; ++index) {
    const tw_parameter_file &file = required(options.parameter_files, "`parameter_files`")[index];
    parameters.addFile(file.scope ? file.scope : "",
                       required(file.path, "a parameter file's path"));
  }
  return parameters;
}

struct Function : tw_function {
  explicit Function(const format::FunctionT &definition)
      : tw_function{definition.name.c_str()}, definition(definition) {
    for (const auto *side : {&definition.arguments, &definition.results})
      for (const auto &port : *side)
        ports.push_back(viewOf(*port->type, nullptr));
    argument_count = definition.arguments.size();
    result_count = definition.results.size();
    arguments = ports.data();
    results = arguments + argument_count;
  }

  const format::FunctionT &definition;
  std::vector<tw_tensor> ports;
};

class Results : public tw_results {
public:
  Results() : tw_results{} {}

  void add(const runtime::Tensor &tensor) {
    add(tensor.type(), tensor.bytes().data(), tensor.storage());
  }

  void add(runtime::Type type, const void *data, std::shared_ptr<const void> owner) {
    views.push_back(viewOf(types.emplace_back(std::move(type)), data));
    owners.push_back(std::move(owner));
    count = views.size();
    tensors = views.data();
  }

private:
  std::deque<runtime::Type> types;
  std::vector<std::shared_ptr<const void>> owners;
  std::vector<tw_tensor> views;
};

runtime::Allocate allocatorOf(const tw_context &context, bool isOnCpu) {
  if (!context.allocator)
    return {};
  required(context.allocator->allocate, "`allocate` of the allocator");
  required(context.allocator->release, "`release` of the allocator");
  uint64_t alignment = isOnCpu ? sizeof(uint64_t) : format::bufferAlignment;
  return [given = *context.allocator, stream = context.stream, alignment](uint64_t bytes) {
    void *block = given.allocate(given.user, bytes, stream);
    if (!block)
      throw Error("", "out of memory: the caller's allocator refused " + bytesText(bytes));
    std::shared_ptr<void> owner(
        block, [=](void *released) { given.release(given.user, released, bytes, stream); });
    auto address = reinterpret_cast<uintptr_t>(block);
    if (address % alignment != 0)
      throw UsageError("the allocator gave a block that does not start on a multiple of " +
                       std::to_string(alignment) + " bytes");
    return runtime::Buffer{std::move(owner), address, bytes, /*writable=*/true};
  };
}

} // namespace

struct tw_module { // NOLINT(readability-identifier-naming)
  tw_module(format::ModuleT module, const tw_options &options)
      : program(std::move(module), deviceOf(options), parametersOf(options)), caller(program),
        device(program.device().description()) {
    for (const auto &function : program.module().functions)
      functions.emplace_back(*function);
  }

  /// Checks the count of the arguments too.
  size_t positionOf(const char *name, size_t argumentCount) const {
    const format::FunctionT &wanted = program.function(name ? name : "");
    runtime::checkArgumentCount(program.module(), wanted, argumentCount);
    return std::ranges::find(functions, &wanted, [](const Function &f) { return &f.definition; }) -
           functions.begin();
  }

  runtime::Program program;
  runtime::Caller caller;
  std::string device;
  std::deque<Function> functions;
};

namespace {

template <typename Read>
tw_status openModule(const tw_options *options, tw_module **module, Read read) {
  return guarded([&] {
    *required(module, "`module`") = nullptr;
    if (options && options->size != sizeof(tw_options))
      throw UsageError("`size` of the options is not this library's sizeof(tw_options)");
    *module = new tw_module(read(), options ? *options : tw_options{});
  });
}

/// Returns, for each result, whether it has a destination.
std::vector<bool> receiveResults(runtime::Call &call, const tw_buffer *destinations) {
  std::vector<bool> isReceived(call.function().results.size());
  for (size_t index = 0; destinations && index < isReceived.size(); ++index) {
    // An empty tensor need have no memory.
    const tw_buffer &given = destinations[index];
    isReceived[index] =
        given.data || (given.sizes && std::count(given.sizes, given.sizes + given.rank, 0));
    if (isReceived[index])
      call.receive(index, c::lentBy(given, "destination", index));
  }
  return isReceived;
}

} // namespace

uint32_t tw_api_version() { return TW_API_VERSION; }

const char *tw_last_error() { return lastError.c_str(); }

tw_status tw_module_open(const char *path, const tw_options *options, tw_module **module) {
  return openModule(options, module, [&] { return runtime::readModule(required(path, "`path`")); });
}

tw_status tw_module_open_bytes(const void *bytes, size_t size, const tw_options *options,
                               tw_module **module) {
  return openModule(options, module, [&] {
    return format::decode({static_cast<const char *>(required(bytes, "`bytes`")), size}, "");
  });
}

void tw_module_close(tw_module *module) { delete module; }

const char *tw_module_device(const tw_module *module) {
  return module ? module->device.c_str() : "";
}

const tw_function *tw_module_function(const tw_module *module, size_t index) {
  return module && index < module->functions.size() ? &module->functions[index] : nullptr;
}

const char *tw_function_argument_name(const tw_function *function, size_t argument) {
  if (!function || argument >= function->argument_count)
    return nullptr;
  return static_cast<const Function *>(function)->definition.arguments[argument]->name.c_str();
}

const char *tw_function_result_name(const tw_function *function, size_t result) {
  if (!function || result >= function->result_count)
    return nullptr;
  return static_cast<const Function *>(function)->definition.results[result]->name.c_str();
}

int tw_function_updates(const tw_function *function, size_t argument) {
  return function && argument < function->argument_count &&
         static_cast<const Function *>(function)->definition.arguments[argument]->updated;
}

tw_status tw_call(tw_module *module, const char *function, const tw_tensor *arguments,
                  size_t argument_count, tw_results **results) {
  return guarded([&] {
    *required(results, "`results`") = nullptr;
    size_t position = required(module, "`module`")->positionOf(function, argument_count);
    runtime::Call call(module->caller, position);
    for (size_t index = 0; index < argument_count; ++index) {
      if (call.function().arguments[index]->updated)
        throw UsageError("@" + call.function().name + " writes argument " + std::to_string(index) +
                         ", so it must be called with tw_enqueue");
      call.pass(c::lentBy(required(arguments, "`arguments`")[index], "argument", index));
    }
    std::vector<runtime::Value> values = call.run();
    call.wait();
    auto owned = std::make_unique<Results>();
    for (size_t index = 0; index < values.size(); ++index)
      owned->add(call.download(index, values[index]));
    *results = owned.release();
  });
}

tw_status tw_enqueue(tw_module *module, const char *function, const tw_context *context,
                     const tw_buffer *arguments, size_t argument_count,
                     const tw_buffer *destinations, tw_results **results) {
  return guarded([&] {
    if (results)
      *results = nullptr;
    size_t position = required(module, "`module`")->positionOf(function, argument_count);
    if (context && context->size != sizeof(tw_context))
      throw UsageError("`size` of the context is not this library's sizeof(tw_context)");
    tw_context given = context ? *context : tw_context{};
    std::optional<runtime::InterruptCheck> interruptCheck;
    if (given.should_stop)
      interruptCheck.emplace([&] {
        if (given.should_stop(given.user) != 0)
          throw Error("", "the caller stopped the call");
      });

    runtime::Call call(
        module->caller, position,
        {given.stream, allocatorOf(given, module->program.isOnCpu()),
         given.waits_for_checks ? runtime::OnFailure::Raise : runtime::OnFailure::StopStream});
    for (size_t index = 0; index < argument_count; ++index)
      call.pass(c::lentBy(required(arguments, "`arguments`")[index], "argument", index));
    std::vector<bool> isReceived = receiveResults(call, destinations);
    for (size_t index = 0; index < isReceived.size() && !results; ++index)
      if (!isReceived[index])
        throw UsageError("`results` is null, and result " + std::to_string(index) +
                         " has no destination");
    std::vector<runtime::Value> values = call.run();
    call.finish();
    if (!results)
      return;

    auto owned = std::make_unique<Results>();
    for (size_t index = 0; index < values.size(); ++index) {
      const format::PortT &port = *call.function().results[index];
      const runtime::Buffer &buffer = values[index].buffer;
      if (isReceived[index])
        owned->add(runtime::typeOf(port, values[index]), destinations[index].data, nullptr);
      else if (buffer.owner)
        owned->add(runtime::typeOf(port, values[index]), reinterpret_cast<void *>(buffer.address),
                   buffer.owner);
      else
        owned->add(call.download(index, values[index]));
    }
    *results = owned.release();
  });
}

void tw_results_free(tw_results *results) { delete static_cast<Results *>(results); }
