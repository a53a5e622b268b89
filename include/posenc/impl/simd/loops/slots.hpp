// Moves numbers between a tile and the slots of a distance table, both with the same lanes.
//
// The lanes of one row select different slots. So the slots are listed by distance, and each lane
// is shifted along that list by its own place, with blends. After that shear, each row's numbers
// are one whole vector.

template <class S, bool gathers>
class SlotTransfer {
 public:
  static void run(Rows<S> by_pair, Rows<S> by_slot, const PlaceRuns& rows, const PlaceRuns& lanes,
                  RowMap map) {
    // A place so far out that all its pairs are clipped may as well be nearer.
    const Interval reach = map.distances;
    const Interval across =
        clamped(lanes.bounds, {rows.bounds.min - reach.max, rows.bounds.max - reach.min});
    const Interval down = clamped(rows.bounds, {reach.min + across.min, reach.max + across.max});
    const Index span = down.max - down.min + 1, width = across.max - across.min;
    if (span + 2 * width > capacity) return one_by_one(by_pair, by_slot, rows, lanes, map);

    const Position least_distance = down.min - across.max;
    Index listed[capacity + slack];
    list_slots(map, least_distance, span + width + slack, by_slot.stride, listed);
    S offsets[PlaceRuns::capacity + V::size];
    list_offsets(lanes, across, offsets);
    for (Index lane = 0; lane < lanes.tokens; lane += V::size) {
      const V own = V::load(offsets + lane);
      const S least = -largest(-own), most = largest(own);
      const Interval some{across.min + static_cast<Index>(least),
                          across.min + static_cast<Index>(most)};
      const Interval kept = clamped(down, {reach.min + some.min, reach.max + some.max});
      const Column column{by_pair.from(0, lane), by_slot.data + lane,
                          listed + (kept.min - some.max - least_distance), kept,
                          some.max - some.min};
      if constexpr (gathers) {
        gather(column, rows, V::all(most) - own);
      } else {
        scatter(column, rows, own - V::all(least));
      }
    }
  }

 private:
  using V = Vec<S>;
  using Sheared = S (*)[V::size];

  static constexpr Index capacity = 448;
  static constexpr Index slack = 20;  // Read past the end of a list, but never selected.

  /// One vector of lanes.
  struct Column {
    Rows<S> pairs;
    S* by_slot;
    const Index* listed;  // From that of the least distance on.
    Interval rows;        // Places beyond these are clipped to them.
    Index margin;         // The largest shift.
  };

  /// Chooses among four vectors by two bits of each lane's shift.
  struct Choice {
    V rest;  // The shifts, without the higher bits.
    S unit;

    POSENC_INLINE V operator()(V a, V b, V c, V d) const {
      return if_less(rest, V::all(2 * unit), if_less(rest, V::all(unit), a, b),
                     if_less(rest, V::all(3 * unit), c, d));
    }
    POSENC_INLINE V among(Sheared from, Index step) const {
      return (*this)(V::load(from[0]), V::load(from[step]), V::load(from[2 * step]),
                     V::load(from[3 * step]));
    }
    POSENC_INLINE Choice lower() const {
      const V taken = (*this)(V::all(0), V::all(unit), V::all(2 * unit), V::all(3 * unit));
      return {rest - taken, unit / 4};
    }
  };

  /// Rows of one run whose places, less the column's least, are all `offset`, or step on from it.
  struct Stretch {
    Range rows;
    Index offset;
  };

  static Interval clamped(Interval some, Interval to) {
    return {std::clamp(some.min, to.min, to.max), std::clamp(some.max, to.min, to.max)};
  }

  /// The rows that are clipped at the start of a run, those that are not, and those at its end.
  POSENC_INLINE static std::array<Stretch, 3> stretches(const PlaceRun& run, Interval within) {
    const auto offset = [&](Index i) {
      return std::clamp<Position>(run.first + run.step * i, within.min, within.max) - within.min;
    };
    const Position enters = run.step > 0 ? within.min - run.first : run.first - within.max;
    const Index count = run.tokens.size(), first = run.tokens.begin;
    const Index begin = run.step == 0 ? count : std::clamp<Index>(enters, 0, count);
    const Index end = std::clamp<Index>(enters + within.max - within.min + 1, begin, count);
    return {{{{first, first + begin}, offset(0)},
             {{first + begin, first + end}, offset(begin)},
             {{first + end, first + count}, offset(end)}}};
  }

  POSENC_INLINE static void list_slots(const RowMap& map, Position first, Index count, Index stride,
                                       Index* to) {
    const Index begin = std::clamp<Index>(map.distances.min - first, 0, count);
    const Index end = std::clamp<Index>(map.distances.max - first, begin, count);
    std::fill(to, to + begin, map.slot_of(map.distances.min) * stride);
    POSENC_UNROLL_BY_4
    for (Index i = begin; i < end; ++i) to[i] = map.slot_at(first + i - map.distances.min) * stride;
    std::fill(to + end, to + count, map.slot_of(map.distances.max) * stride);
  }

  /// Each lane's clipped place, less the least. The last lane fills up its vector.
  POSENC_INLINE static void list_offsets(const PlaceRuns& lanes, Interval within, S* to) {
    const V width = V::all(static_cast<S>(within.max - within.min));
    for (const PlaceRun& run : lanes.all()) {
      const V steps = lane_numbers<S>() * V::all(static_cast<S>(run.step));
      for (Index i = 0; i < run.tokens.size(); i += V::size) {
        const V first = V::all(static_cast<S>(run.first + run.step * i - within.min));
        min(max(first + steps, V::all(0)), width).store(to + run.tokens.begin + i);
      }
    }
    V::all(to[lanes.tokens - 1]).store(to + lanes.tokens);
  }

