// Conversions of half without F16C. None makes a denormal float, which would be slow, and zero in a
// program that flushes them.

POSENC_INLINE float from_half(Eigen::half value) { return static_cast<float>(value); }
POSENC_INLINE Eigen::half to_half(float value) { return static_cast<Eigen::half>(value); }

POSENC_INLINE Floats from_halves(Shorts bits) {
  const Words top = in_high_halves(bits), sign = _mm_and_si128(top, _mm_set1_epi32(INT_MIN));
  const Words fields = _mm_srli_epi32(_mm_xor_si128(top, sign), 3);
  // The biases of the exponents differ by 112, and so does the last exponent from that.
  const Words bias = _mm_set1_epi32(112 << 23);
  const Words is_last = _mm_cmpgt_epi32(fields, _mm_set1_epi32((31 << 23) - 1));
  const Floats as_normal =
      _mm_castsi128_ps(_mm_add_epi32(_mm_add_epi32(fields, bias), _mm_and_si128(is_last, bias)));
  // This takes the leading one off a denormal half. For any other, it is no smaller.
  const Floats as_denormal = _mm_sub_ps(_mm_add_ps(as_normal, as_normal), _mm_set1_ps(0x1p-14F));
  return _mm_or_ps(_mm_min_ps(as_normal, as_denormal), _mm_castsi128_ps(sign));
}

inline constexpr bool converts_halves_in_twos = true;

/// Normal halves need only their bits moved, which is done on all eight at once.
POSENC_INLINE void from_halves_in_twos(const Eigen::half* from, Floats& first, Floats& second) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  // Adding one takes the first and the last exponent, and no other, to below two.
  const __m128i above_one =
      _mm_and_si128(_mm_add_epi16(bits, _mm_set1_epi16(1 << 10)), _mm_set1_epi16(30 << 10));
  if (_mm_movemask_epi8(_mm_cmpeq_epi16(above_one, _mm_setzero_si128())) != 0) [[unlikely]] {
    first = from_halves(bits);
    second = from_halves(_mm_unpackhi_epi64(bits, bits));
    return;
  }
  const __m128i fields = _mm_and_si128(_mm_srai_epi16(bits, 3), _mm_set1_epi16(~(7 << 12)));
  const __m128i high = _mm_add_epi16(fields, _mm_set1_epi16(112 << 7));
  const __m128i low = _mm_slli_epi16(bits, 13);
  first = _mm_castsi128_ps(_mm_unpacklo_epi16(low, high));
  second = _mm_castsi128_ps(_mm_unpackhi_epi16(low, high));
}

/// Adding 2^13 times a number's leading bit rounds it to a half's precision, and leaves its
/// significand in the low bits of the sum.
POSENC_INLINE Shorts to_halves(Floats a) {
  const Floats sign = _mm_and_ps(a, _mm_castsi128_ps(_mm_set1_epi32(INT_MIN)));
  const Floats size = _mm_min_ps(_mm_xor_ps(a, sign), _mm_set1_ps(0x1p16F));
  const Words leading = _mm_and_si128(_mm_castps_si128(_mm_max_ps(size, _mm_set1_ps(0x1p-14F))),
                                      _mm_set1_epi32(255 << 23));
  const Words rounder = _mm_add_epi32(leading, _mm_set1_epi32(13 << 23));
  const Words significand =
      _mm_sub_epi32(_mm_castps_si128(_mm_add_ps(size, _mm_castsi128_ps(rounder))), rounder);
  const Words exponent = _mm_srli_epi32(_mm_sub_epi32(leading, _mm_set1_epi32(113 << 23)), 13);
  const Words quiet = _mm_and_si128(_mm_castps_si128(_mm_cmpunord_ps(a, a)), _mm_set1_epi32(512));
  const Words fields = _mm_or_si128(_mm_add_epi32(exponent, significand), quiet);
  return high_halves(_mm_or_si128(_mm_slli_epi32(fields, 16), _mm_castps_si128(sign)));
}
