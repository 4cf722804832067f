// Reads a user's severities. It is all inline, so that `tilewright emulate` can refuse a bad list.
#pragma once

#include "emulator/base/Checks.h"
#include "support/Error.h"
#include "support/Text.h"

#include <algorithm>
#include <sstream>

namespace tw::emulator {

/// Applies a list such as `all=warning,lds-race=error`, from left to right. Errors name `place`.
inline void applySeverities(const std::string &place, const std::string &text,
                            Severities &severities) {
  constexpr std::array<std::string_view, 3> kLevels = {"off", "warning", "error"};
  std::istringstream list(text);
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    item = std::string(trim(item));
    size_t sign = item.find('=');
    auto level = std::ranges::find(kLevels, sign == item.npos ? "" : item.substr(sign + 1));
    if (level == kLevels.end())
      throw Error(place, "'" + excerpt(item) + "' is not CHECK=off, CHECK=warning or CHECK=error");
    std::string check = item.substr(0, sign), known = "all";
    bool found = false;
    for (size_t position = 0; position < severities.size(); ++position) {
      known += std::string(", ") + kChecks[position].name;
      if (check != "all" && check != kChecks[position].name)
        continue;
      severities[position] = static_cast<Severity>(level - kLevels.begin());
      found = true;
    }
    if (!found)
      throw Error(place, "unknown check '" + excerpt(check) + "'; choose from " + std::move(known));
  }
}

} // namespace tw::emulator
