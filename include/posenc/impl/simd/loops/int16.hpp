// Prefill's two products in 16-bit integers, which take two or four steps at once.
//
// Each query, key and value has a unit of its own, so none changes how another is rounded, and a
// hidden key has no effect. Queries and keys are scaled to a norm below the root of 2^31, so by
// Cauchy-Schwarz no score overflows. A value's unit is folded into its weights, and a query's
// weights in a tile are scaled so that their sum, times the largest value, does not overflow.
// Products by digits have far more room, and fill the 16 bits instead, as they drop their lowest
// part.
//
// What 16 bits would spoil is left to floats: a score whose query and key are very long, and a
// value in which a few channels dwarf most of the others. So is whatever is not finite.

template <class S, bool by_extension>
class Int16Products {
 public:
  static void pack_keys(Rows<const S> keys, Index count, Index width, Int16Rows<S> to) {
    for (Index first = 0; first < count; first += V::size) {
      const Index some = std::min(V::size, count - first);
      Square tops, squares;
      for (Index i = 0; i < V::size; ++i) {
        V top = V::all(0), square = top;
        for (Index c = 0; i < some && c < width; c += V::size) {
          const V values = load_within<S>(keys[first + i], c, width);
          top = max(top, abs(values));
          square = fma(values, values, square);
        }
        tops.set(i, top);
        squares.set(i, square);
      }
      const V units = unit_for(tops.largest_of_each(), squares.sum_of_each(), width);
      S inverses[V::size];
      (V::all(1) / units).store(inverses);
      units.store(to.units + first);
      for (Index i = 0; i < some; ++i) {
        const V inverse = V::all(inverses[i]);
        for (Index c = 0; c < width; c += 2 * V::size) {
          Step::in_order(P::nearest(load_within<S>(keys[first + i], c, width) * inverse),
                         P::nearest(load_within<S>(keys[first + i], c + V::size, width) * inverse))
              .store(to.words[first + i] + c / 2);
        }
      }
    }
  }

  static void pack_queries(Rows<const S> queries, Index count, Index width, Int16Rows<S> to) {
    for (Index lane = 0; lane < count; lane += V::size) {
      V tops = V::all(0), squares = tops;
      for (Index c = 0; c < width; ++c) {
        const V values = V::load(queries[c] + lane);
        tops = max(tops, abs(values));
        squares = fma(values, values, squares);
      }
      const V units = unit_for(tops, squares, width), inverse = V::all(1) / units;
      units.store(to.units + lane);
      for (Index c = 0; c < width; c += depth) {
        V wholes[depth];
        POSENC_UNROLL
        for (Index i = 0; i < depth; ++i) {
          const bool exists = i == 0 || c + i < width;
          wholes[i] = exists ? P::nearest(V::load(queries[c + i] + lane) * inverse) : V::all(0);
        }
        Step::store_step(wholes, to.words.from(c / 2, lane));
      }
    }
  }

  /// A value that is left to floats gets a negative unit.
  static void pack_values(Rows<const S> values, Index count, Index width, Int16Rows<S> to) {
    const V zero = V::all(0), one = V::all(1);
    for (Index first = 0; first < count; first += V::size) {
      const Index some = std::min(V::size, count - first);
      Square parts;
      for (Index i = 0; i < V::size; ++i) {
        V top = zero;
        for (Index c = 0; i < some && c < width; c += V::size)
          top = max(top, abs(load_within<S>(values[first + i], c, width)));
        parts.set(i, top);
      }
      const V tops = parts.largest_of_each();
      S inverses[V::size];
      (V::all(most_value) / max(tops, V::all(least_top))).store(inverses);

      // A value's balance counts its small channels less its large ones, and is NaN unless it is
      // finite.
      for (Index i = 0; i < some; i += depth) {
        V balances[depth];
        POSENC_UNROLL
        for (Index j = 0; j < depth; ++j) balances[j] = zero;
        for (Index c = 0; c < width; c += V::size) {
          V wholes[depth];
          POSENC_UNROLL
          for (Index j = 0; j < depth; ++j) {
            const S* value = values[first + std::min(i + j, some - 1)];
            const V scaled = load_within<S>(value, c, width) * V::all(inverses[i + j]);
            const V size = abs(scaled);
            const V vote =
                if_less(size, V::all(most_value / 256), if_less(zero, size, one, zero), -one);
            balances[j] = balances[j] + fma(scaled, zero, vote);
            wholes[j] = P::nearest(scaled);
          }
          Step::store_step(wholes, to.words.from((first + i) / 2, c));
        }
        POSENC_UNROLL
        for (Index j = 0; j < depth; ++j) parts.set(i + j, balances[j]);
      }
      const V units = if_less(tops, V::all(least_top), if_less(zero, tops, -one, zero),
                              if_less(tops, V::all(most_top), tops * V::all(1 / most_value), -one));
      if_less(parts.sum_of_each(), one, units, -one).store(to.units + first);
    }
  }

