// Vec<S> on the intrinsics of the header that includes this one. eigen.hpp describes Vec's members,
// and sse2.hpp and x86.hpp the functions that it is built from. MSVC has no operators on registers,
// so none is used here.

inline constexpr bool is_native = true;

// Only the tiers that use these define them.
void transpose_pieces(auto&) = delete;
void broadcast_piece(auto) = delete;
void from_halves_in_twos(auto, auto&, auto&) = delete;

template <class To, class From>
POSENC_INLINE To converted(From value) {
  if constexpr (std::same_as<From, Eigen::half>) {
    return from_half(value);
  } else if constexpr (std::same_as<To, Eigen::half>) {
    return to_half(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// With ties to even.
POSENC_INLINE Shorts to_bfloat16(Floats a) {
  const Words bits = as_words(a);
  const Words odd = both(shifted_right<16>(bits), all_words(1));
  const Floats rounded = as_floats(plus(plus(bits, all_words(0x7FFF)), odd));
  // Rounding could carry a NaN into infinity or zero. A sum sets its quiet bit, which survives.
  return high_halves(
      as_words(choose_if_less(magnitude(a), broadcast(infinity<float>), rounded, plus(a, a))));
}

template <ComputeScalar S>
struct Vec {
  using Lanes = decltype(broadcast(S{}));
  using Factor = std::conditional_t<multiplies_by_lane, S, Vec>;

  static constexpr Index size = sizeof(Lanes) / sizeof(S);
  static constexpr Index pieces = std::same_as<S, float> ? size / 4 : 1;

  Lanes lanes;

  POSENC_INLINE static Vec all(S value) { return {broadcast(value)}; }

  POSENC_INLINE static Factor factor(S value) {
    if constexpr (multiplies_by_lane) {
      return value;
    } else {
      return {broadcast(value)};
    }
  }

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
      return {floats_from_words(words_from_bytes(from))};
    } else if constexpr (std::same_as<T, Eigen::half>) {
      return {from_halves(load_shorts(from))};
    } else {
      return {as_floats(in_high_halves(load_shorts(from)))};
    }
  }

  template <class T>
  static constexpr bool loads_in_twos =
      converts_halves_in_twos&& std::same_as<S, float>&& std::same_as<T, Eigen::half>;

  template <class T>
  POSENC_INLINE static void load_two(const T* from, Vec* two) {
    if constexpr (loads_in_twos<T>) from_halves_in_twos(from, two[0].lanes, two[1].lanes);
  }

  template <class T>
  POSENC_INLINE void store(T* to) const {
    if constexpr (std::same_as<T, S>) {
      store_lanes(to, lanes);
    } else if constexpr (std::same_as<S, double>) {
      S values[size];
      store_lanes(values, lanes);
      for (Index i = 0; i < size; ++i) to[i] = converted<T>(values[i]);
    } else if constexpr (std::same_as<T, Eigen::half>) {
      store_shorts(to, to_halves(lanes));
    } else {
      store_shorts(to, to_bfloat16(lanes));
    }
  }

  /// NEON's arithmetic reads no memory, so there it would only add a move.
  POSENC_INLINE Vec in_register() const { return POSENC_ON_X86 ? as_rounded() : *this; }

  POSENC_INLINE Vec as_rounded() const {
    Lanes held = lanes;
    POSENC_HOLD_IN_REGISTER(held);
    return {held};
  }

  POSENC_INLINE friend Vec operator-(Vec a) { return {negated(a.lanes)}; }
  POSENC_INLINE friend Vec operator+(Vec a, Vec b) { return {plus(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator-(Vec a, Vec b) { return {minus(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator*(Vec a, Vec b) { return {times(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec operator*(S a, Vec b) { return {times(a, b.lanes)}; }
  POSENC_INLINE friend Vec operator/(Vec a, Vec b) { return {divided(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec abs(Vec a) { return {magnitude(a.lanes)}; }
  POSENC_INLINE friend S sum(Vec a) { return sum_of_lanes(a.lanes); }
  POSENC_INLINE friend S largest(Vec a) { return largest_lane(a.lanes); }
  POSENC_INLINE friend Vec max(Vec a, Vec b) { return {greater(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec min(Vec a, Vec b) { return {lesser(a.lanes, b.lanes)}; }
  POSENC_INLINE friend Vec fma(Vec a, Vec b, Vec c) {
    return {multiply_add(a.lanes, b.lanes, c.lanes)};
  }
  POSENC_INLINE friend Vec fma(S a, Vec b, Vec c) { return {multiply_add(a, b.lanes, c.lanes)}; }
  POSENC_INLINE friend Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
    return {choose_if_less(a.lanes, b.lanes, yes.lanes, no.lanes)};
  }

  POSENC_INLINE Vec low_bits_as_exponent() const { return {shifted_to_exponent(lanes)}; }

  POSENC_INLINE Vec complex_product(Vec other) const {
    return {multiply_alternating(repeat_even(lanes), other.lanes,
                                 times(repeat_odd(lanes), swap_neighbours(other.lanes)))};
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
      return fma(*this, load(signs), Vec{swap_lanes<bit>(lanes)}).template butterflies<2 * bit>();
    }
  }

  POSENC_INLINE static void store_in_turn(Vec a, Vec b, S* to) {
    store_pieces(reinterpret_cast<float*>(to), as_floats(zip_low(a.lanes, b.lanes)),
                 as_floats(zip_high(a.lanes, b.lanes)));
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
        squares[2 * i][group] = as_floats(zip_low(rows[i], rows[i + piece / 2]));
        squares[2 * i + 1][group] = as_floats(zip_high(rows[i], rows[i + piece / 2]));
      }
    }
    if constexpr (count > 1) {
      POSENC_UNROLL
      for (int i = 0; i < piece; ++i) transpose_pieces(squares[i]);
    }
    POSENC_UNROLL
    for (int row = 0; row < size; ++row, to += to_stride, factors = factors.from(1))
      (of_bits(squares[row % piece][row / piece]) * all(*factors.data)).store(to);
  }

  POSENC_INLINE static Vec in_every_piece(const S* from) {
    if constexpr (pieces == 1) {
      return load(from);
    } else {
      return {broadcast_piece(from)};
    }
  }

  POSENC_INLINE static void store_piece_sums(const Vec (&four)[4], Rows<S> to, bool adds) {
    if constexpr (std::same_as<S, double>) {
      POSENC_UNROLL
      for (int i = 0; i < 4; ++i) to.data[i] = sum(four[i]) + (adds ? to.data[i] : 0);
    } else {
      const Lanes sums = piece_sums(four);
      if (adds) return store_each_piece<true>(sums, to);
      store_each_piece<false>(sums, to);
    }
  }

  POSENC_INLINE static void store_sums(const Vec (&four)[4], S* to) {
    if constexpr (std::same_as<S, double>) {
      store_piece_sums(four, {to}, false);
    } else {
      store_piece<false>(to, sum_of_pieces(piece_sums(four)));
    }
  }

 private:
  POSENC_INLINE static Vec of_bits(Floats bits) {
    if constexpr (std::same_as<S, double>) {
      return {as_doubles(bits)};
    } else {
      return {bits};
    }
  }

  /// Folding four vectors together takes a third of the steps.
  POSENC_INLINE static Lanes piece_sums(const Vec (&four)[4]) {
    return folded(folded(four[0].lanes, four[2].lanes), folded(four[1].lanes, four[3].lanes));
  }
  POSENC_INLINE static Lanes folded(Lanes a, Lanes b) {
    return plus(zip_low(a, b), zip_high(a, b));
  }

  template <bool adds, int index = 0>
  POSENC_INLINE static void store_each_piece(Floats a, Rows<float> to) {
    store_piece<adds>(to[index], piece_of<index>(a));
    if constexpr (index + 1 < pieces) store_each_piece<adds, index + 1>(a, to);
  }
};

/// Whole numbers, which move about in a Vec as if they were floats. Each lane has either a pair of
/// 16 bits, or one number of 32. It is a template, so that only its users compile it.
template <std::same_as<float> S>
struct Pairs {
  using V = Vec<S>;

  POSENC_INLINE static V of(Words bits) { return {as_floats(bits)}; }
  POSENC_INLINE static Words words(V a) { return as_words(a.lanes); }

  /// Two bytes for each lane.
  POSENC_INLINE static V widen(const void* from) {
    return of(shorts_from_bytes(load_shorts(from)));
  }

  POSENC_INLINE static V root(V floats) { return {square_root(floats.lanes)}; }
  POSENC_INLINE static V nearest(V floats) { return of(nearest_words(floats.lanes)); }
  POSENC_INLINE static V to_floats(V wholes) { return {floats_from_words(words(wholes))}; }
  POSENC_INLINE static V add(V a, V b) { return of(plus(words(a), words(b))); }

  /// The two numbers of each pair, as floats.
  POSENC_INLINE static V firsts(V pairs) { return seconds(of(shifted_left<16>(words(pairs)))); }
  POSENC_INLINE static V seconds(V pairs) { return to_floats(of(shifted_right<16>(words(pairs)))); }

  /// Writes the lowest byte of each lane to every second byte, and leaves those between.
  POSENC_INLINE static void store_alternate_bytes(V a, Int8* to) {
    const Words others = both(in_high_halves(load_shorts(to)), all_words(-(1 << 24)));
    store_shorts(to, high_halves(either(shifted_left<16>(lowest_bytes(a)), others)));
  }

  /// Writes the lowest bytes of neighbouring lanes in pairs, this far apart.
  POSENC_INLINE static void store_byte_pairs(V a, Int8* to, Index stride) {
    const Words neighbours = as_words(swap_neighbours(a.lanes));
    S pairs[V::size];
    of(either(lowest_bytes(a), shifted_left<8>(neighbours))).store(pairs);
    POSENC_HOLD_IN_MEMORY(pairs);  // Extracting the lanes one by one would be slower.
    POSENC_UNROLL
    for (Index i = 0; i < V::size / 2; ++i) std::memcpy(to + i * stride, pairs + 2 * i, 2);
  }

 private:
  POSENC_INLINE static Words lowest_bytes(V a) { return both(words(a), all_words(0xFF)); }
};
