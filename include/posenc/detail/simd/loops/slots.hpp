// Moves numbers between a tile and the slots of a distance table, both with the same lanes.
//
// The lanes of one row select different slots. So the slots are laid out by distance, and each lane
// is shifted along them by its own place, with a blend for each bit of the shift. After that shear,
// each row's numbers are one whole vector.

template <class S, bool gathers>
class SlotTransfer {
 public:
  static void run(Rows<S> by_pair, Rows<S> by_slot, Places places, RowMap map) {
    Interval rows{places.of_row[0], places.of_row[0]};
    for (Index i = 0; i < places.rows; ++i)
      rows = {std::min(rows.min, places.of_row[i]), std::max(rows.max, places.of_row[i])};
    for (Index lane = 0; lane < places.lanes; lane += V::size) {
      const Index count = std::min(V::size, places.lanes - lane);
      one_vector(by_pair.from(0, lane), by_slot.from(0, lane),
                 {places.rows, count, places.of_row, places.of_lane + lane}, rows, map);
    }
  }

 private:
  using V = Vec<S>;

  static constexpr Index capacity = 384;

  POSENC_INLINE static void one_vector(Rows<S> pairs, Rows<S> slots, const Places& places,
                                       Interval rows, const RowMap& map) {
    // A place so far out that all its pairs are clipped may as well be nearer.
    const Interval reach = map.distances;
    Position lanes[V::size];
    Position least = rows.max - reach.min, most = rows.min - reach.max;
    for (Index i = 0; i < V::size; ++i) {
      lanes[i] = std::clamp(places.of_lane[std::min(i, places.lanes - 1)], rows.min - reach.max,
                            rows.max - reach.min);
      least = std::min(least, lanes[i]);
      most = std::max(most, lanes[i]);
    }
    const Position first = std::clamp(rows.min, reach.min + least, reach.max + most);
    const Position last = std::clamp(rows.max, reach.min + least, reach.max + most);
    const Index span = last - first + 1, margin = most - least;
    if (span + 2 * margin > capacity) return one_by_one(pairs, slots, places, map);

    S shifts[V::size];
    for (Index i = 0; i < V::size; ++i)
      shifts[i] = static_cast<S>(gathers ? most - lanes[i] : lanes[i] - least);
    alignas(cache_line) S run[capacity][V::size];
    if constexpr (gathers) {
      for (Index i = 0; i < span + margin; ++i)
        V::load(slots[map.slot_of(first - most + i)]).store(run[i]);
      shear(run, span, margin, V::load(shifts));
      for (Index row = 0; row < places.rows; ++row)
        add(pairs[row], run[std::clamp(places.of_row[row], first, last) - first]);
    } else {
      for (Index i = 0; i < span + 2 * margin; ++i) V::all(0).store(run[i]);
      for (Index row = 0; row < places.rows; ++row)
        add(run[margin + std::clamp(places.of_row[row], first, last) - first], pairs[row]);
      shear(run, span + margin, margin, V::load(shifts));
      for (Index i = 0; i < span + margin; ++i) add(slots[map.slot_of(first - most + i)], run[i]);
    }
  }

  POSENC_INLINE static void add(S* to, const S* from) { (V::load(to) + V::load(from)).store(to); }

  /// In the first `needed` vectors, each lane takes its values from `shifts` vectors later. No
  /// shift is above the margin.
  POSENC_INLINE static void shear(S (*run)[V::size], Index needed, Index margin, V shifts) {
    for (auto step = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(margin))); step > 0;
         step /= 2) {
      const V size = V::all(static_cast<S>(step));
      const Index count = needed + std::min(step - 1, margin - step);
      POSENC_UNROLL_BY_4
      for (Index i = 0; i < count; ++i)
        if_less(shifts, size, V::load(run[i]), V::load(run[i + step])).store(run[i]);
      shifts = if_less(shifts, size, shifts, shifts - size);
    }
  }

  /// For places that lie too far apart to shear.
  static void one_by_one(Rows<S> pairs, Rows<S> slots, const Places& places, const RowMap& map) {
    for (Index row = 0; row < places.rows; ++row) {
      for (Index lane = 0; lane < places.lanes; ++lane) {
        S& pair = pairs[row][lane];
        S& slot = slots[map.slot_of(places.of_row[row] - places.of_lane[lane])][lane];
        (gathers ? pair : slot) = pair + slot;
      }
    }
  }
};
