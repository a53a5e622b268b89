// Vec<S>: one register of float or double, over Eigen's packets. This serves the processors that
// have no tier of their own. Eigen does not promise its internal names, so they stand in this
// header alone.
#pragma once

namespace packets = Eigen::internal;

#if defined(EIGEN_VECTORIZE_AVX512) || defined(EIGEN_VECTORIZE_NEON)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

/// Whether the tier is written on intrinsics. Only then does it convert 16-bit types in vectors,
/// and multiply integers.
inline constexpr bool is_native = false;

/// Beside higher tiers, this one runs only on processors from before AVX2. It then has fewer shapes
/// of block, so that it compiles sooner.
inline constexpr bool is_fallback = POSENC_HIGHEST_TIER > 0;

// sse2.hpp describes these.
inline constexpr bool may_extend_integers = false;
inline constexpr bool has_plain_int16 = false;
inline bool extends_integers() { return false; }

/// One value in another type, rounded to the nearest.
template <class To, class From>
POSENC_INLINE To converted(From value) {
  return static_cast<To>(value);
}

template <ComputeScalar S>
struct Vec {
  using Packet = typename packets::packet_traits<S>::type;
  static constexpr Index size = packets::packet_traits<S>::size;

  /// The equal parts of a vector that can be filled and summed apart at little cost.
  static constexpr Index pieces = 1;

  Packet lanes;

  POSENC_INLINE static Vec all(S value) { return {packets::pset1<Packet>(value)}; }

  /// One value that `fma` or a product multiplies every lane by, in the form that costs least.
  using Factor = Vec;
  POSENC_INLINE static Factor factor(S value) { return all(value); }

  /// Whether there is a `load_two`, which reads two vectors of this type faster than two loads do.
  template <class T>
  static constexpr bool loads_in_twos = false;

  /// Writes `size` values of any storage type, rounded to the nearest.
  template <class T>
  POSENC_INLINE void store(T* to) const {
    if constexpr (std::same_as<T, S>) {
      packets::pstoreu(to, lanes);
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
    } else {
      S values[size];
      for (Index i = 0; i < size; ++i) values[i] = static_cast<S>(from[i]);
      return load(values);
    }
  }

  /// Keeps GCC from loading a vector again for each product that uses it.
  POSENC_INLINE Vec in_register() const {
    Packet held = lanes;
#ifdef EIGEN_VECTORIZE_AVX
    POSENC_HOLD_IN_REGISTER(held);
#endif
    return {held};
  }

  /// The same value, but the compiler may not merge the arithmetic before it with that after it.
  /// Clang does so under flags such as -funsafe-math-optimizations, and sets no macro to say so.
  POSENC_INLINE Vec as_rounded() const {
    Packet held = lanes;
    POSENC_HOLD_IN_REGISTER(held);
    return {held};
  }

  POSENC_INLINE friend Vec operator-(Vec a) { return {packets::pnegate(a.lanes)}; }
  POSENC_INLINE friend Vec operator+(Vec a, Vec b) { return {packets::padd(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator-(Vec a, Vec b) { return {packets::psub(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator*(Vec a, Vec b) { return {packets::pmul(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator/(Vec a, Vec b) { return {packets::pdiv(a.lanes, b.lanes)}; }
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

  /// Moves the low bits of each lane into its exponent field.
  POSENC_INLINE Vec low_bits_as_exponent() const {
    constexpr int fraction_bits = std::numeric_limits<S>::digits - 1;
    if constexpr (std::same_as<S, float> && size > 1) {
      using Bits = typename packets::unpacket_traits<Packet>::integer_packet;
      return {packets::preinterpret<Packet>(
          packets::plogical_shift_left<fraction_bits>(packets::preinterpret<Bits>(lanes)))};
    } else {
      // Eigen 3.4 has no packets of 64-bit integers on x86.
      using Bits = std::conditional_t<std::same_as<S, float>, std::uint32_t, std::uint64_t>;
      S values[size];
      store(values);
      for (S& value : values) value = std::bit_cast<S>(std::bit_cast<Bits>(value) << fraction_bits);
      return load(values);
    }
  }

  /// Multiplies neighbouring lanes as complex numbers.
  POSENC_INLINE Vec complex_product(Vec other) const requires(size > 1) {
    using Complex = typename packets::packet_traits<std::complex<S>>::type;
    return {packets::pmul(Complex(lanes), Complex(other.lanes)).v};
  }

  /// Writes a lane of a, then that of b, and so on.
  POSENC_INLINE static void store_in_turn(Vec a, Vec b, S* to) {
    S values[2][size];
    a.store(values[0]);
    b.store(values[1]);
    POSENC_UNROLL
    for (Index i = 0; i < 2 * size; ++i) to[i] = values[i % 2][i / 2];
  }

  /// Transposes `size` rows of `size` values, and multiplies each new row by its factor.
  POSENC_FLATTEN static void transpose(const S* from, Index from_stride, S* to, Index to_stride,
                                       Rows<const S> factors) {
    packets::PacketBlock<Packet, size> block;
    POSENC_UNROLL
    for (Index i = 0; i < size; ++i) {
      block.packet[i] = load(from + i * from_stride).lanes;
    }
    packets::ptranspose(block);
    POSENC_UNROLL
    for (Index i = 0; i < size; ++i)
      (Vec{block.packet[i]} * all(*factors[i])).store(to + i * to_stride);
  }

  /// Reads one piece's values.
  POSENC_INLINE static Vec in_every_piece(const S* from) { return load(from); }

  /// to[piece][i] = the sum of that piece of vector i, plus its old value if it `adds`
  POSENC_INLINE static void store_piece_sums(const Vec (&four)[4], Rows<S> to, bool adds) {
    POSENC_UNROLL
    for (int i = 0; i < 4; ++i) to.data[i] = sum(four[i]) + (adds ? to.data[i] : 0);
  }

  /// Writes the sum of each vector's lanes.
  POSENC_INLINE static void store_sums(const Vec (&four)[4], S* to) {
    for (int i = 0; i < 4; ++i) to[i] = sum(four[i]);
  }
};

// Eigen has no products of 16-bit integers.
template <std::same_as<float> S>
struct Pairs;

template <class S, bool by_extension>
struct MultiplyIntegers;
