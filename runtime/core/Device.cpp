#include "runtime/core/Device.h"

#include "runtime/cpu/CpuDevice.h"
#include "runtime/gpu/Drivers.h"
#include "support/Error.h"
#include "support/Text.h"

#include <charconv>
#include <filesystem>

namespace tw::runtime {

void nameDevice(std::string_view text, DeviceOptions &options) {
  size_t separator = text.find("://");
  options.name = text.substr(0, separator);
  if (separator == std::string_view::npos)
    return;
  uint16_t ordinal = 0;
  auto [end, fault] = std::from_chars(text.begin() + separator + 3, text.end(), ordinal);
  if (fault != std::errc() || end != text.end())
    throw UsageError("the device '" + excerpt(text) + "' does not end in a GPU's number");
  options.ordinal = ordinal;
}

std::shared_ptr<Device> openDevice(const std::string &target, const DeviceOptions &options) {
  auto allow = [&](const std::vector<std::string> &names) {
    if (options.name != "auto" && std::ranges::count(names, options.name) == 0)
      throw Error("", "code for " + target + " cannot run on --device=" + options.name +
                          "; use --device=" + join(names, " or --device=") +
                          ", or compile with another --target");
  };
  if (target == "cpu") {
    allow({"cpu"});
    return openCpu(options.threads);
  }
  if (target.starts_with("sm_")) {
    allow({"cuda"});
    return openCuda(target, options);
  }
  if (target.starts_with("gfx")) {
    allow({"hip", "emulator"});
    return openHip(target, options);
  }
  throw Error("", "this runtime has no device for the target " + excerpt(target));
}

std::string defaultEmulatorPath() {
  std::error_code ignored;
  std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return program.parent_path().parent_path() / "lib/tilewright/emulator/libamdhip64.so";
}

} // namespace tw::runtime
