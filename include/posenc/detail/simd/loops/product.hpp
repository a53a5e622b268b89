// The one matrix product of the prefill and backward kernels, and the transposition that feeds it.
//
// A block of the result stays in registers: 6 rows by 4 vectors with 32 registers, or by 2 with 16.
// Each step loads those vectors of B and broadcasts 6 single values of A, which is 10 loads for 24
// multiply-adds. So A may have any strides, and keys and values need no packing.

/// One step of a product, and the bytes of A that it uses up.
template <class S>
struct MultiplyAdd {
  static constexpr Index bytes = sizeof(S);
  POSENC_INLINE static Vec<S> apply(Vec<S> a, Vec<S> b, Vec<S> sum) { return fma(a, b, sum); }
};

inline constexpr int product_rows = 6;
inline constexpr int product_vectors = vector_registers / 8;

/// Where a block has got to in A and B. It is a copy, so that it stays in registers.
template <int R, int N, class Step, class S>
struct ProductCursor {
  Rows<const S> a;
  Index a_step_stride;
  Rows<const S> b;
  Address ahead;

  POSENC_INLINE void step(Vec<S> (&sums)[R][N]) {
    using V = Vec<S>;
    V lanes[N];
    POSENC_UNROLL
    for (int n = 0; n < N; ++n) lanes[n] = V::load(b.data + n * V::size).in_register();
    prefetch(ahead);
    ahead += R * Step::bytes;
    POSENC_UNROLL
    for (int r = 0; r < R; ++r) {
      const V value = V::all(a.data[r * a.stride]);
      POSENC_UNROLL
      for (int n = 0; n < N; ++n) sums[r][n] = Step::apply(value, lanes[n], sums[r][n]);
    }
    a.data += a_step_stride;
    b.data += b.stride;
  }
};

template <int R, int N, class Step, class S>
EIGEN_DONT_INLINE void multiply_block(const Product<S>& product, Index row, Index lane) {
  using V = Vec<S>;
  V sums[R][N];
  POSENC_UNROLL
  for (int i = 0; i < R * N; ++i) sums[i / N][i % N] = V::all(0);

  ProductCursor<R, N, Step, S> cursor{
      .a = {product.a + row * product.a_row_stride, product.a_row_stride},
      .a_step_stride = product.a_step_stride,
      .b = product.b.from(0, lane),
      .ahead = product.ahead + row * product.steps * Step::bytes};
  // A step of AVX2's largest block is so short that counting it takes time from the multiply-adds.
  // Unrolled by hand, GCC would give each copy its own addresses and run out of registers.
  if constexpr (sizeof(V) == 32 && R == product_rows && N == product_vectors) {
    POSENC_UNROLL_BY_4
    for (Index step = product.steps; step > 0; --step) cursor.step(sums);
  } else {
    for (Index step = product.steps; step > 0; --step) cursor.step(sums);
  }

  // Joining the old C last keeps the rounding error from growing with the number of keys.
  const Rows<S> c = product.c.from(row, lane);
  if (product.accumulate) {
    POSENC_UNROLL
    for (int n = 0; n < N; ++n) {
      const V keep = product.keep ? V::load(product.keep + lane + n * V::size) : V::all(1);
      POSENC_UNROLL
      for (int r = 0; r < R; ++r) sums[r][n] = fma(V::load(c[r] + n * V::size), keep, sums[r][n]);
    }
  }
  POSENC_UNROLL
  for (int i = 0; i < R * N; ++i) sums[i / N][i % N].store(c[i / N] + i % N * V::size);
}

template <int N, class Step, class S>
void multiply_panel(const Product<S>& product, Index rows, Index lane) {
  Index row = 0;
  // Two blocks of 4 rows keep the multipliers busier than 6 and 2.
  for (; rows - row >= product_rows && rows - row != 8; row += product_rows) {
    multiply_block<product_rows, N, Step>(product, row, lane);
  }
  for (; rows - row >= 4; row += 4) multiply_block<4, N, Step>(product, row, lane);
  for (; row < rows; ++row) multiply_block<1, N, Step>(product, row, lane);
}

template <class S, class Step = MultiplyAdd<S>, int N = product_vectors>
void multiply(const Product<S>& product, Index rows, Index lanes, Index lane = 0) {
  for (; lanes - lane > (N - 1) * Vec<S>::size; lane += N * Vec<S>::size) {
    multiply_panel<N, Step>(product, rows, lane);
  }
  if constexpr (N > 1) multiply<S, Step, N - 1>(product, rows, lanes, lane);
}

template <class S>
EIGEN_DONT_INLINE void transpose(Rows<const S> from, Rows<S> to, Index rows, Index columns) {
  for (Index row = 0; row < rows; row += Vec<S>::size) {
    for (Index column = 0; column < columns; column += Vec<S>::size) {
      Vec<S>::transpose(from[row] + column, from.stride, to[column] + row, to.stride);
    }
  }
}
