#include "runtime/io/ParseJson.h"

#include "support/Error.h"

namespace tw::runtime {

using Json = nlohmann::json;

Json parseJson(std::string_view text, const std::string &place, bool allowExceptions) {
  // The check is a pass of its own that keeps nothing. With a callback the parser searches a
  // container after each object that it adds, which is quadratic in a checkpoint's tensors.
  auto checkDepth = [&](int depth, Json::parse_event_t event, Json &) {
    bool opens =
        event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start;
    if (opens && depth >= maxJsonDepth)
      throw Error(place, "its JSON nests more than " + std::to_string(maxJsonDepth) + " deep");
    return false;
  };
  Json checked = Json::parse(text, checkDepth, allowExceptions);
  bool isMalformed = checked.is_discarded();
  return isMalformed ? checked : Json::parse(text);
}

} // namespace tw::runtime
