// Matrices with one vector lane for each query, and the products that the kernels form of them.
#pragma once

#include "posenc/detail/arena.hpp"
#include "posenc/detail/leaves.hpp"

namespace posenc::detail {

/// Queries in a tile. Each key that is loaded serves this many.
inline constexpr Index tile_queries = 64;

/// Keys in a tile: few enough that its scores stay in the first-level cache.
inline constexpr Index tile_keys = 96;

/// Keys in a tile at the edge of a band, where lanes that see none of them are left out.
inline constexpr Index edge_keys = 16;

/// One cache line more than the lanes need, so that rows spread over all sets of the cache.
template <class S>
inline constexpr Index lane_stride = tile_queries + line_values<S>;

/// A matrix with one lane for each query.
template <class S>
Rows<S> take_lanes(Arena& arena, Index rows, Index copies = 1) {
  return {arena.take<S>({copies, padded<S>(rows), lane_stride<S>}), lane_stride<S>};
}

/// A matrix with one row for each query.
template <class S>
Rows<S> take_rows(Arena& arena, Index width, Index copies = 1) {
  return {arena.take<S>({copies, tile_queries, padded<S>(width)}), padded<S>(width)};
}

template <class S>
PairMatrix<S> grid_of(Rows<S> lanes) {
  return {lanes.data, 1, lanes.stride};
}

template <class S>
void set_zero(Rows<S> rows, Index count) {
  std::fill_n(rows.data, count * rows.stride, S{0});
}

/// Transposes rows into lanes, after clearing the padding around them, and scales them.
template <class S>
void to_lanes(Rows<S> rows, Index count, Index width, S factor, Rows<S> lanes) {
  for (Index row = 0; width < rows.stride && row < count; ++row)
    std::fill(rows[row] + width, rows[row] + rows.stride, S{0});
  set_zero(rows.from(count), padded<S>(count) - count);
  simd::transpose<S>(rows, lanes, count, width, {&factor, 0});
}

/// to[row][lane] = <rows[row], lanes[.][lane]>
template <class S>
Product<S> projection(Rows<const S> rows, Index width, Rows<const S> lanes, Rows<S> to) {
  return {.c = to,
          .a = rows.data,
          .a_row_stride = rows.stride,
          .a_step_stride = 1,
          .b = lanes,
          .steps = width};
}

/// sums[channel][lane] += the sum of weights[row][lane] * rows[row][channel]
template <class S>
Product<S> weighing(Rows<const S> rows, Index count, Rows<const S> weights, Rows<S> sums) {
  return {.c = sums,
          .a = rows.data,
          .a_row_stride = 1,
          .a_step_stride = rows.stride,
          .b = weights,
          .steps = count,
          .accumulate = true};
}

/// sums[row][channel] += the sum over lanes of weights[row][lane] * rows[lane][channel]
template <class S>
Product<S> summing_over_lanes(Rows<const S> weights, Index lanes, Rows<const S> rows,
                              Rows<S> sums) {
  return {.c = sums,
          .a = weights.data,
          .a_row_stride = weights.stride,
          .a_step_stride = 1,
          .b = rows,
          .steps = lanes,
          .accumulate = true};
}

}  // namespace posenc::detail