  static void score(const Product<S>& in_floats, Int16Rows<S> keys, Int16Rows<S> queries,
                    Index count, Index lanes, S* spare) {
    if (count == 0) return;
    const S coarsest = coarsest_at(in_floats.steps);
    const bool all_fine =
        largest_of(keys.units, count, S{0}) * largest_of(queries.units, lanes, S{0}) <= coarsest;
    if (!all_fine && *std::min_element(keys.units, keys.units + count) *
                             *std::min_element(queries.units, queries.units + lanes) >
                         coarsest)
      return multiply<S>(in_floats, count, lanes);
    Product<S> product = in_floats;
    product.a = keys.words.data;
    product.a_row_stride = keys.words.stride;
    product.b = queries.words;
    product.steps = ceil_div(in_floats.steps, depth);
    product.row_units = keys.units;
    product.lane_units = queries.units;
    multiply<S, Step>(product, count, lanes);
    if (all_fine) return;

    product = in_floats;
    product.c.data = spare;
    multiply<S>(product, count, lanes);
    for (Index key = 0; key < count; ++key) {
      for (Index lane = 0; lane < lanes; lane += V::size) {
        const V units = V::all(keys.units[key]) * V::load(queries.units + lane);
        S* score = in_floats.c[key] + lane;
        if_less(V::all(coarsest), units, V::load(product.c[key] + lane), V::load(score))
            .store(score);
      }
    }
  }

  static bool weigh(const Product<S>& in_floats, Int16Rows<S> values, Index first, Index width,
                    Index lanes, S* spare) {
    const Index count = in_floats.steps, skipped = first % depth;
    const Index steps = ceil_div(skipped + count, depth);
    const Rows<const S> weights = in_floats.b;
    const Rows<S> words{spare, weights.stride};
    const S* units = values.units + first;
    alignas(cache_line) S lane_units[tile_queries];
    // By place in the steps. A key that is outside the tile, or is left to floats, has no unit.
    S factors[tile_keys + 2 * depth];
    POSENC_UNROLL
    for (Index i = 0; i < depth - 1; ++i) factors[i] = factors[skipped + count + i] = 0;
    bool any_left = false;
    for (Index key = 0; key < count; ++key) {
      factors[skipped + key] = std::max(units[key], S{0});
      any_left |= units[key] < 0;
    }
    for (Index lane = 0; lane < lanes; lane += V::size) {
      const Rows<const S> column = weights.from(0, lane);
      // Two chains hide the latency of the sums.
      V tops[2] = {V::all(0), V::all(0)}, totals[2] = {tops[0], tops[0]};
      for (Index place = 0; place < skipped + count; place += 2) {
        POSENC_UNROLL
        for (int i = 0; i < 2; ++i) {
          const V weight = weight_at(column, place + i, skipped, count, factors);
          tops[i] = max(tops[i], weight);
          totals[i] = totals[i] + weight;
        }
      }
      const V unit = max(max((totals[0] + totals[1]) * V::all(1 / most_weight),
                             max(tops[0], tops[1]) * V::all(1 / most_short)),
                         V::all(std::numeric_limits<S>::min()));
      unit.store(lane_units + lane);
      const V inverse = V::all(1) / unit;
      for (Index step = 0; step < steps; ++step) {
        V wholes[depth];
        POSENC_UNROLL
        for (Index i = 0; i < depth; ++i) {
          const V weight = weight_at(column, depth * step + i, skipped, count, factors);
          wholes[i] = P::nearest(weight * inverse);
        }
        Step::store_step(wholes, words.from(Step::words * step, lane));
      }
    }
    Product<S> product = in_floats;
    product.a = values.words[(first - skipped) / 2];
    product.a_step_stride = values.words.stride;
    product.b = words;
    product.steps = steps;
    product.lane_units = lane_units;
    multiply<S, Step>(product, width, lanes);

    for (Index key = 0; any_left && key < count; ++key) {
      for (Index lane = 0; lane < lanes; lane += V::size)
        (units[key] < 0 ? V::load(weights[key] + lane) : V::all(0)).store(words[key] + lane);
    }
    return any_left;
  }

