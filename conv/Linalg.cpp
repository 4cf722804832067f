#include "conv/Linalg.h"

#include "runtime/core/SmallFloats.h"
#include "support/Text.h"

#include <algorithm>

namespace tw::conv {
namespace {

using runtime::Element;
using Value = FunctionText::Value;

std::string nameOf(Element element) { return std::string(format::elementName(element)); }

std::string typeOf(const Sizes &dims, Element element) {
  return format::typeText(format::tensorType(element, dims));
}

std::string typeOf(const Value &value) { return typeOf(value.dims, value.element); }

std::string list(const Sizes &sizes) {
  std::vector<std::string> texts;
  for (int64_t size : sizes)
    texts.push_back(std::to_string(size));
  return "[" + join(texts, ", ") + "]";
}

/// The reassociation that pairs `dimension` with the next, in a tensor of `rank` groups.
std::string pairing(size_t rank, int64_t dimension) {
  std::vector<std::string> groups;
  groups.reserve(rank);
  for (int64_t i = 0; i < rank; ++i)
    groups.push_back(i == dimension ? list({i, i + 1}) : list({i < dimension ? i : i + 1}));
  return "[" + join(groups, ", ") + "]";
}

/// Appends the cast of `name`, if one is needed, and returns the name of the result.
std::string cast(std::string &statements, const std::string &name, Element from, Element to) {
  if (from == to)
    return name;
  std::string op = to == Element::I32 ? "extsi" : to == Element::F32 ? "extf" : "truncf";
  statements += "    " + name + "_" + nameOf(to) + " = arith." + op + " " + name + " : " +
                nameOf(from) + " to " + nameOf(to) + "\n";
  return name + "_" + nameOf(to);
}

std::string binary(std::string &statements, const std::string &op, const std::string &left,
                   const std::string &right, Element element) {
  statements += "    %" + op + " = arith." + op + (format::isFloat(element) ? "f " : "i ") + left +
                ", " + right + " : " + nameOf(element) + "\n";
  return "%" + op;
}

std::string yield(const std::string &name, Element element) {
  return "    linalg.yield " + name + " : " + nameOf(element) + "\n";
}

} // namespace

Value FunctionText::argument(const std::string &name, const runtime::Type &type) {
  arguments.push_back("%" + name + ": " + format::typeText(type));
  return {"%" + name, type.dims, type.element};
}

std::string FunctionText::finish(const std::string &name, const Value &result) const {
  return "func.func @" + name + "(" + join(arguments, ", ") + ") -> " + typeOf(result) + " {\n" +
         constants + body + "  return " + result.name + " : " + typeOf(result) + "\n}\n";
}

Value FunctionText::define(const Sizes &dims, Element element, const std::string &op) {
  Value value{"%" + std::to_string(values++), dims, element};
  body += "  " + value.name + " = " + op + " " + typeOf(value) + "\n";
  return value;
}

std::string FunctionText::zero(Element element) {
  std::string name = "%zero_" + nameOf(element);
  if (constants.find(name + " ") == std::string::npos)
    constants += "  " + name + " = arith.constant " + (format::isFloat(element) ? "0.0" : "0") +
                 " : " + nameOf(element) + "\n";
  return name;
}

Value FunctionText::empty(const Sizes &dims, Element element) {
  return define(dims, element, "tensor.empty() :");
}

Value FunctionText::zeros(const Sizes &dims, Element element) {
  Value blank = empty(dims, element);
  return define(dims, element,
                "linalg.fill ins(" + zero(element) + " : " + nameOf(element) + ") outs(" +
                    blank.name + " : " + typeOf(blank) + ") ->");
}

Value FunctionText::paddedSlice(const Value &source, const Sizes &starts, const Sizes &sizes) {
  Sizes low, high, padded, offsets;
  std::vector<std::string> indices;
  for (size_t i = 0; i < sizes.size(); ++i) {
    low.push_back(std::max<int64_t>(0, -starts[i]));
    high.push_back(std::max<int64_t>(0, starts[i] + sizes[i] - source.dims[i]));
    padded.push_back(low[i] + source.dims[i] + high[i]);
    offsets.push_back(starts[i] + low[i]);
    indices.push_back("%i" + std::to_string(i) + ": index");
  }
  Value value = source;
  if (padded != source.dims)
    value = define(padded, source.element,
                   "tensor.pad " + source.name + " low" + list(low) + " high" + list(high) +
                       " {\n  ^bb0(" + join(indices, ", ") + "):\n    tensor.yield " +
                       zero(source.element) + " : " + nameOf(source.element) +
                       "\n  } : " + typeOf(source) + " to");
  if (padded == sizes)
    return value;
  return define(sizes, source.element,
                "tensor.extract_slice " + value.name + list(offsets) + " " + list(sizes) + " " +
                    list(Sizes(sizes.size(), 1)) + " : " + typeOf(value) + " to");
}

Value FunctionText::insert(const Value &part, const Value &whole, const Sizes &starts,
                           const Sizes &steps) {
  return define(whole.dims, whole.element,
                "tensor.insert_slice " + part.name + " into " + whole.name + list(starts) + " " +
                    list(part.dims) + " " + list(steps) + " : " + typeOf(part) + " into");
}

Value FunctionText::split(const Value &source, size_t dimension, int64_t outer) {
  Sizes dims = source.dims;
  dims[dimension] /= outer;
  dims.insert(dims.begin() + dimension, outer);
  return define(dims, source.element,
                "tensor.expand_shape " + source.name + " " +
                    pairing(source.dims.size(), dimension) + " output_shape " + list(dims) + " : " +
                    typeOf(source) + " into");
}

Value FunctionText::merge(const Value &source, size_t dimension) {
  Sizes dims = source.dims;
  dims[dimension + 1] *= dims[dimension];
  dims.erase(dims.begin() + dimension);
  return define(dims, source.element,
                "tensor.collapse_shape " + source.name + " " + pairing(dims.size(), dimension) +
                    " : " + typeOf(source) + " into");
}

Value FunctionText::generic(const std::vector<Access> &inputs, const Access &output,
                            const Indices &reduced, const std::string &statements) {
  Indices loops = output.indices;
  std::vector<std::string> kinds(loops.size(), "\"parallel\""), maps, names, types, scalars;
  loops.insert(loops.end(), reduced.begin(), reduced.end());
  kinds.resize(loops.size(), "\"reduction\"");
  auto addMap = [&](const Access &access) {
    maps.push_back("affine_map<(" + join(loops, ", ") + ") -> (" + join(access.indices, ", ") +
                   ")>");
  };
  for (const Access &input : inputs) {
    addMap(input);
    scalars.push_back("%in" + std::to_string(names.size()) + ": " + nameOf(input.value.element));
    names.push_back(input.value.name);
    types.push_back(typeOf(input.value));
  }
  addMap(output);
  const Value &init = output.value;
  return define(init.dims, init.element,
                "linalg.generic {\n      indexing_maps = [" +
                    join(maps, ",\n                       ") + "],\n      iterator_types = [" +
                    join(kinds, ", ") + "]}\n      ins(" + join(names, ", ") + " : " +
                    join(types, ", ") + ") outs(" + init.name + " : " + typeOf(init) +
                    ") {\n  ^bb0(" + join(scalars, ", ") + ", %out: " + nameOf(init.element) +
                    "):\n" + statements + "  } ->");
}

Value FunctionText::contract(const std::vector<Access> &factors, const Indices &loops,
                             const Sizes &dims, const Indices &reduced, const Sizes &reducedSizes) {
  Element narrow = factors[0].value.element;
  Element wide = format::isFloat(narrow) ? Element::F32 : Element::I32;
  std::string statements;
  std::string term = cast(statements, "%in0", narrow, wide);
  if (factors.size() == 2)
    term = binary(statements, "mul", term, cast(statements, "%in1", factors[1].value.element, wide),
                  wide);
  term = binary(statements, "add", "%out", term, wide);
  std::vector<Access> inputs = factors;
  // As in linalg's pooling ops, an operand that is never read gives the loops their sizes.
  if (!reducedSizes.empty())
    inputs.push_back({empty(reducedSizes, narrow), reduced});
  return generic(inputs, {zeros(dims, wide), loops}, reduced, statements + yield(term, wide));
}

Value FunctionText::round(const Value &sums, const Indices &loops,
                          const std::optional<Access> &bias, Element element) {
  if (!bias && sums.element == element)
    return sums;
  std::vector<Access> inputs{{sums, loops}};
  Element wide = format::isFloat(element) ? Element::F32 : element;
  std::string statements, value = cast(statements, "%in0", sums.element, wide);
  if (bias) {
    inputs.push_back(*bias);
    value =
        binary(statements, "add", value, cast(statements, "%in1", bias->value.element, wide), wide);
  }
  if (runtime::isSmallFloat(element)) {
    double largest = runtime::largestSmallFloat(element);
    statements += formatted("    %%most = arith.constant %.1f : f32\n", largest) +
                  formatted("    %%least = arith.constant %.1f : f32\n", -largest);
    value = binary(statements, "minimum", value, "%most", wide);
    value = binary(statements, "maximum", value, "%least", wide);
  }
  value = cast(statements, value, wide, element);
  return generic(inputs, {empty(sums.dims, element), loops}, {},
                 statements + yield(value, element));
}

} // namespace tw::conv
