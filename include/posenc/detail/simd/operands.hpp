// What the larger leaf loops are given: pointers, strides and counts, but never a vector.
#pragma once

#include "posenc/detail/base/memory.hpp"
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
  const S* keep = nullptr;        // If set, a factor for each lane of the old C.
  Address ahead = address_of(a);  // As many bytes as A has are prefetched from here meanwhile.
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

/// Consecutive keys or values, in any storage type.
struct Stream {
  const void* data = nullptr;
  Index stride = 0;
  Index count = 0;
  Index width = 0;
  Address lead = 0;  // How many bytes past each load to prefetch.
  ScoreOrder order = ScoreOrder::as_keys;
};

/// Frequencies in turns per position, each the sum of a coarse part and the rest.
struct WaveTable {
  static constexpr Index max_axes = 8;
  static constexpr Index waves_per_block = 64;  // Evaluated at once, on the stack.

  Rows<const double>
      coarse;  // [axis][wave], padded to whole blocks; zero where a wave reads another axis.
  Rows<const double> rest;
  Index axes = 1;
  Index waves = 0;
};

template <class S>
struct alignas(cache_line) WaveBlock {
  S sine[WaveTable::waves_per_block];
  S cosine[WaveTable::waves_per_block];
};

/// A few tokens to rotate in place, in all their heads.
template <class S>
struct Rotation {
  static constexpr Index max_tokens = 16;

  Rows<S> rows;  // Head 0's tokens, from the first channel that rotates.
  Index heads = 1;
  Index head_stride = 0;
  Index tokens = 0;
  const double* positions = nullptr;  // [token][axis]
  S amplitude = 1;
  bool adjacent = false;  // Channel 2m turns with 2m + 1, and else m with m + waves.
};

}  // namespace posenc::detail
