// Finding a GPU that runs a target's code. The drivers are opened with dlopen.
#pragma once

#include "runtime/core/Device.h"

namespace tw::runtime {

std::shared_ptr<Device> openCuda(const std::string &target, const DeviceOptions &options);

/// A real AMD GPU or the emulator, as `options.name` says.
std::shared_ptr<Device> openHip(const std::string &target, const DeviceOptions &options);

/// A description of each GPU, by ordinal; none if the driver is missing.
std::vector<std::string> listCudaDevices();
/// `report` hears why a HIP that is installed lists none.
std::vector<std::string>
listHipDevices(const std::function<void(const std::string &)> &report = {});

} // namespace tw::runtime
