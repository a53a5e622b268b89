// What is particular to AVX-512. sse2.hpp and avx2.hpp describe these functions.
#pragma once

#define POSENC_MM(name) _mm512_##name
#define POSENC_SI(name) _mm512_##name##_si512
#define POSENC_CAST_SI(to) _mm512_castsi512_##to

inline constexpr int vector_registers = 32;

/// Skylake adds 512 bits of integers only on the ports that multiply them.
inline constexpr bool has_plain_int16 = false;
inline bool extends_integers() { return tier_limit().extends_integers_512; }

using Floats = __m512;
using Doubles = __m512d;
using Words = __m512i;
using Shorts = __m256i;

POSENC_INLINE Shorts load_shorts(const void* from) {
  return _mm256_loadu_si256(static_cast<const Shorts*>(from));
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) {
  _mm256_storeu_si256(static_cast<Shorts*>(to), bits);
}

POSENC_INLINE Floats is_less(Floats a, Floats b) {
  return _mm512_castsi512_ps(_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)));
}
POSENC_INLINE Doubles is_less(Doubles a, Doubles b) {
  return _mm512_castsi512_pd(_mm512_movm_epi64(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ)));
}

POSENC_INLINE Shorts to_halves(Floats a) {
  return _mm512_maskz_cvtps_ph(0xFFFF, a, _MM_FROUND_TO_NEAREST_INT);
}
POSENC_INLINE Shorts high_halves(Words bits) {
  return _mm512_cvtepi32_epi16(_mm512_srli_epi32(bits, 16));
}

POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}
POSENC_INLINE Words words_from_bytes(const void* from) {
  return _mm512_cvtepi8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}
POSENC_INLINE Words shorts_from_words(Words first, Words second) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                  _mm512_packs_epi32(first, second));
}

POSENC_INLINE Floats add_pairs_by_vnni(Floats a, Floats b, Floats sums) {
#if POSENC_HAS_GNU_EXTENSIONS
  __asm__("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
#else
  return _mm512_castsi512_ps(_mm512_dpwssd_epi32(_mm512_castps_si512(sums), _mm512_castps_si512(a),
                                                 _mm512_castps_si512(b)));
#endif
}

template <int index>
POSENC_INLINE __m128 piece_of(Floats a) {
  return _mm512_extractf32x4_ps(a, index);
}

POSENC_INLINE __m128 sum_of_pieces(Floats a) {
  const __m256 two = _mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
  return _mm_add_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps(two, 1));
}
POSENC_INLINE __m128d sum_of_pieces(Doubles a) {
  const __m256d two = _mm256_add_pd(_mm512_castpd512_pd256(a), _mm512_extractf64x4_pd(a, 1));
  return _mm_add_pd(_mm256_castpd256_pd128(two), _mm256_extractf128_pd(two, 1));
}
POSENC_INLINE __m128 largest_of_pieces(Floats a) {
  const __m256 two = _mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
  return _mm_max_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps(two, 1));
}
POSENC_INLINE __m128d largest_of_pieces(Doubles a) {
  const __m256d two = _mm256_max_pd(_mm512_castpd512_pd256(a), _mm512_extractf64x4_pd(a, 1));
  return _mm_max_pd(_mm256_castpd256_pd128(two), _mm256_extractf128_pd(two, 1));
}

template <int bit>
POSENC_INLINE Floats swap_pieces(Floats a, std::integral_constant<int, bit>) {
  return _mm512_shuffle_f32x4(a, a, bit == 1 ? 0xB1 : 0x4E);
}

POSENC_INLINE void transpose_pieces(Floats (&rows)[4]) {
  const Floats upper_even = _mm512_shuffle_f32x4(rows[0], rows[1], 0x88);
  const Floats upper_odd = _mm512_shuffle_f32x4(rows[0], rows[1], 0xDD);
  const Floats lower_even = _mm512_shuffle_f32x4(rows[2], rows[3], 0x88);
  const Floats lower_odd = _mm512_shuffle_f32x4(rows[2], rows[3], 0xDD);
  rows[0] = _mm512_shuffle_f32x4(upper_even, lower_even, 0x88);
  rows[1] = _mm512_shuffle_f32x4(upper_odd, lower_odd, 0x88);
  rows[2] = _mm512_shuffle_f32x4(upper_even, lower_even, 0xDD);
  rows[3] = _mm512_shuffle_f32x4(upper_odd, lower_odd, 0xDD);
}

POSENC_INLINE Floats broadcast_piece(const float* from) {
  return _mm512_broadcast_f32x4(_mm_loadu_ps(from));
}

POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  const Floats first = _mm512_shuffle_f32x4(a, b, 0x44);
  const Floats second = _mm512_shuffle_f32x4(a, b, 0xEE);
  _mm512_storeu_ps(to, _mm512_shuffle_f32x4(first, first, 0xD8));
  _mm512_storeu_ps(to + 16, _mm512_shuffle_f32x4(second, second, 0xD8));
}

#include "posenc/impl/simd/vec/fma_and_f16c.hpp"

#include "posenc/impl/simd/vec/x86.hpp"
