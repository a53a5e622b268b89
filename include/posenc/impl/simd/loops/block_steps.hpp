// What one step of a product over a cache does, in each storage type. A step of Int8 takes two
// channels of a key, or two keys' values.

template <class S, class T>
struct PlainStep {
  using V = Vec<S>;
  using Scalar = S;
  using Operand = V;

  static constexpr Index lane_bytes = sizeof(T);
  static constexpr Index a_values = 1;  // What a step takes from a row of A.
  static constexpr bool is_int8 = false;
  static constexpr bool in_integers = false;

  /// Whether a load converts its lanes one at a time, or is otherwise slow.
  static constexpr bool loads_slowly =
      !std::same_as<S, T> && !(has_pairs && std::same_as<S, float> && sizeof(T) == 2);

  /// The others get fewer shapes of block, so that they compile sooner.
  static constexpr bool has_wide_blocks = !is_fallback && std::same_as<S, float> && !loads_slowly;

  POSENC_INLINE static V load(const std::byte* b) {
    return V::load(reinterpret_cast<const T*>(b)).in_register();
  }
  POSENC_INLINE static V broadcast(const S* a) { return V::all(*a); }
  POSENC_INLINE static V apply(V a, V b, V sum) { return fma(a, b, sum); }
};

/// Converting bytes to floats would cost as much as multiplying them. So queries and weights are
/// rounded to 16 bits, 256 times finer than the bytes, and each lane sums two whole products at
/// once.
template <class S, bool by_vnni>
struct IntegerStep : MultiplyPairs<S, by_vnni> {
  using Scalar = S;
  using Operand = Vec<S>;

  static constexpr Index lane_bytes = 2;
  static constexpr Index a_values = 1;
  static constexpr bool is_int8 = true;
  static constexpr bool in_integers = true;
  static constexpr bool loads_slowly = false;
  static constexpr bool has_wide_blocks = true;

  POSENC_INLINE static Vec<S> load(const std::byte* b) { return Pairs<S>::widen(b).in_register(); }
};

/// Rounds numbers whose largest is 1 / inverse to 16 bits. It multiplies twice, since 32767 times
/// the inverse of a tiny number would overflow.
template <class S>
POSENC_INLINE Vec<S> in_16_bits(Vec<S> values, Vec<S> inverse) {
  return Pairs<S>::nearest((values * inverse).as_rounded() * Vec<S>::all(32767));
}

/// For Int8 in double, and where the tier has no products of integers.
template <class S>
struct ConvertingStep {
  using V = Vec<S>;
  using Scalar = S;

  struct Operand {
    V first, second;
  };

  static constexpr Index lane_bytes = 2;
  static constexpr Index a_values = 2;
  static constexpr bool is_int8 = true;
  static constexpr bool in_integers = false;
  static constexpr bool loads_slowly = true;
  static constexpr bool has_wide_blocks = false;

  POSENC_INLINE static Operand load(const std::byte* b) {
    S values[2][V::size];
    POSENC_UNROLL
    for (Index i = 0; i < 2 * V::size; ++i) values[i % 2][i / 2] = static_cast<std::int8_t>(b[i]);
    return {V::load(values[0]), V::load(values[1])};
  }
  POSENC_INLINE static Operand broadcast(const S* a) { return {V::all(a[0]), V::all(a[1])}; }
  POSENC_INLINE static V apply(const Operand& a, const Operand& b, V sum) {
    return fma(a.second, b.second, fma(a.first, b.first, sum));
  }
};
