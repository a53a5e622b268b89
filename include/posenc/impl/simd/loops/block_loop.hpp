// The innermost loop of decoding from a cache: the steps of one block of R rows by N vectors.

template <Index R, Index N, class Step>
struct BlockLoop {
  using S = typename Step::Scalar;
  using Sums = typename Step::Sum[R][N];

  const S* const* of_row;  // The rows of A.
  const Index* of_block;   // The offsets in B of each 16 lanes.
  Index step_bytes;

  /// Takes the steps up to `end`, and prefetches meanwhile. `b` is the first step's first vector.
  POSENC_INLINE void run(const std::byte* b, Index& step, Index end, SlotsAhead& ahead,
                         Sums& sums) const {
    const Index stride = step_bytes;
    while (step < end) {
      auto [later, steps, pace] = ahead.take(end - step);
      const Index pause = step + steps;
      if constexpr (Step::converts_ahead) {
        run_converting_ahead(b, step, {later, steps, pace}, sums);
        step = pause;
        b += steps * stride;
      } else if constexpr (is_fallback && Step::lane_bytes == 2 && !Step::loads_in_twos) {
        // These are as fast as floats without unrolling, and compile sooner.
        for (; step < pause; ++step, b += stride, later += pace) take(b, step, later, sums);
      } else {
        POSENC_UNROLL_BY_2
        for (; step < pause; ++step, b += stride, later += pace) take(b, step, later, sums);
      }
    }
  }

 private:
  using Operand = typename Step::Operand;

  /// Two sets of registers take turns, so that none is moved.
  POSENC_INLINE void run_converting_ahead(const std::byte* b, Index step, Lookahead::Stretch later,
                                          Sums& sums) const {
    const Index end = step + later.steps;
    Operand even[N], odd[N];
    load(b, even);
    for (; step + 2 < end; step += 2, b += 2 * step_bytes, later.at += 2 * later.step_bytes) {
      load(b + step_bytes, odd);
      multiply(even, step, sums);
      prefetch_part(later.at);
      load(b + 2 * step_bytes, even);
      multiply(odd, step + 1, sums);
      prefetch_part(later.at + later.step_bytes);
    }
    multiply(even, step, sums);
    prefetch_part(later.at);
    if (step + 1 < end) take(b + step_bytes, step + 1, later.at + later.step_bytes, sums);
  }

  /// Whichever operand has fewer vectors stays in registers.
  POSENC_INLINE void take(const std::byte* b, Index step, Address later, Sums& sums) const {
    prefetch_part(later);
    if constexpr (R < N && !Step::loads_in_twos) {
      const Index column = step * Step::a_values;
      typename Step::Factor held[R];
      POSENC_UNROLL
      for (Index r = 0; r < R; ++r) held[r] = Step::factor(of_row[r] + column, 1);
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n) {
        const Operand lanes = Step::load(b + offset_of(n), step_bytes / Step::words);
        POSENC_UNROLL
        for (Index r = 0; r < R; ++r) Step::add(held[r], lanes, sums[r][n]);
      }
    } else {
      Operand held[N];
      load(b, held);
      multiply(held, step, sums);
    }
  }

  POSENC_INLINE void load(const std::byte* b, Operand (&to)[N]) const {
    if constexpr (Step::loads_in_twos && N % 2 == 0) {
      POSENC_UNROLL
      for (Index n = 0; n < N; n += 2) Step::load_two(b + offset_of(n), to + n);
    } else {
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n) to[n] = Step::load(b + offset_of(n), step_bytes / Step::words);
    }
  }

  POSENC_INLINE void multiply(const Operand (&held)[N], Index step, Sums& sums) const {
    const Index column = step * Step::a_values;
    POSENC_UNROLL
    for (Index r = 0; r < R; ++r) {
      const auto factor = Step::factor(of_row[r] + column, 1);
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n) Step::add(factor, held[n], sums[r][n]);
    }
  }

  /// From the first vector.
  POSENC_INLINE Index offset_of(Index vector) const {
    const Index lane = vector * Vec<S>::size;
    return of_block[lane / block_slots] - of_block[0] + lane % block_slots * Step::lane_bytes;
  }

  POSENC_INLINE static void prefetch_part(Address later) {
    POSENC_UNROLL
    for (Index i = 0; i < N * Vec<S>::size * Step::lane_bytes * Step::words; i += cache_line)
      prefetch_near(later + i);
  }
};
