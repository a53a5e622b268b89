// Loops for a bias that is piecewise linear in the product of a term in the distance and one in the
// query.

template <class S>
void add_polyline(Rows<S> scores, const Polyline<S>& line) {
  using V = Vec<S>;
  const V constant = V::all(line.constant), slope = V::all(line.slope);
  const Index lanes = line.lanes, count = line.count;
  for (Index row = 0; row < line.rows; ++row) {
    const S* diagonals = line.of_diagonal[row];
    for (Index c = 0; c < lanes; c += V::size) {
      const V factor =
          line.queries_are_lanes ? V::load(line.factors + c) : V::all(line.factors[row]);
      const V x = V::load(diagonals + c) * factor;
      V bias = fma(x, slope, constant);
      for (Index k = 0; k < count; ++k)
        bias = fma(max(x, V::all(line.knots[k])), V::all(line.bends[k]), bias);
      (V::load(scores[row] + c) + bias).store(scores[row] + c);
    }
  }
}

template <class S>
void differentiate_polyline(Rows<const S> d_scores, const Polyline<S>& line,
                            PolylineSums<S>& sums) {
  using V = Vec<S>;
  const V zero = V::all(0), slope = V::all(line.slope);
  const Index lanes = line.lanes, count = line.count;
  V plain[Polyline<S>::capacity], times_x[Polyline<S>::capacity];
  for (Index k = 0; k < count; ++k) plain[k] = times_x[k] = zero;
  V all_plain = zero, all_times_x = zero;
  for (Index row = 0; row < line.rows; ++row) {
    for (Index c = 0; c < lanes; c += V::size) {
      const V g =
          if_less(lane_numbers<S>(), V::all(S(lanes - c)), V::load(d_scores[row] + c), zero);
      const V term = V::load(line.of_diagonal[row] + c), factor = V::load(line.factors + c);
      const V x = term * factor;
      all_plain = all_plain + g;
      all_times_x = fma(g, x, all_times_x);
      V d_x = g * slope;
      for (Index k = 0; k < count; ++k) {
        const V beyond = if_less(V::all(line.knots[k]), x, g, zero);
        plain[k] = plain[k] + beyond;
        times_x[k] = fma(beyond, x, times_x[k]);
        d_x = fma(beyond, V::all(line.bends[k]), d_x);
      }
      fma(d_x, term, V::load(sums.of_query + c)).store(sums.of_query + c);
      fma(d_x, factor, V::load(sums.of_diagonal[row] + c)).store(sums.of_diagonal[row] + c);
    }
  }
  for (Index k = 0; k <= count; ++k) {
    sums.plain[k] = sum(k < count ? plain[k] : all_plain);
    sums.times_x[k] = sum(k < count ? times_x[k] : all_times_x);
  }
}
