// A Product on AVX-512's bfloat16 dot-product instruction, which takes two steps at once. Operands
// are rounded to bfloat16 and sums stay in float. It serves only calls whose inputs and output are
// all bfloat16. There only the weights lose bits, and no more than the output will.
#pragma once

#include <algorithm>

#include "posenc/detail/simd/product.hpp"

namespace posenc::detail {

/// Like `multiply`. B carries the factor `scale`, which is kept out of its rounding.
template <class S>
using PairProduct = void (*)(const Product<S>&, Index rows, Index lanes, S scale, S* scratch);

/// The scratch that the products of a tile need, in floats.
constexpr Index pair_product_scratch(Index width, Index keys, Index queries) {
  constexpr Index vector = 16;
  return (round_up(width, 2 * vector) + queries) * (round_up(keys, 2 * vector) + queries) / 2;
}

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)

POSENC_BEGIN_INTRINSICS

/// Each 32-bit word holds the operands of two steps, and moves about as if it were a float.
template <std::same_as<float> S>
class Bfloat16Pairs {
 public:
  using V = Vec<S>;

  static constexpr Index bytes = 2 * sizeof(float);

  POSENC_INLINE static V apply(V a, V b, V sum) {
    return {_mm512_dpbf16_ps(sum.lanes, reinterpret_cast<__m512bh>(a.lanes),
                             reinterpret_cast<__m512bh>(b.lanes))};
  }

  static void multiply(const Product<float>& product, Index rows, Index lanes, float scale,
                       float* scratch) {
    if (!std::isnormal(scale)) return detail::multiply(product, rows, lanes);
    Product<float> paired = product;
    paired.steps = ceil_div(product.steps, 2);
    const Rows<float> b{scratch, round_up(lanes, V::size)};
    pair_rows(product.b, product.steps, lanes, 1 / scale, b);
    paired.b = b;
    float* a = b[paired.steps];
    paired.a = a;
    if (product.a_step_stride == 1) {
      paired.a_row_stride = round_up(paired.steps, V::size);
      pair_columns({product.a, product.a_row_stride}, rows, product.steps,
                   {a, paired.a_row_stride});
    } else {
      paired.a_step_stride = round_up(rows, V::size);
      pair_rows({product.a, product.a_step_stride}, product.steps, rows, 1,
                {a, paired.a_step_stride});
    }
    detail::multiply<float, Bfloat16Pairs>(paired, rows, lanes);
    for (Index row = 0; scale != 1 && row < rows; ++row) scale_row(product.c[row], scale, lanes);
  }

 private:
  /// The lanes of the vector at `first` that lie within a row.
  static __mmask16 lanes_within(Index first, Index width) {
    return static_cast<__mmask16>((1U << std::clamp<Index>(width - first, 0, V::size)) - 1);
  }

  POSENC_INLINE static __m512i rounded(__m512 low_half, __m512 high_half) {
    return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high_half, low_half));
  }

  static void pair_columns(Rows<const float> from, Index rows, Index width, Rows<float> to) {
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

  static void pair_rows(Rows<const float> from, Index rows, Index width, float factor,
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

POSENC_END_INTRINSICS

#endif

/// Null unless the instruction is there and all these storage types are bfloat16.
template <class S, class... Stored>
PairProduct<S> pair_product_for() {
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
  if constexpr (std::same_as<S, float> && ((format_of<Stored> == Format::bfloat16) && ...)) {
    return &Bfloat16Pairs<S>::multiply;
  }
#endif
  return nullptr;
}

}  // namespace posenc::detail
