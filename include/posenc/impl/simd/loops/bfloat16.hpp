// A Product on AVX-512's bfloat16 dot-product instruction, which takes two steps at once. Operands
// are rounded to bfloat16 and sums stay in float. It serves only calls whose inputs and output are
// all bfloat16. There only the weights lose bits, and no more than the output will.

/// Each 32-bit word holds the operands of two steps, and moves about as if it were a float.
template <std::same_as<float> S>
class Bfloat16Step {
 public:
  using V = Vec<S>;

  static constexpr int repeats = 1;

  POSENC_INLINE static V broadcast(const S* a) { return V::all(*a); }

  POSENC_INLINE static V apply(V a, V b, V sum) {
    return {_mm512_dpbf16_ps(sum.lanes, __builtin_bit_cast(__m512bh, a.lanes),
                             __builtin_bit_cast(__m512bh, b.lanes))};
  }

  static void run(const Product<float>& product, Index rows, Index lanes, float scale,
                  float* scratch) {
    if (!std::isnormal(scale)) return avx512::multiply(product, rows, lanes);
    Product<float> packed = product;
    packed.steps = ceil_div(product.steps, 2);
    const Rows<float> b{scratch, round_up(lanes, V::size)};
    pack_rows(product.b, product.steps, lanes, 1 / scale, b);
    packed.b = b;
    float* a = b[packed.steps];
    packed.a = a;
    if (product.a_step_stride == 1) {
      packed.a_row_stride = round_up(packed.steps, V::size);
      pack_columns({product.a, product.a_row_stride}, rows, product.steps,
                   {a, packed.a_row_stride});
    } else {
      packed.a_step_stride = round_up(rows, V::size);
      pack_rows({product.a, product.a_step_stride}, product.steps, rows, 1,
                {a, packed.a_step_stride});
    }
    multiply<float, Bfloat16Step>(packed, rows, lanes);
    if (scale != 1) scale_rows(product.c, rows, lanes, scale);
  }

 private:
  /// The lanes of the vector at `first` that lie within a row.
  static __mmask16 lanes_within(Index first, Index width) {
    return static_cast<__mmask16>((1U << std::clamp<Index>(width - first, 0, V::size)) - 1);
  }

  POSENC_INLINE static __m512i rounded(__m512 low_half, __m512 high_half) {
    return __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(high_half, low_half));
  }

  static void pack_columns(Rows<const float> from, Index rows, Index width, Rows<float> to) {
    for (Index c = 0; c < width; c += 2 * V::size) {
      const Index second = std::min(c + V::size, width);
      const __mmask16 low = lanes_within(c, width);
      const __mmask16 high = lanes_within(second, width);
      for (Index row = 0; row < rows; ++row) {
        _mm512_storeu_si512(to[row] + c / 2,
                            rounded(_mm512_maskz_loadu_ps(low, from[row] + c),
                                    _mm512_maskz_loadu_ps(high, from[row] + second)));
      }
    }
  }

  static void pack_rows(Rows<const float> from, Index rows, Index width, float factor,
                        Rows<float> to) {
    // Word i takes the 16-bit halves i and 16 + i.
    const __m512i lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i zip = _mm512_add_epi32(_mm512_mullo_epi32(lane, _mm512_set1_epi32(0x10001)),
                                         _mm512_set1_epi32(16 << 16));
    const __m512 factors = _mm512_set1_ps(factor);
    for (Index c = 0; c < width; c += V::size) {
      const __mmask16 lanes = lanes_within(c, width);
      const auto load = [&](Index row) {
        return _mm512_maskz_loadu_ps(lanes, from[row] + c) * factors;
      };
      const auto store = [&](Index row, __m512 even, __m512 odd) {
        _mm512_storeu_si512(to[row / 2] + c, _mm512_permutexvar_epi16(zip, rounded(even, odd)));
      };
      for (Index row = 0; row + 1 < rows; row += 2) store(row, load(row), load(row + 1));
      if (rows % 2 == 1) store(rows - 1, load(rows - 1), _mm512_setzero_ps());
    }
  }
};
