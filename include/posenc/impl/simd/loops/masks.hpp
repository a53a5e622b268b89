// Loops that change only some pairs of a tile, with no branch on a single pair.

template <class S>
void hide_unflagged(Rows<S> scores, Rows<const unsigned char> flags, Index count, Index keys) {
  using V = Vec<S>;
  for (Index row = 0; row < count; ++row) {
    const auto* bytes = reinterpret_cast<const std::int8_t*>(flags[row]);
    S* values = scores[row];
    Index key = 0;
    for (; key + V::size <= keys; key += V::size) {
      if_less(V::all(0), abs(V::load(bytes + key)), V::load(values + key), V::all(-infinity<S>))
          .store(values + key);
    }
    for (; key < keys; ++key) values[key] = bytes[key] != 0 ? values[key] : -infinity<S>;
  }
}

template <bool hides, class S>
void change_band(Rows<const S> from, Rows<S> to, Band band) {
  using V = Vec<S>;
  const V lanes = lane_numbers<S>();
  for (Index row = 0; row < band.rows; ++row) {
    const Index begin = std::max<Index>(row + band.offsets.begin, 0);
    const Index end = std::min(row + band.offsets.end, band.columns);
    if (begin >= end) continue;
    for (Index c = begin / V::size * V::size; c < end; c += V::size) {
      const V old = V::load(to[row] + c);
      const V changed = hides ? V::all(-infinity<S>) : V::load(from[row] + c);
      const V before_end = if_less(lanes, V::all(static_cast<S>(end - c)), changed, old);
      if_less(lanes, V::all(static_cast<S>(begin - c)), old, before_end).store(to[row] + c);
    }
  }
}

template <class S>
void add_or_hide(Rows<S> scores, Rows<const S> bias, Index rows, Index lanes) {
  using V = Vec<S>;
  const V lowest = V::all(std::numeric_limits<S>::lowest());
  for (Index row = 0; row < rows; ++row) {
    for (Index c = 0; c < lanes; c += V::size) {
      const V term = V::load(bias[row] + c);
      if_less(term, lowest, term, V::load(scores[row] + c) + term).store(scores[row] + c);
    }
  }
}

/// Vec has no whole numbers, so these loops of fixed length are left to the compiler.
template <class S>
void drop(Rows<S> weights, Index rows, Index lanes, DropPattern pattern) {
  constexpr Index block = line_values<S>;
  const auto factor = static_cast<S>(pattern.factor);
  for (Index lane = 0; lane < lanes; lane += block) {
    std::uint32_t words[block];
    for (Index i = 0; i < block; ++i) words[i] = pattern.of_lane[lane + i];
    for (Index row = 0; row < rows; ++row) {
      const std::uint32_t word = pattern.of_row[row];
      S* values = weights[row] + lane;
      S factors[block];
      for (Index i = 0; i < block; ++i)
        factors[i] = scrambled(words[i] + word) < pattern.threshold ? 0 : factor;
      for (Index i = 0; i < block; ++i) values[i] *= factors[i];
    }
  }
}

template <class S>
void copy_band(Rows<const S> from, Rows<S> to, const Band& band) {
  change_band<false>(from, to, band);
}

template <class S>
void hide_band(Rows<S> scores, const Band& band) {
  change_band<true, S>({}, scores, band);
}
