// The elementary functions that the kernels need, on whole vectors.

template <class S>
POSENC_INLINE Vec<S> lane_numbers() {
  static constexpr S numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Vec<S>::load(numbers);
}

/// Coefficients come lowest order first.
template <class S, std::size_t N>
POSENC_INLINE Vec<S> polynomial(Vec<S> x, const std::array<S, N>& coefficients) {
  Vec<S> value = Vec<S>::all(coefficients[N - 1]);
  POSENC_UNROLL
  for (std::size_t i = 2; i <= N; ++i) value = fma(value, x, Vec<S>::all(coefficients[N - i]));
  return value;
}

/// e^x = 2^n 2^fraction, where n is whole and |fraction| <= 1/2.
template <class S>
struct PowersOfTwo {
  Vec<S> whole;  // Has n + bias in its exponent field.
  Vec<S> fraction;
};

/// Splits e^(rate x). Adding a large number rounds the exponent to a whole one, in the low bits.
template <class S>
POSENC_INLINE PowersOfTwo<S> powers_of_two(Vec<S> x, S rate, S bias) {
  using V = Vec<S>;
  const V log2e = V::all(rate * std::numbers::log2e_v<S>);
  const V rounder = V::all(static_cast<S>(std::same_as<S, float> ? 0x1.8p23 : 0x1.8p52) + bias);
  const V rounded = fma(x, log2e, rounder).as_rounded();
  return {rounded.low_bits_as_exponent(), fma(x, log2e, (rounder - rounded).as_rounded())};
}

/// The Taylor series of 2^f from the term of order `first` on, divided by f^first.
template <class S, std::size_t terms>
constexpr std::array<S, terms> exp2_series(int first, long double factor) {
  std::array<S, terms> series{};
  long double term = factor;
  for (int order = 0; order < first + int{terms}; ++order) {
    if (order >= first) series[static_cast<std::size_t>(order - first)] = static_cast<S>(term);
    term *= std::numbers::ln2_v<long double> / (order + 1);
  }
  return series;
}

/// e^x for x <= 0, or a little above. Results below about 2^-100 (2^-865 in double) are exactly
/// zero, so that minus infinity weighs nothing and no slow denormal reaches a product.
template <class S>
POSENC_INLINE Vec<S> exp_nonpositive(Vec<S> x) {
  // With this bias the exponent field is zero at the floor, which makes the number zero. The
  // polynomial carries the rest of the field's own bias.
  constexpr S bias = std::same_as<S, float> ? 100 : 865;
  const Vec<S> floored = max(x, Vec<S>::all(-bias * std::numbers::ln2_v<S>));
  const PowersOfTwo<S> powers = powers_of_two<S>(floored, 1, bias);
  if constexpr (std::same_as<S, float>) {
    // A minimax fit of 2^f within 1e-7.
    constexpr float lift = 0x1p27F;
    constexpr std::array<float, 6> fit{lift,
                                       lift * 6.931469776e-1F,
                                       lift * 2.402224208e-1F,
                                       lift * 5.550733744e-2F,
                                       lift * 9.671512768e-3F,
                                       lift * 1.326472727e-3F};
    return (polynomial(powers.fraction, fit) * powers.whole).as_rounded();
  } else {
    constexpr auto series = exp2_series<double, 14>(0, 0x1p158L);
    return (polynomial(powers.fraction, series) * powers.whole).as_rounded();
  }
}

/// tanh x = m / (m + 2) with m = e^2x - 1. Forming m without its leading 1 keeps a small x
/// accurate, as a large softcap needs.
template <class S>
POSENC_INLINE Vec<S> tanh_of(Vec<S> x) {
  using V = Vec<S>;
  constexpr S saturated = 20;
  constexpr S bias = std::numeric_limits<S>::max_exponent - 1;
  constexpr auto series = exp2_series<S, (std::same_as<S, float> ? 7 : 13)>(1, 1);
  const PowersOfTwo<S> powers =
      powers_of_two<S>(min(max(x, V::all(-saturated)), V::all(saturated)), 2, bias);
  const V m = fma(powers.whole * powers.fraction, polynomial(powers.fraction, series),
                  (powers.whole - V::all(1)).as_rounded())
                  .as_rounded();
  return m / (m + V::all(2));
}

/// x minus the nearest whole number, exactly, for |x| < 2^51.
POSENC_INLINE Vec<double> fraction_of(Vec<double> sum) {
  const Vec<double> x = sum.as_rounded();
  const Vec<double> rounder = Vec<double>::all(0x1.8p52);
  return (x - ((x + rounder).as_rounded() - rounder).as_rounded()).as_rounded();
}

/// The Taylor series of cos(2 pi t) (`odd` 0) or sin(2 pi t) / t (`odd` 1) in t^2, long enough
/// for |t| <= 1/4 and a result in S.
template <class S, int odd>
inline constexpr auto turn_series = [] {
  constexpr long double turn = 2 * std::numbers::pi_v<long double>;
  std::array<double, std::same_as<S, float> ? 8 : 11> series{};
  long double term = odd ? turn : 1;
  int order = odd;
  for (double& coefficient : series) {
    coefficient = static_cast<double>(term);
    order += 2;
    term *= -turn * turn / (order * (order - 1));
  }
  return series;
}();

template <class S>
struct SineCosine {
  Vec<S> sine;
  Vec<S> cosine;
};

/// Of an angle within half a turn of zero, given in turns.
template <class S>
POSENC_INLINE SineCosine<double> sine_cosine_of(Vec<double> turns) {
  using V = Vec<double>;
  // Mirroring about a quarter turn keeps the sine and negates the cosine.
  const V t = max(min(turns, V::all(0.5) - turns), V::all(-0.5) - turns);
  const V sign = if_less(V::all(0.25), abs(turns), V::all(-1), V::all(1));
  return {t * polynomial(t * t, turn_series<S, 1>), sign * polynomial(t * t, turn_series<S, 0>)};
}
