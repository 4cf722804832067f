// Which libamdhip64.so to use: AMD's, wherever it is installed, or the emulator.
#pragma once

#include "runtime/core/SharedLibrary.h"

#include <memory>

namespace tw::runtime {

using HipLibrary = std::shared_ptr<const SharedLibrary>;

/// The first that exists of: one that the process has loaded, whose memory and streams the caller
/// may pass us; the one under ROCM_PATH; one on the library path; the one under /opt/rocm.
/// Null if there is none. Throws tw::Error if it cannot be loaded, and does not try the next.
HipLibrary openInstalledHip();
/// Says where `openInstalledHip` looked in vain.
std::string missingHipText();

/// A loaded emulator is one chip for good, so each chip gets a copy of the library.
HipLibrary openEmulatorLibrary(const std::string &path, const std::string &chip);

} // namespace tw::runtime
