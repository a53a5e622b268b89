// Makes posenc take Clang for MSVC, on a processor that has every extension. SIMDe emulates the
// wide registers, here as unions without operators, which is what they are in MSVC. This runs the
// code that only MSVC compiles, but does not show that MSVC itself accepts it.
#pragma once

// The libraries must still see the real compiler.
#include <bits/stdc++.h>
#include <gtest/gtest.h>
#include <Eigen/Core>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_CHECK_IMMEDIATE_CONSTANT
#define SIMDE_NO_VECTOR
#include <simde/hedley.h>
// It would otherwise shuffle a union as if that were a vector.
#undef HEDLEY_HAS_BUILTIN
#define HEDLEY_HAS_BUILTIN(name) 0
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

// What SIMDe lacks, lane by lane as Intel's manual defines it.
namespace as_msvc {

template <class Result, class To, class From, class Register, class Convert>
Result map_lanes(Register a, const Convert& convert) {
  const auto from = std::bit_cast<std::array<From, sizeof a / sizeof(From)>>(a);
  std::array<To, from.size()> to;
  for (std::size_t i = 0; i < to.size(); ++i) to[i] = static_cast<To>(convert(from[i], i));
  return std::bit_cast<Result>(to);
}

inline constexpr auto same = [](auto lane, std::size_t) { return lane; };
inline constexpr auto negate_even = [](auto lane, std::size_t i) { return i % 2 ? lane : -lane; };

}  // namespace as_msvc

inline __m256i _mm512_cvtepi32_epi16(__m512i a) {
  return as_msvc::map_lanes<__m256i, std::int16_t, std::int32_t>(a, as_msvc::same);
}
inline __m512i _mm512_cvtepi8_epi32(__m128i a) {
  return as_msvc::map_lanes<__m512i, std::int32_t, std::int8_t>(a, as_msvc::same);
}
inline __m256 _mm512_cvtpd_ps(__m512d a) {
  return as_msvc::map_lanes<__m256, float, double>(a, as_msvc::same);
}
inline __m256i _mm512_maskz_cvtps_ph(int, __m512 a, int) {
  return as_msvc::map_lanes<__m256i, Eigen::half, float>(a, as_msvc::same);
}
inline __m512 _mm512_fmaddsub_ps(__m512 a, __m512 b, __m512 c) {
  return _mm512_fmadd_ps(a, b, (as_msvc::map_lanes<__m512, float, float>(c, as_msvc::negate_even)));
}
inline __m512d _mm512_fmaddsub_pd(__m512d a, __m512d b, __m512d c) {
  return _mm512_fmadd_pd(a, b,
                         (as_msvc::map_lanes<__m512d, double, double>(c, as_msvc::negate_even)));
}
inline __m256i _mm256_dpwssd_avx_epi32(__m256i sums, __m256i a, __m256i b) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

// Every feature's bit is set, and there are seven leaves or more.
inline void __cpuidex(int* registers, int, int) { std::fill_n(registers, 4, -1); }
#define _xgetbv(number) (~0ULL)

#define __declspec(attribute)
#define __stdcall
extern "C" int IsProcessorFeaturePresent(unsigned long) { return 1; }

#undef __clang__
#undef __GNUC__
#undef __x86_64__
#define _M_X64 100
#define _MSC_VER 1940
