// What the larger leaf loops are given: pointers, strides and counts, but never a vector.
#pragma once

#include <span>

#include "posenc/detail/base/lookahead.hpp"
#include "posenc/detail/base/rows.hpp"

namespace posenc::detail {

/// C[row][lane] = sum over steps of A[row][step] * B[step][lane], plus what `keep` says of old C.
template <class S>
struct Product {
  Rows<S> c;
  const S* a = nullptr;
  Index a_row_stride = 0;
  Index a_step_stride = 0;
  Rows<const S> b;
  Index steps = 0;
  bool accumulate = false;
  const S* keep = nullptr;     // If set, a factor for each lane of the old C.
  Lookahead* ahead = nullptr;  // If set, what to prefetch meanwhile.
};

/// Like `multiply`, with operands rounded to bfloat16. B carries the factor `scale`, which is kept
/// out of its rounding.
template <class S>
using Bfloat16Product = void (*)(const Product<S>&, Index rows, Index lanes, S scale, S* scratch);

/// The scratch that a Bfloat16Product needs for a tile, in floats.
constexpr Index bfloat16_scratch(Index width, Index keys, Index queries) {
  constexpr Index step = 2 * line_values<float>;
  return (round_up(width, step) + queries) * (round_up(keys, step) + queries) / 2;
}

/// The online softmax of some queries, with one lane for each.
template <class S>
struct SoftmaxLanes {
  S* maxima = nullptr;
  S* sums = nullptr;  // Of e^(score - maximum).
  S* keep = nullptr;  // The factor by which the latest maximum shrank all that came before.

  SoftmaxLanes from(Index lane) const { return {maxima + lane, sums + lane, keep + lane}; }
};

/// Where a key's score or weight lies in its row. In the order of the keys, each step touches four
/// places in every row, which is more than the processor's prefetcher can tell from the stream.
enum class ScoreOrder { as_keys, as_read };

/// Where some keys or values lie. A list serves plain tensors, pages and rings alike.
using RowList = std::span<const std::byte* const>;

/// Keys or values in any storage type.
struct Stream {
  RowList rows;
  Index width = 0;
  RowList next = {};  // Those that will be read after them.
  ScoreOrder order = ScoreOrder::as_keys;
};

/// An Int8 row is rotated in blocks of this size, and what is left in ever smaller powers of two.
inline constexpr Index hadamard_size = 128;
inline constexpr Index int8_scale_bytes = 2;

/// The entries of a matrix whose column, less their row, is among some offsets.
struct Band {
  Index rows = 0;
  Index columns = 0;
  Range offsets;

  /// The pairs of a grid whose key's number, less their query's, is among the offsets.
  template <class S>
  static Band of(Grid<S> grid, Index queries, Index keys, Range offsets) {
    if (grid.key_stride == 1) return {queries, keys, offsets};
    return {keys, queries, {1 - offsets.end, 1 - offsets.begin}};
  }
};

/// A tile in which the pair (key, lane) selects row first_row + key - lane of a table, clipped.
struct Diagonals {
  Index keys = 0;
  Index lanes = 0;
  Index first_row = 0;
  Index rows = 0;
};

inline constexpr Index max_wave_axes = 8;
inline constexpr Index waves_per_block = 64;

/// A position is split into a multiple of this and a remainder, whose waves come from a table.
inline constexpr Index wave_steps = 32;

template <class S>
struct alignas(cache_line) WaveBlock {
  S sine[waves_per_block];
  S cosine[waves_per_block];
};

/// Frequencies in turns per position, each the sum of a coarse part and the rest.
template <class S>
struct WaveTable {
  // [axis][wave], padded to whole blocks; zero where a wave reads another axis.
  Rows<const double> coarse;
  Rows<const double> rest;
  const WaveBlock<S>* steps = nullptr;  // [block][axis][remainder]
  Index axes = 1;
  Index waves = 0;
};

/// A few tokens to rotate in place, in all their heads.
template <class S>
struct Rotation {
  static constexpr Index max_tokens = wave_steps;

  Rows<S> rows;  // Head 0's tokens, from the first channel that rotates.
  Index heads = 1;
  Index head_stride = 0;
  Index tokens = 0;
  const double* positions = nullptr;  // [token][axis]
  double amplitude = 1;
  bool adjacent = false;  // Channel 2m turns with 2m + 1, and else m with m + waves.
};

}  // namespace posenc::detail
