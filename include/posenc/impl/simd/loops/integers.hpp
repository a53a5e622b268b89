// The two products of the decoding kernel on Int8 keys and values.
// Converting the bytes to floats would cost as much as multiplying them. So queries and weights are
// rounded to 16 bits, 256 times finer than the bytes, and each lane sums two whole products at
// once.

/// `P` has the instructions, where the tier has them: see vec/x86.hpp.
template <class P>
class IntegerProducts {
 public:
  /// With 512 bits, Intel's processors add integers only on the ports that multiply them, so many
  /// rows gain nothing over floats.
  static constexpr Index most_rows = sizeof(P) == 64 ? 16 : 128;

  static bool suit(Index rows, Index width) {
    return rows <= most_rows && width >= span && width <= most_width;
  }

  IntegerProducts(const Stream& stream, Index rows)
      : stream_(stream), rows_(rows), count_(std::ssize(stream.rows)), width_(stream.width) {}

  POSENC_FLATTEN void score(Rows<const float> queries, Rows<float> scores, float* scratch) const {
    const Index whole = width_ / span * span, end = round_up(width_, span);
    const Rows<std::int16_t> rounded{reinterpret_cast<std::int16_t*>(scratch), end};
    float units[most_rows];
    for (Index row = 0; row < rows_; ++row) {
      alignas(cache_line) float spans[most_width];
      std::copy_n(queries[row], whole, spans);
      std::fill(spans + whole, spans + end, 0.0F);
      std::copy(queries[row] + whole, queries[row] + width_, spans + whole + end - width_);
      units[row] = round_to_shorts(spans, end, rounded[row]);
    }
    for (Index key = 0; key < count_; key += 4) {
      const Four keys = four_from(key);
      for_rows<4>(0, [&]<int R>(Index row) {
        score_block<R>(keys, rounded.from(row), units + row, scores.from(row, key));
      });
    }
  }

  POSENC_FLATTEN void weigh(Rows<const float> weights, Rows<float> sums) const {
    float heavy[most_rows];
    for (Index row = 0; row < rows_; ++row) heavy[row] = total_of(weights[row]) * heavy_share;
    for (Index first = 0; first < count_; first += block) {
      const Range keys{first, std::min(first + block, count_)};
      alignas(cache_line) float scales[block];
      for (Index i = 0; i < keys.size(); ++i)
        scales[i] = scale_of<float>(row_at(first + i), width_);
      for_rows<4>(0, [&]<int R>(Index row) {
        alignas(cache_line) float left[R][block];
        int passes = 1;
        for (int r = 0; r < R; ++r) {
          const float* from = weights[row + r] + first;
          if (largest_of(from, keys.size(), 0.0F) > heavy[row + r]) passes = 2;
          multiply_each(from, scales, keys.size(), left[r]);
        }
        for (; passes > 0; --passes) weigh_block<R>(keys, left, sums.from(row));
      });
    }
  }

 private:
  using V = typename P::Floats;

  /// The channels in a vector. A row's last span ends with the row, and may overlap the one before.
  static constexpr Index span = 2 * V::size;
  static constexpr Index most_width = 1024;

  /// These many weights share a scale. Their sums stay far below 2^31.
  static constexpr Index block = 128;

  /// A weight above this share of the stream's, such as an attention sink's, leaves few bits for
  /// the rest of its block. That block takes a second pass, over what the rounding left.
  static constexpr float heavy_share = 1.0F / 32;

  /// Prefetching goes through a window of rows in four places at once, as memory streams best.
  /// It is a whole block ahead, since a block's scales are read before its bytes.
  static constexpr Index window = 64;
  static constexpr Index lead = block + window;

  struct Four {
    const Int8* rows[4];
  };

  POSENC_INLINE static Index span_at(Index channel, Index width) {
    return channel < width - span ? channel : width - span;
  }

  POSENC_INLINE const Int8* row_at(Index key) const {
    return reinterpret_cast<const Int8*>(stream_.rows.data()[key]);
  }

  /// Past the end the last row stands in, with a spare score or no weight. Also prefetches four
  /// later ones.
  POSENC_INLINE Four four_from(Index key) const {
    Four four;
    POSENC_UNROLL
    for (int k = 0; k < 4; ++k) four.rows[k] = row_at(std::min(key + k, count_ - 1));
    const bool passes_end = key + lead >= count_;
    const RowList later = passes_end ? stream_.next : stream_.rows;
    const Index ahead = passes_end ? key + lead - count_ : key + lead;
    const Index first = (ahead & -window) + (ahead & (window - 1)) / 4;
    if (first + 3 * window / 4 >= std::ssize(later)) return four;
    for (Index byte = 0; byte < width_ + int8_scale_bytes; byte += cache_line) {
      POSENC_UNROLL
      for (int k = 0; k < 4; ++k) prefetch(address_of(later.data()[first + k * window / 4]) + byte);
    }
    return four;
  }

  template <int R, class Visit>
  POSENC_INLINE void for_rows(Index row, const Visit& visit) const {
    for (; row + R <= rows_; row += R) visit.template operator()<R>(row);
    if constexpr (R > 1) for_rows<R - 1>(row, visit);
  }

