#include "tools/cli/Session.h"

#include "format/Targets.h"
#include "runtime/io/ValueFlags.h"
#include "support/Error.h"
#include "tools/cli/Crash.h"
#include "tools/cli/report/Console.h"
#include "tools/cli/report/Prediction.h"

#include <filesystem>

namespace tw::tools {
namespace {

/// A module whose first bytes are damaged should not be answered with a parser's complaint.
bool isModule(const std::string &path, const MappedFile &file) {
  return format::looksLikeModule(file.bytes) || path.ends_with(".twm");
}

/// A copy, since a mapped file that is cut short while it is parsed ends the process.
MappedFile readWhole(const std::string &path) {
  auto bytes = std::make_shared<std::string>(readFile(path));
  return {bytes, *bytes};
}

/// Only the compiler knows what a product's name stands for.
bool isOwnName(const std::string &target) {
  return target == "cpu" || target.starts_with("sm_") || target.starts_with("gfx");
}

std::string scopeOfImport(size_t number) {
  return number == 0 ? "model" : "model" + std::to_string(number + 1);
}

std::unique_ptr<runtime::Program> start(format::ModuleT module,
                                        const std::shared_ptr<runtime::Device> &device,
                                        runtime::Parameters parameters) {
  Progress progress;
  size_t done = 0, count = std::ranges::count_if(
                       module.constants, [](const auto &each) { return !each->key.empty(); });
  parameters.beforeRead = [&] { progress.update("loading: weight", done++, count); };
  return std::make_unique<runtime::Program>(std::move(module), device, parameters);
}

} // namespace

std::string displayName(const std::string &path) { return path == "-" ? "<stdin>" : path; }

bool asksForRandom(const Settings &settings) {
  auto isRandom = [](const std::string &flag) {
    return flag == "random" || flag.ends_with("=random");
  };
  return std::ranges::any_of(settings.inputs, isRandom) ||
         std::ranges::any_of(settings.parameters, isRandom);
}

driver::Source Session::readSource(const std::string &path) const {
  MappedFile file = readWhole(path);
  rememberInput(file);
  if (format::looksLikeModule(file.bytes))
    throw Error(displayName(path), "this is a compiled module, and the command needs its source");
  return sourceOf(displayName(path), file.bytes);
}

driver::Source Session::sourceOf(const std::string &name, std::string_view bytes) const {
  std::optional<FileKind> kind = recognise(bytes, name);
  if (!kind || kind->importer.empty())
    return {name, std::string(bytes)};
  Imported model = runImporter(*kind, name, bytes, scopeOfImport(imported.size()));
  imported.push_back(model.weights);
  loadedParameters.reset();
  return {name, std::move(model.text)};
}

format::ModuleT Session::compile(const driver::Source &source, driver::Options options) const {
  Progress progress;
  options.progress = std::bind_front(&Progress::update, &progress);
  return tool.compile(source, options);
}

format::ModuleT Session::readModule(const std::string &path) const {
  return read(path, settings.compile, !settings.targetGiven);
}

format::ModuleT Session::readReference(const std::string &path) const {
  return read(path, {.threads = settings.compile.threads, .report = report}, true);
}

format::ModuleT Session::read(const std::string &path, const driver::Options &options,
                              bool anyTarget) const {
  MappedFile file = readWhole(path);
  rememberInput(file);
  std::string name = displayName(path);
  if (!isModule(path, file) && tool.compile)
    return compile(sourceOf(name, file.bytes), options);
  std::optional<FileKind> kind = isModule(path, file) ? std::nullopt : recognise(file.bytes, name);
  if (kind && !kind->importer.empty())
    kind->advice = "make one with `tilewright compile`";
  if (kind)
    throw Error(name, kind->refusal("a compiled module"));
  if (!isModule(path, file) && !file.bytes.empty())
    throw Error(name, "this is not a compiled module; make one with `tilewright compile`");
  format::ModuleT module = format::decode(file.bytes, name);
  if (!anyTarget && isOwnName(options.target) &&
      format::targetServing(options.target) != module.target->name)
    throw Error(name, "the module is compiled for " + module.target->name +
                          ", not for --target=" + options.target);
  if (!options.plan.empty())
    report(name + ": warning: " + (options.tuningFile.empty() ? "--plan" : "--tuning") +
           " has no effect on a compiled module");
  return module;
}

bool Session::drawsValues(const format::ModuleT &module) const {
  auto lacksInputs = [&](const format::FunctionT *function) {
    return settings.inputs.size() < function->arguments.size() &&
           std::ranges::none_of(settings.inputs, runtime::namesArchive);
  };
  return asksForRandom(settings) || std::ranges::any_of(chosenFunctions(module), lacksInputs);
}

std::unique_ptr<runtime::Program> Session::load(format::ModuleT module) {
  if (!module.assertions.empty() && drawsValues(module))
    runtime::ignoreFailedChecks(module);
  return loadWithChecks(std::move(module));
}

std::unique_ptr<runtime::Program> Session::loadWithChecks(format::ModuleT module) {
  std::shared_ptr<runtime::Device> opened = device(module.target->name, settings.device);
  return start(std::move(module), opened, parameters());
}

std::unique_ptr<runtime::Program> Session::loadReference(format::ModuleT module) {
  if (!module.assertions.empty() && drawsValues(module))
    runtime::ignoreFailedChecks(module);
  runtime::DeviceOptions options = settings.device;
  if (module.target->name == "cpu")
    options.name = "auto";
  std::shared_ptr<runtime::Device> opened = device(module.target->name, options);
  return start(std::move(module), opened, parameters());
}

std::shared_ptr<runtime::Device> Session::device(const std::string &target,
                                                 const runtime::DeviceOptions &options) {
  std::pair key(target, options.name);
  if (!devices.contains(key)) {
    chooseProduct(settings.compile.target, target);
    devices.emplace(key, runtime::openDevice(target, options));
  }
  return devices[key];
}

const runtime::Parameters &Session::parameters() {
  if (loadedParameters)
    return *loadedParameters;
  runtime::Parameters found;
  for (size_t number = 0; number < imported.size(); ++number)
    found.addFile(scopeOfImport(number), imported[number]->path());
  // The user's files replace the weights of the model that is run.
  auto addUnscoped = [&](const std::string &path) {
    found.addFile("", path);
    if (!imported.empty())
      found.addFile(scopeOfImport(0), path);
  };
  for (const std::string &flag : settings.parameters) {
    size_t equals = flag.find('=');
    if (std::error_code ignored; flag == "random")
      found.drawMissing(settings.random.seed);
    else if (equals == std::string::npos || std::filesystem::exists(flag, ignored))
      addUnscoped(flag);
    else
      found.addFile(flag.substr(0, equals), flag.substr(equals + 1));
  }
  return loadedParameters.emplace(std::move(found));
}

std::vector<const format::FunctionT *>
Session::chosenFunctions(const format::ModuleT &module) const {
  if (!settings.function.empty() || !settings.inputs.empty() || module.functions.empty())
    return {&runtime::findFunction(module, settings.function)};
  std::vector<const format::FunctionT *> functions;
  functions.reserve(module.functions.size());
  for (const auto &function : module.functions)
    functions.push_back(function.get());
  return functions;
}

std::vector<runtime::Tensor> Session::completeInputs(const format::FunctionT &function) const {
  return runtime::randomInputs(function, settings.random,
                               runtime::readInputs(function, settings.inputs, settings.random));
}

int Session::forEachFile(const std::function<void(const std::string &)> &work) {
  int failures = 0;
  for (const std::string &path : settings.files) {
    try {
      work(path);
    } catch (const Error &error) {
      std::string name = displayName(path);
      if (settings.files.size() == 1 && error.hasPlace())
        throw;
      if (settings.files.size() == 1)
        throw Error(name, error.cause());
      std::string line = error.what();
      report(line.starts_with(name + ":") ? line : name + ": " + line);
      closeFailedDevices();
      ++failures;
    }
  }
  return failures;
}

void Session::closeFailedDevices() {
  for (const auto &entry : devices) {
    try {
      entry.second->synchronize();
    } catch (const Error &) {
      // Devices of different targets may share one context.
      return devices.clear();
    }
  }
}

} // namespace tw::tools
