// The names of a function's arguments and results, by which callers may give and take them.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tw::ir {

/// On an argument or a result: a string.
inline constexpr llvm::StringLiteral nameAttrName = "tw.name";

/// On a host function, whose own arguments and results are the parts of the declared ones: a string
/// for each of those, which is empty if it has no name.
inline constexpr llvm::StringLiteral argumentNamesAttrName = "host.argument_names",
                                     resultNamesAttrName = "host.result_names";

} // namespace tw::ir
