// The reference's sorts and scans. They share nothing with the compiler's: a scan is a loop over
// its terms, and a sort is the standard library's, on the numbers themselves.
#pragma once

#include "mlir/IR/Operation.h"

#include <vector>

namespace tw::verify {

/// Rewrites a `tw.sort`, `tw.topk` or `tw.scan` as loops, and leaves any other op alone.
void decomposeOrder(mlir::Operation *op);

/// The host's side of a sort, for one row after another.
class RowSorter {
public:
  /// A long double holds every f64 and every i64 exactly.
  void add(long double element) { row.push_back(element); }
  /// Sorts the elements that were added since the last call.
  void sort(bool descending);
  /// Where the element at `position` came from.
  int64_t placeAt(size_t position) const { return places[position]; }

private:
  std::vector<long double> row;
  std::vector<int64_t> places;
};

} // namespace tw::verify
