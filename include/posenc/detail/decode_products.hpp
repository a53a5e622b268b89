// The two products of the decoding kernel. Channels lie in the lanes, keys and values are read in
// their storage type, and each one that is loaded serves several queries.
//
// Decoding waits on memory, so every load also asks for the same bytes of the tile after this one.
#pragma once

#include <cstdint>

#include "posenc/detail/tensor.hpp"

namespace posenc::detail {

/// Consecutive keys or values, in any storage type.
struct Stream {
  const void* data = nullptr;
  Index stride = 0;
  Index count = 0;
  Index width = 0;
  Index bytes_ahead = 0;  // From here to the rows that will be read next.
};

template <class S, class T>
class StreamProducts {
 public:
  /// scores[row][key] = <queries[row], key>
  static void score(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores) {
    for_row_blocks(
        rows, [&]<int R>(Index row) { score_rows<R>(keys, queries.from(row), scores.from(row)); });
  }

  /// sums[row] += the sum of weights[row][key] * value
  static void weigh(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
    for_row_blocks(
        rows, [&]<int R>(Index row) { weigh_rows<R>(values, weights.from(row), sums.from(row)); });
  }

 private:
  using V = Vec<S>;

  static constexpr int most_rows = vector_registers / 8;

  template <int R = most_rows, class Visit>
  static void for_row_blocks(Index rows, const Visit& visit, Index row = 0) {
    for (; row + R <= rows; row += R) visit.template operator()<R>(row);
    if constexpr (R > 1) for_row_blocks<R / 2>(rows, visit, row);
  }

  POSENC_INLINE static V load(const T* from, Index bytes_ahead) {
    // In integers, as the address may lie outside the tensor.
    const auto ahead = reinterpret_cast<std::intptr_t>(from) + bytes_ahead;
    prefetch(reinterpret_cast<const void*>(ahead));  // NOLINT(performance-no-int-to-ptr)
    return V::load(from);
  }

  static Rows<const T> rows_of(const Stream& stream) {
    return {static_cast<const T*>(stream.data), stream.stride};
  }

  template <int R>
  EIGEN_DONT_INLINE static void score_rows(Stream stream, Rows<const S> queries, Rows<S> scores) {
    const Rows<const T> keys = rows_of(stream);
    const Index whole = stream.width / V::size * V::size;
    for (Index key = 0; key < stream.count; key += 4) {
      const T* four[4];
      POSENC_UNROLL
      for (int k = 0; k < 4; ++k) four[k] = keys[std::min(key + k, stream.count - 1)];
      V sums[R][4];
      POSENC_UNROLL
      for (int i = 0; i < R * 4; ++i) sums[i / 4][i % 4] = V::all(0);
      for (Index c = 0; c < whole; c += V::size) {
        V query[R];
        POSENC_UNROLL
        for (int r = 0; r < R; ++r) query[r] = V::load(queries[r] + c);
        POSENC_UNROLL
        for (int k = 0; k < 4; ++k) {
          const V lanes = load(four[k] + c, stream.bytes_ahead);
          POSENC_UNROLL
          for (int r = 0; r < R; ++r) sums[r][k] = fma(query[r], lanes, sums[r][k]);
        }
      }
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) V::store_sums(sums[r], scores[r] + key);
    }
    for (Index c = whole; c < stream.width; ++c) {
      for (Index key = 0; key < stream.count; ++key) {
        for (int r = 0; r < R; ++r) scores[r][key] += queries[r][c] * static_cast<S>(keys[key][c]);
      }
    }
  }

  template <int R>
  static void weigh_rows(const Stream& stream, Rows<const S> weights, Rows<S> sums) {
    Index c = 0;
    for (; c + 4 * V::size <= stream.width; c += 4 * V::size) {
      weigh_block<R, 4>(stream, c, weights, sums);
    }
    for (; c + V::size <= stream.width; c += V::size) weigh_block<R, 1>(stream, c, weights, sums);
    for (const Rows<const T> values = rows_of(stream); c < stream.width; ++c) {
      for (int r = 0; r < R; ++r) {
        S total = 0;
        for (Index key = 0; key < stream.count; ++key) {
          total += weights[r][key] * static_cast<S>(values[key][c]);
        }
        sums[r][c] += total;
      }
    }
  }

  template <int R, int N>
  EIGEN_DONT_INLINE static void weigh_block(Stream stream, Index channel, Rows<const S> weights,
                                            Rows<S> sums) {
    const Rows<const T> values = rows_of(stream).from(0, channel);
    V totals[R][N];
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) totals[i / N][i % N] = V::all(0);
    for (Index key = 0; key < stream.count; ++key) {
      V weight[R];
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) weight[r] = V::all(weights[r][key]);
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) {
        const V lanes = load(values[key] + n * V::size, stream.bytes_ahead);
        POSENC_UNROLL
        for (int r = 0; r < R; ++r) totals[r][n] = fma(weight[r], lanes, totals[r][n]);
      }
    }
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) {
      S* to = sums[i / N] + channel + i % N * V::size;
      (V::load(to) + totals[i / N][i % N]).store(to);
    }
  }
};

/// The products for a call's storage type. Chosen where that type is known, so that a program
/// compiles only those it uses. `score` writes up to 3 values past the last key.
template <class S>
struct DecodeProducts {
  using Function = void (*)(const Stream&, Rows<const S>, Index, Rows<S>);

  template <class T>
  static DecodeProducts for_storage() {
    using Products = StreamProducts<S, std::remove_const_t<T>>;
    return {&Products::score, &Products::weigh};
  }

  Function score = nullptr;
  Function weigh = nullptr;
};

}  // namespace posenc::detail