  static constexpr Int16Loops<S> loops{&pack_keys, &pack_values, &pack_queries, &score, &weigh};

 private:
  using V = Vec<S>;
  using P = Pairs<S>;
  using Step = MultiplyIntegers<S, by_extension>;

  static constexpr Index depth = 2 * Step::words;  // The channels or keys in a step.
  static constexpr bool by_digits = Step::sum_unit > 1;

  // Each of these leaves a little room for rounding.
  static constexpr S most_short = std::min<S>(32760, Step::most);
  static constexpr S most_norm = by_digits ? 16 * 46300 : 46300;
  static constexpr S most_value = by_digits ? most_short : 11585;
  static constexpr S most_weight = by_digits ? tile_keys * most_short : 185000;  // A tile's sum.

  /// Beyond these, a value's unit or a weight's might leave a float's range.
  static constexpr S least_top = 1e-20F, most_top = 1e30F;

  /// The product of a query's and a key's units at which a score's typical error reaches 1e-3.
  static S coarsest_at(Index width) {
    return by_digits ? 1.5e-7F / std::sqrt(static_cast<S>(width)) : 5e-8F;
  }

  /// Infinite unless the norm is finite.
  POSENC_INLINE static V unit_for(V top, V square, Index width) {
    // Squares may have underflowed, and each channel may round up by half a unit.
    const auto channels = static_cast<S>(width);
    const V norm = P::root(square + V::all(channels * std::numeric_limits<S>::min()));
    const V by_norm = norm * V::all(1 / (most_norm - std::sqrt(channels) / 2));
    const V unit = max(by_norm, top * V::all(1 / most_short));
    return if_less(unit, V::all(infinity<S>), unit, V::all(infinity<S>));
  }

  /// A vector for each of as many keys as there are lanes. Folding them together is cheaper than
  /// folding each.
  class Square {
   public:
    POSENC_INLINE void set(Index key, V lanes) { lanes.store(rows_[key]); }

    POSENC_INLINE V largest_of_each() {
      V found = turn();
      POSENC_UNROLL
      for (Index i = 1; i < V::size; ++i) found = max(found, V::load(turned_[i]));
      return found;
    }

    POSENC_INLINE V sum_of_each() {
      V found = turn();
      POSENC_UNROLL
      for (Index i = 1; i < V::size; ++i) found = found + V::load(turned_[i]);
      return found;
    }

   private:
    /// Returns the first row of the transposed square.
    POSENC_INLINE V turn() {
      const S one = 1;
      transpose<S>({rows_[0], V::size}, {turned_[0], V::size}, V::size, V::size, {&one, 0});
      return V::load(turned_[0]);
    }

    alignas(cache_line) S rows_[V::size][V::size];
    alignas(cache_line) S turned_[V::size][V::size];
  };

  POSENC_INLINE static V weight_at(Rows<const S> weights, Index place, Index skipped, Index count,
                                   const S* factors) {
    const Index key = std::clamp<Index>(place - skipped, 0, count - 1);
    return (V::load(weights[key]) * V::all(factors[place])).as_rounded();
  }
};

template <class S>
const Int16Loops<S>* int16_loops() {
  if constexpr (may_extend_integers) {
    if (extends_integers()) return &Int16Products<S, true>::loops;
  }
  if constexpr (has_plain_int16) return &Int16Products<S, false>::loops;
  return nullptr;
}
