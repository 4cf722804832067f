// The matmul of a mixture of experts.
#pragma once

#include "compiler/input/torch/Rules.h"

namespace tw::input::torch {

/// `_grouped_mm` of rows, a matrix for each group, and the row at which each group ends. Rows past
/// the last end give zeros.
Results groupedMatmul(Call &c);

} // namespace tw::input::torch
