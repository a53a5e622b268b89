// The AVX-512 instructions that x86.hpp builds its Vec from. avx2.hpp describes them.
#pragma once

inline constexpr int vector_registers = 32;
inline constexpr bool is_fallback = false;

using Floats = __m512;
using Doubles = __m512d;
using Words = __m512i;
using Shorts = __m256i;

POSENC_INLINE Floats load_lanes(const float* from) { return _mm512_loadu_ps(from); }
POSENC_INLINE Doubles load_lanes(const double* from) { return _mm512_loadu_pd(from); }

POSENC_INLINE void store_lanes(float* to, Floats a) { _mm512_storeu_ps(to, a); }
POSENC_INLINE void store_lanes(double* to, Doubles a) { _mm512_storeu_pd(to, a); }

POSENC_INLINE Shorts load_shorts(const void* from) {
  return _mm256_loadu_si256(static_cast<const Shorts*>(from));
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) {
  _mm256_storeu_si256(static_cast<Shorts*>(to), bits);
}

POSENC_INLINE Floats broadcast(float value) { return _mm512_set1_ps(value); }
POSENC_INLINE Doubles broadcast(double value) { return _mm512_set1_pd(value); }

POSENC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
POSENC_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm512_fmadd_pd(a, b, c);
}

POSENC_INLINE Floats greater(Floats a, Floats b) { return _mm512_max_ps(b, a); }
POSENC_INLINE Doubles greater(Doubles a, Doubles b) { return _mm512_max_pd(b, a); }

POSENC_INLINE Floats lesser(Floats a, Floats b) { return _mm512_min_ps(b, a); }
POSENC_INLINE Doubles lesser(Doubles a, Doubles b) { return _mm512_min_pd(b, a); }

POSENC_INLINE Floats multiply_alternating(Floats a, Floats b, Floats c) {
  return _mm512_fmaddsub_ps(a, b, c);
}
POSENC_INLINE Doubles multiply_alternating(Doubles a, Doubles b, Doubles c) {
  return _mm512_fmaddsub_pd(a, b, c);
}

POSENC_INLINE Floats zip_low(Floats a, Floats b) { return _mm512_unpacklo_ps(a, b); }
POSENC_INLINE Doubles zip_low(Doubles a, Doubles b) { return _mm512_unpacklo_pd(a, b); }

POSENC_INLINE Floats zip_high(Floats a, Floats b) { return _mm512_unpackhi_ps(a, b); }
POSENC_INLINE Doubles zip_high(Doubles a, Doubles b) { return _mm512_unpackhi_pd(a, b); }

POSENC_INLINE Floats repeat_even(Floats a) { return _mm512_moveldup_ps(a); }
POSENC_INLINE Doubles repeat_even(Doubles a) { return _mm512_movedup_pd(a); }
POSENC_INLINE Floats repeat_odd(Floats a) { return _mm512_movehdup_ps(a); }
POSENC_INLINE Doubles repeat_odd(Doubles a) { return _mm512_permute_pd(a, 0xFF); }
POSENC_INLINE Floats swap_neighbours(Floats a) { return _mm512_permute_ps(a, 0xB1); }
POSENC_INLINE Doubles swap_neighbours(Doubles a) { return _mm512_permute_pd(a, 0x55); }

template <int bit>
POSENC_INLINE Floats swap_lanes(Floats a) {
  if constexpr (bit >= 4) return _mm512_shuffle_f32x4(a, a, bit == 4 ? 0xB1 : 0x4E);
  return _mm512_permute_ps(a, bit == 1 ? 0xB1 : 0x4E);
}

POSENC_INLINE Floats from_halves(Shorts bits) { return _mm512_cvtph_ps(bits); }
POSENC_INLINE Shorts to_halves(Floats a) {
  return _mm512_maskz_cvtps_ph(0xFFFF, a, _MM_FROUND_TO_NEAREST_INT);
}
POSENC_INLINE Words widened(Shorts bits) { return _mm512_cvtepu16_epi32(bits); }
POSENC_INLINE Shorts narrowed(Words bits) { return _mm512_cvtepi32_epi16(bits); }

POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}
POSENC_INLINE Floats from_bytes(const std::int8_t* from) {
  return _mm512_cvtepi32_ps(
      _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
POSENC_INLINE Words shorts_from_bytes(Shorts bytes) { return _mm512_cvtepi8_epi16(bytes); }
POSENC_INLINE Floats square_root(Floats a) { return _mm512_sqrt_ps(a); }
POSENC_INLINE Words rounded(Floats a) { return _mm512_cvtps_epi32(a); }
POSENC_INLINE Words shorts_from_words(Words first, Words second) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                  _mm512_packs_epi32(first, second));
}
POSENC_INLINE Words multiply_pairs(Words a, Words b) { return _mm512_madd_epi16(a, b); }

inline bool has_vnni() { return tier_limit().has_vnni_512; }
POSENC_INLINE Floats add_pairs_by_vnni(Floats a, Floats b, Floats sums) {
  __asm__("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

/// Skylake adds 512 bits of integers only on the ports that multiply them.
inline constexpr bool plain_pairs_gain = false;

POSENC_INLINE __m256 sum_in_256_bits(Floats a) {
  return _mm512_castps512_ps256(a) + _mm512_extractf32x8_ps(a, 1);
}
POSENC_INLINE __m256d sum_in_256_bits(Doubles a) {
  return _mm512_castpd512_pd256(a) + _mm512_extractf64x4_pd(a, 1);
}
POSENC_INLINE __m256 largest_in_256_bits(Floats a) {
  return _mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
}
POSENC_INLINE __m256d largest_in_256_bits(Doubles a) {
  return _mm256_max_pd(_mm512_castpd512_pd256(a), _mm512_extractf64x4_pd(a, 1));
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

template <int index>
POSENC_INLINE __m128 piece_of(Floats a) {
  return _mm512_extractf32x4_ps(a, index);
}

POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  const Floats first = _mm512_shuffle_f32x4(a, b, 0x44);
  const Floats second = _mm512_shuffle_f32x4(a, b, 0xEE);
  store_lanes(to, _mm512_shuffle_f32x4(first, first, 0xD8));
  store_lanes(to + 16, _mm512_shuffle_f32x4(second, second, 0xD8));
}

#include "posenc/impl/simd/vec/x86.hpp"
