// What this process may use of the machine, its control group's limits included.
#pragma once

#include <cstdint>
#include <string>

namespace tw {

/// At least 1. `root` is where /proc and /sys are found.
int usableCores(const std::string &root = "");

/// The bytes that can still be written to without anything being killed for them.
uint64_t availableMemory(const std::string &root = "");

/// The bytes of anonymous memory that this process has written to.
uint64_t residentMemory();

} // namespace tw