  float total_of(const float* weights) const {
    V totals = V::all(0);
    Index i = 0;
    for (; i + V::size <= count_; i += V::size) totals = totals + V::load(weights + i);
    float total = sum(totals);
    for (; i < count_; ++i) total += weights[i];
    return total;
  }

  /// Pads the products with zeros to whole vectors.
  static void multiply_each(const float* a, const float* b, Index count, float* to) {
    Index i = 0;
    for (; i + V::size <= count; i += V::size) (V::load(a + i) * V::load(b + i)).store(to + i);
    for (; i < round_up(count, V::size); ++i) to[i] = i < count ? a[i] * b[i] : 0;
  }

  /// Takes whole vectors, and leaves in them what the rounding lost. Returns what 1 stands for,
  /// which is NaN if a value is not finite.
  static float round_to_shorts(float* values, Index count, std::int16_t* to) {
    V tops = V::all(0), zeros = V::all(0);
    for (Index i = 0; i < count; i += V::size) {
      tops = max(tops, abs(V::load(values + i)));
      zeros = fma(V::load(values + i), V::all(0), zeros);
    }
    const float unit = std::max(largest(tops) / 32767, std::numeric_limits<float>::min());
    const V inverse = V::all(1 / unit);
    for (Index i = 0; i < count; i += V::size) {
      const P whole = P::nearest(V::load(values + i) * inverse);
      whole.store_as_shorts(to + i);
      fma(whole.floats(), V::all(-unit), V::load(values + i)).store(values + i);
    }
    return unit + sum(zeros);
  }

  template <int R>
  POSENC_INLINE void score_block(const Four& keys, Rows<const std::int16_t> queries,
                                 const float* units, Rows<float> scores) const {
    constexpr int K = R * 4 > vector_registers / 2 ? 2 : 4;
    const Index width = width_;
    V totals[R][4];
    POSENC_UNROLL
    for (int first = 0; first < 4; first += K) {
      P sums[R][K] = {};
      for (Index c = 0; c < width; c += span) {
        P bytes[K];
        POSENC_UNROLL
        for (int k = 0; k < K; ++k) bytes[k] = P::widen(keys.rows[first + k] + span_at(c, width));
        POSENC_UNROLL
        for (int r = 0; r < R; ++r) {
          const P query = P::load(queries[r] + c).in_register();
          POSENC_UNROLL
          for (int k = 0; k < K; ++k) sums[r][k] = add_products(query, bytes[k], sums[r][k]);
        }
      }
      POSENC_UNROLL
      for (int i = 0; i < R * K; ++i) totals[i / K][first + i % K] = sums[i / K][i % K].floats();
    }
    float scales[4];
    POSENC_UNROLL
    for (int k = 0; k < 4; ++k) scales[k] = scale_of<float>(keys.rows[k], width_);
    POSENC_UNROLL
    for (int r = 0; r < R; ++r) {
      float four[4];
      V::store_sums(totals[r], four);
      POSENC_UNROLL
      for (int k = 0; k < 4; ++k) four[k] = four[k] * units[r] * scales[k];
      std::memcpy(scores[r], four, sizeof four);
    }
  }

  template <int R>
  POSENC_INLINE void weigh_block(Range keys, float (&left)[R][block], Rows<float> sums) const {
    alignas(cache_line) std::int16_t weights[R][block];
    float units[R];
    for (int r = 0; r < R; ++r)
      units[r] = round_to_shorts(left[r], round_up(keys.size(), V::size), weights[r]);
    const Index width = width_;                               // The stores might alias a member.
    alignas(cache_line) std::int32_t totals[most_width * R];  // [span][row][channel]
    std::fill_n(totals, round_up(width_, span) * R, 0);
    for (Index key = 0; key < keys.size(); key += 4) {
      const Four values = four_from(keys.begin + key);
      P pairs[R][2];
      POSENC_UNROLL
      for (int i = 0; i < R * 2; ++i)
        pairs[i / 2][i % 2] = P::every_pair(weights[i / 2] + key + i % 2 * 2);
      std::int32_t* total = totals;
      for (Index c = 0; c < width; c += span) {
        P bytes[4];
        POSENC_UNROLL
        for (int k = 0; k < 4; ++k) bytes[k] = P::widen(values.rows[k] + span_at(c, width));
        P::zip(bytes[0], bytes[1]);
        P::zip(bytes[2], bytes[3]);
        POSENC_UNROLL
        for (int i = 0; i < R * 2; ++i, total += V::size) {
          const P first = add_products(pairs[i / 2][0], bytes[i % 2], P::load(total));
          add_products(pairs[i / 2][1], bytes[2 + i % 2], first).store(total);
        }
      }
    }
    for (int r = 0; r < R; ++r) {
      alignas(cache_line) float row[most_width];
      const V unit = V::all(units[r]);
      for (Index c = 0; c < width_; c += span) {
        const std::int32_t* total = totals + c * R + r * span;
        P::store_unzipped(P::load(total).floats() * unit, P::load(total + V::size).floats() * unit,
                          row + span_at(c, width));
      }
      add_rows<float>(sums.from(r), {row}, 1, width_);
    }
  }

  Stream stream_;
  Index rows_;
  Index count_;
  Index width_;
};
