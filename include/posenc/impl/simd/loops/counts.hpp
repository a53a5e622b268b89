// Loops for a table whose row is chosen by a running sum of gates. A count is held as a whole row
// and a fraction, which keeps a float's precision however far it runs. It rises by at most one row
// for each key, so a step reads only one new number from the table.

template <class S>
POSENC_INLINE Vec<S> sigmoid_of(Vec<S> x) {
  const Vec<S> one = Vec<S>::all(1), odds = exp_nonpositive(-abs(x));
  return if_less(x, Vec<S>::all(0), odds, one) / (one + odds);
}

template <class S>
void find_gates(const S* scores, S* gates, Index count, S slope, S offset) {
  using V = Vec<S>;
  for (Index i = 0; i < count; i += V::size)
    sigmoid_of(fma(V::load(scores + i), V::all(slope), V::all(offset))).store(gates + i);
}

/// Each lane reads its own column of the table, in its own row.
template <class S>
POSENC_INLINE Vec<S> read_rows(Rows<const S> table, Vec<S> rows) {
  S at[Vec<S>::size], found[Vec<S>::size];
  rows.store(at);
  POSENC_UNROLL
  for (Index i = 0; i < Vec<S>::size; ++i) found[i] = table[static_cast<Index>(at[i])][i];
  return Vec<S>::load(found);
}

template <class S>
POSENC_INLINE void write_rows(Rows<S> table, Vec<S> rows, Vec<S> values) {
  S at[Vec<S>::size], given[Vec<S>::size];
  rows.store(at);
  values.store(given);
  POSENC_UNROLL
  for (Index i = 0; i < Vec<S>::size; ++i) table[static_cast<Index>(at[i])][i] = given[i];
}

/// The counts of one vector's lanes, with the table's values in the rows on either side of each.
template <class S>
struct Counter {
  using V = Vec<S>;

  POSENC_INLINE Counter(const CountLanes<S>& state, Index lane)
      : table(state.by_slot.from(0, lane)),
        last(V::all(state.last)),
        row(V::load(state.rows + lane)),
        fraction(V::load(state.fractions + lane)),
        lost(V::all(0)),
        before(row),
        low(read_rows(table, row)),
        high(read_rows(table, next())) {}

  POSENC_INLINE V next() const { return min(row + V::all(1), last); }
  POSENC_INLINE V if_moved(V yes, V no) const { return if_less(before, row, yes, no); }
  POSENC_INLINE V unless_saturated(V value) const { return if_less(row, last, value, V::all(0)); }

  POSENC_INLINE void add(V gate) {
    const V sum = (fraction + gate).as_rounded();
    lost = lost + (gate - (sum - fraction).as_rounded()).as_rounded();
    const V carry = if_less(sum, V::all(1), V::all(0), V::all(1));
    fraction = sum - carry;
    before = row;
    row = min(row + carry, last);
    low = if_moved(high, low);
    high = read_rows(table, next());
  }

  /// Gates too small to move the fraction still add up.
  POSENC_INLINE void store(const CountLanes<S>& state, Index lane) const {
    row.store(state.rows + lane);
    fraction.store(state.fractions + lane);
    lost.store(state.lost + lane);
  }

  Rows<const S> table;
  V last, row, fraction, lost, before, low, high;
};

template <class S>
void count_lanes(Rows<S> scores, const CountLanes<S>& state, const S* offsets) {
  using V = Vec<S>;
  const V slope = V::all(state.slope), hidden = V::all(-infinity<S>);
  for (Index lane = 0; lane < state.lanes; lane += V::size) {
    const Rows<S> own = scores.from(0, lane), gates = state.gates.from(0, lane);
    const V offset = V::load(offsets + lane);
    for (Index key = 0; key < state.keys; ++key)
      sigmoid_of(fma(V::load(own[key]), slope, offset)).store(gates[key]);
    Counter<S> counter(state, lane);
    for (Index key = state.keys - 1; key >= 0; --key) {
      counter.add(V::load(gates[key]));
      const V score = V::load(own[key]);
      const V term = fma(counter.fraction, counter.high - counter.low, counter.low);
      // A query that sees nothing may hold NaN, which must not reach its hidden scores.
      if_less(hidden, score, score + term, score).store(own[key]);
    }
    counter.store(state, lane);
  }
}

template <class S>
void differentiate_count_lanes(Rows<S> d_scores, const CountLanes<S>& state, S* d_counts,
                               Rows<S> d_by_slot) {
  using V = Vec<S>;
  const V zero = V::all(0), one = V::all(1), slope = V::all(state.slope);
  for (Index lane = 0; lane < state.lanes; lane += V::size) {
    const Rows<S> own = d_scores.from(0, lane), gates = state.gates.from(0, lane);
    Counter<S> counter(state, lane);
    V d_count = V::load(d_counts + lane);
    if (!d_by_slot.data) {
      for (Index key = state.keys - 1; key >= 0; --key) {
        counter.add(V::load(gates[key]));
        d_count = fma(V::load(own[key]), counter.high - counter.low, d_count);
      }
    } else {
      // The rows beyond a count's two have had nothing added to them yet.
      const Rows<S> d_table = d_by_slot.from(0, lane);
      V d_low = read_rows<S>(d_table, counter.row);
      V d_high = counter.unless_saturated(read_rows<S>(d_table, counter.next()));
      for (Index key = state.keys - 1; key >= 0; --key) {
        const V gate = V::load(gates[key]), d = V::load(own[key]);
        write_rows(d_table, counter.row, d_low);
        counter.add(gate);
        const V upper = counter.unless_saturated(d * counter.fraction);
        d_low = counter.if_moved(d_high, d_low) + (d - upper);
        d_high = counter.if_moved(zero, d_high) + upper;
        const V through_gate = counter.unless_saturated(d_count * slope * gate * (one - gate));
        if_less(zero, gate, d + through_gate, d).store(own[key]);
        d_count = fma(d, counter.low - counter.high, d_count);
      }
      write_rows(d_table, counter.next(), d_high);
      write_rows(d_table, counter.row, d_low);
    }
    d_count.store(d_counts + lane);
    counter.store(state, lane);
  }
}
