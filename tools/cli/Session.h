// What the files of one command share: the settings, the parameters and the open devices.
#pragma once

#include "tools/cli/Importer.h"
#include "tools/cli/Tool.h"

namespace tw::tools {

class Session {
public:
  Session(const Tool &tool, const Settings &settings) : settings(settings), tool(tool) {}

  /// Throws tw::Error if the file is a compiled module. A model in another format is imported, and
  /// its weights join the `parameters`.
  driver::Source readSource(const std::string &path) const;
  /// Those of the model that was imported last, or null.
  const MemoryFile *importedWeights() const {
    return imported.empty() ? nullptr : imported.back().get();
  }
  /// Shows progress on a terminal. The tool must have a compiler.
  format::ModuleT compile(const driver::Source &source, driver::Options options) const;
  /// Decodes a module, or compiles a source.
  format::ModuleT readModule(const std::string &path) const;
  /// The same, but a module may be for any target, and a source is compiled for the CPU.
  format::ModuleT readReference(const std::string &path) const;

  /// Devices stay open, because starting a GPU's driver takes longer than most modules run.
  /// If any input or parameter is to be random, the program ignores failed checks.
  std::unique_ptr<runtime::Program> load(format::ModuleT module);
  /// The same for a command that delivers results, and so ignores none.
  std::unique_ptr<runtime::Program> loadWithChecks(format::ModuleT module);
  std::unique_ptr<runtime::Program> loadReference(format::ModuleT module);
  const runtime::Parameters &parameters();

  /// The function that --function or --input speaks of, or else every one.
  std::vector<const format::FunctionT *> chosenFunctions(const format::ModuleT &module) const;
  /// The --input values, then random ones.
  std::vector<runtime::Tensor> completeInputs(const format::FunctionT &function) const;

  /// Returns how many files `work` threw a tw::Error for. With one file the error is passed on;
  /// with several it is reported, and the rest still run.
  int forEachFile(const std::function<void(const std::string &)> &work);

  /// After a kernel's fault every call fails until the device is opened anew.
  void closeFailedDevices();

  const Settings &settings;

private:
  format::ModuleT read(const std::string &path, const driver::Options &options,
                       bool anyTarget) const;
  driver::Source sourceOf(const std::string &name, std::string_view bytes) const;
  bool drawsValues(const format::ModuleT &module) const;
  std::shared_ptr<runtime::Device> device(const std::string &target,
                                          const runtime::DeviceOptions &options);

  const Tool &tool;
  mutable std::optional<runtime::Parameters> loadedParameters;
  /// The weights of each imported model, which have a scope of their own.
  mutable std::vector<std::shared_ptr<MemoryFile>> imported;
  /// By target and device name.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<runtime::Device>> devices;
};

/// Whether an --input or --parameters says `random`.
bool asksForRandom(const Settings &settings);

/// How messages name a file: `-` is `<stdin>`.
std::string displayName(const std::string &path);

} // namespace tw::tools
