// Compiles the leaf loops once for each instruction set, each time in a namespace of its own.
//
// Rules for the code inside a target region:
// - Whatever takes or returns a Vec is POSENC_INLINE, so a Vec never passes through a lambda or a
//   standard algorithm. GCC 12 silently drops the upper lanes of a Vec that a real call returns.
// - A leaf is not POSENC_INLINE, since its caller lacks the instructions.
// - No Vec is a constant at namespace scope, whose initialiser would run on every processor.
// - Other headers are included before the regions. Macros such as __AVX2__ do not follow them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cmath>
#include <complex>
#include <cstring>
#include <numbers>
#include <utility>

#include "posenc/detail/lanes.hpp"
#include "posenc/impl/simd/tier.hpp"

#if POSENC_HIGHEST_TIER > 0
#include <immintrin.h>
#elif POSENC_ON_X86
#include <emmintrin.h>
#endif

// GCC for Windows may put a wide register on a stack that is not aligned for it (GCC bug 54412).
// Not every distribution patches that, so the assembler is told to make aligned moves unaligned.
#if defined(__MINGW64__) && !defined(__clang__) && POSENC_HIGHEST_TIER > 0
#define POSENC_REPLACE(aligned, unaligned) \
  ".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm\n"
// clang-format off
__asm__(".ifndef posenc_moves_are_unaligned\n"
        ".set posenc_moves_are_unaligned, 1\n"
        POSENC_REPLACE(vmovaps, vmovups)
        POSENC_REPLACE(vmovapd, vmovupd)
        POSENC_REPLACE(vmovdqa, vmovdqu)
        POSENC_REPLACE(vmovdqa32, vmovdqu32)
        POSENC_REPLACE(vmovdqa64, vmovdqu64)
        ".endif");
// clang-format on
#undef POSENC_REPLACE
#endif

// Files with other flags have other packets, so their baselines must not share a name.
#if POSENC_ON_X86 && !defined(EIGEN_VECTORIZE_AVX)
#define POSENC_BASELINE sse2
#define POSENC_BASELINE_VEC "posenc/impl/simd/vec/sse2.hpp"
#elif POSENC_ON_NEON
#define POSENC_BASELINE neon
#define POSENC_BASELINE_VEC "posenc/impl/simd/vec/neon.hpp"
#elif defined(EIGEN_VECTORIZE_AVX512)
#define POSENC_BASELINE eigen_512
#elif defined(EIGEN_VECTORIZE_AVX)
#define POSENC_BASELINE eigen_256
#elif defined(EIGEN_VECTORIZE)
#define POSENC_BASELINE eigen_128
#else
#define POSENC_BASELINE eigen_scalar
#endif

#ifndef POSENC_BASELINE_VEC
#define POSENC_BASELINE_VEC "posenc/impl/simd/vec/eigen.hpp"
#endif

#define POSENC_TIER_LOOPS "posenc/impl/simd/loops/all.hpp"
#include "posenc/impl/simd/for_each_tier.hpp"

// Returns a name, or calls it, in the namespace of the active tier.
// Only the tiers that were compiled are named, and the lowest needs no test.
#if POSENC_LOWEST_TIER == 0
#define POSENC_ON_LOWEST_TIER(...) return POSENC_BASELINE::__VA_ARGS__
#elif POSENC_LOWEST_TIER == 1
#define POSENC_ON_LOWEST_TIER(...) return avx2::__VA_ARGS__
#else
#define POSENC_ON_LOWEST_TIER(...) return avx512::__VA_ARGS__
#endif

#if POSENC_LOWEST_TIER >= 2 || POSENC_HIGHEST_TIER == POSENC_LOWEST_TIER
#define POSENC_ON_ACTIVE_TIER(uses_avx512, ...) POSENC_ON_LOWEST_TIER(__VA_ARGS__)
#else
#define POSENC_ON_ACTIVE_TIER(uses_avx512, ...)           \
  const Tier tier = active_tier();                        \
  if constexpr (uses_avx512) {                            \
    if (tier >= Tier::avx512) return avx512::__VA_ARGS__; \
  }                                                       \
  if (tier >= Tier::avx2) return avx2::__VA_ARGS__;       \
  POSENC_ON_LOWEST_TIER(__VA_ARGS__)
#endif
