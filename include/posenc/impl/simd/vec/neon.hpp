// The instructions of AArch64 that native.hpp builds its Vec from. sse2.hpp and x86.hpp describe
// these functions.
#pragma once

inline constexpr int vector_registers = 32;
inline constexpr bool is_fallback = false;
inline constexpr bool converts_halves_in_twos = false;

using Floats = float32x4_t;
using Doubles = float64x2_t;
using Words = int32x4_t;
using Shorts = int16x4_t;

POSENC_INLINE Words as_words(Floats a) { return vreinterpretq_s32_f32(a); }
POSENC_INLINE Floats as_floats(Words a) { return vreinterpretq_f32_s32(a); }
POSENC_INLINE Floats as_floats(Floats a) { return a; }
POSENC_INLINE Floats as_floats(Doubles a) { return vreinterpretq_f32_f64(a); }
POSENC_INLINE Doubles as_doubles(Floats a) { return vreinterpretq_f64_f32(a); }

POSENC_INLINE Floats load_lanes(const float* from) { return vld1q_f32(from); }
POSENC_INLINE Doubles load_lanes(const double* from) { return vld1q_f64(from); }
POSENC_INLINE void store_lanes(float* to, Floats a) { vst1q_f32(to, a); }
POSENC_INLINE void store_lanes(double* to, Doubles a) { vst1q_f64(to, a); }
POSENC_INLINE Floats broadcast(float value) { return vdupq_n_f32(value); }
POSENC_INLINE Doubles broadcast(double value) { return vdupq_n_f64(value); }

POSENC_INLINE Shorts load_shorts(const void* from) {
  Shorts bits;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}
POSENC_INLINE void store_shorts(void* to, Shorts bits) { std::memcpy(to, &bits, sizeof bits); }

POSENC_INLINE Floats plus(Floats a, Floats b) { return a + b; }
POSENC_INLINE Doubles plus(Doubles a, Doubles b) { return a + b; }
POSENC_INLINE Floats minus(Floats a, Floats b) { return a - b; }
POSENC_INLINE Doubles minus(Doubles a, Doubles b) { return a - b; }
POSENC_INLINE Floats times(Floats a, Floats b) { return a * b; }
POSENC_INLINE Doubles times(Doubles a, Doubles b) { return a * b; }
POSENC_INLINE Floats divided(Floats a, Floats b) { return a / b; }
POSENC_INLINE Doubles divided(Doubles a, Doubles b) { return a / b; }
POSENC_INLINE Floats negated(Floats a) { return -a; }
POSENC_INLINE Doubles negated(Doubles a) { return -a; }
POSENC_INLINE Floats magnitude(Floats a) { return vabsq_f32(a); }
POSENC_INLINE Doubles magnitude(Doubles a) { return vabsq_f64(a); }
POSENC_INLINE Floats square_root(Floats a) { return vsqrtq_f32(a); }

POSENC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
POSENC_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }

/// A product can take one lane of a register for all of its own, so a factor needs no broadcast,
/// which would take a multiplier's turn. From intrinsics, compilers broadcast it all the same.
/// The assembly is volatile to keep its order, in which a block just fits the registers.
inline constexpr bool multiplies_by_lane = true;

POSENC_INLINE Floats times(float a, Floats b) {
  Floats product;
  __asm__("fmul %0.4s, %1.4s, %2.s[0]" : "=w"(product) : "w"(b), "w"(a));
  return product;
}
POSENC_INLINE Doubles times(double a, Doubles b) { return b * a; }

POSENC_INLINE Floats multiply_add(float a, Floats b, Floats c) {
  __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(b), "w"(a));
  return c;
}
POSENC_INLINE Doubles multiply_add(double a, Doubles b, Doubles c) {
  __asm__ volatile("fmla %0.2d, %1.2d, %2.d[0]" : "+w"(c) : "w"(b), "w"(a));
  return c;
}

POSENC_INLINE Floats multiply_alternating(Floats a, Floats b, Floats c) {
  return multiply_add(a, b, c * Floats{-1, 1, -1, 1});
}
POSENC_INLINE Doubles multiply_alternating(Doubles a, Doubles b, Doubles c) {
  return multiply_add(a, b, c * Doubles{-1, 1});
}

POSENC_INLINE Floats choose_if_less(Floats a, Floats b, Floats yes, Floats no) {
  return vbslq_f32(vcltq_f32(a, b), yes, no);
}
POSENC_INLINE Doubles choose_if_less(Doubles a, Doubles b, Doubles yes, Doubles no) {
  return vbslq_f64(vcltq_f64(a, b), yes, no);
}

// NEON's own maxima let a NaN through from both operands or from neither.
template <class Lanes>
POSENC_INLINE Lanes greater(Lanes a, Lanes b) {
  return choose_if_less(a, b, b, a);
}
template <class Lanes>
POSENC_INLINE Lanes lesser(Lanes a, Lanes b) {
  return choose_if_less(b, a, b, a);
}

