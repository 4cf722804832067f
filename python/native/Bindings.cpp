// tilewright._native, whose types are in _native.pyi. It links the runtime and no LLVM.
#include "python/native/Gil.h"
#include "python/native/TorchCall.h"
#include "runtime/core/EmbedParameters.h"
#include "support/Error.h"
#include "support/FileKinds.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace tw::python {
namespace {

/// Names in a module and paths are bytes, which need not be UTF-8.
nb::str textOf(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace"));
}

std::string_view viewOf(const nb::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

using Stream = std::optional<uintptr_t>;

std::optional<void *> handleOf(Stream stream) {
  return stream ? std::optional(reinterpret_cast<void *>(*stream)) : std::nullopt;
}
Stream numberOf(std::optional<void *> stream) {
  return stream ? Stream(reinterpret_cast<uintptr_t>(*stream)) : std::nullopt;
}

void translate(const std::exception_ptr &failure, void *) {
  auto raise = [](const char *kind, const std::exception &error) {
    std::string_view text = error.what();
    if (std::string_view prefix = "error: "; text.starts_with(prefix))
      text.remove_prefix(prefix.size());
    PyErr_SetObject(nb::module_::import_("tilewright._errors").attr(kind).ptr(),
                    textOf(text).ptr());
  };
  try {
    std::rethrow_exception(failure);
  } catch (const runtime::FailedCheck &error) {
    raise(error.isIndex ? "OutOfRangeError" : "CheckError", error);
  } catch (const Error &error) {
    raise("Error", error);
  } catch (const UsageError &error) {
    raise("UsageError", error);
  } catch (const InternalError &error) {
    raise("InternalError", error);
  } catch (const TorchOutOfMemory &error) {
    PyErr_SetString(nb::module_::import_("torch.cuda").attr("OutOfMemoryError").ptr(),
                    error.what());
  }
}

format::ModuleT decode(const nb::bytes &image, const nb::bytes &place) {
  format::ModuleT module;
  withoutGil([&, bytes = viewOf(image), name = std::string(viewOf(place))] {
    module = format::decode(bytes, name);
  });
  return module;
}

nb::tuple describe(const nb::bytes &image, const nb::bytes &place) {
  auto typesOf = [](const auto &ports) {
    nb::list types;
    for (const auto &port : ports)
      types.append(format::typeText(*port->type));
    return nb::tuple(types);
  };
  auto updatedIn = [](const auto &ports) {
    nb::list positions;
    for (size_t position = 0; position < ports.size(); ++position)
      if (ports[position]->updated)
        positions.append(position);
    return nb::tuple(positions);
  };
  auto namesOf = [](const auto &ports) {
    nb::list names;
    for (const auto &port : ports)
      names.append(textOf(port->name));
    return nb::tuple(names);
  };
  format::ModuleT module = decode(image, place);
  nb::list functions;
  for (const auto &function : module.functions)
    functions.append(nb::make_tuple(textOf(function->name), typesOf(function->arguments),
                                    typesOf(function->results), updatedIn(function->arguments),
                                    namesOf(function->arguments), namesOf(function->results)));
  return nb::make_tuple(textOf(module.target->name), functions);
}

nb::bytes embed(const nb::bytes &image, const nb::bytes &parameters) {
  format::ModuleT module = decode(image, nb::bytes(""));
  std::string whole;
  withoutGil([&, path = std::string(viewOf(parameters))] {
    runtime::embedParameters(module, path);
    whole = format::encode(module);
  });
  return nb::bytes(whole.data(), whole.size());
}

/// The importer, the extra that it needs, and what the file is. None if it needs no importer.
nb::object importerOf(const nb::bytes &content, const nb::bytes &name) {
  std::optional<FileKind> kind = recognise(viewOf(content), viewOf(name));
  if (!kind || kind->importer.empty())
    return nb::none();
  return nb::make_tuple(textOf(kind->importer), textOf(kind->extra), textOf(kind->description));
}

void bindDevice(nb::module_ &native) {
  nb::class_<SharedDevice>(native, "Device", nb::is_weak_referenceable())
      .def("__init__",
           [](SharedDevice *self, const std::string &target, const std::string &name, int threads,
              const nb::bytes &emulator) {
             runtime::DeviceOptions options{.threads = threads,
                                            .emulatorPath = std::string(viewOf(emulator))};
             runtime::nameDevice(name, options);
             // Opening the emulator sets environment variables, which the GIL guards.
             new (self) SharedDevice(runtime::openDevice(target, options));
           })
      .def_prop_ro("description",
                   [](SharedDevice &self) { return textOf(self.device->description()); })
      .def_prop_ro("is_emulated", [](SharedDevice &self) { return self.device->isEmulated(); })
      .def_prop_ro("dlpack_device",
                   [](SharedDevice &self) { return dlpackDevice(self.device->gpuIdentity()); })
      .def_prop_ro("stream", [](SharedDevice &self) -> Stream {
        std::optional<runtime::GpuIdentity> gpu = self.device->gpuIdentity();
        return gpu ? numberOf(gpu->stream) : std::nullopt;
      });
}

void bindResult(nb::module_ &native) {
  using Self = nb::pointer_and_handle<Result>;
  nb::class_<Result>(native, "Result")
      .def_prop_ro("shape", [](Result &self) { return self.type.dims; })
      .def_prop_ro("element",
                   [](Result &self) {
                     nb::dlpack::dtype type = dlpackType(self.type);
                     return std::pair(type.code, type.bits);
                   })
      .def_prop_ro("device", &Result::device)
      .def_prop_ro("stream", [](Result &self) { return numberOf(self.stream()); })
      .def(
          "share_with",
          [](Result &self, Stream stream, bool waits) { self.shareWith(handleOf(stream), waits); },
          nb::arg().none(), nb::arg())
      .def("download",
           [](Result &self) {
             std::optional<Result> copy;
             withoutGil([&] { copy.emplace(self.download()); });
             return std::move(*copy);
           })
      .def("widened", &Result::widened)
      .def("as_numpy", [](Self self) { return self.p->asNumpy(self.h); })
      .def("as_dlpack", [](Self self) { return self.p->asDlpack(self.h); });
}

void bindProgram(nb::module_ &native) {
  nb::class_<LoadedModule>(native, "Program")
      .def("__init__",
           [](LoadedModule *self, const nb::bytes &image, std::shared_ptr<SharedDevice> device,
              const std::vector<std::pair<std::string, nb::bytes>> &paths,
              const nb::callable &findParameter, const nb::callable &findGather) {
             ParameterFiles files;
             for (const auto &[scope, path] : paths)
               files.emplace_back(scope, viewOf(path));
             new (self) LoadedModule(decode(image, nb::bytes("")), std::move(device), files,
                                     findParameter, findGather);
           })
      .def(
          "call",
          [](LoadedModule &self, size_t position, const nb::list &arguments,
             const nb::callable &wrap, Stream stream, const TorchMemory *memory,
             bool mayReturnEarly) {
            nb::list values;
            for (Result &result :
                 self.call(position, arguments, {handleOf(stream), memory, mayReturnEarly})) {
              bool isOrdinary = result.isOrdinary();
              nb::object owner = nb::cast(std::move(result));
              values.append(isOrdinary ? nb::inst_ptr<Result>(owner)->asNumpy(owner) : wrap(owner));
            }
            return values;
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def("reword_checks", [](LoadedModule &self, const nb::callable &change) {
        if (runtime::Status *status = self.program().stoppingStatus())
          status->reword(
              [&](const std::string &line) { return nb::cast<std::string>(change(textOf(line))); });
      });
}

void bindTorch(nb::module_ &native) {
  nb::class_<TorchMemory>(native, "TorchMemory")
      .def(
          "__init__",
          [](TorchMemory *self, const nb::bytes &library, std::optional<int> gpu) {
            new (self) TorchMemory(std::string(viewOf(library)), gpu);
          },
          nb::arg(), nb::arg().none());

  nb::class_<TorchCall>(native, "TorchCall")
      .def(
          "__init__",
          [](TorchCall *self, LoadedModule &module, const TorchMemory &memory,
             std::vector<TorchCall::Input> inputs, const std::vector<TorchCall::Output> &outputs,
             nb::handle hooks) {
            new (self) TorchCall(module, memory, std::move(inputs), outputs, hooks);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("__call__", &TorchCall::operator());
}

} // namespace
} // namespace tw::python

NB_MODULE(_native, native) {
  using namespace tw::python;
  // A daemon thread or another library may hold our objects to the end.
  nb::set_leak_warnings(false);
  guardForkAndExit();
  nb::register_exception_translator(translate);
  native.attr("version") = TILEWRIGHT_VERSION;
  native.def("describe", describe);
  native.def("embed", embed);
  native.def("importer_of", importerOf);
  bindDevice(native);
  bindResult(native);
  bindProgram(native);
  bindTorch(native);
}
