// Vec<S> for AVX2 and AVX-512, on the instructions of the header that includes this one.
// eigen.hpp describes its members.

template <class To, class From>
POSENC_INLINE To converted(From value) {
  if constexpr (std::same_as<From, Eigen::half>) {
    const int bits = Eigen::numext::bit_cast<std::uint16_t>(value);
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bits)));
  } else if constexpr (std::same_as<To, Eigen::half>) {
    const __m128i bits =
        _mm_cvtps_ph(_mm_set_ss(static_cast<float>(value)), _MM_FROUND_TO_NEAREST_INT);
    return Eigen::numext::bit_cast<Eigen::half>(
        static_cast<std::uint16_t>(_mm_cvtsi128_si32(bits)));
  } else {
    return static_cast<To>(value);
  }
}

template <class S>
struct RegisterOf;

template <>
struct RegisterOf<float> {
  using Lanes = Floats;
  using Bits [[gnu::vector_size(sizeof(Floats))]] = std::uint32_t;
};

template <>
struct RegisterOf<double> {
  using Lanes = Doubles;
  using Bits [[gnu::vector_size(sizeof(Doubles))]] = std::uint64_t;
};

template <ComputeScalar S>
struct Vec {
  using Lanes = typename RegisterOf<S>::Lanes;
  using Bits = typename RegisterOf<S>::Bits;

  static constexpr Index size = sizeof(Lanes) / sizeof(S);
  static constexpr Index pieces = std::same_as<S, float> ? size / 4 : 1;

  Lanes lanes;

  POSENC_INLINE static Vec all(S value) { return {broadcast(value)}; }

