// Weighs a cache's values. They are summed in groups that count from the stream's start, so a
// result does not depend on where pages end.

template <class Step>
class ValueProducts {
 public:
  using S = typename Step::Scalar;

  static void weigh(const SlotStream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
    Product product{.a = weights,
                    .step_bytes = values.width * Step::lane_bytes * Step::words,
                    .offsets = row_offsets.data(),
                    .adds = true};
    const Index passes = product.passes(rows, values.width);
    const Index group = Step::is_int8 ? most_values : slots_at_hand(values);
    // Other tiles will weigh something too, though a sink may make this one much the heaviest.
    const auto all =
        static_cast<S>(std::max(values.count, std::min(values.in_softmax, 4 * values.count)));
    S totals[Step::is_int8 ? most_decoded_rows : 1];
    std::fill_n(totals, Step::is_int8 ? rows : 0, S{0});
    SlotsAhead ahead(values, slots_at_hand(values));
    for (SlotCursor cursor(values); cursor.passed() < values.count;) {
      const Index first = cursor.passed(), end = std::min(first + group, values.count);
      Stretch stretches[most_values];
      SlotPart parts[Step::is_int8 ? most_values : 1];
      std::size_t count = 0;
      for (; cursor.passed() < end; ++count) {
        const Range slots = cursor.take(end);
        const Range steps{slots.begin / depth, (slots.end + depth - 1) / depth};
        stretches[count] = {cursor.run().rows + steps.begin * product.step_bytes, steps.size()};
        if constexpr (Step::is_int8) parts[count] = {&cursor.run(), slots.begin, slots.size()};
      }
      ahead.plan(end, passes * (end - first) / depth);
      const auto multiply = [&](Index row, Index some) {
        multiply_values(product, {stretches, count}, some, values.width, sums.from(row), ahead);
      };
      if constexpr (Step::is_int8) {
        const Progress progress{totals, static_cast<S>(end - first) / static_cast<S>(end),
                                all / static_cast<S>(end)};
        weigh_int8(product, {parts, count}, weights.from(0, first), rows, progress, multiply);
      } else {
        product.a = weights.from(0, first);
        multiply(0, rows);
      }
    }
  }

 private:
  using V = Vec<S>;
  using Product = BlockProduct<Step>;
  using Stretch = typename Product::Stretch;

  static constexpr Index depth = Step::depth;
  static constexpr Index most_blocks = Product::most_lanes / block_slots;

  /// In a group. Those of Int8 share the rounding of their weights.
  static constexpr Index most_values = 256;

  static constexpr auto row_offsets = [] {
    std::array<Index, std::size_t{most_blocks}> offsets{};
    for (Index i = 0; i < most_blocks; ++i) offsets.data()[i] = i * block_slots * Step::lane_bytes;
    return offsets;
  }();

  static void multiply_values(Product& product, std::span<Stretch> stretches, Index rows,
                              Index width, Rows<S> sums, SlotsAhead& ahead) {
    const auto move_by = [&](Index channels) {
      for (Stretch& stretch : stretches) stretch.b += channels * Step::lane_bytes;
    };
    product.stretches = stretches;
    Index c = 0;
    for (;; c += Product::most_lanes, move_by(Product::most_lanes)) {
      product.c = sums.from(0, c);
      product.run(rows, std::min(Product::most_lanes, width - c), ahead);
      if (c + Product::most_lanes >= width) break;
    }
    if (c > 0) move_by(-c);
  }

  /// The largest and the sum of some weights.
  struct Sizes {
    S top;
    S total;
  };

  /// How far a stream of values has got.
  struct Progress {
    S* totals;    // Of each row's weights so far.
    S own_share;  // Of the keys so far, that this group has.
    S growth;     // The keys of the whole softmax, over those so far.
  };

  /// Multiplies a row's weights by their values' scales, and lays them out in whole steps, with
  /// zeros for the slots that are left out.
  POSENC_INLINE static Sizes scale_weights(std::span<const SlotPart> parts, const S* weights,
                                           S* to) {
    V tops = V::all(std::numeric_limits<S>::min()), totals = V::all(0);
    for (const SlotPart& part : parts) {
      const std::uint16_t* scales = part.run->scales + part.first;
      std::fill_n(to, depth - 1, S{0});
      to += part.first % depth;
      for (Index i = 0; i < part.count; i += V::size) {
        V weight = V::load(weights + i);
        if (i + V::size > part.count) {
          weight =
              if_less(lane_numbers<S>(), V::all(static_cast<S>(part.count - i)), weight, V::all(0));
        }
        // A hidden value's scale may be NaN.
        weight = if_less(V::all(0), weight, weight * scales_at<S>(scales + i), weight);
        weight.store(to + i);
        tops = max(tops, weight);
        totals = totals + weight;
      }
      weights += part.count;
      to += part.count;
      std::fill_n(to, depth - 1, S{0});
      to += -(part.first + part.count) & (depth - 1);
    }
    V::all(0).store(to);
    V::all(0).store(to + V::size);
    return {largest(tops), sum(totals)};
  }

