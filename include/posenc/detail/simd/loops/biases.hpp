// Loops that add a bias with some structure to a tile, with no look-up for a single pair.

/// Lanes whose places count up read consecutive values, so each such run takes one load.
template <class S>
void add_by_difference(Rows<S> scores, Places places, const S* values, Position least) {
  using V = Vec<S>;
  constexpr Index most_runs = V::size / 4 + 1;
  for (Index lane = 0; lane < places.lanes; lane += V::size) {
    const Index count = std::min(V::size, places.lanes - lane);
    const Position* own = places.of_lane + lane;
    Index starts[V::size + 1] = {0};
    Index runs = 0;
    for (Index i = 1; i <= count; ++i) {
      if (i == count || own[i] != own[i - 1] + 1) starts[++runs] = i;
    }
    for (Index row = 0; runs > most_runs && row < places.rows; ++row) {
      const Position offset = least + places.of_row[row];
      S* to = scores[row] + lane;
      for (Index i = 0; i < count; ++i) to[i] += values[own[i] - offset];
    }
    for (Index run = 0; runs <= most_runs && run < runs; ++run) {
      const Index begin = starts[run], end = starts[run + 1];
      const V from_middle = abs(lane_numbers<S>() - V::all(static_cast<S>(begin + end - 1) / 2));
      const V radius = V::all(static_cast<S>(end - begin) / 2);
      const Position offset = own[begin] - begin - least;
      for (Index row = 0; row < places.rows; ++row) {
        const V old = V::load(scores[row] + lane);
        if_less(from_middle, radius, old + V::load(values + (offset - places.of_row[row])), old)
            .store(scores[row] + lane);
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
  for (Index row = 0; row < rows; ++row) {
    const V term = V::all(factor * dot(keys[row], vector, width));
    for (Index c = 0; c < lanes; c += V::size)
      (V::load(scores[row] + c) + term).store(scores[row] + c);
  }
}
