// Which instruction sets the kernels are compiled for, and which of them this processor runs.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "posenc/core/error.hpp"
#include "posenc/core/instruction_set.hpp"

#if defined(__x86_64__) && defined(__GNUC__) && !defined(EIGEN_DONT_VECTORIZE)
#define POSENC_HAS_TIERS 1
#else
#define POSENC_HAS_TIERS 0
#endif

// The tier that the build's flags give, as a number of Tier. No lower one is compiled.
#if !POSENC_HAS_TIERS || !defined(__AVX2__) || !defined(__FMA__) || !defined(__F16C__)
#define POSENC_LOWEST_TIER 0
#elif !defined(__AVX512VL__) || !defined(__AVX512BW__) || !defined(__AVX512DQ__)
#define POSENC_LOWEST_TIER 1
#else
#define POSENC_LOWEST_TIER 2
#endif

// Higher tiers rest on target pragmas, which fail silently where they fail. So only the compilers
// that are tested get them. Many others pose as GCC or Clang.
#if !POSENC_HAS_TIERS || defined(__INTEL_COMPILER) || defined(__INTEL_LLVM_COMPILER) || \
    defined(__NVCOMPILER)
#define POSENC_HIGHEST_TIER POSENC_LOWEST_TIER
#elif defined(__clang__) && __clang_major__ >= 14 && defined(__ELF__) && !defined(__CUDACC__) && \
    !defined(__HIP__)
#define POSENC_HIGHEST_TIER 2
#elif !defined(__clang__) && __GNUC__ >= 11 && (defined(__ELF__) || defined(__MINGW64__))
#define POSENC_HIGHEST_TIER 2
#else
#define POSENC_HIGHEST_TIER POSENC_LOWEST_TIER
#endif

namespace posenc::detail {

enum class Tier {
  baseline,  // Eigen's packets, at the width that the build's flags give.
  avx2,      // With FMA and F16C.
  avx512,    // F, VL, BW and DQ.
};

/// What the processor and POSENC_MAX_ISA allow.
struct TierLimit {
  Tier tier = Tier::baseline;

  // VNNI multiplies and adds pairs of integers in one instruction. Each width has its own flag.
  bool has_vnni_256 = false;
  bool has_vnni_512 = false;

  char unknown_cap[32] = {};  // The start of POSENC_MAX_ISA, if that names no tier.
};

#if POSENC_HAS_TIERS

/// Reads CPUID itself, since __builtin_cpu_supports lacks F16C in Clang 14.
inline TierLimit processor_limit() {
  struct Registers {
    std::uint32_t a, b, c, d;
  };
  const auto cpuid = [](std::uint32_t leaf, std::uint32_t subleaf) {
    Registers r{};
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
    return r;
  };
  const auto has = [](std::uint32_t bits, std::uint32_t wanted) {
    return (bits & wanted) == wanted;
  };
  constexpr std::uint32_t fma = 1U << 12, osxsave = 1U << 27, avx = 1U << 28, f16c = 1U << 29;
  if (cpuid(0, 0).a < 7 || !has(cpuid(1, 0).c, fma | osxsave | avx | f16c)) return {};

  // The operating system must also save the wide registers.
  constexpr std::uint32_t ymm_state = 0x06, zmm_state = 0xE0;
  std::uint32_t saved = 0;
  __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Registers features = cpuid(7, 0);
  constexpr std::uint32_t avx2 = 1U << 5;
  if (!has(saved, ymm_state) || !has(features.b, avx2)) return {};
  constexpr std::uint32_t avx_vnni = 1U << 4, avx512_vnni = 1U << 11;
  const bool has_vnni_256 = features.a >= 1 && has(cpuid(7, 1).a, avx_vnni);
  constexpr std::uint32_t f = 1U << 16, dq = 1U << 17, bw = 1U << 30, vl = 1U << 31;
  if (!has(saved, zmm_state) || !has(features.b, f | dq | bw | vl))
    return {Tier::avx2, has_vnni_256};
  return {Tier::avx512, has_vnni_256, has(features.c, avx512_vnni)};
}

#else

inline TierLimit processor_limit() { return {}; }

#endif

inline TierLimit capped(TierLimit limit, const char* cap) {
  const std::string_view name = cap ? cap : "";
  if (name == "sse2" || name == "SSE2") return {};
  if (name == "avx2" || name == "AVX2") return {std::min(limit.tier, Tier::avx2)};
  if (name == "avxvnni") return {std::min(limit.tier, Tier::avx2), limit.has_vnni_256};
  if (name == "avx512bw") return {limit.tier};
  if (name.empty() || name == "avx512" || name == "AVX-512") return limit;
  name.copy(limit.unknown_cap, sizeof limit.unknown_cap - 1);
  return limit;
}

/// POSENC_MAX_ISA is read once, and only on x86-64.
EIGEN_DONT_INLINE inline const TierLimit& tier_limit() {
#if defined(__x86_64__) || defined(_M_X64)
  static const TierLimit limit = capped(processor_limit(), std::getenv("POSENC_MAX_ISA"));
#else
  static constexpr TierLimit limit;
#endif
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
          "', but must be sse2, avx2, avxvnni, avx512bw or avx512");
}

/// The vector instructions that this file's compiler flags give.
constexpr std::string_view baseline_name() {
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

template <class>
std::string_view active_tier_name() {
  require_known_cap();
  if (active_tier() == Tier::baseline) return baseline_name();
  return active_tier() == Tier::avx2 ? "AVX2" : "AVX-512";
}

}  // namespace posenc::detail
