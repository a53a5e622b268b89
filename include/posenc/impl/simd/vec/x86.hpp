// The instructions that SSE2, AVX2 and AVX-512 have in common. The header that includes this one
// gives their names for its width, as POSENC_MM, POSENC_SI and POSENC_CAST_SI.

inline constexpr bool multiplies_by_lane = false;

#if !POSENC_HAS_GNU_EXTENSIONS
// These hide memory.hpp's, which do nothing without GCC's builtin.
POSENC_INLINE void prefetch(Address address) {
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
}
POSENC_INLINE void prefetch_near(Address address) {
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0);
}
#endif

// These keep the bits.
POSENC_INLINE Words as_words(Floats a) { return POSENC_SI(castps)(a); }
POSENC_INLINE Floats as_floats(Words a) { return POSENC_CAST_SI(ps)(a); }
POSENC_INLINE Floats as_floats(Floats a) { return a; }
POSENC_INLINE Floats as_floats(Doubles a) { return POSENC_MM(castpd_ps)(a); }
POSENC_INLINE Doubles as_doubles(Floats a) { return POSENC_MM(castps_pd)(a); }

POSENC_INLINE Floats load_lanes(const float* from) { return POSENC_MM(loadu_ps)(from); }
POSENC_INLINE Doubles load_lanes(const double* from) { return POSENC_MM(loadu_pd)(from); }
POSENC_INLINE void store_lanes(float* to, Floats a) { POSENC_MM(storeu_ps)(to, a); }
POSENC_INLINE void store_lanes(double* to, Doubles a) { POSENC_MM(storeu_pd)(to, a); }
POSENC_INLINE Floats broadcast(float value) { return POSENC_MM(set1_ps)(value); }
POSENC_INLINE Doubles broadcast(double value) { return POSENC_MM(set1_pd)(value); }

POSENC_INLINE Floats plus(Floats a, Floats b) { return POSENC_MM(add_ps)(a, b); }
POSENC_INLINE Doubles plus(Doubles a, Doubles b) { return POSENC_MM(add_pd)(a, b); }
POSENC_INLINE Floats minus(Floats a, Floats b) { return POSENC_MM(sub_ps)(a, b); }
POSENC_INLINE Doubles minus(Doubles a, Doubles b) { return POSENC_MM(sub_pd)(a, b); }
POSENC_INLINE Floats times(Floats a, Floats b) { return POSENC_MM(mul_ps)(a, b); }
POSENC_INLINE Doubles times(Doubles a, Doubles b) { return POSENC_MM(mul_pd)(a, b); }
POSENC_INLINE Floats divided(Floats a, Floats b) { return POSENC_MM(div_ps)(a, b); }
POSENC_INLINE Doubles divided(Doubles a, Doubles b) { return POSENC_MM(div_pd)(a, b); }
POSENC_INLINE Floats square_root(Floats a) { return POSENC_MM(sqrt_ps)(a); }

/// A NaN in `a` comes through.
POSENC_INLINE Floats greater(Floats a, Floats b) { return POSENC_MM(max_ps)(b, a); }
POSENC_INLINE Doubles greater(Doubles a, Doubles b) { return POSENC_MM(max_pd)(b, a); }
POSENC_INLINE Floats lesser(Floats a, Floats b) { return POSENC_MM(min_ps)(b, a); }
POSENC_INLINE Doubles lesser(Doubles a, Doubles b) { return POSENC_MM(min_pd)(b, a); }

POSENC_INLINE Words all_words(int value) { return POSENC_MM(set1_epi32)(value); }
POSENC_INLINE Words plus(Words a, Words b) { return POSENC_MM(add_epi32)(a, b); }
POSENC_INLINE Words both(Words a, Words b) { return POSENC_SI(and)(a, b); }
POSENC_INLINE Words either(Words a, Words b) { return POSENC_SI(or)(a, b); }
POSENC_INLINE Words nearest_words(Floats a) { return POSENC_MM(cvtps_epi32)(a); }
POSENC_INLINE Floats floats_from_words(Words a) { return POSENC_MM(cvtepi32_ps)(a); }

