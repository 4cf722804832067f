// A problem as ordinary linalg.
#pragma once

#include "conv/Problem.h"

namespace tw::conv {

/// MLIR text with one function for each direction; see functionName and operandsOf.
std::string sourceText(const Problem &problem, const std::vector<Direction> &directions);

} // namespace tw::conv
