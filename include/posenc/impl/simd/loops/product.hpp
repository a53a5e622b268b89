// The one matrix product of the kernels, and the transposition that feeds it.
//
// A block of the result stays in registers: 6 rows by 4 vectors with 32 registers, or by 2 with 16.
// Each step loads those vectors of B and 6 single values of A, which is 10 loads for 24
// multiply-adds. So A may have any strides, and keys and values need no packing.

/// What one step of a product does. MultiplyIntegers is another.
template <class S>
struct MultiplyAdd {
  using V = Vec<S>;
  using Factor = typename V::Factor;
  using Operand = V;
  using Sum = V;

  static constexpr int repeats = 1;  // How many are taken, and counted, as one.

  /// What a step takes of A's row, in rows of B, and in registers for each sum. The loads are given
  /// the stride from one such word to the next.
  static constexpr int words = 1;

  POSENC_INLINE static void clear(V& sum) { sum = V::all(0); }
  POSENC_INLINE static Factor factor(const S* a, Index) { return V::factor(*a); }
  POSENC_INLINE static V load(const S* b, Index) { return V::load(b).in_register(); }

  template <class A>
  POSENC_INLINE static void add(A a, V b, V& sum) {
    sum = fma(a, b, sum);
  }
};

template <class Step>
inline constexpr int product_vectors = vector_registers / 8 / Step::words;

/// A block with fewer vectors takes more rows, so that enough sums are under way.
template <int N, class Step>
inline constexpr int product_rows = is_fallback                  ? 4
                                    : N == product_vectors<Step> ? 6
                                                                 : 8;

/// Where a block has got to in A and B. It is a copy, so that it stays in registers.
template <int R, int N, class Step, class S>
struct ProductCursor {
  using Sums = typename Step::Sum[R][N];

  Rows<const S> a;
  Index a_step_stride;
  Rows<const S> b;

  POSENC_INLINE void step(Lookahead::Stretch& stretch, Sums& sums) {
    using V = Vec<S>;
    prefetch(stretch.at);
    if (Step::repeats > 1) prefetch(stretch.at + stretch.step_bytes / 2);
    stretch.at += stretch.step_bytes;
    POSENC_UNROLL
    for (int i = 0; i < Step::repeats; ++i) {
      typename Step::Operand lanes[N];
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) lanes[n] = Step::load(b.data + n * V::size, b.stride);
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const auto value = Step::factor(a.data + r * a.stride, a_step_stride);
        POSENC_UNROLL
        for (int n = 0; n < N; ++n) Step::add(value, lanes[n], sums[r][n]);
      }
      a.data += Step::words * a_step_stride;
      b.data += Step::words * b.stride;
    }
  }

  POSENC_INLINE void run(Index steps, Lookahead* ahead, Sums& sums) {
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) Step::clear(sums[i / N][i % N]);
    constexpr int shift = std::bit_width(std::size_t{
        (R * N * Step::repeats * Step::words * Vec<S>::size - 1) / Lookahead::usual_pace});
    while (steps > 0) {
      Lookahead::Stretch stretch = ahead ? ahead->take(steps, shift, Step::repeats > 1 ? 7 : 6)
                                         : Lookahead::Stretch{address_of(a.data), steps, 0};
      steps -= stretch.steps;
      // A step of AVX2's largest block is so short that counting it takes time from the
      // multiply-adds. Unrolled by hand, GCC would give each copy its own addresses and run out of
      // registers.
      if constexpr (sizeof(Vec<S>) == 32 && R * N == 12 && Step::repeats == 1) {
        POSENC_UNROLL_BY_4
        for (; stretch.steps > 0; --stretch.steps) step(stretch, sums);
      } else {
        for (; stretch.steps > 0; --stretch.steps) step(stretch, sums);
      }
    }
  }
};