template <int bits>
POSENC_INLINE Words shifted_left(Words a) {
  return POSENC_MM(slli_epi32)(a, bits);
}

/// It keeps the sign.
template <int bits>
POSENC_INLINE Words shifted_right(Words a) {
  return POSENC_MM(srai_epi32)(a, bits);
}

POSENC_INLINE Floats shifted_to_exponent(Floats a) {
  return as_floats(shifted_left<23>(as_words(a)));
}
POSENC_INLINE Doubles shifted_to_exponent(Doubles a) {
  return POSENC_CAST_SI(pd)(POSENC_MM(slli_epi64)(POSENC_SI(castpd)(a), 52));
}

// The masks are made from integers, as relaxed arithmetic may take -0.0 for 0.0.
POSENC_INLINE Floats magnitude(Floats a) {
  return as_floats(both(as_words(a), all_words(INT_MAX)));
}
POSENC_INLINE Doubles magnitude(Doubles a) {
  return POSENC_MM(and_pd)(a, POSENC_CAST_SI(pd)(POSENC_MM(srli_epi64)(all_words(-1), 1)));
}

#if POSENC_HAS_GNU_EXTENSIONS
// With operators, GCC merges these into the instructions around them.
POSENC_INLINE Floats negated(Floats a) { return -a; }
POSENC_INLINE Doubles negated(Doubles a) { return -a; }

template <class Lanes>
POSENC_INLINE Lanes choose_if_less(Lanes a, Lanes b, Lanes yes, Lanes no) {
  return a < b ? yes : no;
}
#else
POSENC_INLINE Floats negated(Floats a) { return POSENC_MM(xor_ps)(a, broadcast(-0.0F)); }
POSENC_INLINE Doubles negated(Doubles a) { return POSENC_MM(xor_pd)(a, broadcast(-0.0)); }

POSENC_INLINE Floats choose_if_less(Floats a, Floats b, Floats yes, Floats no) {
  const Floats mask = is_less(a, b);
  return POSENC_MM(or_ps)(POSENC_MM(and_ps)(mask, yes), POSENC_MM(andnot_ps)(mask, no));
}
POSENC_INLINE Doubles choose_if_less(Doubles a, Doubles b, Doubles yes, Doubles no) {
  const Doubles mask = is_less(a, b);
  return POSENC_MM(or_pd)(POSENC_MM(and_pd)(mask, yes), POSENC_MM(andnot_pd)(mask, no));
}
#endif

/// These interleave within each piece of 128 bits.
POSENC_INLINE Floats zip_low(Floats a, Floats b) { return POSENC_MM(unpacklo_ps)(a, b); }
POSENC_INLINE Doubles zip_low(Doubles a, Doubles b) { return POSENC_MM(unpacklo_pd)(a, b); }
POSENC_INLINE Floats zip_high(Floats a, Floats b) { return POSENC_MM(unpackhi_ps)(a, b); }
POSENC_INLINE Doubles zip_high(Doubles a, Doubles b) { return POSENC_MM(unpackhi_pd)(a, b); }

/// These move values between lanes 2m and 2m + 1.
POSENC_INLINE Floats repeat_even(Floats a) { return POSENC_MM(shuffle_ps)(a, a, 0xA0); }
POSENC_INLINE Doubles repeat_even(Doubles a) { return zip_low(a, a); }
POSENC_INLINE Floats repeat_odd(Floats a) { return POSENC_MM(shuffle_ps)(a, a, 0xF5); }
POSENC_INLINE Doubles repeat_odd(Doubles a) { return zip_high(a, a); }
POSENC_INLINE Floats swap_neighbours(Floats a) { return POSENC_MM(shuffle_ps)(a, a, 0xB1); }
POSENC_INLINE Doubles swap_neighbours(Doubles a) {
  constexpr int lanes_mask = (1 << sizeof(Doubles) / sizeof(double)) - 1;
  return POSENC_MM(shuffle_pd)(a, a, 0x55 & lanes_mask);
}

