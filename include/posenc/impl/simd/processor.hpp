// Asks the processor which instructions it has.
#pragma once

#include <Eigen/Core>
#include <cstdint>

#include "posenc/platform/compiler.hpp"

// The two kinds of processor that have tiers of their own. All others use Eigen's packets.
#if (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC) && \
    !defined(EIGEN_DONT_VECTORIZE)
#define POSENC_ON_X86 1
#else
#define POSENC_ON_X86 0
#endif

#if defined(EIGEN_VECTORIZE_NEON) && defined(__AARCH64EL__) && POSENC_HAS_GNU_EXTENSIONS && \
    !defined(__CUDACC__) && !defined(__NVCOMPILER)
#define POSENC_ON_NEON 1
#else
#define POSENC_ON_NEON 0
#endif

#if POSENC_ON_X86 && !POSENC_HAS_GNU_EXTENSIONS
#include <intrin.h>
#endif

namespace posenc::detail {

enum class Tier {
  baseline,  // SSE2, NEON, or Eigen's packets at the width that the build's flags give.
  avx2,      // With FMA and F16C.
  avx512,    // F, VL, BW and DQ.
};

struct Processor {
  Tier tier = Tier::baseline;

  // Whether one instruction sums several products of integers in each lane: Arm's dot product, or
  // VNNI, which has a flag for each width.
  bool extends_integers = false;
  bool extends_integers_512 = false;
};

#if POSENC_ON_X86

struct Identity {
  std::uint32_t a, b, c, d;
};

#if POSENC_HAS_GNU_EXTENSIONS
inline Identity identity(int leaf, int subleaf) {
  Identity r{};
  __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
  return r;
}

/// A bit for each kind of register that the operating system saves.
inline std::uint32_t saved_registers() {
  std::uint32_t saved = 0;
  __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return saved;
}
#else
inline Identity identity(int leaf, int subleaf) {
  int r[4];
  __cpuidex(r, leaf, subleaf);
  return __builtin_bit_cast(Identity, r);
}

inline std::uint32_t saved_registers() { return static_cast<std::uint32_t>(_xgetbv(0)); }
#endif

/// Reads CPUID itself, since __builtin_cpu_supports lacks F16C in Clang 14.
inline Processor this_processor() {
  const auto has = [](std::uint32_t bits, std::uint32_t wanted) {
    return (bits & wanted) == wanted;
  };
  constexpr std::uint32_t fma = 1U << 12, osxsave = 1U << 27, avx = 1U << 28, f16c = 1U << 29;
  if (identity(0, 0).a < 7 || !has(identity(1, 0).c, fma | osxsave | avx | f16c)) return {};

  constexpr std::uint32_t ymm_state = 0x06, zmm_state = 0xE0, avx2 = 1U << 5;
  const std::uint32_t saved = saved_registers();
  const Identity features = identity(7, 0);
  if (!has(saved, ymm_state) || !has(features.b, avx2)) return {};
  constexpr std::uint32_t avx_vnni = 1U << 4, avx512_vnni = 1U << 11;
  const bool has_vnni_256 = features.a >= 1 && has(identity(7, 1).a, avx_vnni);
  // macOS saves AVX-512's registers only once a thread has used them, so it gets AVX2.
  constexpr std::uint32_t f = 1U << 16, dq = 1U << 17, bw = 1U << 30, vl = 1U << 31;
  if (!has(saved, zmm_state) || !has(features.b, f | dq | bw | vl))
    return {Tier::avx2, has_vnni_256};
  return {Tier::avx512, has_vnni_256, has(features.c, avx512_vnni)};
}

#elif POSENC_ON_NEON && defined(__ARM_FEATURE_DOTPROD)

inline Processor this_processor() { return {.extends_integers = true}; }

#elif POSENC_ON_NEON && defined(__linux__)

/// This is getauxval. Its header would bring thousands of ELF's macros into users' files.
[[gnu::visibility("default")]] unsigned long auxiliary_value(unsigned long) __asm__("getauxval");

inline Processor this_processor() {
  constexpr unsigned long hardware_capabilities = 16, dot_product = 1UL << 20;
  return {.extends_integers = (auxiliary_value(hardware_capabilities) & dot_product) != 0};
}

#else

inline Processor this_processor() { return {}; }

#endif

}  // namespace posenc::detail
