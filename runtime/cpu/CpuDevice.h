// The host's own processor as a device.
#pragma once

#include "runtime/core/Device.h"

namespace tw::runtime {

/// `threads` counts the caller; 0 stands for the cores that this process may use.
std::shared_ptr<Device> openCpu(int threads);

} // namespace tw::runtime
