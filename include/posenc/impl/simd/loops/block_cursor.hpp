// The innermost loop of decoding from a cache: the steps of one block of R rows by N vectors.

template <Index R, Index N, class Step>
struct BlockCursor {
  using S = typename Step::Scalar;
  using Sums = typename Step::Sum[R][N];

  const S* const* of_row;  // The rows of A.
  const Index* of_block;   // The offsets in B of each 16 lanes.
  Index step_bytes;
  const std::byte* b = nullptr;  // The first vector.
  Index step = 0;

  /// Takes the stretch's steps, at least one, and prefetches its memory meanwhile.
  POSENC_INLINE void run(Lookahead::Stretch later, Sums& sums) {
    const Index end = step + later.steps;
    if constexpr (Step::converts_ahead) {
      // Two sets of registers take turns, so that none is moved.
      Operand even[N], odd[N];
      load(b, even);
      while (step + 2 < end) {
        load(b + step_bytes, odd);
        take(even, sums);
        prefetch_part(later);
        load(b + step_bytes, even);
        take(odd, sums);
        prefetch_part(later);
      }
      take(even, sums);
      prefetch_part(later);
      if (step == end) return;
      load(b, odd);
      take(odd, sums);
      prefetch_part(later);
    } else if constexpr (is_fallback && Step::lane_bytes == 2 && !Step::loads_in_twos) {
      // These are as fast as floats without unrolling, and compile sooner.
      while (step < end) take_next(later, sums);
    } else {
      POSENC_UNROLL_BY_2
      while (step < end) take_next(later, sums);
    }
  }

 private:
  using Operand = typename Step::Operand;

  /// From the first vector.
  POSENC_INLINE Index offset_of(Index vector) const {
    const Index lane = vector * Vec<S>::size;
    return of_block[lane / block_slots] - of_block[0] + lane % block_slots * Step::lane_bytes;
  }

  POSENC_INLINE void load(const std::byte* from, Operand (&to)[N]) const {
    if constexpr (Step::loads_in_twos && N % 2 == 0) {
      POSENC_UNROLL
      for (Index n = 0; n < N; n += 2) Step::load_two(from + offset_of(n), to + n);
    } else {
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n)
        to[n] = Step::load(from + offset_of(n), step_bytes / Step::words);
    }
  }

  /// Whichever operand has fewer vectors stays in registers.
  POSENC_INLINE void take_next(Lookahead::Stretch& later, Sums& sums) {
    prefetch_part(later);
    if constexpr (R < N && !Step::loads_in_twos) {
      take_by_vectors(sums);
    } else {
      Operand held[N];
      load(b, held);
      take(held, sums);
    }
  }

  POSENC_INLINE void take(const Operand (&held)[N], Sums& sums) {
    POSENC_UNROLL
    for (Index r = 0; r < R; ++r) {
      const auto factor = Step::factor(of_row[r] + step * Step::a_values, 1);
      POSENC_UNROLL
      for (Index n = 0; n < N; ++n) Step::add(factor, held[n], sums[r][n]);
    }
    b += step_bytes;
    ++step;
  }

  POSENC_INLINE void take_by_vectors(Sums& sums) {
    typename Step::Factor held[R];
    POSENC_UNROLL
    for (Index r = 0; r < R; ++r) held[r] = Step::factor(of_row[r] + step * Step::a_values, 1);
    POSENC_UNROLL
    for (Index n = 0; n < N; ++n) {
      const Operand lanes = Step::load(b + offset_of(n), step_bytes / Step::words);
      POSENC_UNROLL
      for (Index r = 0; r < R; ++r) Step::add(held[r], lanes, sums[r][n]);
    }
    b += step_bytes;
    ++step;
  }

  POSENC_INLINE static void prefetch_part(Lookahead::Stretch& later) {
    POSENC_UNROLL
    for (Index i = 0; i < N * Vec<S>::size * Step::lane_bytes * Step::words; i += cache_line)
      prefetch_near(later.at + i);
    later.at += later.step_bytes;
  }
};
