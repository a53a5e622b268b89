// Refuses the relaxed arithmetic that posenc cannot be right under: masks are minus infinity, and
// hidden keys may hold NaN. Clang's other relaxations are harmless, as the sums whose order matters
// are fenced (as_rounded in impl/simd).
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__ || \
    defined(_M_FP_FAST)
#error "posenc needs IEEE arithmetic: compile without -ffast-math and -ffinite-math-only"
#endif

namespace posenc::detail {

#if defined(__clang__) && __clang_major__ >= 14
[[gnu::error(
    "posenc needs IEEE arithmetic: compile without -fno-honor-nans and "
    "-fno-honor-infinities")]] void
refuse_finite_math() noexcept;

/// Either of those flags alone sets no macro. It shows in that the optimiser knows, of an unknown
/// number, that it is not NaN or not infinite.
inline void compile_only_with_nan_and_infinity() {
  const volatile double source = 0;
  const double unknown = source;
  const bool is_nan = unknown != unknown;
  const bool is_infinite = unknown == __builtin_inf();
  const bool has_infinite_size = __builtin_isinf(unknown);  // The form that Clang 14 folds.
  if (__builtin_constant_p(is_nan) || __builtin_constant_p(is_infinite) ||
      __builtin_constant_p(has_infinite_size)) {
    refuse_finite_math();
  }
}
#else
inline void compile_only_with_nan_and_infinity() {}
#endif

}  // namespace posenc::detail
