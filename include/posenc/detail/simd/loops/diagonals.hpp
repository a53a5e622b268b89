// Moves numbers between a tile and the rows of a distance table, both with queries in the lanes.
//
// One key's queries select a diagonal of the table's rows. Shearing a run of vectors, by a blend
// for each bit of a lane's number, turns those diagonals into whole vectors.

template <class S, bool gathers>
class DiagonalTransfer {
 public:
  static void run(Rows<S> by_pair, Rows<S> by_row, const Diagonals& shape) {
    for (Index lane = 0; lane < shape.lanes; lane += V::size) {
      const Rows<S> pairs = by_pair.from(0, lane);
      const Rows<S> rows = by_row.from(0, lane);
      const Index first_row = shape.first_row - lane;
      const Index last = shape.rows - 1;
      const Index begin = std::clamp<Index>(1 - first_row, 0, shape.keys);
      const Index end = std::clamp<Index>(last + margin - first_row, begin, shape.keys);
      one_row(pairs, {0, begin}, rows[0]);
      for (Index key = begin; key < end; key += most_keys)
        sheared(pairs.from(key), std::min(most_keys, end - key), rows, first_row + key, last);
      one_row(pairs, {end, shape.keys}, rows[last]);
    }
  }

 private:
  using V = Vec<S>;

  static constexpr Index margin = V::size - 1;
  static constexpr Index most_keys = 96;

  /// For keys so far away that every lane is clipped to the same row.
  POSENC_INLINE static void one_row(Rows<S> pairs, Range keys, S* row) {
    V total = gathers ? V::load(row) : V::all(0);
    for (Index key = keys.begin; key < keys.end; ++key) {
      if constexpr (gathers) {
        (V::load(pairs[key]) + total).store(pairs[key]);
      } else {
        total = total + V::load(pairs[key]);
      }
    }
    if constexpr (!gathers) (V::load(row) + total).store(row);
  }

  POSENC_INLINE static void sheared(Rows<S> pairs, Index keys, Rows<S> rows, Index first_row,
                                    Index last) {
    alignas(cache_line) S run[most_keys + 2 * margin][V::size];
    const auto row = [&](Index i) {
      return rows[std::clamp<Index>(first_row - margin + i, 0, last)];
    };
    if constexpr (gathers) {
      for (Index i = 0; i < keys + margin; ++i) V::load(row(i)).store(run[i]);
      shear(run, keys + margin, V::all(margin) - lane_numbers<S>());
      for (Index key = 0; key < keys; ++key)
        (V::load(pairs[key]) + V::load(run[key])).store(pairs[key]);
    } else {
      for (Index i = 0; i < margin; ++i) {
        V::all(0).store(run[i]);
        V::all(0).store(run[margin + keys + i]);
      }
      for (Index key = 0; key < keys; ++key) V::load(pairs[key]).store(run[margin + key]);
      shear(run, keys + 2 * margin, lane_numbers<S>());
      for (Index i = 0; i < keys + margin; ++i) (V::load(row(i)) + V::load(run[i])).store(row(i));
    }
  }

  /// Each lane takes its values from `shifts` vectors later. The last `margin` vectors are used up.
  POSENC_INLINE static void shear(S (*run)[V::size], Index count, V shifts) {
    for (Index step = V::size / 2; step > 0; step /= 2) {
      const V size = V::all(static_cast<S>(step));
      count -= step;
      POSENC_UNROLL_BY_4
      for (Index i = 0; i < count; ++i)
        if_less(shifts, size, V::load(run[i]), V::load(run[i + step])).store(run[i]);
      shifts = if_less(shifts, size, shifts, shifts - size);
    }
  }
};
