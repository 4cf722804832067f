// Random tensors from a counter-based generator, Philox4x32-10 (Salmon and others, "Parallel random
// numbers: as easy as 1, 2, 3", 2011).
//
// An element is a pure function of a seed, a stream and its row-major position. So it fuses like
// any other elementwise op, and has the same bits on every target and at any number of threads.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input {

/// Draws that differ in `seed`, an i64 tensor of rank 0, or in `stream` are independent.
struct Draw {
  mlir::Value seed;
  int64_t stream;
  Shape shape;
  mlir::Type element;
};

/// Floats in [0, 1), on the grid that the type has below 1.
mlir::Value drawUniform(Tensors &t, const Draw &draw);
/// Floats with a mean of 0 and a variance of 1.
mlir::Value drawNormal(Tensors &t, const Draw &draw);
/// Whole numbers in [low, high).
mlir::Value drawIntegers(Tensors &t, const Draw &draw, const Num &low, const Num &high);

} // namespace tw::input
