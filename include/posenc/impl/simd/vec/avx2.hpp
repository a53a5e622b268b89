// The AVX2 instructions that x86.hpp builds its Vec from.
#pragma once

inline constexpr int vector_registers = 16;
inline constexpr bool is_fallback = false;

using Floats = __m256;
using Doubles = __m256d;
using Words = __m256i;
using Shorts = __m128i;  // 16 bits for each lane of Floats.

POSENC_INLINE Floats load_lanes(const float* from) { return _mm256_loadu_ps(from); }
POSENC_INLINE Doubles load_lanes(const double* from) { return _mm256_loadu_pd(from); }

POSENC_INLINE void store_lanes(float* to, Floats a) { _mm256_storeu_ps(to, a); }
POSENC_INLINE void store_lanes(double* to, Doubles a) { _mm256_storeu_pd(to, a); }

POSENC_INLINE Shorts load_shorts(const void* from) {
  return _mm_loadu_si128(static_cast<const Shorts*>(from));
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) {
  _mm_storeu_si128(static_cast<Shorts*>(to), bits);
}

POSENC_INLINE Floats broadcast(float value) { return _mm256_set1_ps(value); }
POSENC_INLINE Doubles broadcast(double value) { return _mm256_set1_pd(value); }

POSENC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
POSENC_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmadd_pd(a, b, c);
}

/// A NaN in `a` comes through.
POSENC_INLINE Floats greater(Floats a, Floats b) { return _mm256_max_ps(b, a); }
POSENC_INLINE Doubles greater(Doubles a, Doubles b) { return _mm256_max_pd(b, a); }

POSENC_INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(b, a); }
POSENC_INLINE Doubles lesser(Doubles a, Doubles b) { return _mm256_min_pd(b, a); }

/// Subtracts c in even lanes, and adds it in odd ones.
POSENC_INLINE Floats multiply_alternating(Floats a, Floats b, Floats c) {
  return _mm256_fmaddsub_ps(a, b, c);
}
POSENC_INLINE Doubles multiply_alternating(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmaddsub_pd(a, b, c);
}

/// These interleave within each piece of 128 bits.
POSENC_INLINE Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
POSENC_INLINE Doubles zip_low(Doubles a, Doubles b) { return _mm256_unpacklo_pd(a, b); }

POSENC_INLINE Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
POSENC_INLINE Doubles zip_high(Doubles a, Doubles b) { return _mm256_unpackhi_pd(a, b); }

/// These move values between lanes 2m and 2m + 1.
POSENC_INLINE Floats repeat_even(Floats a) { return _mm256_moveldup_ps(a); }
POSENC_INLINE Doubles repeat_even(Doubles a) { return _mm256_movedup_pd(a); }
POSENC_INLINE Floats repeat_odd(Floats a) { return _mm256_movehdup_ps(a); }
POSENC_INLINE Doubles repeat_odd(Doubles a) { return _mm256_permute_pd(a, 0xF); }
POSENC_INLINE Floats swap_neighbours(Floats a) { return _mm256_permute_ps(a, 0xB1); }
POSENC_INLINE Doubles swap_neighbours(Doubles a) { return _mm256_permute_pd(a, 0x5); }

/// Exchanges the lanes whose numbers differ in this bit.
template <int bit>
POSENC_INLINE Floats swap_lanes(Floats a) {
  if constexpr (bit == 4) return _mm256_permute2f128_ps(a, a, 1);
  return _mm256_permute_ps(a, bit == 1 ? 0xB1 : 0x4E);
}

POSENC_INLINE Floats from_halves(Shorts bits) { return _mm256_cvtph_ps(bits); }
POSENC_INLINE Shorts to_halves(Floats a) { return _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }
POSENC_INLINE Words widened(Shorts bits) { return _mm256_cvtepu16_epi32(bits); }
POSENC_INLINE Shorts narrowed(Words bits) {
  return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm256_cvtpd_ps(low)), _mm256_cvtpd_ps(high),
                              1);
}
POSENC_INLINE Floats from_bytes(const std::int8_t* from) {
  return _mm256_cvtepi32_ps(
      _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}
POSENC_INLINE Words shorts_from_bytes(Shorts bytes) { return _mm256_cvtepi8_epi16(bytes); }
POSENC_INLINE Floats square_root(Floats a) { return _mm256_sqrt_ps(a); }
POSENC_INLINE Words rounded(Floats a) { return _mm256_cvtps_epi32(a); }
POSENC_INLINE Words shorts_from_words(Words first, Words second) {
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xD8);
}
POSENC_INLINE Words multiply_pairs(Words a, Words b) { return _mm256_madd_epi16(a, b); }

/// VNNI is written in assembly, so that it needs no tier of its own.
inline bool has_vnni() { return tier_limit().has_vnni_256; }
POSENC_INLINE Floats add_pairs_by_vnni(Floats a, Floats b, Floats sums) {
  __asm__("%{vex%} vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}

/// Whether pairs are faster than floats even without VNNI.
inline constexpr bool plain_pairs_gain = true;

/// These fold a wider register, so here they have nothing to do.
POSENC_INLINE __m256 sum_in_256_bits(Floats a) { return a; }
POSENC_INLINE __m256d sum_in_256_bits(Doubles a) { return a; }
POSENC_INLINE __m256 largest_in_256_bits(Floats a) { return a; }
POSENC_INLINE __m256d largest_in_256_bits(Doubles a) { return a; }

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

template <int index>
POSENC_INLINE __m128 piece_of(Floats a) {
  return _mm256_extractf128_ps(a, index);
}

/// Writes the pieces of a and of b in turn.
POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  store_lanes(to, _mm256_permute2f128_ps(a, b, 0x20));
  store_lanes(to + 8, _mm256_permute2f128_ps(a, b, 0x31));
}

#include "posenc/impl/simd/vec/x86.hpp"
