// MLIR's types and constants in the module's terms.
#pragma once

#include "format/Module.h"

#include "mlir/IR/Attributes.h"
#include "mlir/IR/Types.h"

namespace tw::graph {

/// Throws an Error for an element type that modules cannot hold.
std::unique_ptr<format::ValueTypeT> valueTypeOf(mlir::Type type);
/// `value` is dense elements or a parameter.
std::unique_ptr<format::ConstantT> constantOf(mlir::Attribute value, mlir::Type type);

} // namespace tw::graph
