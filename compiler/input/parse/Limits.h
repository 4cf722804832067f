// What a source may not exceed. The nesting limits keep MLIR's recursive code within the stack.
#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace tw::input {

inline constexpr unsigned maxBracketDepth = 256;
inline constexpr unsigned maxRegionDepth = 64;
inline constexpr unsigned maxAffineOperators = 256;
inline constexpr unsigned maxAffineMapEntries = 1024;
inline constexpr unsigned maxNumberLength = 1024;
inline constexpr unsigned maxIntegerBits = 1024;
/// The tokens that an alias may stand for beyond those written in its own definition.
inline constexpr uint64_t maxAliasGrowth = 1 << 20;
inline constexpr unsigned maxRank = 32;
inline constexpr unsigned maxLoops = 32;
inline constexpr unsigned maxElementsLog2 = 56;
inline constexpr unsigned maxBlocksInRegion = 1024;
inline constexpr unsigned maxCallDepth = 1024;
inline constexpr uint64_t maxOpsAddedByInlining = 1 << 20;
/// Over all the sparse constants of a source, each of which is stored dense.
inline constexpr int64_t maxSparseElements = 1 << 26;

/// Returns the text to give MLIR's parser, in which every token is where it was in `text`.
/// Throws tw::Error if parsing it would exhaust the stack or take too long.
std::string prepareText(llvm::StringRef name, llvm::StringRef text);

/// Throws a Refusal for nesting, ranks and sizes past the limits. `module` need not be valid.
void checkLimits(mlir::ModuleOp module);

} // namespace tw::input