  POSENC_INLINE static void add(S* to, V term) { (V::load(to) + term).store(to); }

  POSENC_INLINE static void gather(const Column& column, const PlaceRuns& rows, V shifts) {
    const auto [pairs, by_slot, listed, places, margin] = column;
    const Index span = places.max - places.min + 1;
    alignas(cache_line) S sheared[capacity + slack][V::size];
    const bool is_wide = margin >= 16;
    for (Index i = 0; is_wide && i < span + margin; ++i)
      V::load(by_slot + listed[i]).store(sheared[i]);
    const Choice by_fours{shift_by_sixteens(sheared, span, margin, shifts), 4};
    const Choice by_ones = by_fours.lower();
    if (is_wide) {
      shift_by_ones(sheared, span + 12, by_ones);
    } else {
      V a = V::load(by_slot + listed[0]), b = V::load(by_slot + listed[1]);
      V c = V::load(by_slot + listed[2]);
      POSENC_UNROLL_BY_4
      for (Index i = 0; i < span + 12; ++i) {
        const V d = V::load(by_slot + listed[i + 3]);
        by_ones(a, b, c, d).store(sheared[i]);
        a = b, b = c, c = d;
      }
    }
    for (const PlaceRun& run : rows.all()) {
      const auto [before, inside, after] = stretches(run, places);
      for (const Stretch& clipped : {before, after}) {
        const V term = by_fours.among(sheared + clipped.offset, 4);
        for (Index row = clipped.rows.begin; row < clipped.rows.end; ++row) add(pairs[row], term);
      }
      for (Index row = inside.rows.begin, i = inside.offset; row < inside.rows.end;
           ++row, i += run.step)
        add(pairs[row], by_fours.among(sheared + i, 4));
    }
  }

  POSENC_INLINE static void scatter(const Column& column, const PlaceRuns& rows, V shifts) {
    const auto [pairs, by_slot, listed, places, margin] = column;
    const Index count = places.max - places.min + 1 + margin;
    alignas(cache_line) S sheared[capacity + slack][V::size];
    const V zero = V::all(0).as_rounded();  // Or else the loop becomes a slower call to memset.
    for (Index i = 0; i < count + margin; ++i) zero.store(sheared[i]);
    for (const PlaceRun& run : rows.all()) {
      const auto [before, inside, after] = stretches(run, places);
      for (const Stretch& clipped : {before, after}) {
        V sum = zero;
        for (Index row = clipped.rows.begin; row < clipped.rows.end; ++row)
          sum = sum + V::load(pairs[row]);
        add(sheared[margin + clipped.offset], sum);
      }
      for (Index row = inside.rows.begin, i = inside.offset; row < inside.rows.end;
           ++row, i += run.step)
        add(sheared[margin + i], V::load(pairs[row]));
    }
    const Choice by_fours{shift_by_sixteens(sheared, count, margin, shifts), 4};
    shift_by_ones(sheared, count + 12, by_fours.lower());
    for (Index i = 0; i < count; ++i) add(by_slot + listed[i], by_fours.among(sheared + i, 4));
  }

  /// In the first `needed` vectors and a few more, each lane takes its values from later ones, by
  /// the high bits of its shift. Returns the low bits.
  POSENC_INLINE static V shift_by_sixteens(Sheared sheared, Index needed, Index margin, V shifts) {
    for (auto step = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(margin)));
         step >= 16; step /= 2) {
      const V size = V::all(static_cast<S>(step));
      for (Index i = 0; i < needed + std::min(step - 1, margin - step); ++i)
        if_less(shifts, size, V::load(sheared[i]), V::load(sheared[i + step])).store(sheared[i]);
      shifts = if_less(shifts, size, shifts, shifts - size);
    }
    return shifts;
  }

  POSENC_INLINE static void shift_by_ones(Sheared sheared, Index count, Choice choice) {
    for (Index i = 0; i < count; ++i) choice.among(sheared + i, 1).store(sheared[i]);
  }

  /// For places that lie too far apart to shear.
  static void one_by_one(Rows<S> pairs, Rows<S> by_slot, const PlaceRuns& rows,
                         const PlaceRuns& lanes, const RowMap& map) {
    Position of_row[PlaceRuns::capacity], of_lane[PlaceRuns::capacity];
    rows.list(of_row);
    lanes.list(of_lane);
    for (Index row = 0; row < rows.tokens; ++row) {
      for (Index lane = 0; lane < lanes.tokens; ++lane) {
        S& pair = pairs[row][lane];
        S& slot = by_slot[map.slot_of(of_row[row] - of_lane[lane])][lane];
        (gathers ? pair : slot) = pair + slot;
      }
    }
  }
};

template <class S>
void transfer_slots(bool gathers, Rows<S> by_pair, Rows<S> by_slot, const PlaceRuns& rows,
                    const PlaceRuns& lanes, const RowMap& map) {
  if (gathers) return SlotTransfer<S, true>::run(by_pair, by_slot, rows, lanes, map);
  SlotTransfer<S, false>::run(by_pair, by_slot, rows, lanes, map);
}
