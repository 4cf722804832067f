#include "runtime/c/tilewright.h"

#include "runtime/core/Replayer.h"
#include "support/Error.h"
#include "support/Text.h"

#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <filesystem>

using namespace tw;
using format::Element;
using runtime::Tensor;

namespace {

/// By tw_element, from TW_I1.
constexpr Element elements[] = {Element::I1,   Element::I2,  Element::I4,  Element::I8,
                                Element::I16,  Element::I32, Element::I64, Element::F16,
                                Element::BF16, Element::F32, Element::F64};

tw_tensor viewOf(const runtime::Type &type, const void *data) {
  const Element *found =
      std::ranges::find(elements, type.element == Element::Index ? Element::I64 : type.element);
  return {static_cast<tw_element>(TW_I1 + (found - elements)), type.dims.size(), type.dims.data(),
          data};
}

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

template <typename Pointer>
Pointer required(Pointer pointer, const std::string &what) {
  if (!pointer)
    throw UsageError(what + " is null");
  return pointer;
}

/// Borrows the caller's memory.
Tensor tensorOf(const tw_tensor &given, size_t number) {
  std::string name = "argument " + std::to_string(number);
  // C lets an enum hold any number, which C++ may not load as the enum.
  std::underlying_type_t<tw_element> element = 0;
  std::memcpy(&element, &given.element, sizeof element);
  if (element < TW_I1 || element > TW_F64 || given.rank > format::maxRank)
    throw UsageError(name + " has an unknown element type, or more than 64 dimensions");
  const int64_t *sizes = given.rank ? required(given.sizes, "`sizes` of " + name) : nullptr;
  runtime::Type type = format::tensorType(elements[element - TW_I1], {sizes, sizes + given.rank});
  std::optional<int64_t> bytes;
  if (std::ranges::none_of(type.dims, [](int64_t size) { return size < 0; }))
    bytes = format::byteCount(type);
  if (!bytes)
    throw Error("", name + " has a negative size, or too many elements");
  if (*bytes == 0)
    return Tensor(type);
  return {type, {required(given.data, "`data` of " + name), [](const void *) {}}};
}

std::string emulatorBesideThisLibrary() {
  Dl_info self{};
  if (::dladdr(elements, &self) == 0)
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
  Function(runtime::Program &program, const format::FunctionT &definition)
      : tw_function{definition.name.c_str()}, definition(definition),
        replayer(program, definition) {
    for (const auto *side : {&definition.arguments, &definition.results})
      for (const auto &port : *side)
        ports.push_back(viewOf(*port->type, nullptr));
    argument_count = definition.arguments.size();
    result_count = definition.results.size();
    arguments = ports.data();
    results = arguments + argument_count;
  }

  const format::FunctionT &definition;
  runtime::Replayer replayer;
  std::vector<tw_tensor> ports;
};

struct Results : tw_results {
  std::vector<Tensor> values;
  std::vector<tw_tensor> views;
};

bool liesIn(const Tensor &part, const Tensor &whole) {
  auto address = [](const Tensor &tensor) {
    return reinterpret_cast<uintptr_t>(tensor.bytes().data());
  };
  return address(part) - address(whole) < whole.bytes().size();
}

} // namespace

struct tw_module { // NOLINT(readability-identifier-naming)
  tw_module(format::ModuleT module, const tw_options &options)
      : program(std::move(module), deviceOf(options), parametersOf(options)),
        device(program.device().description()) {
    for (const auto &function : program.module().functions)
      functions.emplace_back(program, *function);
  }

  runtime::Program program;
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

tw_status tw_call(tw_module *module, const char *function, const tw_tensor *arguments,
                  size_t argument_count, tw_results **results) {
  return guarded([&] {
    *required(results, "`results`") = nullptr;
    const format::FunctionT *wanted =
        &required(module, "`module`")->program.function(function ? function : "");
    Function &callee = *std::ranges::find_if(
        module->functions, [&](const Function &known) { return &known.definition == wanted; });
    std::vector<Tensor> inputs;
    for (size_t index = 0; index < argument_count; ++index) {
      inputs.push_back(tensorOf(required(arguments, "`arguments`")[index], index));
      // A global must not go on pointing at the caller's memory.
      if (runtime::has(*wanted, format::Action::StoreGlobal))
        inputs.back().mutableBytes();
    }
    runtime::CallResult outcome = callee.replayer.call(inputs);
    if (!outcome.failedChecks.empty())
      throw Error("", "@" + wanted->name + " failed a check: " + outcome.failedChecks.front());

    auto owned = std::make_unique<Results>();
    owned->values = std::move(outcome.results);
    for (Tensor &value : owned->values) {
      // On the CPU a result may be an argument. Asking to write it makes a copy.
      if (std::ranges::any_of(inputs, [&](const Tensor &input) { return liesIn(value, input); }))
        value.mutableBytes();
      owned->views.push_back(viewOf(value.type(), value.bytes().data()));
    }
    owned->count = owned->views.size();
    owned->tensors = owned->views.data();
    *results = owned.release();
  });
}

void tw_results_free(tw_results *results) { delete static_cast<Results *>(results); }
