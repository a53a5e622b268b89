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
