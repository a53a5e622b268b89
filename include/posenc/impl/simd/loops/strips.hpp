// The two products of the decoding kernel for many rows of queries. A strip of keys or values is
// converted once into the first-level cache, and meets every row there while later strips are
// prefetched. Their cost grows smoothly with the rows, as no vector is padded with absent ones.
//
// For the scores, a vector holds a few channels of each of a few rows, in one piece each. A key's
// channels are broadcast to every piece straight from memory, so keys need no transposing, and the
// sums across lanes stay within the pieces.

/// Converts some channels of the listed rows, and pads each row with zeros to whole vectors.
template <class S, class T, Index stride>
void convert_strip(RowList rows, Range channels, S* to) {
  using V = Vec<S>;
  const Index width = channels.size();
  for (const std::byte* row : rows) {
    const T* from = reinterpret_cast<const T*>(row) + channels.begin;
    Index c = 0;
    if constexpr (!is_fallback && std::same_as<S, float> && sizeof(T) <= 4) {
      constexpr Index run = 64;
      c = width / run * run;
      POSENC_UNROLL
      for (Index first = 0; first < stride; first += run) {
        if (first + run > width) continue;
        POSENC_UNROLL
        for (Index i = first; i < first + run; i += V::size) V::load(from + i).store(to + i);
      }
    }
    if constexpr (V::template loads_in_twos<T>) c = convert_in_twos(from, to, width);
    if (c < width) {
      for (; c + V::size <= width; c += V::size) V::load(from + c).store(to + c);
      if (c < width) V::all(0).store(to + c);
      for (; c < width; ++c) to[c] = converted<S>(from[c]);
    }
    to += stride;
  }
}

inline constexpr Index key_channels = 128;
inline constexpr Index value_channels = 64;

template <class S>
class StripProducts {
 public:
  using Convert = void (*)(RowList, Range, S*);

  StripProducts(const Stream& stream, Index rows, Index element_size, Convert convert)
      : stream_(stream),
        rows_(rows),
        element_size_(element_size),
        row_bytes_(stream.width * element_size),
        convert_(convert) {
    // Each byte serves rows / element_size multiply-adds.
    while ((rows << ahead_.haste) < Lookahead::usual_pace * element_size) ++ahead_.haste;
  }

  void score(Rows<const S> queries, Rows<S> scores, S* packed) {
    pack(queries, packed);
    for_each_strip(key_channels, [&](Range keys, Range channels, Rows<const S> strip) {
      std::fill(strip_ + keys.size() * key_channels,
                strip_ + round_up(keys.size(), 4) * key_channels, S{0});
      for_each_block([&](Index row, Index vectors) {
        const S* first =
            packed + row * padded<S>(stream_.width) + channels.begin * vectors * V::pieces;
        score_blocks<most_vectors>(vectors, strip, keys.size(), channels, first,
                                   scores.from(row, keys.begin));
      });
    });
  }

  void weigh(Rows<const S> weights, Rows<S> sums) {
    for_each_strip(value_channels, [&](Range keys, Range channels, Rows<const S> strip) {
      simd::multiply<S>({.c = sums.from(0, channels.begin),
                         .a = weights.data + keys.begin,
                         .a_row_stride = weights.stride,
                         .a_step_stride = 1,
                         .b = strip,
                         .steps = keys.size(),
                         .accumulate = true,
                         .ahead = &ahead_},
                        rows_, channels.size());
    });
  }

 private:
  using V = Vec<S>;

  static constexpr Index piece = V::size / V::pieces;
  static constexpr Index strip_values = 16384 / sizeof(S);
  static constexpr Index lead = 64;  // How many keys ahead the prefetching is.
  static constexpr int most_vectors = vector_registers == 32 ? 6 : 3;

  struct PieceStep : MultiplyAdd<S> {
    static constexpr int repeats = V::pieces;

    POSENC_INLINE static V factor(const S* a, Index) { return V::in_every_piece(a); }
  };

