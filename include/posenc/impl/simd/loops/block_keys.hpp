// Scores a cache's keys, whose layout detail/blocks.hpp describes. A score does not depend on the
// lane that its key has, and so not on where pages end.

template <class Step>
class KeyProducts {
 public:
  using S = typename Step::Scalar;

  static void score(const SlotStream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                    S* scratch) {
    const Rows<S> spare{scratch, group_keys};
    alignas(cache_line) S scales[Product::most_lanes];
    Index offsets[most_blocks];
    S tops[most_decoded_rows];
    constexpr Index step_bytes = block_slots * Step::lane_bytes * Step::words;
    Product product{.a = queries, .step_bytes = step_bytes, .offsets = offsets};
    if constexpr (Step::is_int8) {
      const Rows<S> rounded{spare[rows], padded<S>(keys.width)};
      for (Index row = 0; row < rows; ++row)
        tops[row] = round_query(queries[row], keys.width, rounded[row]);
      product.a = rounded;
      product.row_factors = tops;
      product.lane_factors = scales;
    }
    const Index steps = ceil_div(keys.width, Step::depth);
    CentreProducts centres(queries, rows, keys.width);
    // A few rows wait on memory, so they keep to as few blocks as the prefetching covers.
    const Index lead = slots_at_hand(keys);
    product.is_narrow = lead < 4 * V::size && rows <= 4;
    SlotsAhead ahead(keys, std::max(lead, product.is_narrow ? 2 * V::size : group_keys));
    for (SlotCursor cursor(keys); cursor.passed() < keys.count;) {
      const Index first = cursor.passed();
      const KeyGroup group(cursor, keys.count, offsets, scales);
      product.c = group.in_order ? scores.from(0, first) : spare;
      ahead.plan(cursor.passed(), product.passes(rows, group.lanes) * steps);
      multiply_keys(product, group.parts[0].block(), steps, rows, group.lanes, ahead);
      for (Index i = 0, key = first, lane = 0; i < group.count; ++i) {
        const SlotPart& part = group.parts[i];
        if (Step::is_int8 && part.run->centre) centres.add(part, product.c.from(0, lane));
        if (!group.in_order)
          convert_rows<S, S>(spare.from(0, lane + part.lane()), scores.from(0, key), rows,
                             part.count);
        key += part.count;
        lane += part.lanes();
      }
    }
  }

 private:
  using V = Vec<S>;
  using Product = BlockProduct<Step>;
  using Stretch = typename Product::Stretch;

  static constexpr Index most_blocks = Product::most_lanes / block_slots;

  /// So many steps of products of a byte and 16 bits cannot overflow a sum of 32.
  static constexpr Index most_integer_steps = 256;

  /// The blocks that one product scores.
  struct KeyGroup {
    /// It fills in each block's offset from the first, and each lane's scale.
    POSENC_INLINE KeyGroup(SlotCursor& cursor, Index end, Index* offsets, S* scales) {
      const Index first = cursor.passed();
      for (Index used = 0; cursor.passed() < end; used += parts[count++].lanes()) {
        const Index lane = cursor.next_slot() & (block_slots - 1);
        const bool follows = in_order && used + lane == cursor.passed() - first;
        const Index room = (follows ? Product::most_lanes : group_keys) - used - lane;
        if (room <= 0) break;
        in_order = follows;
        const Range slots = cursor.take(std::min(end, cursor.passed() + room));
        const SlotPart& part = parts[count] = {&cursor.run(), slots.begin, slots.size()};
        const Index offset = address_of(part.block()) - address_of(parts[0].block());
        for (Index i = 0; i < part.lanes(); i += block_slots)
          offsets[(used + i) >> 4] = offset + i * part.run->row_bytes;
        for (Index i = 0; Step::is_int8 && i < part.lanes(); i += V::size)
          abs(scales_at<S>(part.block_scales() + i)).store(scales + used + i);
        lanes = used + lane + part.count;
      }
    }

    SlotPart parts[most_blocks];
    Index count = 0;
    Index lanes = 0;
    bool in_order = true;  // The lanes are the keys, unless a block is only partly used.
  };

  /// Keys that are stored less a centre get its product back.
  struct CentreProducts {
    CentreProducts(Rows<const S> of, Index count, Index channels)
        : queries(of), rows(count), width(channels) {}

    Rows<const S> queries;
    Index rows;
    Index width;
    const float* centre = nullptr;
    S products[Step::is_int8 ? most_decoded_rows : 1];

    void add(const SlotPart& part, Rows<S> scores) {
      if (std::exchange(centre, part.run->centre) != part.run->centre) {
        for (Index row = 0; row < rows; ++row) {
          V total = V::all(0);
          for (Index c = 0; c < width; c += V::size) {
            total = fma(load_within<S>(queries[row], c, width), load_within<S>(centre, c, width),
                        total);
          }
          products[row] = sum(total);
        }
      }
      for (Index i = 0; i < part.lanes(); i += V::size) {
        const V scales = scales_at<S>(part.block_scales() + i);
        for (Index row = 0; row < rows; ++row) {
          const V old = V::load(scores[row] + i);
          if_less(scales, V::all(0), old + V::all(products[row]), old).store(scores[row] + i);
        }
      }
    }
  };

  static void multiply_keys(Product& product, const std::byte* block, Index steps, Index rows,
                            Index lanes, SlotsAhead& ahead) {
    const Rows<const S> queries = product.a;
    const Index most = Step::in_integers ? most_integer_steps : std::max<Index>(steps, 1);
    for (Index step = 0; step == 0 || step < steps; step += most) {
      const Stretch stretch{block + step * product.step_bytes, std::min(most, steps - step)};
      product.a = queries.from(0, step * Step::a_values);
      product.stretches = {&stretch, 1};
      product.adds = step > 0;
      product.run(rows, lanes, ahead);
    }
    product.a = queries;
    product.stretches = {};
  }

  /// Writes the query as the step's A, and returns that row's factor: NaN unless it is finite.
  static S round_query(const S* query, Index width, S* to) {
    if constexpr (Step::in_integers) {
      const S top = std::max(RowSizes<S>(query, nullptr, width).top, std::numeric_limits<S>::min());
      const V inverse = V::all(1 / top);
      for (Index c = 0; c < width; c += 2 * V::size) {
        Step::in_order(Step::rounded(load_within<S>(query, c, width), inverse),
                       Step::rounded(load_within<S>(query, c + V::size, width), inverse))
            .store(to + c / 2);
      }
      return top;
    } else {
      // A huge query times the bytes might overflow, though the keys' scales would bring it back.
      const S factor = RowSizes<S>(query, nullptr, width).top > 0x1p64F ? 0x1p64F : 1;
      for (Index c = 0; c < round_up(width, 2); ++c)
        to[c] = c < width ? query[c] * (1 / factor) : 0;
      return factor;
    }
  }
};
