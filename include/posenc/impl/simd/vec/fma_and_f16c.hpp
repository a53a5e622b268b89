// What AVX2 and AVX-512 have in common, and SSE2 lacks.

inline constexpr bool is_fallback = false;
inline constexpr bool may_extend_integers = true;
inline constexpr bool converts_halves_in_twos = false;

POSENC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return POSENC_MM(fmadd_ps)(a, b, c);
}
POSENC_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return POSENC_MM(fmadd_pd)(a, b, c);
}

POSENC_INLINE Floats multiply_alternating(Floats a, Floats b, Floats c) {
  return POSENC_MM(fmaddsub_ps)(a, b, c);
}
POSENC_INLINE Doubles multiply_alternating(Doubles a, Doubles b, Doubles c) {
  return POSENC_MM(fmaddsub_pd)(a, b, c);
}

POSENC_INLINE Floats from_halves(Shorts bits) { return POSENC_MM(cvtph_ps)(bits); }

POSENC_INLINE float from_half(Eigen::half value) {
  const int bits = Eigen::numext::bit_cast<std::uint16_t>(value);
  return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bits)));
}
POSENC_INLINE Eigen::half to_half(float value) {
  const __m128i bits = _mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT);
  return Eigen::numext::bit_cast<Eigen::half>(static_cast<std::uint16_t>(_mm_cvtsi128_si32(bits)));
}

POSENC_INLINE Words in_high_halves(Shorts bits) {
  return POSENC_MM(slli_epi32)(POSENC_MM(cvtepu16_epi32)(bits), 16);
}
POSENC_INLINE Words shorts_from_bytes(Shorts bytes) { return POSENC_MM(cvtepi8_epi16)(bytes); }