  template <class T>
  POSENC_INLINE static Vec load(const T* from) {
    if constexpr (std::same_as<T, S>) {
      return {load_lanes(from)};
    } else if constexpr (std::same_as<S, double>) {
      S values[size];
      for (Index i = 0; i < size; ++i) values[i] = converted<S>(from[i]);
      return load(values);
    } else if constexpr (std::same_as<T, double>) {
      return {narrowed(load_lanes(from), load_lanes(from + size / 2))};
    } else if constexpr (sizeof(T) == 1) {
      return {from_bytes(reinterpret_cast<const std::int8_t*>(from))};
    } else if constexpr (std::same_as<T, Eigen::half>) {
      return {from_halves(load_shorts(from))};
    } else {
      return {
          __builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, widened(load_shorts(from))) << 16)};
    }
  }

  template <class T>
  POSENC_INLINE void store(T* to) const {
    if constexpr (std::same_as<T, S>) {
      store_lanes(to, lanes);
    } else if constexpr (std::same_as<S, double>) {
      for (Index i = 0; i < size; ++i) to[i] = converted<T>(lanes[i]);
    } else if constexpr (std::same_as<T, Eigen::half>) {
      store_shorts(to, to_halves(lanes));
    } else {
      // To bfloat16, with ties to even. Rounding a NaN could carry it into infinity or zero.
      const auto bits = __builtin_bit_cast(Bits, lanes);
      const Bits rounded = bits + 0x7FFF + ((bits >> 16) & 1);
      const Bits kept = (bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded;
      store_shorts(to, narrowed(__builtin_bit_cast(Words, kept >> 16)));
    }
  }

  POSENC_INLINE Vec in_register() const {
    Lanes held = lanes;
    __asm__("" : "+v"(held));
    return {held};
  }

  POSENC_INLINE Vec as_rounded() const { return in_register(); }

  POSENC_INLINE friend Vec operator-(Vec a) { return {-a.lanes}; }
  POSENC_INLINE friend Vec operator+(Vec a, Vec b) { return {a.lanes + b.lanes}; }
  POSENC_INLINE friend Vec operator-(Vec a, Vec b) { return {a.lanes - b.lanes}; }
  POSENC_INLINE friend Vec operator*(Vec a, Vec b) { return {a.lanes * b.lanes}; }
  POSENC_INLINE friend Vec operator/(Vec a, Vec b) { return {a.lanes / b.lanes}; }
  POSENC_INLINE friend Vec max(Vec a, Vec b) { return {greater(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec min(Vec a, Vec b) { return {lesser(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec fma(Vec a, Vec b, Vec c) {
    return {multiply_add(a.lanes, b.lanes, c.lanes)};
  }
  POSENC_INLINE friend Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
    return {a.lanes < b.lanes ? yes.lanes : no.lanes};
  }

  POSENC_INLINE friend Vec abs(Vec a) {
    return {__builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, a.lanes) << 1 >> 1)};
  }

  POSENC_INLINE friend S sum(Vec a) {
    const auto x = sum_in_256_bits(a.lanes);
    if constexpr (std::same_as<S, double>) {
      return (x[0] + x[2]) + (x[1] + x[3]);
    } else {
      const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
      const __m128 two = four + _mm_movehl_ps(four, four);
      return two[0] + two[1];
    }
  }

  POSENC_INLINE friend S largest(Vec a) {
    const auto x = largest_in_256_bits(a.lanes);
    if constexpr (std::same_as<S, double>) {
      return std::max({x[0], x[1], x[2], x[3]});
    } else {
      const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
      const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
      return two[0] < two[1] ? two[1] : two[0];
    }
  }

  POSENC_INLINE Vec low_bits_as_exponent() const {
    constexpr int fraction_bits = std::numeric_limits<S>::digits - 1;
    return {__builtin_bit_cast(Lanes, __builtin_bit_cast(Bits, lanes) << fraction_bits)};
  }

  POSENC_INLINE Vec complex_product(Vec other) const {
    return {multiply_alternating(repeat_even(lanes), other.lanes,
                                 repeat_odd(lanes) * swap_neighbours(other.lanes))};
  }

  /// Multiplies the lanes by Sylvester's Hadamard matrix.
  template <int bit = 1>
  POSENC_INLINE Vec butterflies() const requires std::same_as<S, float> {
    if constexpr (bit == size) {
      return *this;
    } else {
      S signs[size];
      POSENC_UNROLL
      for (Index i = 0; i < size; ++i) signs[i] = i & bit ? -1 : 1;
      return fma(*this, load(signs), {swap_lanes<bit>(lanes)}).template butterflies<2 * bit>();
    }
  }

  POSENC_INLINE static void store_in_turn(Vec a, Vec b, S* to) {
    store_pieces(reinterpret_cast<float*>(to),
                 __builtin_bit_cast(Floats, zip_low(a.lanes, b.lanes)),
                 __builtin_bit_cast(Floats, zip_high(a.lanes, b.lanes)));
  }

  /// First within each piece of 128 bits, and then the pieces.
  POSENC_INLINE static void transpose(const S* from, Index from_stride, S* to, Index to_stride,
                                      Rows<const S> factors) {
    constexpr int piece = 16 / sizeof(S);
    constexpr int count = size / piece;
    Floats squares[piece][count];
    POSENC_UNROLL
    for (int group = 0; group < count; ++group) {
      Lanes rows[piece];
      POSENC_UNROLL
      for (int i = 0; i < piece; ++i, from += from_stride) rows[i] = load(from).in_register().lanes;
      if constexpr (piece == 4) {
        const Lanes zipped[4] = {zip_low(rows[0], rows[2]), zip_high(rows[0], rows[2]),
                                 zip_low(rows[1], rows[3]), zip_high(rows[1], rows[3])};
        POSENC_UNROLL
        for (int i = 0; i < 4; ++i) rows[i] = zipped[i];
      }
      POSENC_UNROLL
      for (int i = 0; i < piece / 2; ++i) {
        squares[2 * i][group] = __builtin_bit_cast(Floats, zip_low(rows[i], rows[i + piece / 2]));
        squares[2 * i + 1][group] =
            __builtin_bit_cast(Floats, zip_high(rows[i], rows[i + piece / 2]));
      }
    }
    POSENC_UNROLL
    for (int i = 0; i < piece; ++i) transpose_pieces(squares[i]);
    POSENC_UNROLL
    for (int row = 0; row < size; ++row, to += to_stride, factors = factors.from(1))
      store_lanes(to, __builtin_bit_cast(Lanes, squares[row % piece][row / piece]) *
                          broadcast(*factors.data));
  }

  POSENC_INLINE static Vec in_every_piece(const S* from) {
    if constexpr (pieces == 1) {
      return load(from);
    } else {
      return {broadcast_piece(from)};
    }
  }

  POSENC_INLINE static void store_piece_sums(const Vec (&four)[4], Rows<S> to, bool adds) {
    if constexpr (pieces == 1) {
      POSENC_UNROLL
      for (int i = 0; i < 4; ++i) to.data[i] = sum(four[i]) + (adds ? to.data[i] : 0);
    } else {
      const Lanes even =
          zip_low(four[0].lanes, four[2].lanes) + zip_high(four[0].lanes, four[2].lanes);
      const Lanes odd =
          zip_low(four[1].lanes, four[3].lanes) + zip_high(four[1].lanes, four[3].lanes);
      const Lanes sums = zip_low(even, odd) + zip_high(even, odd);
      if (adds) return store_each_piece<true>(sums, to);
      store_each_piece<false>(sums, to);
    }
  }

  template <bool adds, int index = 0>
  POSENC_INLINE static void store_each_piece(Floats a, Rows<float> to) {
    _mm_storeu_ps(to[index],
                  adds ? piece_of<index>(a) + _mm_loadu_ps(to[index]) : piece_of<index>(a));
    if constexpr (index + 1 < pieces) store_each_piece<adds, index + 1>(a, to);
  }

  /// Folding four vectors together takes a third of the steps.
  POSENC_INLINE static void store_sums(const Vec (&four)[4], S* to) {
    if constexpr (std::same_as<S, double>) {
      POSENC_UNROLL
      for (int i = 0; i < 4; ++i) to[i] = sum(four[i]);
    } else {
      const __m256 a = sum_in_256_bits(four[0].lanes), b = sum_in_256_bits(four[1].lanes);
      const __m256 c = sum_in_256_bits(four[2].lanes), d = sum_in_256_bits(four[3].lanes);
      const __m256 ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
      const __m256 cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
      const __m256 abcd = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
      _mm_storeu_ps(to, _mm256_castps256_ps128(abcd) + _mm256_extractf128_ps(abcd, 1));
    }
  }
};

/// Whole numbers, which move about in a Vec as if they were floats. Each lane has either a pair of
/// 16 bits, or a sum of 32. It is a template, so that only its users compile it.
template <std::same_as<float> S>
struct Pairs {
  using V = Vec<S>;
  using Integers [[gnu::vector_size(sizeof(Words))]] = std::int32_t;

  template <class Lanes>
  POSENC_INLINE static V of(Lanes lanes) {
    return {__builtin_bit_cast(typename V::Lanes, lanes)};
  }
  POSENC_INLINE static Integers integers(V a) { return __builtin_bit_cast(Integers, a.lanes); }
  POSENC_INLINE static Words words(V a) { return __builtin_bit_cast(Words, a.lanes); }

  /// Two bytes for each lane.
  POSENC_INLINE static V widen(const void* from) {
    return of(shorts_from_bytes(load_shorts(from)));
  }

  POSENC_INLINE static V root(V floats) { return {square_root(floats.lanes)}; }
  POSENC_INLINE static V nearest(V floats) { return of(rounded(floats.lanes)); }
  POSENC_INLINE static V to_floats(V sums) {
    return {__builtin_convertvector(integers(sums), typename V::Lanes)};
  }

  // These two take whole numbers that fit 16 bits.
  POSENC_INLINE static V pair(V first, V second) {
    using Bits = typename V::Bits;
    return of((__builtin_bit_cast(Bits, first.lanes) & 0xFFFF) |
              __builtin_bit_cast(Bits, second.lanes) << 16);
  }
  POSENC_INLINE static V in_order(V first, V second) {
    return of(shorts_from_words(words(first), words(second)));
  }

  /// The two numbers of each pair, as floats.
  POSENC_INLINE static V firsts(V pairs) {
    return seconds(of(__builtin_bit_cast(typename V::Bits, pairs.lanes) << 16));
  }
  POSENC_INLINE static V seconds(V pairs) { return to_floats(of(integers(pairs) >> 16)); }

  /// Writes the lowest byte of each lane to every second byte, and leaves those between.
  POSENC_INLINE static void store_alternate_bytes(V a, Int8* to) {
    const Shorts own = narrowed(words(of(integers(a) & 0xFF)));
    const Shorts others = narrowed(words(of(Integers{} + 0xFF00)));
    store_shorts(to, own | (load_shorts(to) & others));
  }

  /// Writes the lowest bytes of neighbouring lanes in pairs, this far apart.
  POSENC_INLINE static void store_byte_pairs(V a, Int8* to, Index stride) {
    using Doubled = typename Vec<double>::Bits;
    const auto both = __builtin_bit_cast(Doubled, integers(a) & 0xFF);
    S pairs[V::size];
    of(both | both >> 24).store(pairs);
    __asm__("" : "+m"(pairs));  // Extracting the lanes one by one would be slower.
    POSENC_UNROLL
    for (Index i = 0; i < V::size / 2; ++i) std::memcpy(to + i * stride, pairs + 2 * i, 2);
  }

  POSENC_INLINE static V add(V a, V b) { return of(integers(a) + integers(b)); }

  /// Adds both products of each lane's pairs to its sum.
  template <bool by_vnni>
  POSENC_INLINE static V add_products(V a, V b, V sums) {
    if constexpr (by_vnni) return {add_pairs_by_vnni(a.lanes, b.lanes, sums.lanes)};
    // Left to itself, GCC adds in another register and moves the sum back.
    const Words products = multiply_pairs(words(a), words(b));
    __asm__("vpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(sums.lanes) : "v"(products));
    return sums;
  }
};

inline constexpr bool has_pairs = true;
