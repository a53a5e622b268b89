// Vec<S>: one register of float or double, over Eigen's packets. Eigen does not promise its
// internal names, so they stand in this header alone.

namespace packets = Eigen::internal;

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

/// One value in another type, rounded to the nearest.
template <class To, class From>
POSENC_INLINE To converted(From value) {
  return static_cast<To>(value);
}

template <ComputeScalar S>
struct Vec {
  using Packet = typename packets::packet_traits<S>::type;
  static constexpr Index size = packets::packet_traits<S>::size;

  Packet lanes;

  POSENC_INLINE static Vec all(S value) { return {packets::pset1<Packet>(value)}; }

  /// Writes `size` values of any storage type, rounded to the nearest.
  template <class T>
  POSENC_INLINE void store(T* to) const {
    if constexpr (std::same_as<T, S>) {
      packets::pstoreu(to, lanes);
#ifdef EIGEN_VECTORIZE_AVX512
    } else if constexpr (std::same_as<S, float> && std::same_as<T, Eigen::half>) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                          _mm512_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
    } else if constexpr (std::same_as<S, float> && std::same_as<T, Eigen::bfloat16>) {
      packets::pstoreu(to, packets::F32ToBf16(lanes));
#endif
    } else {
      S values[size];
      store(values);
      for (Index i = 0; i < size; ++i) to[i] = static_cast<T>(values[i]);
    }
  }

  /// Reads `size` values of any storage type.
  template <class T>
  POSENC_INLINE static Vec load(const T* from) {
    if constexpr (std::same_as<T, S>) {
      return {packets::ploadu<Packet>(from)};
#ifdef EIGEN_VECTORIZE_AVX512
    } else if constexpr (std::same_as<S, float> && sizeof(T) == 2) {
      const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
      if constexpr (std::same_as<T, Eigen::half>) return {_mm512_cvtph_ps(bits)};
      return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16))};
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(__F16C__)
    } else if constexpr (std::same_as<S, float> && sizeof(T) == 2) {
      const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      if constexpr (std::same_as<T, Eigen::half>) return {_mm256_cvtph_ps(bits)};
      return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16))};
#endif
    } else {
      S converted[size];
      for (Index i = 0; i < size; ++i) converted[i] = static_cast<S>(from[i]);
      return load(converted);
    }
  }

  /// Keeps GCC from loading a vector again for each product that uses it.
  POSENC_INLINE Vec in_register() const {
    Packet held = lanes;
#if defined(__GNUC__) && defined(EIGEN_VECTORIZE_AVX)
    asm("" : "+v"(held));
#endif
    return {held};
  }

  POSENC_INLINE friend Vec operator+(Vec a, Vec b) { return {packets::padd(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator-(Vec a, Vec b) { return {packets::psub(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator*(Vec a, Vec b) { return {packets::pmul(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec abs(Vec a) { return {packets::pabs(a.lanes)}; }
  POSENC_INLINE friend S sum(Vec a) { return packets::predux(a.lanes); }
  POSENC_INLINE friend S largest(Vec a) { return packets::predux_max(a.lanes); }

  /// As with std::max and std::min, a NaN in `a` comes through.
  POSENC_INLINE friend Vec max(Vec a, Vec b) { return {packets::pmax(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec min(Vec a, Vec b) { return {packets::pmin(a.lanes, b.lanes)}; }

  /// a * b + c
  POSENC_INLINE friend Vec fma(Vec a, Vec b, Vec c) {
    return {packets::pmadd(a.lanes, b.lanes, c.lanes)};
  }

  /// a < b ? yes : no
  POSENC_INLINE friend Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
    return {packets::pselect(packets::pcmp_lt(a.lanes, b.lanes), yes.lanes, no.lanes)};
  }

  POSENC_FLATTEN Vec exp() const { return {packets::pexp(lanes)}; }
  POSENC_FLATTEN Vec tanh() const requires std::same_as<S, float> {
    return {packets::ptanh(lanes)};
  }

  /// Moves the low bits of each lane into its exponent field.
  POSENC_INLINE Vec low_bits_as_exponent() const requires(std::same_as<S, float>&& size > 1) {
    using Bits = typename packets::unpacket_traits<Packet>::integer_packet;
    return {packets::preinterpret<Packet>(
        packets::plogical_shift_left<23>(packets::preinterpret<Bits>(lanes)))};
  }

  /// Multiplies neighbouring lanes as complex numbers.
  POSENC_INLINE Vec complex_product(Vec other) const requires(size > 1) {
    using Complex = typename packets::packet_traits<std::complex<S>>::type;
    return {packets::pmul(Complex(lanes), Complex(other.lanes)).v};
  }

  /// Transposes `size` rows of `size` values.
  POSENC_FLATTEN static void transpose(const S* from, Index from_stride, S* to, Index to_stride) {
    packets::PacketBlock<Packet, size> block;
    POSENC_UNROLL
    for (Index i = 0; i < size; ++i) {
      block.packet[i] = load(from + i * from_stride).lanes;
    }
    packets::ptranspose(block);
    POSENC_UNROLL
    for (Index i = 0; i < size; ++i) Vec{block.packet[i]}.store(to + i * to_stride);
  }

  /// Writes the sum of each vector's lanes. Folding four together takes a third of the steps.
  POSENC_INLINE static void store_sums(const Vec (&four)[4], S* to) {
#ifdef EIGEN_VECTORIZE_AVX
    if constexpr (std::same_as<S, float>) {
      const auto half = [&](int i) { return four[i].folded_to_8(); };
      const __m256 ab =
          _mm256_add_ps(_mm256_unpacklo_ps(half(0), half(1)), _mm256_unpackhi_ps(half(0), half(1)));
      const __m256 cd =
          _mm256_add_ps(_mm256_unpacklo_ps(half(2), half(3)), _mm256_unpackhi_ps(half(2), half(3)));
      const __m256 abcd =
          _mm256_add_ps(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xEE));
      _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(abcd), _mm256_extractf128_ps(abcd, 1)));
      return;
    }
#endif
    for (int i = 0; i < 4; ++i) to[i] = sum(four[i]);
  }

 private:
  POSENC_INLINE auto folded_to_8() const {
#ifdef EIGEN_VECTORIZE_AVX512
    return _mm256_add_ps(_mm512_castps512_ps256(lanes),
                         _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(lanes), 1)));
#else
    return lanes;
#endif
  }
};
