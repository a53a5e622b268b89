// Which instruction sets the kernels are compiled for, and which of them this processor runs.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "posenc/core/error.hpp"
#include "posenc/core/instruction_set.hpp"
#include "posenc/impl/simd/processor.hpp"

// The tier that the build's flags give, as a number of Tier. No lower one is compiled. MSVC has no
// macros for FMA and F16C, which come with its AVX2.
#if !POSENC_ON_X86 || !defined(__AVX2__) || \
    (POSENC_HAS_GNU_EXTENSIONS && !(defined(__FMA__) && defined(__F16C__)))
#define POSENC_LOWEST_TIER 0
#elif !defined(__AVX512VL__) || !defined(__AVX512BW__) || !defined(__AVX512DQ__)
#define POSENC_LOWEST_TIER 1
#else
#define POSENC_LOWEST_TIER 2
#endif

// Higher tiers rest on target pragmas, which fail silently where they fail. So only the compilers
// that are checked get them. Many others pose as GCC or Clang. Where Clang poses as MSVC, its
// headers hid the intrinsics that the flags leave out, until version 19.
#if !POSENC_ON_X86 || defined(__INTEL_COMPILER) || defined(__INTEL_LLVM_COMPILER) || \
    defined(__NVCOMPILER)
#define POSENC_HIGHEST_TIER POSENC_LOWEST_TIER
#elif defined(__clang__) && !defined(__CUDACC__) && !defined(__HIP__) && \
    (__clang_major__ >= 19 || (__clang_major__ >= 14 && !defined(_MSC_VER)))
#define POSENC_HIGHEST_TIER 2
#elif !defined(__clang__) && defined(__GNUC__) && __GNUC__ >= 11 && \
    (defined(__ELF__) || defined(__MINGW64__))
#define POSENC_HIGHEST_TIER 2
#elif !defined(__clang__) && defined(_MSC_VER)
#define POSENC_HIGHEST_TIER 2
#else
#define POSENC_HIGHEST_TIER POSENC_LOWEST_TIER
#endif

namespace posenc::detail {

/// What the processor and POSENC_MAX_ISA allow.
struct TierLimit : Processor {
  char unknown_cap[32] = {};  // The start of POSENC_MAX_ISA, if that names no tier.
};

/// A cap for another kind of processor changes nothing, so that one setting serves a mixed fleet.
inline TierLimit capped(Processor found, const char* cap) {
  const std::string_view name = cap ? cap : "";
  const Tier up_to_avx2 = std::min(found.tier, Tier::avx2);
  Processor x86 = found, arm = found;
  TierLimit limit;
  if (name == "sse2" || name == "SSE2") {
    x86 = {};
  } else if (name == "avx2" || name == "AVX2") {
    x86 = {up_to_avx2};
  } else if (name == "avxvnni") {
    x86 = {up_to_avx2, found.extends_integers};
  } else if (name == "avx512bw") {
    x86 = {found.tier};
  } else if (name == "neon" || name == "NEON") {
    arm = {};
  } else if (!name.empty() && name != "avx512" && name != "AVX-512") {
    name.copy(limit.unknown_cap, sizeof limit.unknown_cap - 1);
  }
  static_cast<Processor&>(limit) = POSENC_ON_X86 ? x86 : arm;
  return limit;
}

/// POSENC_MAX_ISA is read once.
EIGEN_DONT_INLINE inline const TierLimit& tier_limit() {
  static const TierLimit limit = capped(this_processor(), std::getenv("POSENC_MAX_ISA"));
  return limit;
}

inline Tier active_tier() {
  constexpr Tier lowest{POSENC_LOWEST_TIER};
  constexpr Tier highest{POSENC_HIGHEST_TIER};
  return std::clamp(tier_limit().tier, lowest, highest);
}

/// Every pass calls this first, as a leaf loop is too late to refuse.
inline void require_known_cap() {
  const char* unknown = tier_limit().unknown_cap;
  require(*unknown == 0, "POSENC_MAX_ISA is '", unknown,
          "', but must be sse2, avx2, avxvnni, avx512bw, avx512 or neon");
}

/// The vector instructions that this file's compiler flags give.
constexpr std::string_view baseline_name() {
#if defined(EIGEN_VECTORIZE_AVX512)
  return "AVX-512";
#elif defined(EIGEN_VECTORIZE_AVX2)
  return "AVX2";
#elif defined(EIGEN_VECTORIZE_AVX)
  return "AVX";
#elif POSENC_ON_X86 || defined(EIGEN_VECTORIZE_SSE2)
  return "SSE2";
#elif defined(EIGEN_VECTORIZE_NEON)
  return "NEON";
#elif defined(EIGEN_VECTORIZE)
  return "other";
#else
  return "scalar";
#endif
}

template <class>
std::string_view active_tier_name() {
  require_known_cap();
  if (active_tier() == Tier::baseline) return baseline_name();
  return active_tier() == Tier::avx2 ? "AVX2" : "AVX-512";
}

}  // namespace posenc::detail
