#include "runtime/c/Tensors.h"

#include <cstring>

namespace tw::c {
namespace {

using format::Element;

/// By tw_element, from TW_I1.
constexpr Element elements[] = {Element::I1,        Element::I2,         Element::I4,
                                Element::I8,        Element::I16,        Element::I32,
                                Element::I64,       Element::F16,        Element::BF16,
                                Element::F32,       Element::F64,        Element::F8E4M3FN,
                                Element::F8E5M2,    Element::F8E4M3FNUZ, Element::F8E5M2FNUZ,
                                Element::F8E8M0FNU, Element::F4E2M1FN};

/// C lets an enum hold any number, which C++ may not load as the enum.
template <typename Enum>
size_t numberIn(const Enum &value) {
  std::underlying_type_t<Enum> number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

template <typename Description>
runtime::LentTensor checked(const Description &given, size_t memory, const char *role,
                            size_t number) {
  auto name = [&] { return role + (" " + std::to_string(number)); };
  size_t element = numberIn(given.element) - TW_I1;
  if (element >= std::size(elements) || given.rank > format::maxRank)
    throw UsageError(name() + " has an unknown element type, or more than 64 dimensions");
  if (memory > TW_DEVICE)
    throw UsageError("`memory` of " + name() + " is neither TW_HOST nor TW_DEVICE");
  if (given.rank != 0 && !given.sizes)
    throw UsageError("`sizes` of " + name() + " is null");
  std::span sizes(given.sizes, given.rank);
  std::optional<int64_t> bytes;
  if (std::ranges::none_of(sizes, [](int64_t size) { return size < 0; }))
    bytes = format::byteCount(format::tensorType(elements[element], {sizes.begin(), sizes.end()}));
  if (!bytes)
    throw Error("", name() + " has a negative size, or too many elements");
  if (*bytes != 0 && !given.data)
    throw UsageError("`data` of " + name() + " is null");
  return {elements[element], sizes, given.data,
          memory == TW_DEVICE ? runtime::Memory::Device : runtime::Memory::Host};
}

} // namespace

tw_tensor viewOf(const runtime::Type &type, const void *data) {
  const Element *found =
      std::ranges::find(elements, type.element == Element::Index ? Element::I64 : type.element);
  return {static_cast<tw_element>(TW_I1 + (found - elements)), type.dims.size(), type.dims.data(),
          data};
}

runtime::LentTensor lentBy(const tw_tensor &given, const char *role, size_t number) {
  return checked(given, TW_HOST, role, number);
}

runtime::LentTensor lentBy(const tw_buffer &given, const char *role, size_t number) {
  return checked(given, numberIn(given.memory), role, number);
}

} // namespace tw::c
