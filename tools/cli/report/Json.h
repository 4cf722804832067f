// JSON text. nlohmann/json does the work, in one source file, because it is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tw::tools {

/// Fields keep their order. Bytes that are not UTF-8 are replaced.
class JsonObject {
public:
  JsonObject &text(const std::string &key, const std::string &value);
  JsonObject &texts(const std::string &key, const std::vector<std::string> &values);
  JsonObject &number(const std::string &key, double value);
  JsonObject &integer(const std::string &key, int64_t value);
  JsonObject &boolean(const std::string &key, bool value);
  JsonObject &object(const std::string &key, const JsonObject &value);
  JsonObject &objects(const std::string &key, const std::vector<JsonObject> &values);
  /// Someone else's JSON; null if it does not parse.
  JsonObject &embed(const std::string &key, const std::string &json);

  /// On one line.
  std::string str() const;

private:
  JsonObject &add(const std::string &key, const std::string &json);
  std::vector<std::string> fields;
};

} // namespace tw::tools
