#include "support/JsonDepth.h"

#include "support/Error.h"

namespace tw {

void checkJsonDepth(std::string_view text, const std::string &place) {
  int depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"')
      inString = !inString;
    else if (inString)
      at += text[at] == '\\';
    else if (text[at] == ']' || text[at] == '}')
      depth = std::max(depth - 1, 0);
    else if ((text[at] == '[' || text[at] == '{') && ++depth > maxJsonDepth)
      throw Error(place, "its JSON nests more than " + std::to_string(maxJsonDepth) + " deep");
  }
}

} // namespace tw
