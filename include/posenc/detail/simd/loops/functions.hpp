// The elementary functions that the kernels need, on whole vectors.

/// Coefficients come lowest order first.
template <class S, std::size_t N>
POSENC_INLINE Vec<S> polynomial(Vec<S> x, const std::array<S, N>& coefficients) {
  Vec<S> value = Vec<S>::all(coefficients[N - 1]);
  POSENC_UNROLL
  for (std::size_t i = 2; i <= N; ++i) value = fma(value, x, Vec<S>::all(coefficients[N - i]));
  return value;
}

/// e^x for x <= 0. Results below about 2^-100 (2^-865 in double) are exactly zero, so that minus
/// infinity weighs nothing and no slow denormal reaches a product.
template <class S>
POSENC_INLINE Vec<S> exp_nonpositive(Vec<S> x) {
  using V = Vec<S>;
  if constexpr (std::same_as<S, float> && V::size > 1) {
    // e^x = 2^n 2^f with n whole. The exponent field is given n + 100, which is the number zero
    // at the floor; the polynomial, a minimax fit of 2^f within 1e-7, carries the missing 2^27.
    constexpr float lift = 0x1p27F;
    constexpr std::array<float, 6> exp2{lift,
                                        lift * 6.931469776e-1F,
                                        lift * 2.402224208e-1F,
                                        lift * 5.550733744e-2F,
                                        lift * 9.671512768e-3F,
                                        lift * 1.326472727e-3F};
    const V log2e = V::all(std::numbers::log2e_v<float>);
    const V rounder = V::all(0x1.8p23F + 100);
    const V floored = max(x, V::all(-100 * std::numbers::ln2_v<float>));
    const V n_in_low_bits = fma(floored, log2e, rounder);
    const V f = fma(floored, log2e, rounder - n_in_low_bits);
    return polynomial(f, exp2) * n_in_low_bits.low_bits_as_exponent();
  } else {
    const V floor = V::all(std::same_as<S, float> ? -69 : -600);
    return if_less(x, floor, V::all(0), max(x, floor).exp());
  }
}

template <class S>
POSENC_INLINE Vec<S> tanh_of(Vec<S> x) {
  if constexpr (std::same_as<S, float>) {
    return x.tanh();
  } else {
    S lanes[Vec<S>::size];
    x.store(lanes);
    for (S& lane : lanes) lane = std::tanh(lane);
    return Vec<S>::load(lanes);
  }
}

/// x minus the nearest whole number, exactly, for |x| < 2^51.
POSENC_INLINE Vec<double> fraction_of(Vec<double> x) {
  const Vec<double> rounder = Vec<double>::all(0x1.8p52);
  return x - ((x + rounder) - rounder);
}

/// The Taylor series of cos(2 pi t) (`odd` 0) or sin(2 pi t) / t (`odd` 1) in t^2, long enough
/// for |t| <= 1/4.
template <class S, int odd>
inline constexpr auto turn_series = [] {
  constexpr long double turn = 2 * std::numbers::pi_v<long double>;
  std::array<S, std::same_as<S, float> ? 7 : 11> series{};
  long double term = odd ? turn : 1;
  int order = odd;
  for (S& coefficient : series) {
    coefficient = static_cast<S>(term);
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
POSENC_INLINE SineCosine<S> sine_cosine_of(Vec<S> turns) {
  using V = Vec<S>;
  // Mirroring about a quarter turn keeps the sine and negates the cosine.
  const V t = max(min(turns, V::all(0.5) - turns), V::all(-0.5) - turns);
  const V sign = if_less(V::all(0.25), abs(turns), V::all(-1), V::all(1));
  return {t * polynomial(t * t, turn_series<S, 1>), sign * polynomial(t * t, turn_series<S, 0>)};
}
