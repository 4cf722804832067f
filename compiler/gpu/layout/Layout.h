// A layout says which element of a tile each register of each lane holds, or where in shared memory
// an element lies. It is a function between named dimensions whose sizes are powers of two.
//
// Take a wave of 8 lanes that holds a 4 x 4 tile, two items in each lane:
//
//              column 0   column 1   column 2   column 3
//     row 0     L0 i0      L0 i1      L4 i0      L4 i1
//     row 1     L1 i0      L1 i1      L5 i0      L5 i1
//     row 2     L2 i0      L2 i1      L6 i0      L6 i1
//     row 3     L3 i0      L3 i1      L7 i0      L7 i1
//
// Four entries of that table fix all the others, one for each bit of the inputs:
//
//     item 1 -> column 1      lane 1 -> row 1      lane 2 -> row 2      lane 4 -> column 2
//
// Any other input is the XOR of its bits' entries. Item 1 of lane 5 is (column 1) ^ (row 1) ^
// (column 2), which is row 1, column 3. In code, the bits are listed in runs, lowest first:
//
//     Layout::run(Item, Column, 2) * Layout::run(Lane, Row, 4) * Layout::run(Lane, Column, 2)
//
// Where two inputs reach the same bits, the layout is a swizzle. This one stores column c of row r
// in column c ^ r, so that walking down a column meets every bank:
//
//     Layout::run(Column, Column, 4) ^ Layout::run(Row, Column, 4)          row 0:  0 1 2 3
//                                                                           row 1:  1 0 3 2
//                                                                           row 2:  2 3 0 1
//                                                                           row 3:  3 2 1 0
//
// So a layout is a matrix over GF(2), and composing and inverting matrices answers such questions
// as which address a lane must give `ldmatrix`. A layout describes one period of a pattern and
// ignores an input's higher bits. Tiles of other sizes repeat it, outside this algebra.
#pragma once

#include "compiler/kernel/index/Index.h"

#include <array>

namespace tw::gpu {

/// An item is one element in a lane's registers.
enum class Dim : uint8_t { Item, Lane, Wave, Row, Column };
inline constexpr std::array allDims{Dim::Item, Dim::Lane, Dim::Wave, Dim::Row, Dim::Column};

/// A value for each dimension, as in `{.item = 1, .lane = 5}`.
template <typename Value>
struct Coordinates {
  Value item{}, lane{}, wave{}, row{}, column{};

  Value &operator[](Dim dim) { return this->*memberOf(dim); }
  const Value &operator[](Dim dim) const { return this->*memberOf(dim); }
  friend bool operator==(const Coordinates &, const Coordinates &) = default;

private:
  static Value Coordinates::*memberOf(Dim dim) {
    constexpr std::array members{&Coordinates::item, &Coordinates::lane, &Coordinates::wave,
                                 &Coordinates::row, &Coordinates::column};
    return members[size_t(dim)];
  }
};
using Point = Coordinates<int64_t>;
/// A point that depends on a kernel's variables.
using Position = Coordinates<kernel::Index>;

class Layout {
public:
  /// The layout of a single element.
  Layout() = default;
  /// `size` values of `from` are as many neighbours along `to`.
  static Layout run(Dim from, Dim to, int64_t size);
  /// `size` values of `from` all give the same element.
  static Layout broadcast(Dim from, int64_t size);
  /// Bit i of `from` gives `images[i]`.
  static Layout ofBits(Dim from, llvm::ArrayRef<Point> images);

  /// `inner` repeated as `outer` says. In each dimension, in and out, `outer` has the higher bits.
  friend Layout operator*(const Layout &inner, const Layout &outer);
  /// The XOR of what the two give for the same input.
  friend Layout operator^(const Layout &first, const Layout &second);
  friend bool operator==(const Layout &, const Layout &) = default;

  /// Applies this layout, and `next` to the result.
  Layout then(const Layout &next) const;
  /// Whether every output comes from exactly one input.
  bool isBijective() const;
  /// Only a bijection has one.
  Layout inverse() const;
  /// What `from` alone reaches, renumbered without gaps. For Item, that is the small tile that one
  /// lane holds: 1 x 2 in the example.
  Layout only(Dim from) const;

  int64_t inputSize(Dim dim) const { return int64_t(1) << images[dim].size(); }
  int64_t outputSize(Dim dim) const { return int64_t(1) << outputBits[dim]; }
  /// How many values of `from`, counting from 0, are neighbours along `to`.
  int64_t runLength(Dim from, Dim to) const;

  Point at(const Point &input) const;
  /// The XOR of two numbers below `size`.
  using Xor =
      llvm::function_ref<kernel::Index(const kernel::Index &, const kernel::Index &, int64_t size)>;
  /// The same as `at`, in the index algebra. That has no XOR, so a swizzle is spelled bit by bit
  /// unless the caller has a cheaper way.
  Position indexAt(const Position &input, Xor cheaperXor = nullptr) const;

private:
  std::optional<Layout> tryInverse() const;

  /// For each input dimension, what each of its bits gives.
  Coordinates<std::vector<Point>> images;
  Point outputBits;
};

} // namespace tw::gpu
