// The two products of the decoding kernel for a few rows of queries. Channels lie in the lanes,
// keys and values are read in their storage type, and each one that is loaded serves several rows.
//
// These wait on memory, and a core draws most from it when it reads a few places at once, each in
// order. So every step takes one key from each quarter of the stream.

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

  /// The values of T in a cache line, in whole vectors.
  static constexpr Index line = std::max(line_values<T>, V::size);

  /// A few keys or values. The score of the k-th lies at column + k * spacing.
  struct Step {
    const T* rows[4];
    Address later[4];  // The rows to prefetch meanwhile.
    Index width;
    Index column;
    Index spacing;

    POSENC_INLINE S value(int k, Index c) const { return converted<S>(rows[k][c]); }

    /// Calls block.use(channel, the keys' values there) for all whole vectors. Returns their end.
    template <int K, class Block>
    POSENC_INLINE Index for_vectors(Block& block) const {
      Index c = 0;
      for (; c + line <= width; c += line) {
        POSENC_UNROLL
        for (int k = 0; k < K; ++k) prefetch(later[k] + c * Index{sizeof(T)});
        POSENC_UNROLL
        for (Index i = 0; i < line; i += V::size) visit<K>(c + i, block);
      }
      for (; line > V::size && c + V::size <= width; c += V::size) visit<K>(c, block);
      return c;
    }

    template <int K, class Block>
    POSENC_INLINE void visit(Index channel, Block& block) const {
      V lanes[K];
      POSENC_UNROLL
      for (int k = 0; k < K; ++k) lanes[k] = V::load(rows[k] + channel).in_register();
      block.use(channel, lanes);
    }
  };

  template <int R, int K>
  struct Scores {
    Rows<const S> queries;
    V sums[R][4];

    POSENC_INLINE void use(Index channel, const V (&keys)[K]) {
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const V query = V::load(queries[r] + channel).in_register();
        POSENC_UNROLL
        for (int k = 0; k < K; ++k) sums[r][k] = fma(query, keys[k], sums[r][k]);
      }
    }
  };

  template <int R, int K>
  struct Weights {
    Rows<S> sums;
    typename V::Factor weights[R][K];

    POSENC_INLINE void use(Index channel, const V (&values)[K]) const {
      V totals[R];
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) totals[r] = weights[r][0] * values[0];
      POSENC_UNROLL
      for (int i = R; i < R * K; ++i)
        totals[i % R] = fma(weights[i % R][i / R], values[i / R], totals[i % R]);
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) (V::load(sums[r] + channel) + totals[r]).store(sums[r] + channel);
    }
  };

  POSENC_INLINE static const T* row_of(RowList list, Index key) {
    return reinterpret_cast<const T*>(list.data()[key]);
  }

  /// A guess, from the spacing of the first 8 KiB.
  static bool in_small_pages(RowList rows, Index row_bytes) {
    const auto offset = [&](Index key) {
      return address_of(row_of(rows, key)) - address_of(rows.front());
    };
    const Index last = std::min<Index>(std::ssize(rows) - 1, 8192 / std::max<Index>(row_bytes, 1));
    return last > 1 && offset(last) / last != offset(1);
  }

  /// Calls visit<R, K>(step, row) for every block of R rows of queries and K keys.
  template <class Visit>
  POSENC_INLINE static void for_blocks(const Stream stream, Index rows, const Visit& visit) {
    const Index quarter = std::ssize(stream.rows) / 4;
    const Index next_quarter = std::ssize(stream.next) / 4;
    const bool as_read = stream.order == ScoreOrder::as_read;
    const Index bytes = stream.width * Index{sizeof(T)};
    // With little arithmetic for each byte, a shorter lead does better.
    const Index lead = (rows <= Index{sizeof(T)} ? 1024 : 2048) / std::max<Index>(bytes, 1) + 1;
    // The processor's own prefetcher cannot follow small pages. An early touch starts it on each.
    const Index touch_lead = 3072 / std::max<Index>(bytes, 1) + 1;
    const Index touch_end = in_small_pages(stream.rows, bytes) ? quarter - touch_lead : 0;
    for (Index key = 0; key < quarter; ++key) {
      if (key < touch_end && key % 2 == 0) {
        POSENC_UNROLL
        for (int k = 0; k < 4; ++k)
          prefetch(address_of(row_of(stream.rows, key + touch_lead + k * quarter)));
      }
      const bool passes_end = key + lead >= quarter && key + lead - quarter < next_quarter;
      const RowList later = passes_end ? stream.next : stream.rows;
      const Index later_key = passes_end ? key + lead - quarter : std::min(key + lead, quarter - 1);
      Step step{{}, {}, stream.width, as_read ? 4 * key : key, as_read ? 1 : quarter};
      POSENC_UNROLL
      for (int k = 0; k < 4; ++k) {
        step.rows[k] = row_of(stream.rows, key + k * quarter);
        step.later[k] =
            address_of(row_of(later, later_key + k * (passes_end ? next_quarter : quarter)));
      }
      for_rows<most_rows, 4>(step, 0, rows, visit);
    }
    for (Index key = 4 * quarter; key < std::ssize(stream.rows); ++key) {
      const T* row = row_of(stream.rows, key);
      for_rows<1, 1>({{row}, {address_of(row)}, stream.width, key, 1}, 0, rows, visit);
    }
  }

  template <int R, int K, class Visit>
  POSENC_INLINE static void for_rows(const Step& step, Index row, Index rows, const Visit& visit) {
    for (; row + R <= rows; row += R) visit.template operator()<R, K>(step, row);
    if constexpr (R > 1) for_rows<R - 1, K>(step, row, rows, visit);
  }

  template <int R, int K>
  POSENC_INLINE static void score_block(Step keys, Rows<const S> queries, Rows<S> scores) {
    Scores<R, K> block;
    block.queries = queries;
    V(&sums)[R][4] = block.sums;
    POSENC_UNROLL
    for (int i = 0; i < R * 4; ++i) sums[i / 4][i % 4] = V::all(0);
    Index c = keys.template for_vectors<K>(block);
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
          scores[r][k * keys.spacing] += queries[r][c] * keys.value(k, c);
        }
      }
    }
  }

  template <int R, int K>
  POSENC_INLINE static void weigh_block(Step values, Rows<const S> weights, Rows<S> sums) {
    Weights<R, K> block;
    block.sums = sums;
    POSENC_UNROLL
    for (int i = 0; i < R * K; ++i)
      block.weights[i / K][i % K] = V::factor(weights[i / K][i % K * values.spacing]);
    Index c = values.template for_vectors<K>(block);
    for (; c < values.width; ++c) {
      for (int r = 0; r < R; ++r) {
        S total = 0;
        for (int k = 0; k < K; ++k) {
          total += weights[r][k * values.spacing] * values.value(k, c);
        }
        sums[r][c] += total;
      }
    }
  }
};
