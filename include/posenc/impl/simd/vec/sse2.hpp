// What SSE2 does otherwise than the wider sets. x86.hpp has the rest.
#pragma once

#define POSENC_MM(name) _mm_##name
#define POSENC_SI(name) _mm_##name##_si128
#define POSENC_CAST_SI(to) _mm_castsi128_##to

inline constexpr int vector_registers = 16;
inline constexpr bool is_fallback = POSENC_HIGHEST_TIER > 0;

/// Whether some processors of this tier have faster products of integers, and whether this one has.
inline constexpr bool may_extend_integers = false;
inline bool extends_integers() { return false; }

/// Whether prefill has products in 16 bits even without that extension.
inline constexpr bool has_plain_int16 = false;

using Floats = __m128;
using Doubles = __m128d;
using Words = __m128i;   // 32 bits for each lane of Floats.
using Shorts = __m128i;  // 16 bits for each.

POSENC_INLINE Shorts load_shorts(const void* from) {
  return _mm_loadl_epi64(static_cast<const Shorts*>(from));
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) {
  _mm_storel_epi64(static_cast<Shorts*>(to), bits);
}

POSENC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm_add_ps(_mm_mul_ps(a, b), c);
}
POSENC_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm_add_pd(_mm_mul_pd(a, b), c);
}

/// Subtracts c in even lanes, and adds it in odd ones.
POSENC_INLINE Floats multiply_alternating(Floats a, Floats b, Floats c) {
  return multiply_add(a, b, _mm_xor_ps(c, _mm_castsi128_ps(_mm_set_epi32(0, INT_MIN, 0, INT_MIN))));
}
POSENC_INLINE Doubles multiply_alternating(Doubles a, Doubles b, Doubles c) {
  return multiply_add(a, b, _mm_xor_pd(c, _mm_castsi128_pd(_mm_set_epi32(0, 0, INT_MIN, 0))));
}

/// All of a lane's bits are set where it is true.
POSENC_INLINE Floats is_less(Floats a, Floats b) { return _mm_cmplt_ps(a, b); }
POSENC_INLINE Doubles is_less(Doubles a, Doubles b) { return _mm_cmplt_pd(a, b); }

/// These move 16 bits to and from the top of each lane.
POSENC_INLINE Words in_high_halves(Shorts bits) {
  return _mm_unpacklo_epi16(_mm_setzero_si128(), bits);
}
POSENC_INLINE Shorts high_halves(Words bits) {
  const Words low = _mm_srai_epi32(bits, 16);
  return _mm_packs_epi32(low, low);
}

POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
}
POSENC_INLINE Words shorts_from_bytes(Shorts bytes) {
  return _mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);
}
POSENC_INLINE Words words_from_bytes(const void* from) {
  int four = 0;
  std::memcpy(&four, from, sizeof four);
  return _mm_srai_epi32(in_high_halves(shorts_from_bytes(_mm_cvtsi32_si128(four))), 16);
}
POSENC_INLINE Words shorts_from_words(Words first, Words second) {
  return _mm_packs_epi32(first, second);
}

// A piece has 128 bits, so here it is the whole register.
POSENC_INLINE __m128 sum_of_pieces(Floats a) { return a; }
POSENC_INLINE __m128d sum_of_pieces(Doubles a) { return a; }
POSENC_INLINE __m128 largest_of_pieces(Floats a) { return a; }
POSENC_INLINE __m128d largest_of_pieces(Doubles a) { return a; }

template <int index>
POSENC_INLINE __m128 piece_of(Floats a) {
  return a;
}

/// Writes the pieces of a and of b in turn.
POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  _mm_storeu_ps(to, a);
  _mm_storeu_ps(to + 4, b);
}

#include "posenc/impl/simd/vec/sse2_halves.hpp"

#include "posenc/impl/simd/vec/x86.hpp"