/// Joining the old C last keeps the rounding error from growing with the number of keys.
template <int R, int N, class S>
POSENC_INLINE void store_block(const Product<S>& product, Index row, Index lane,
                               const Vec<S> (&sums)[R][N]) {
  using V = Vec<S>;
  Rows<S> c = product.c.from(row, lane);
  if (product.accumulate) {
    V keep[N];
    POSENC_UNROLL
    for (int n = 0; n < N; ++n)
      keep[n] = product.keep ? V::load(product.keep + lane + n * V::size) : V::all(1);
    POSENC_UNROLL
    for (int r = 0; r < R; ++r, c = c.from(1)) {
      POSENC_UNROLL
      for (int n = 0; n < N; ++n)
        fma(V::load(c.data + n * V::size), keep[n], sums[r][n]).store(c.data + n * V::size);
    }
  } else {
    POSENC_UNROLL
    for (int r = 0; r < R; ++r, c = c.from(1)) {
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) sums[r][n].store(c.data + n * V::size);
    }
  }
}

/// Some rows of the result, which are a multiple of R, in N vectors from `lane` on.
template <int R, int N, class Step, class S>
EIGEN_DONT_INLINE void multiply_blocks(const Product<S>& product, Range rows, Index lane) {
  using V = Vec<S>;
  for (Index row = rows.begin; row < rows.end; row += R) {
    typename Step::Sum found[R][N];
    ProductCursor<R, N, Step, S>{
        .a = {product.a + row * product.a_row_stride, product.a_row_stride},
        .a_step_stride = product.a_step_stride,
        .b = product.b.from(0, lane)}
        .run(product.steps, product.ahead, found);

    if constexpr (std::same_as<Step, MultiplyAdd<S>>) {
      store_block(product, row, lane, found);
    } else {
      V sums[R][N];
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const V of_row =
            V::all((product.row_units ? product.row_units[row + r] : 1) * Step::sum_unit);
        POSENC_UNROLL
        for (int n = 0; n < N; ++n) {
          const V unit = of_row * V::load(product.lane_units + lane + n * V::size);
          sums[r][n] = (Step::to_floats(found[r][n]) * unit).as_rounded();
        }
      }
      store_block(product, row, lane, sums);
    }
  }
}

template <int N, class Step, class S>
void multiply_panel(const Product<S>& product, Index rows, Index lane) {
  constexpr int most = product_rows<N, Step>;
  Index large = rows / most * most;
  // Two blocks of 4 rows keep the multipliers busier than 6 rows and then single ones.
  if (most == 6 && large > 0 && (rows - large) / 2 == 1) large -= most;
  const Index middle = large + (rows - large) / 4 * 4;
  if (large > 0) multiply_blocks<most, N, Step>(product, {0, large}, lane);
  if (middle > large) multiply_blocks<4, N, Step>(product, {large, middle}, lane);
  if (rows > middle) multiply_blocks<1, N, Step>(product, {middle, rows}, lane);
}

template <class S, class Step = MultiplyAdd<S>, int N = product_vectors<Step>>
void multiply(const Product<S>& product, Index rows, Index lanes, Index lane = 0) {
  for (; lanes - lane > (N - 1) * Vec<S>::size; lane += N * Vec<S>::size) {
    multiply_panel<N, Step>(product, rows, lane);
  }
  if constexpr (N > 1) multiply<S, Step, N - 1>(product, rows, lanes, lane);
}

template <class S>
EIGEN_DONT_INLINE void transpose(Rows<const S> from, Rows<S> to, Index rows, Index columns,
                                 Rows<const S> factors) {
  constexpr Index size = Vec<S>::size;
  // The outer loop goes over the rows that lie further apart, so that few pages are in use at once.
  const bool by_rows = from.stride >= to.stride;
  for (Index outer = 0; outer < (by_rows ? rows : columns); outer += size) {
    for (Index inner = 0; inner < (by_rows ? columns : rows); inner += size) {
      const Index row = by_rows ? outer : inner;
      const Index column = by_rows ? inner : outer;
      Vec<S>::transpose(from[row] + column, from.stride, to[column] + row, to.stride,
                        factors.from(column));
    }
  }
}
