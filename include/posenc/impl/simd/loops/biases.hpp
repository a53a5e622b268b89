// Loops that add a bias with some structure to a tile, with no look-up for a single pair.

/// One vector of lanes, in N runs whose places count up. `starts` are the runs' first lanes.
template <int N, class S>
void add_runs(Rows<S> scores, Places places, const S* values, Position least, const Index* starts) {
  using V = Vec<S>;
  Position offsets[N];
  V firsts[N];
  POSENC_UNROLL
  for (int run = 0; run < N; ++run) {
    offsets[run] = places.of_lane[starts[run]] - starts[run] - least;
    firsts[run] = V::all(static_cast<S>(starts[run]));
  }
  for (Index row = 0; row < places.rows; ++row) {
    const Position place = places.of_row[row];
    V term = V::load(values + (offsets[0] - place));
    POSENC_UNROLL
    for (int run = 1; run < N; ++run)
      term =
          if_less(lane_numbers<S>(), firsts[run], term, V::load(values + (offsets[run] - place)));
    (V::load(scores[row]) + term).store(scores[row]);
  }
}

/// Lanes whose places count up read consecutive values, so each such run takes one load.
template <class S>
void add_by_difference(Rows<S> scores, Places places, const S* values, Position least) {
  constexpr Index size = Vec<S>::size;
  for (Index lane = 0; lane < places.lanes; lane += size) {
    const Places some{places.rows, std::min(size, places.lanes - lane), places.of_row,
                      places.of_lane + lane};
    const Rows<S> to = scores.from(0, lane);
    Index starts[size + 4] = {0};
    Index runs = 1;
    for (Index i = 1; i < some.lanes; ++i) {
      starts[runs] = i;
      runs += some.of_lane[i] != some.of_lane[i - 1] + 1;
    }
    if (runs == 1) {
      add_runs<1>(to, some, values, least, starts);
    } else if (runs <= 4) {
      std::fill(starts + runs, starts + 4, starts[runs - 1]);
      runs == 4 ? add_runs<4>(to, some, values, least, starts)
                : add_runs<3>(to, some, values, least, starts);
    } else {
      for (Index row = 0; row < some.rows; ++row) {
        const Position offset = least + some.of_row[row];
        for (Index i = 0; i < some.lanes; ++i) to[row][i] += values[some.of_lane[i] - offset];
      }
    }
  }
}

template <class S>
void add_by_line(Rows<S> scores, Index rows, Index lanes, SplitNumbers<S> of_row,
                 SplitNumbers<S> of_lane) {
  using V = Vec<S>;
  for (Index row = 0; row < rows; ++row) {
    const V high = V::all(of_row.high[row]), low = V::all(of_row.low[row]);
    for (Index c = 0; c < lanes; c += V::size) {
      const V term = (high + V::load(of_lane.high + c)).as_rounded() +
                     (low + V::load(of_lane.low + c)).as_rounded();
      (V::load(scores[row] + c) + term.as_rounded()).store(scores[row] + c);
    }
  }
}

template <class S>
void add_key_products(Rows<S> scores, Index rows, Index lanes, Rows<const S> keys, const S* vector,
                      Index width, S factor) {
  using V = Vec<S>;
  // Four rows at once share the work of summing across their lanes.
  for (Index first = 0; first < rows; first += 4) {
    V sums[4] = {V::all(0), V::all(0), V::all(0), V::all(0)};
    Index c = 0;
    for (; first + 4 <= rows && c + V::size <= width; c += V::size) {
      POSENC_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[i] = fma(V::load(keys[first + i] + c), V::load(vector + c), sums[i]);
    }
    S products[4];
    V::store_sums(sums, products);
    for (Index row = first; row < std::min(rows, first + 4); ++row) {
      const S rest = c < width ? dot(keys[row] + c, vector + c, width - c) : 0;
      const V term = V::all(factor * (products[row - first] + rest));
      S* to = scores[row];
      for (Index lane = 0; lane < lanes; lane += V::size)
        (V::load(to + lane) + term).store(to + lane);
    }
  }
}
