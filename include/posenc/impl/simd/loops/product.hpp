// The one matrix product of the kernels, and the transposition that feeds it.
//
// A block of the result stays in registers: 6 rows by 4 vectors with 32 registers, or by 2 with 16.
// Each step loads those vectors of B and broadcasts 6 single values of A, which is 10 loads for 24
// multiply-adds. So A may have any strides, and keys and values need no packing.

/// What one step of a product does.
template <class S>
struct MultiplyAdd {
  static constexpr int repeats = 1;  // How many are taken, and counted, as one.

  POSENC_INLINE static Vec<S> broadcast(const S* a) { return Vec<S>::all(*a); }
  POSENC_INLINE static Vec<S> apply(Vec<S> a, Vec<S> b, Vec<S> sum) { return fma(a, b, sum); }
};

/// The same on pairs of 16-bit integers.
template <class S, bool by_vnni>
struct MultiplyPairs : MultiplyAdd<S> {
  POSENC_INLINE static Vec<S> apply(Vec<S> a, Vec<S> b, Vec<S> sum) {
    return Pairs<S>::template add_products<by_vnni>(a, b, sum);
  }
  POSENC_INLINE static Vec<S> to_floats(Vec<S> sum) { return Pairs<S>::to_floats(sum); }
};

inline constexpr int product_vectors = vector_registers / 8;

/// A block with fewer vectors takes more rows, so that enough sums are under way.
template <int N>
inline constexpr int product_rows = is_fallback            ? 4
                                    : N == product_vectors ? 6
                                                           : 8;

/// Where a block has got to in A and B. It is a copy, so that it stays in registers.
template <int R, int N, class Step, class S>
struct ProductCursor {
  Rows<const S> a;
  Index a_step_stride;
  Rows<const S> b;

  POSENC_INLINE void step(Lookahead::Stretch& stretch, Vec<S> (&sums)[R][N]) {
    using V = Vec<S>;
    prefetch(stretch.at);
    if (Step::repeats > 1) prefetch(stretch.at + stretch.step_bytes / 2);
    stretch.at += stretch.step_bytes;
    POSENC_UNROLL
    for (int i = 0; i < Step::repeats; ++i) {
      V lanes[N];
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) lanes[n] = V::load(b.data + n * V::size).in_register();
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const V value = Step::broadcast(a.data + r * a.stride);
        POSENC_UNROLL
        for (int n = 0; n < N; ++n) sums[r][n] = Step::apply(value, lanes[n], sums[r][n]);
      }
      a.data += a_step_stride;
      b.data += b.stride;
    }
  }

  POSENC_INLINE void run(Index steps, Lookahead* ahead, Vec<S> (&sums)[R][N]) {
    POSENC_UNROLL
    for (int i = 0; i < R * N; ++i) sums[i / N][i % N] = Vec<S>::all(0);
    constexpr int shift = std::bit_width(
        std::size_t{(R * N * Step::repeats * Vec<S>::size - 1) / Lookahead::usual_pace});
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

/// Some rows of the result, which are a multiple of R, in N vectors from `lane` on.
template <int R, int N, class Step, class S>
EIGEN_DONT_INLINE void multiply_blocks(const Product<S>& product, Range rows, Index lane) {
  using V = Vec<S>;
  for (Index row = rows.begin; row < rows.end; row += R) {
    V sums[R][N];
    ProductCursor<R, N, Step, S>{
        .a = {product.a + row * product.a_row_stride, product.a_row_stride},
        .a_step_stride = product.a_step_stride,
        .b = product.b.from(0, lane)}
        .run(product.steps, product.ahead, sums);

    if constexpr (!std::same_as<Step, MultiplyAdd<S>>) {
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) {
        const V of_row = V::all(product.row_units ? product.row_units[row + r] : 1);
        POSENC_UNROLL
        for (int n = 0; n < N; ++n) {
          const V unit = of_row * V::load(product.lane_units + lane + n * V::size);
          sums[r][n] = (Step::to_floats(sums[r][n]) * unit).as_rounded();
        }
      }
    }

    // Joining the old C last keeps the rounding error from growing with the number of keys.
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
}

template <int N, class Step, class S>
void multiply_panel(const Product<S>& product, Index rows, Index lane) {
  constexpr int most = product_rows<N>;
  Index large = rows / most * most;
  // Two blocks of 4 rows keep the multipliers busier than 6 rows and then single ones.
  if (most == 6 && large > 0 && (rows - large) / 2 == 1) large -= most;
  const Index middle = large + (rows - large) / 4 * 4;
  if (large > 0) multiply_blocks<most, N, Step>(product, {0, large}, lane);
  if (middle > large) multiply_blocks<4, N, Step>(product, {large, middle}, lane);
  if (rows > middle) multiply_blocks<1, N, Step>(product, {middle, rows}, lane);
}

template <class S, class Step = MultiplyAdd<S>, int N = product_vectors>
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
