// Which vector instructions a program was compiled for, and which its kernels run on.
#pragma once

#include <string_view>

#include "posenc/core/error.hpp"
#include "posenc/impl/simd/tier.hpp"

namespace posenc {

/// The vector instructions that this file's compiler flags give.
constexpr std::string_view instruction_set() {
#if defined(EIGEN_VECTORIZE_AVX512)
  return "AVX-512";
#elif defined(EIGEN_VECTORIZE_AVX2)
  return "AVX2";
#elif defined(EIGEN_VECTORIZE_AVX)
  return "AVX";
#elif defined(EIGEN_VECTORIZE_SSE2)
  return "SSE2";
#elif defined(EIGEN_VECTORIZE_NEON)
  return "NEON";
#elif defined(EIGEN_VECTORIZE)
  return "other";
#else
  return "scalar";
#endif
}

namespace detail {

/// Every pass calls this first, as a leaf loop is too late to refuse.
inline void require_known_cap() {
  const char* unknown = tier_limit().unknown_cap;
  require(*unknown == 0, "POSENC_MAX_ISA is '", unknown, "', but must be sse2, avx2 or avx512");
}

/// A template only so that posenc::compiled can hold it, and answer for its own kernels.
template <class = void>
std::string_view active_tier_name();

#ifndef POSENC_COMPILED
template <class>
std::string_view active_tier_name() {
  require_known_cap();
  if (active_tier() == Tier::baseline) return instruction_set();
  return active_tier() == Tier::avx2 ? "AVX2" : "AVX-512";
}
#endif

}  // namespace detail

/// The vector instructions that the kernels use on this processor, named as by instruction_set().
/// The environment variable POSENC_MAX_ISA caps them at sse2, avx2 or avx512, though never below
/// the flags that the kernels were compiled with.
inline std::string_view active_instruction_set() { return detail::active_tier_name(); }

}  // namespace posenc