  /// Calls visit(keys, channels, their values) for strips of at most this many channels.
  template <class Visit>
  POSENC_INLINE void for_each_strip(Index most_channels, const Visit& visit) {
    const Index count = std::ssize(stream_.rows);
    const Index most_keys = strip_values / most_channels;
    for (Index key = 0; key < count; key += most_keys) {
      const Range keys{key, std::min(count, key + most_keys)};
      look_ahead({keys.begin + lead, keys.end + lead});
      // Keys of no width still have scores.
      for (Index c = 0; c < std::max<Index>(stream_.width, 1); c += most_channels) {
        const Range channels{c, std::min(stream_.width, c + most_channels)};
        convert_({stream_.rows.data() + key, stream_.rows.data() + keys.end}, channels, strip_);
        visit(keys, channels, Rows<const S>{strip_, most_channels});
      }
    }
  }

  /// The keys may run on into the next stream. They are added in runs of evenly spaced rows.
  void look_ahead(Range keys) {
    ahead_.fetch(std::numeric_limits<Index>::max());  // What the last strip had no time for.
    Index first = 0;
    for (const RowList list : {stream_.rows, stream_.next}) {
      const std::byte* const* rows = list.data();
      const Index end = std::min<Index>(keys.end - first, std::ssize(list));
      for (Index key = std::max<Index>(keys.begin - first, 0), count = 0; key < end; key += count) {
        const Index stride = key + 1 < end ? address_of(rows[key + 1]) - address_of(rows[key]) : 0;
        for (count = 1; key + count < end &&
                        address_of(rows[key + count]) == address_of(rows[key]) + count * stride;)
          ++count;
        ahead_.add(rows[key], stride, count, row_bytes_);
      }
      first = std::ssize(list);
    }
  }

  /// Calls visit(first row, vectors) for blocks of rows. None is left with a single vector, whose
  /// few sums would wait on one another.
  template <class Visit>
  POSENC_INLINE void for_each_block(const Visit& visit) const {
    for (Index row = 0, left = std::max<Index>(ceil_div(rows_, V::pieces), 2); left > 0;) {
      const Index vectors =
          left == most_vectors + 1 ? left - 2 : std::min<Index>(left, most_vectors);
      visit(row, vectors);
      row += vectors * V::pieces;
      left -= vectors;
    }
  }

  /// Lays each block of rows out as [piece of the channels][row][channel].
  void pack(Rows<const S> queries, S* packed) const {
    const Index width = stream_.width;
    for_each_block([&](Index first, Index vectors) {
      const Index rows = vectors * V::pieces;
      for (Index row = 0; row < rows; ++row) {
        const S* from = queries[std::min(first + row, rows_ - 1)];
        S* to = packed + first * padded<S>(width) + row * piece;
        Index c = 0;
        for (; c + piece <= width; c += piece)
          std::memcpy(to + c * rows, from + c, sizeof(S) * piece);
        for (; c < round_up(width, V::size); ++c)
          to[c / piece * piece * rows + c % piece] = c < width ? from[c] : 0;
      }
    });
  }

  template <int N>
  void score_blocks(Index vectors, Rows<const S> strip, Index keys, Range channels,
                    const S* queries, Rows<S> scores) {
    if constexpr (N > 2) {
      if (vectors < N) return score_blocks<N - 1>(vectors, strip, keys, channels, queries, scores);
    }
    // A step prefetches two lines at most, and a lone block of rows may have too few steps.
    const Index steps = ceil_div(channels.size(), V::size);
    const Index lines_left =
        rows_ > N * V::pieces ? 0 : 4 * channels.size() * element_size_ / cache_line - 2 * steps;
    for (Index key = 0; key < keys; key += 4) {
      ahead_.fetch(lines_left);
      V sums[4][N];
      ProductCursor<4, N, PieceStep, S>{
          {strip.data + key * key_channels, key_channels}, piece, {queries, N * V::size}}
          .run(steps, &ahead_, sums);
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) {
        const V four[4] = {sums[0][n], sums[1][n], sums[2][n], sums[3][n]};
        V::store_piece_sums(four, scores.from(n * V::pieces, key), channels.begin > 0);
      }
    }
  }

  alignas(cache_line) S strip_[strip_values];
  Lookahead ahead_;
  const Stream& stream_;
  Index rows_;
  Index element_size_;
  Index row_bytes_;
  Convert convert_;
};
