// The one loop of decoding from a cache: C[row][lane] = the sum over steps of A[row][step] times
// B[step][lane], where B is read as it is stored. For scores, the lanes are keys and the steps
// channels, and for outputs the reverse. The sums stay in registers throughout.

template <class Step>
struct BlockProduct {
  using S = typename Step::Scalar;
  using V = Vec<S>;
  using Sum = typename Step::Sum;

  /// Some steps whose rows of B are evenly spaced.
  struct Stretch {
    const std::byte* b;
    Index steps;
  };

  static constexpr Index most_lanes = 256;

  Rows<const S> a;
  std::span<const Stretch> stretches = {};
  Index step_bytes = 0;            // Of all its rows of B.
  const Index* offsets = nullptr;  // In B, of each 16 lanes.
  Rows<S> c = {};
  bool adds = false;       // To C.
  bool is_narrow = false;  // It takes two vectors at a time at most.

  // For Int8: factors for each row of A, and if set for each lane.
  const S* row_factors = nullptr;
  const S* lane_factors = nullptr;

  /// About how often `run` goes through the steps.
  Index passes(Index rows, Index lanes) const {
    const Index vectors = ceil_div(lanes, V::size);
    return ceil_div(rows, most_rows) *
           (is_narrow || vectors_for(rows) == 2 ? ceil_div(vectors, 2) : ceil_div(vectors, 4));
  }

  /// C's rows are written in whole vectors, up to the end of their padding.
  void run(Index rows, Index lanes, SlotsAhead& ahead) const {
    if constexpr (Step::loads_slowly) {
      run_converted(rows, lanes);
    } else {
      run_in_place(rows, lanes, ahead);
    }
  }

 private:
  void run_in_place(Index rows, Index lanes, SlotsAhead& ahead) const {
    // Where there are several blocks of rows, each part of B meets them all while it is near.
    const Index part = rows <= 4 ? most_lanes : group_keys;
    for (Index first = 0; first < lanes; first += part) {
      const Index end = round_up(std::min(first + part, lanes), least_vectors * V::size);
      const Index wide =
          Step::has_wide_blocks && !is_narrow ? end / (4 * V::size) * (4 * V::size) : first;
      for (Index row = 0, count = 0; wide > first && row < rows; row += count) {
        count = next_block(rows - row);
        if constexpr (Step::has_wide_blocks)
          run_rows<most_rows>({row, row + count}, {first, wide}, ahead);
      }
      const Index even = end / (2 * V::size) * (2 * V::size);
      for (Index row = 0; wide < end && row < rows; row += 4) {
        const Range some{row, std::min(row + 4, rows)};
        if (constexpr Index lone = Step::has_wide_blocks ? 4 : 1; lone == 1 && some.size() == 1) {
          blocks<lone, 2>(some, {wide, even}, ahead);
        } else if (even > wide) {
          blocks<4, 2>(some, {wide, even}, ahead);
        }
        if constexpr (least_vectors == 1) {
          if (end > even) blocks<4, 1>(some, {even, end}, ahead);
        }
      }
    }
  }

  /// Converts a strip of B once for all the rows.
  void run_converted(Index rows, Index lanes) const {
    constexpr Index most_steps = 128;
    typename Step::Operand strip[most_steps][2];
    for (Index lane = 0; lane < lanes; lane += 2 * V::size) {
      const Index vectors = lanes - lane > V::size ? 2 : 1;
      const Index first = offset_of(lane), second = offset_of(lane + (vectors - 1) * V::size);
      Index done = 0, count = 0;
      const auto multiply = [&] {
        for (Index row = 0; row < rows; row += 4)
          multiply_strip(strip, {done, done + count}, {row, std::min(row + 4, rows)}, lane,
                         vectors);
        done += std::exchange(count, 0);
      };
      for (const Stretch& stretch : stretches) {
        for (Index step = 0; step < stretch.steps; ++step, ++count) {
          if (count == most_steps) multiply();
          strip[count][0] = Step::load(stretch.b + step * step_bytes + first, step_bytes);
          strip[count][1] = Step::load(stretch.b + step * step_bytes + second, step_bytes);
        }
      }
      multiply();
    }
  }

