// The loops of the online softmax and of softcap, forward and backward.

/// Turns one vector's lanes from scores into weights. It raises their maximum, and returns their
/// sum.
template <class S>
POSENC_INLINE Vec<S> exponentiate_column(Rows<S> scores, Index keys, Vec<S>& maximum) {
  using V = Vec<S>;
  // Two chains hide the latency of max.
  V odd = V::load(scores[keys - 1]);
  for (Index key = 0; key + 1 < keys; key += 2) {
    maximum = max(maximum, V::load(scores[key]));
    odd = max(odd, V::load(scores[key + 1]));
  }
  maximum = max(maximum, odd);
  V total = V::all(0);
  for (Index key = 0; key < keys; ++key) {
    const V weight = exp_nonpositive(V::load(scores[key]) - maximum);
    weight.store(scores[key]);
    total = total + weight;
  }
  return total;
}

template <class S>
void exponentiate_lanes(Rows<S> tile, Index keys, Index lanes, SoftmaxLanes<S> state) {
  using V = Vec<S>;
  for (Index lane = 0; lane < lanes; lane += V::size) {
    const V old_maximum = V::load(state.maxima + lane);
    V maximum = old_maximum;
    const V total = exponentiate_column(tile.from(0, lane), keys, maximum);
    const V keep = exp_nonpositive(old_maximum - maximum);
    maximum.store(state.maxima + lane);
    keep.store(state.keep + lane);
    fma(V::load(state.sums + lane), keep, total).store(state.sums + lane);
  }
}

template <class S>
void softmax_lanes(Rows<S> tile, Index keys, Index lanes, SoftmaxLanes<S> state) {
  using V = Vec<S>;
  for (Index lane = 0; lane < lanes; lane += V::size) {
    const Rows<S> scores = tile.from(0, lane);
    V maximum = V::all(std::numeric_limits<S>::lowest());
    const V total = exponentiate_column(scores, keys, maximum);
    maximum.store(state.maxima + lane);
    total.store(state.sums + lane);
    // A sum is 0 where no key is seen, and else about 1 or more.
    const V factor = V::all(1) / max(total, V::all(S{0.5}));
    for (Index key = 0; key < keys; ++key) (V::load(scores[key]) * factor).store(scores[key]);
  }
}

template <class S>
S exponentiate_row(S* scores, Index keys, S maximum) {
  using V = Vec<S>;
  V total = V::all(0);
  for (Index key = 0; key < keys; key += V::size) {
    V score = V::load(scores + key);
    if (key + V::size > keys)
      score = if_less(lane_numbers<S>(), V::all(static_cast<S>(keys - key)), score,
                      V::all(-infinity<S>));
    const V weight = exp_nonpositive(score - V::all(maximum));
    weight.store(scores + key);
    total = total + weight;
  }
  return sum(total);
}

template <class S>
void differentiate_softmax(Rows<S> scores, Rows<S> d_scores, Index keys, Index lanes,
                           const S* log_sums, const S* deltas, S* sums) {
  using V = Vec<S>;
  const V zero = V::all(0);
  const V ceiling = V::all(S{1} / 16);  // Above zero, so that even one weight can sum to too much.
  const V tiny = V::all(std::numeric_limits<S>::min());
  for (Index lane = 0; lane < lanes; lane += V::size) {
    const V log_sum = V::load(log_sums + lane);
    const V delta = V::load(deltas + lane);
    V total = zero;
    for (Index key = 0; key < keys; ++key) {
      const V weight = exp_nonpositive(min(V::load(scores[key] + lane) - log_sum, ceiling));
      weight.store(scores[key] + lane);
      total = total + weight;
      if_less(weight, tiny, zero, weight * (V::load(d_scores[key] + lane) - delta))
          .store(d_scores[key] + lane);
    }
    (V::load(sums + lane) + total).store(sums + lane);
  }
}

template <class S>
void apply_softcap(double softcap, Rows<S> scores, Index rows, Index width) {
  using V = Vec<S>;
  const V cap = V::all(static_cast<S>(softcap));
  const V inverse = V::all(static_cast<S>(1 / softcap));
  for (Index row = 0; row < rows; ++row) {
    for (Index c = 0; c < width; c += V::size) {
      (cap * tanh_of(V::load(scores[row] + c) * inverse)).store(scores[row] + c);
    }
  }
}

template <class S>
void differentiate_softcap(double softcap, Rows<const S> capped, Rows<S> d_scores, Index rows,
                           Index width) {
  using V = Vec<S>;
  const V inverse = V::all(static_cast<S>(1 / softcap));
  const V tiny = V::all(std::numeric_limits<S>::min());
  for (Index row = 0; row < rows; ++row) {
    for (Index c = 0; c < width; c += V::size) {
      const V tanh = V::load(capped[row] + c) * inverse;
      const V d = V::load(d_scores[row] + c);
      if_less(abs(d), tiny, d, d * (V::all(1) - tanh * tanh)).store(d_scores[row] + c);
    }
  }
}
