#include "runtime/io/Printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>

namespace tw::runtime {
namespace {

std::string briefText(const Tensor &tensor, int64_t index) {
  if (!format::isFloat(tensor.element()))
    return tensor.type().is_unsigned ? std::to_string(tensor.bits(index))
                                     : std::to_string(tensor.integer(index));
  double value = tensor.number(index);
  if (std::isnan(value))
    return "NAN";
  char text[32];
  std::snprintf(text, sizeof text, "%G", value);
  return text;
}

} // namespace

std::string elementText(const Tensor &tensor, int64_t index) {
  double value = tensor.number(index);
  char text[32];
  if (std::isfinite(value) && tensor.element() == Element::F32)
    return {text, std::to_chars(text, std::end(text), static_cast<float>(value)).ptr};
  if (std::isfinite(value) && tensor.element() == Element::F64)
    return {text, std::to_chars(text, std::end(text), value).ptr};
  return briefText(tensor, index);
}

std::string tensorText(const Tensor &tensor, int64_t limit) {
  std::string text = format::shapeText(tensor.type()) + "=";
  // The element counts of the slices that get brackets, the innermost first.
  std::vector<int64_t> slices;
  const std::vector<int64_t> &dims = tensor.dims();
  for (size_t axis = dims.size(); axis > 1 && tensor.count() != 0; --axis)
    slices.push_back(dims[axis - 1] * (slices.empty() ? 1 : slices.back()));
  auto boundaries = [&](int64_t index) -> size_t {
    return std::ranges::count_if(slices, [&](int64_t slice) { return index % slice == 0; });
  };

  int64_t shown = std::min(tensor.count(), limit);
  for (int64_t index = 0; index < shown; ++index) {
    size_t opened = boundaries(index);
    text.append(opened == 0 && index != 0 ? " " : "").append(opened, '[');
    text.append(briefText(tensor, index)).append(boundaries(index + 1), ']');
  }
  if (shown < tensor.count())
    text.append("...").append(slices.size() - boundaries(shown), ']');
  return text;
}

} // namespace tw::runtime
