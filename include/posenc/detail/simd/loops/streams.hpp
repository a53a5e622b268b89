// The two products of the decoding kernel. Channels lie in the lanes, keys and values are read in
// their storage type, and each one that is loaded serves several queries.
//
// Decoding waits on memory, and a core draws most from it when it reads a few places at once, each
// in order. So every step takes one key from each quarter of the stream.

template <class S, class T>
class StreamProducts {
 public:
  POSENC_FLATTEN static void score(const Stream& keys, Rows<const S> queries, Index rows,
                                   Rows<S> scores) {
    for_blocks(keys, rows, [&]<int R, int K>(const Step& step, Index row) {
      score_block<R, K>(step, queries.from(row), scores.from(row, step.column));
    });
  }

  POSENC_FLATTEN static void weigh(const Stream& values, Rows<const S> weights, Index rows,
                                   Rows<S> sums) {
    for_blocks(values, rows, [&]<int R, int K>(const Step& step, Index row) {
      weigh_block<R, K>(step, weights.from(row, step.column), sums.from(row));
    });
  }

 private:
  using V = Vec<S>;

  static constexpr int most_rows = vector_registers / 8;

  /// A few keys or values. The score of the k-th lies at column + k * spacing.
  struct Step {
    Rows<const T> rows;
    Index width;
    Address lead;
    Index column;
    Index spacing;

    template <int K>
    POSENC_INLINE void load(Index channel, V (&lanes)[K]) const {
      // Where a cache line holds several vectors, the rows take turns to prefetch.
      constexpr Index lines = std::clamp<Index>(K * V::size * Index{sizeof(T)} / cache_line, 1, K);
      const Index first = (channel / V::size * lines) & (K - 1);
      POSENC_UNROLL
      for (Index k = 0; k < lines; ++k) prefetch(address_of(rows[first + k] + channel) + lead);
      POSENC_UNROLL
      for (int k = 0; k < K; ++k) lanes[k] = V::load(rows[k] + channel).in_register();
    }
  };

  /// Calls visit<R, K>(step, row) for every block of R rows of queries and K keys.
  template <class Visit>
  POSENC_INLINE static void for_blocks(Stream stream, Index rows, const Visit& visit) {
    const Rows<const T> keys{static_cast<const T*>(stream.data), stream.stride};
    const Index quarter = stream.count / 4;
    const bool as_read = stream.order == ScoreOrder::as_read;
    for (Index key = 0; key < quarter; ++key) {
      const Step step{{keys[key], quarter * keys.stride},
                      stream.width,
                      stream.lead,
                      as_read ? 4 * key : key,
                      as_read ? 1 : quarter};
      for_rows<most_rows, 4>(step, 0, rows, visit);
    }
    for (Index key = 4 * quarter; key < stream.count; ++key) {
      for_rows<1, 1>({keys.from(key), stream.width, stream.lead, key, 1}, 0, rows, visit);
    }
  }

  template <int R, int K, class Visit>
  POSENC_INLINE static void for_rows(const Step& step, Index row, Index rows, const Visit& visit) {
    for (; row + R <= rows; row += R) visit.template operator()<R, K>(step, row);
    if constexpr (R > 1) for_rows<R / 2, K>(step, row, rows, visit);
  }

  template <int R, int K>
  POSENC_INLINE static void score_block(Step keys, Rows<const S> queries, Rows<S> scores) {
    V sums[R][4];
    POSENC_UNROLL
    for (int i = 0; i < R * 4; ++i) sums[i / 4][i % 4] = V::all(0);
    Index c = 0;
    for (; c + V::size <= keys.width; c += V::size) {
      V key[K];
      keys.load(c, key);
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const V query = V::load(queries[r] + c).in_register();
        POSENC_UNROLL
        for (int k = 0; k < K; ++k) sums[r][k] = fma(query, key[k], sums[r][k]);
      }
    }
    POSENC_UNROLL
    for (int r = 0; r < R; ++r) {
      if (K == 4 && keys.spacing == 1) {
        V::store_sums(sums[r], scores[r]);
        continue;
      }
      S totals[4];
      V::store_sums(sums[r], totals);
      POSENC_UNROLL
      for (int k = 0; k < K; ++k) scores[r][k * keys.spacing] = totals[k];
    }
    for (; c < keys.width; ++c) {
      for (int r = 0; r < R; ++r) {
        for (int k = 0; k < K; ++k) {
          scores[r][k * keys.spacing] += queries[r][c] * converted<S>(keys.rows[k][c]);
        }
      }
    }
  }

  template <int R, int K>
  POSENC_INLINE static void weigh_block(Step values, Rows<const S> weights, Rows<S> sums) {
    V weight[R][K];
    POSENC_UNROLL
    for (int i = 0; i < R * K; ++i)
      weight[i / K][i % K] = V::all(weights[i / K][i % K * values.spacing]);
    Index c = 0;
    for (; c + V::size <= values.width; c += V::size) {
      V value[K];
      values.load(c, value);
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        V total = weight[r][0] * value[0];
        POSENC_UNROLL
        for (int k = 1; k < K; ++k) total = fma(weight[r][k], value[k], total);
        (V::load(sums[r] + c) + total).store(sums[r] + c);
      }
    }
    for (; c < values.width; ++c) {
      for (int r = 0; r < R; ++r) {
        S total = 0;
        for (int k = 0; k < K; ++k) {
          total += weights[r][k * values.spacing] * converted<S>(values.rows[k][c]);
        }
        sums[r][c] += total;
      }
    }
  }
};