// SSE2 has neither of these.
void swap_pieces(auto, auto) = delete;
void add_pairs_by_vnni(auto, auto, auto) = delete;

/// Exchanges the lanes whose numbers differ in this bit.
template <int bit, class Lanes>
POSENC_INLINE Lanes swap_lanes(Lanes a) {
  if constexpr (bit < 4) {
    return POSENC_MM(shuffle_ps)(a, a, bit == 1 ? 0xB1 : 0x4E);
  } else {
    return swap_pieces(a, std::integral_constant<int, bit / 4>());
  }
}

POSENC_INLINE float sum_of_lanes(Floats a) {
  const __m128 four = sum_of_pieces(a), two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(two) + _mm_cvtss_f32(_mm_shuffle_ps(two, two, 1));
}
POSENC_INLINE double sum_of_lanes(Doubles a) {
  const __m128d two = sum_of_pieces(a);
  return _mm_cvtsd_f64(two) + _mm_cvtsd_f64(_mm_unpackhi_pd(two, two));
}

POSENC_INLINE float largest_lane(Floats a) {
  const __m128 four = largest_of_pieces(a), two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(_mm_shuffle_ps(two, two, 1), two));
}
POSENC_INLINE double largest_lane(Doubles a) {
  const __m128d two = largest_of_pieces(a);
  return _mm_cvtsd_f64(_mm_max_sd(_mm_unpackhi_pd(two, two), two));
}

template <bool adds>
POSENC_INLINE void store_piece(float* to, __m128 piece) {
  _mm_storeu_ps(to, adds ? _mm_add_ps(piece, _mm_loadu_ps(to)) : piece);
}

#include "posenc/impl/simd/vec/native.hpp"

/// A step of a product in whole numbers, as loops/product.hpp takes them. A lane of either operand
/// has a pair of 16 bits, and both products go to its sum of 32. The extension is VNNI.
template <class S, bool by_extension>
struct MultiplyIntegers {
  using V = Vec<S>;
  using P = Pairs<S>;
  using Factor = V;
  using Operand = V;
  using Sum = V;

  static constexpr int repeats = 1;
  static constexpr int words = 1;  // A step has twice as many numbers in each row and lane.
  static constexpr S most = 32767;

  /// Packs whole numbers that follow one another in a row of A.
  POSENC_INLINE static V in_order(V first, V second) {
    return P::of(shorts_from_words(P::words(first), P::words(second)));
  }

  /// Packs a step's numbers, where each vector has one for every lane.
  POSENC_INLINE static void store_step(const V (&wholes)[2], Rows<S> to) {
    const Words first = both(P::words(wholes[0]), all_words(0xFFFF));
    P::of(either(first, shifted_left<16>(P::words(wholes[1])))).store(to.data);
  }

  POSENC_INLINE static void clear(V& sum) { sum = V::all(0); }
  POSENC_INLINE static V factor(const S* a, Index) { return V::all(*a); }
  POSENC_INLINE static V load(const S* b, Index) { return V::load(b).in_register(); }
  POSENC_INLINE static V load(const std::byte* b, Index) { return P::widen(b).in_register(); }

  POSENC_INLINE static void add(V a, V b, V& sum) {
    if constexpr (by_extension) {
      sum = {add_pairs_by_vnni(a.lanes, b.lanes, sum.lanes)};
    } else {
      const Words products = POSENC_MM(madd_epi16)(P::words(a), P::words(b));
#if POSENC_HAS_GNU_EXTENSIONS
      if constexpr (sizeof(V) > 16) {
        // Left to itself, GCC adds in another register and moves the sum back.
        Floats held = sum.lanes;
        __asm__("vpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(held) : "v"(products));
        sum.lanes = held;
        return;
      }
#endif
      sum = P::add(sum, P::of(products));
    }
  }

  POSENC_INLINE static V to_floats(V sum) { return P::to_floats(sum); }

  /// What `to_floats` counts in, where B has 16 bits and not bytes.
  static constexpr S sum_unit = 1;
};

#undef POSENC_MM
#undef POSENC_SI
#undef POSENC_CAST_SI