  EIGEN_DONT_INLINE void multiply_strip(const typename Step::Operand (*strip)[2], Range steps,
                                        Range rows, Index lane, Index vectors) const {
    V sums[4][2];
    const S* of_row[4];
    POSENC_UNROLL
    for (Index r = 0; r < 4; ++r) {
      of_row[r] = a[std::min(rows.begin + r, rows.end - 1)];
      sums[r][0] = sums[r][1] = V::all(0);
    }
    for (Index step = steps.begin; step < steps.end; ++step, ++strip) {
      POSENC_UNROLL
      for (Index i = 0; i < 8; ++i) {
        Step::add(Step::factor(of_row[i / 2] + step * Step::a_values, 1), (*strip)[i % 2],
                  sums[i / 2][i % 2]);
      }
    }
    for (Index n = 0; n < vectors; ++n) {
      const V column[4][1] = {{sums[0][n]}, {sums[1][n]}, {sums[2][n]}, {sums[3][n]}};
      finish(rows, lane + n * V::size, column, adds || steps.begin > 0);
    }
  }

  Index offset_of(Index lane) const {
    const auto at = static_cast<std::size_t>(lane);
    return offsets[at / block_slots] + static_cast<Index>(at % block_slots) * Step::lane_bytes;
  }

  /// One vector's sums wait on one another, so two cost no more, where the padding has room.
  static constexpr Index least_vectors = std::min<Index>(line_values<S> / V::size, 2);

  /// Where conversions take the multipliers' time, there is a block for each number of rows, and
  /// tall ones share a conversion among more of them.
  static constexpr Index most_rows = Step::converts_ahead ? 8 : Step::has_wide_blocks ? 6 : 4;

  /// How many of the rows that are left it takes.
  static Index next_block(Index left) {
    if constexpr (Step::converts_ahead) return ceil_div(left, ceil_div(left, most_rows));
    // Four rows twice keep the multipliers busier than six and then one or two.
    return left == 5 || left == 7 || left == 8 ? 4 : std::min(left, most_rows);
  }

  static constexpr Index vectors_for(Index rows) {
    if (!Step::has_wide_blocks) return 2;
    if (Step::converts_ahead) return rows <= 5 ? 4 : 2;
    return vector_registers / Step::words == 32 || rows <= (Step::in_integers ? 2 : 3) ? 4 : 2;
  }

  template <Index R>
  POSENC_INLINE void run_rows(Range rows, Range lanes, SlotsAhead& ahead) const {
    if constexpr (R > 1) {
      constexpr Index fewer = R == 6 && !Step::converts_ahead ? 4 : R - 1;
      if (rows.size() < R) return run_rows<fewer>(rows, lanes, ahead);
    }
    blocks<R, vectors_for(R)>(rows, lanes, ahead);
  }

  /// The last row stands in for any that are missing.
  template <Index R, Index N>
  EIGEN_DONT_INLINE void blocks(Range rows, Range lanes, SlotsAhead& ahead) const {
    const S* of_row[R];
    POSENC_UNROLL
    for (Index r = 0; r < R; ++r) of_row[r] = a[std::min(rows.begin + r, rows.end - 1)];
    const Index stride = step_bytes;
    for (Index lane = lanes.begin; lane < lanes.end; lane += N * V::size) {
      Sum sums[R][N];
      // Vectors that share a block are a constant apart, which saves registers.
      constexpr Index spanned = ceil_div(N * V::size, block_slots);
      Index of_block[spanned];
      POSENC_UNROLL
      for (Index i = 0; i < spanned; ++i) of_block[i] = offset_of(lane + i * block_slots);
      POSENC_UNROLL
      for (Index i = 0; i < R * N; ++i) Step::clear(sums[i / N][i % N]);
      const BlockLoop<R, N, Step> loop{of_row, of_block, stride};
      Index step = 0;
      for (const Stretch& stretch : stretches)
        loop.run(stretch.b + of_block[0], step, step + stretch.steps, ahead, sums);
      finish(rows, lane, sums, adds);
    }
  }

  template <Index R, Index N>
  POSENC_INLINE void finish(Range rows, Index lane, const Sum (&sums)[R][N], bool has_old) const {
    const Rows<S> to = c.from(rows.begin, lane);
    V of_lane[N];
    POSENC_UNROLL
    for (Index n = 0; Step::is_int8 && n < N; ++n)
      of_lane[n] = lane_factors ? V::load(lane_factors + lane + n * V::size) : V::all(1);
    POSENC_UNROLL
    for (Index r = 0; r < R; ++r) {
      if (r >= rows.size()) break;
      const V of_row = V::all(Step::is_int8 ? row_factors[rows.begin + r] : 1);
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n) {
        V sum;
        if constexpr (Step::in_integers) {
          sum = Step::to_floats(sums[r][n]) * V::all(1 / Step::most);
        } else {
          sum = sums[r][n];
        }
        // One factor may be huge and the other tiny, so they meet first.
        if constexpr (Step::is_int8) sum = (sum * (of_row * of_lane[n]).as_rounded()).as_rounded();
        S* place = to[r] + n * V::size;
        (has_old ? V::load(place) + sum : sum).store(place);
      }
    }
  }
};