  /// Returns whether the rounding may move an output by more than about 1e-5 of a value. Errors of
  /// random sign do if the largest weight is over 1/32 of all that the row is expected to weigh.
  /// Errors of one sign do if they add up to that share of this group's weight, or of a usual
  /// one's.
  POSENC_INLINE static bool round_weights(const S* weights, Index count, Sizes sizes, S so_far,
                                          const Progress& progress, S* to) {
    using P = Pairs<S>;
    const S inverse = 1 / sizes.top;
    V wholes = V::all(0);
    for (Index i = 0; i < count; i += 2 * V::size) {
      const V first = Step::rounded(V::load(weights + i), V::all(inverse));
      const V second = Step::rounded(V::load(weights + i + V::size), V::all(inverse));
      Step::in_order(first, second).store(to + i / 2);
      wholes = P::add(wholes, P::add(first, second));
    }
    if (!(sizes.total > 0)) return false;
    if (32 * sizes.top > so_far * progress.growth) return true;
    const S harmless = 1e-5F * std::max(sizes.total, so_far * progress.own_share) * inverse;
    const S lost = std::abs(sizes.total * inverse * Step::most - sum(P::to_floats(wholes)));
    const S excess = lost - harmless * Step::most;
    return excess > 0 && exceeds_chance(excess, weights, count, inverse);
  }

  /// What rounding takes from some weights, in its own unit.
  POSENC_INLINE static V rest_at(const S* weights, V inverse) {
    const V weight = V::load(weights);
    const V exact = ((weight * inverse).as_rounded() * V::all(Step::most)).as_rounded();
    return exact - Pairs<S>::to_floats(Step::rounded(weight, inverse));
  }

  /// Errors of random sign seldom add up to 2.6 times the root of their squares. Equal ones do,
  /// however small they are.
  EIGEN_DONT_INLINE static bool exceeds_chance(S lost, const S* weights, Index count, S inverse) {
    V squares = V::all(0);
    for (Index i = 0; i < count; i += V::size) {
      const V rest = rest_at(weights + i, V::all(inverse));
      squares = fma(rest, rest, squares);
    }
    return lost > 2.6F * std::sqrt(sum(squares));
  }

  /// Rounds what `round_weights` lost, to as many parts of its unit as the largest weight has.
  static void round_rest(const S* weights, Index count, S top, S* to) {
    const V inverse = V::all(1 / top), one = V::all(1);
    for (Index i = 0; i < count; i += 2 * V::size) {
      Step::in_order(Step::rounded(rest_at(weights + i, inverse), one),
                     Step::rounded(rest_at(weights + i + V::size, inverse), one))
          .store(to + i / 2);
    }
  }

  /// A large weight, such as an attention sink's, leaves few bits for the others of its group. Such
  /// a row takes a second pass, over what the rounding left.
  template <class Multiply>
  static void weigh_int8(Product& product, std::span<const SlotPart> parts, Rows<const S> weights,
                         Index rows, const Progress& progress, const Multiply& multiply) {
    constexpr Index room = depth * most_values + 2 * block_slots, most = 8;
    alignas(cache_line) S scaled[most][room];
    alignas(cache_line) S words[most][room / 2];
    S factors[most];
    Index count = 0;
    for (const SlotPart& part : parts) count += round_up(part.first % depth + part.count, depth);
    product.row_factors = factors;
    product.a = Step::in_integers ? Rows<S>{words[0], room / 2} : Rows<S>{scaled[0], room};
    for (Index first = 0, some = 0; first < rows; first += some) {
      some = rows - first <= most ? rows - first : 6;
      Sizes sizes[most];
      for (Index i = 0; i < some; ++i)
        sizes[i] = scale_weights(parts, weights[first + i], scaled[i]);
      bool again[most] = {};
      for (Index i = 0; i < some; ++i) {
        factors[i] = 1;
        if constexpr (Step::in_integers) {
          const S so_far = progress.totals[first + i] += sizes[i].total;
          again[i] = round_weights(scaled[i], count, sizes[i], so_far, progress, words[i]);
          factors[i] = sizes[i].top + sizes[i].total * 0;  // NaN unless the weights are finite.
        }
      }
      multiply(first, some);
      if constexpr (Step::in_integers) {
        // Only the rows from the first to the last that need it are multiplied again.
        Range rest{0, some};
        while (!rest.empty() && !again[rest.begin]) ++rest.begin;
        while (!rest.empty() && !again[rest.end - 1]) --rest.end;
        for (Index i = rest.begin; i < rest.end; ++i) {
          round_rest(scaled[i], count, sizes[i].top, words[i - rest.begin]);
          factors[i - rest.begin] = again[i] ? sizes[i].top / Step::most : 0;
        }
        if (!rest.empty()) multiply(first + rest.begin, rest.size());
      }
    }
  }
};
