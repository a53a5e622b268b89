// The two products of the decoding kernel. Channels lie in the lanes, keys and values are read in
// their storage type, and each one that is loaded serves several queries.
//
// Decoding waits on memory. The processor's own prefetcher does not follow loads that hop between
// rows, so the products read one row after another, and also prefetch the coming rows themselves.
#pragma once

#include "posenc/detail/tensor.hpp"

namespace posenc::detail {

/// Consecutive keys or values, in any storage type.
struct Stream {
  const void* data = nullptr;
  Index stride = 0;
  Index count = 0;
  Index width = 0;
  Address next = address_of(data);  // The rows that will be read next.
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

  static constexpr Index vector_bytes = V::size * sizeof(T);

  template <int vectors>
  POSENC_INLINE static void prefetch_on(Address& ahead) {
    POSENC_UNROLL
    for (Index byte = 0; byte < vectors * vector_bytes; byte += cache_line) prefetch(ahead + byte);
    ahead += vectors * vector_bytes;
  }

  /// Rows are prefetched this far ahead, which is 8 KB at a width of 128.
  static constexpr Index lead = 64 / Index{sizeof(T)};

  static Address ahead_of(const Stream& stream, Index row) {
    const Index row_bytes = stream.stride * Index{sizeof(T)};
    const Index beyond = row + lead - stream.count;
    return beyond < 0 ? address_of(stream.data) + (row + lead) * row_bytes
                      : stream.next + beyond * row_bytes;
  }

  static Rows<const T> rows_of(const Stream& stream) {
    return {static_cast<const T*>(stream.data), stream.stride};
  }

  template <int R>
  POSENC_INLINE static void add_products(const T* key, Rows<const S> queries, Index channel,
                                         V (&sums)[R][4], int k) {
    const V lanes = V::load(key + channel).in_register();
    POSENC_UNROLL
    for (int r = 0; r < R; ++r) sums[r][k] = fma(V::load(queries[r] + channel), lanes, sums[r][k]);
  }

  template <int R>
  EIGEN_DONT_INLINE static void score_rows(Stream stream, Rows<const S> queries, Rows<S> scores) {
    const Rows<const T> keys = rows_of(stream);
    const Index whole = stream.width / V::size * V::size;
    for (Index key = 0; key < stream.count; key += 4) {
      V sums[R][4];
      Address ahead = ahead_of(stream, key);
      POSENC_UNROLL
      for (int k = 0; k < 4; ++k) {
        const T* row = keys[std::min(key + k, stream.count - 1)];
        POSENC_UNROLL
        for (int r = 0; r < R; ++r) sums[r][k] = V::all(0);
        Index c = 0;
        for (; c + V::size < whole; c += 2 * V::size) {
          prefetch_on<2>(ahead);
          add_products(row, queries, c, sums, k);
          add_products(row, queries, c + V::size, sums, k);
        }
        if (c < whole) {
          prefetch_on<1>(ahead);
          add_products(row, queries, c, sums, k);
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
  EIGEN_DONT_INLINE static void weigh_rows(Stream stream, Rows<const S> weights, Rows<S> sums) {
    const Rows<const T> values = rows_of(stream);
    const Index whole = stream.width / V::size * V::size;
    // A few keys at a time and many channels, so that memory is read nearly in order.
    for (Index key = 0; key < stream.count; key += lead) {
      const Index count = std::min(lead, stream.count - key);
      Address ahead = ahead_of(stream, key);
      Index c = 0;
      const auto blocks = [&]<int N>() {
        for (; c + N * V::size <= whole; c += N * V::size) {
          weigh_block<R, N>(values.from(key, c), count, weights.from(0, key), sums.from(0, c),
                            ahead);
        }
      };
      // Spilling a few sums costs less than a second pass over each row.
      if constexpr (vector_registers == 32) blocks.template operator()<8>();
      blocks.template operator()<4>();
      blocks.template operator()<1>();
    }
    for (Index c = whole; c < stream.width; ++c) {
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
  POSENC_INLINE static void weigh_block(Rows<const T> values, Index count, Rows<const S> weights,
                                        Rows<S> sums, Address& ahead) {
    V totals[R][N];
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) totals[i / N][i % N] = V::all(0);
    for (Index key = 0; key < count; ++key) {
      V weight[R];
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) weight[r] = V::all(weights[r][key]);
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) {
        if (n % 2 == 0) prefetch_on<std::min(N, 2)>(ahead);
        const V lanes = V::load(values[key] + n * V::size).in_register();
        POSENC_UNROLL
        for (int r = 0; r < R; ++r) totals[r][n] = fma(weight[r], lanes, totals[r][n]);
      }
    }
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) {
      S* to = sums[i / N] + i % N * V::size;
      (V::load(to) + totals[i / N][i % N]).store(to);
    }
  }
};

/// StreamProducts for some storage type. `score` writes up to 3 values past the last key.
template <class S>
struct DecodeProducts {
  using Function = void (*)(const Stream&, Rows<const S>, Index, Rows<S>);

  Function score = nullptr;
  Function weigh = nullptr;
};

}  // namespace posenc::detail
