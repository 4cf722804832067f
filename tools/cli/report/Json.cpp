#include "tools/cli/report/Json.h"

#include "support/Text.h"

#include <nlohmann/json.hpp>

namespace tw::tools {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json &value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

} // namespace

JsonObject &JsonObject::text(const std::string &key, const std::string &value) {
  return add(key, dump(value));
}

JsonObject &JsonObject::texts(const std::string &key, const std::vector<std::string> &values) {
  return add(key, dump(values));
}

JsonObject &JsonObject::number(const std::string &key, double value) {
  return add(key, dump(value));
}

JsonObject &JsonObject::integer(const std::string &key, int64_t value) {
  return add(key, dump(value));
}

JsonObject &JsonObject::boolean(const std::string &key, bool value) {
  return add(key, dump(value));
}

JsonObject &JsonObject::object(const std::string &key, const JsonObject &value) {
  return add(key, value.str());
}

JsonObject &JsonObject::objects(const std::string &key, const std::vector<JsonObject> &values) {
  std::vector<std::string> items;
  items.reserve(values.size());
  for (const JsonObject &value : values)
    items.push_back(value.str());
  return add(key, "[" + join(items, ",") + "]");
}

JsonObject &JsonObject::embed(const std::string &key, const std::string &json) {
  Json value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return add(key, value.is_discarded() ? "null" : dump(value));
}

std::string JsonObject::str() const { return "{" + join(fields, ",") + "}"; }

JsonObject &JsonObject::add(const std::string &key, const std::string &json) {
  fields.push_back(dump(key) + ":" + json);
  return *this;
}

} // namespace tw::tools
