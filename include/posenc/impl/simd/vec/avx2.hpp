// What is particular to AVX2. sse2.hpp describes the functions that both have.
#pragma once

#define POSENC_MM(name) _mm256_##name
#define POSENC_SI(name) _mm256_##name##_si256
#define POSENC_CAST_SI(to) _mm256_castsi256_##to

inline constexpr int vector_registers = 16;
inline constexpr bool has_plain_int16 = true;
inline bool extends_integers() { return tier_limit().extends_integers; }

using Floats = __m256;
using Doubles = __m256d;
using Words = __m256i;
using Shorts = __m128i;

POSENC_INLINE Shorts load_shorts(const void* from) {
  return _mm_loadu_si128(static_cast<const Shorts*>(from));
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) {
  _mm_storeu_si128(static_cast<Shorts*>(to), bits);
}

POSENC_INLINE Floats is_less(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
POSENC_INLINE Doubles is_less(Doubles a, Doubles b) { return _mm256_cmp_pd(a, b, _CMP_LT_OQ); }

POSENC_INLINE Shorts to_halves(Floats a) { return _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }
POSENC_INLINE Shorts high_halves(Words bits) {
  const Words low = _mm256_srli_epi32(bits, 16);
  return _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
}

POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm256_cvtpd_ps(low)), _mm256_cvtpd_ps(high),
                              1);
}
POSENC_INLINE Words words_from_bytes(const void* from) {
  return _mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
}
POSENC_INLINE Words shorts_from_words(Words first, Words second) {
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xD8);
}

/// VNNI is written in assembly, so that it needs no tier of its own.
POSENC_INLINE Floats add_pairs_by_vnni(Floats a, Floats b, Floats sums) {
#if POSENC_HAS_GNU_EXTENSIONS
  __asm__("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
#else
  return _mm256_castsi256_ps(_mm256_dpwssd_avx_epi32(
      _mm256_castps_si256(sums), _mm256_castps_si256(a), _mm256_castps_si256(b)));
#endif
}

template <int index>
POSENC_INLINE __m128 piece_of(Floats a) {
  return index == 0 ? _mm256_castps256_ps128(a) : _mm256_extractf128_ps(a, 1);
}

POSENC_INLINE __m128 sum_of_pieces(Floats a) { return _mm_add_ps(piece_of<0>(a), piece_of<1>(a)); }
POSENC_INLINE __m128d sum_of_pieces(Doubles a) {
  return _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
}
POSENC_INLINE __m128 largest_of_pieces(Floats a) {
  return _mm_max_ps(piece_of<0>(a), piece_of<1>(a));
}
POSENC_INLINE __m128d largest_of_pieces(Doubles a) {
  return _mm_max_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
}

/// Exchanges the pieces whose numbers differ in this bit.
template <int bit>
POSENC_INLINE Floats swap_pieces(Floats a, std::integral_constant<int, bit>) {
  return _mm256_permute2f128_ps(a, a, 1);
}

/// Transposes a square of pieces.
POSENC_INLINE void transpose_pieces(Floats (&rows)[2]) {
  const Floats first = _mm256_permute2f128_ps(rows[0], rows[1], 0x20);
  rows[1] = _mm256_permute2f128_ps(rows[0], rows[1], 0x31);
  rows[0] = first;
}

/// The same 128 bits in every piece.
POSENC_INLINE Floats broadcast_piece(const float* from) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
}

POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  _mm256_storeu_ps(to, _mm256_permute2f128_ps(a, b, 0x20));
  _mm256_storeu_ps(to + 8, _mm256_permute2f128_ps(a, b, 0x31));
}

#include "posenc/impl/simd/vec/fma_and_f16c.hpp"

#include "posenc/impl/simd/vec/x86.hpp"