POSENC_INLINE float sum_of_lanes(Floats a) { return vaddvq_f32(a); }
POSENC_INLINE double sum_of_lanes(Doubles a) { return vaddvq_f64(a); }
POSENC_INLINE float largest_lane(Floats a) { return vmaxvq_f32(a); }
POSENC_INLINE double largest_lane(Doubles a) { return vmaxvq_f64(a); }

POSENC_INLINE Words all_words(int value) { return vdupq_n_s32(value); }
POSENC_INLINE Words both(Words a, Words b) { return vandq_s32(a, b); }
POSENC_INLINE Words either(Words a, Words b) { return vorrq_s32(a, b); }
POSENC_INLINE Words nearest_words(Floats a) { return vcvtnq_s32_f32(a); }
POSENC_INLINE Floats floats_from_words(Words a) { return vcvtq_f32_s32(a); }

/// It is unsigned, so that it may wrap around.
POSENC_INLINE Words plus(Words a, Words b) {
  return vreinterpretq_s32_u32(vreinterpretq_u32_s32(a) + vreinterpretq_u32_s32(b));
}

template <int bits>
POSENC_INLINE Words shifted_left(Words a) {
  return vshlq_n_s32(a, bits);
}
template <int bits>
POSENC_INLINE Words shifted_right(Words a) {
  return vshrq_n_s32(a, bits);
}

POSENC_INLINE Floats shifted_to_exponent(Floats a) {
  return as_floats(shifted_left<23>(as_words(a)));
}
POSENC_INLINE Doubles shifted_to_exponent(Doubles a) {
  return vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(a), 52));
}

/// It too keeps its place among the products.
POSENC_INLINE Floats from_halves(Shorts bits) {
  Floats wide;
  __asm__ volatile("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(bits));
  return wide;
}
POSENC_INLINE Shorts to_halves(Floats a) { return vreinterpret_s16_f16(vcvt_f16_f32(a)); }
POSENC_INLINE float from_half(Eigen::half value) { return __builtin_bit_cast(__fp16, value); }
POSENC_INLINE Eigen::half to_half(float value) {
  return Eigen::numext::bit_cast<Eigen::half>(
      static_cast<std::uint16_t>(to_halves(broadcast(value))[0]));
}

POSENC_INLINE Words in_high_halves(Shorts bits) { return vshll_n_s16(bits, 16); }
POSENC_INLINE Shorts high_halves(Words bits) { return vshrn_n_s32(bits, 16); }
POSENC_INLINE Floats narrowed(Doubles low, Doubles high) {
  return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}
POSENC_INLINE Words shorts_from_bytes(Shorts bytes) {
  return vreinterpretq_s32_s16(vmovl_s8(vreinterpret_s8_s16(bytes)));
}
POSENC_INLINE Words words_from_bytes(const void* from) {
  std::int32_t four = 0;
  std::memcpy(&four, from, sizeof four);
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four)))));
}

POSENC_INLINE Floats zip_low(Floats a, Floats b) { return vzip1q_f32(a, b); }
POSENC_INLINE Doubles zip_low(Doubles a, Doubles b) { return vzip1q_f64(a, b); }
POSENC_INLINE Floats zip_high(Floats a, Floats b) { return vzip2q_f32(a, b); }
POSENC_INLINE Doubles zip_high(Doubles a, Doubles b) { return vzip2q_f64(a, b); }

POSENC_INLINE Floats repeat_even(Floats a) { return vtrn1q_f32(a, a); }
POSENC_INLINE Doubles repeat_even(Doubles a) { return zip_low(a, a); }
POSENC_INLINE Floats repeat_odd(Floats a) { return vtrn2q_f32(a, a); }
POSENC_INLINE Doubles repeat_odd(Doubles a) { return zip_high(a, a); }
POSENC_INLINE Floats swap_neighbours(Floats a) { return vrev64q_f32(a); }
POSENC_INLINE Doubles swap_neighbours(Doubles a) { return vextq_f64(a, a, 1); }

template <int bit>
POSENC_INLINE Floats swap_lanes(Floats a) {
  return bit == 1 ? swap_neighbours(a) : vextq_f32(a, a, 2);
}

POSENC_INLINE Floats sum_of_pieces(Floats a) { return a; }

template <int index>
POSENC_INLINE Floats piece_of(Floats a) {
  return a;
}

template <bool adds>
POSENC_INLINE void store_piece(float* to, Floats piece) {
  store_lanes(to, adds ? piece + load_lanes(to) : piece);
}

POSENC_INLINE void store_pieces(float* to, Floats a, Floats b) {
  store_lanes(to, a);
  store_lanes(to + 4, b);
}

#include "posenc/impl/simd/vec/native.hpp"

#include "posenc/impl/simd/vec/neon_integers.hpp"
