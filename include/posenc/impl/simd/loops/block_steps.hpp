// What one step of a product over a cache does, in each storage type. A step of Int8 takes two or
// four channels of a key, or as many keys' values. A load is given the bytes from one row of B to
// the next.

template <class S, class T>
struct PlainStep : MultiplyAdd<S> {
  using V = Vec<S>;
  using Scalar = S;

  static constexpr Index lane_bytes = sizeof(T);  // In a row of B.
  static constexpr Index depth = 1;               // The channels or values that it takes.
  static constexpr Index a_values = 1;            // What it takes from a row of A.
  static constexpr bool is_int8 = false;
  static constexpr bool in_integers = false;

  /// Whether a load converts its lanes one at a time, or is otherwise slow.
  static constexpr bool loads_slowly =
      !std::same_as<S, T> && !(is_native && std::same_as<S, float> && sizeof(T) == 2);

  /// The others get fewer shapes of block, so that they compile sooner.
  static constexpr bool has_wide_blocks = !is_fallback && std::same_as<S, float> && !loads_slowly;

  /// NEON converts on its multipliers, and on only half of them. The others stay busy only if each
  /// step's vectors are converted during the step before.
  static constexpr bool converts_ahead = POSENC_ON_NEON && has_wide_blocks && sizeof(T) == 2;

  static constexpr bool loads_in_twos = V::template loads_in_twos<T>;

  POSENC_INLINE static V load(const std::byte* b, Index) {
    return V::load(reinterpret_cast<const T*>(b)).in_register();
  }
  POSENC_INLINE static void load_two(const std::byte* b, V* two) {
    V::load_two(reinterpret_cast<const T*>(b), two);
  }
};

/// Converting bytes to floats would cost as much as multiplying them. So queries and weights are
/// rounded to 16 bits, 256 times finer than the bytes, and each lane sums several whole products at
/// once.
template <class S, bool by_extension>
struct IntegerStep : MultiplyIntegers<S, by_extension> {
  using Base = MultiplyIntegers<S, by_extension>;
  using Scalar = S;
  using Operand = Vec<S>;

  static constexpr Index lane_bytes = 2;
  static constexpr Index depth = 2 * Base::words;
  static constexpr Index a_values = Base::words;
  static constexpr bool is_int8 = true;
  static constexpr bool in_integers = true;
  static constexpr bool loads_slowly = false;
  static constexpr bool has_wide_blocks = !is_fallback;
  static constexpr bool converts_ahead = false;
  static constexpr bool loads_in_twos = false;

  /// Rounds numbers whose largest is 1 / inverse to 16 bits. It multiplies twice, since the largest
  /// whole number times the inverse of a tiny one would overflow.
  POSENC_INLINE static Vec<S> rounded(Vec<S> values, Vec<S> inverse) {
    return Pairs<S>::nearest((values * inverse).as_rounded() * Vec<S>::all(Base::most));
  }
};

/// For Int8 in double, and where the tier has no products of integers.
template <class S>
struct ConvertingStep {
  using V = Vec<S>;
  using Scalar = S;
  using Sum = V;

  struct Operand {
    V first, second;
  };

  static constexpr int words = 1;
  static constexpr Index lane_bytes = 2;
  static constexpr Index depth = 2;
  static constexpr Index a_values = 2;
  static constexpr bool is_int8 = true;
  static constexpr bool in_integers = false;
  static constexpr bool loads_slowly = true;
  static constexpr bool has_wide_blocks = false;
  static constexpr bool converts_ahead = false;

  POSENC_INLINE static Operand load(const std::byte* b, Index) {
    S values[2][V::size];
    POSENC_UNROLL
    for (Index i = 0; i < 2 * V::size; ++i) values[i % 2][i / 2] = static_cast<std::int8_t>(b[i]);
    return {V::load(values[0]), V::load(values[1])};
  }
  POSENC_INLINE static Operand factor(const S* a, Index) { return {V::all(a[0]), V::all(a[1])}; }
  POSENC_INLINE static void add(const Operand& a, const Operand& b, V& sum) {
    sum = fma(a.second, b.second, fma(a.first, b.first, sum));
  }
};
