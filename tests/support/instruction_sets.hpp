// What posenc should choose, by another reading of the processor than its own.
#pragma once

#include <cstdlib>
#include <string_view>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(_MSC_VER)
// From <windows.h>, whose macros would meet the tests' names.
extern "C" __declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "tensor.hpp"

namespace test {

inline std::string_view instruction_cap() {
  const char* cap = std::getenv("POSENC_MAX_ISA");
  return cap ? cap : "";
}

inline bool may_use_dot_products() {
#if defined(__aarch64__) && defined(__linux__)
  return instruction_cap() != "neon" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  return instruction_cap() != "neon";
#else
  return false;
#endif
}

inline std::string_view best_instructions([[maybe_unused]] std::string_view cap) {
#if defined(__AVX512F__)
  std::string_view flags = "AVX-512";
#elif defined(__AVX2__)
  std::string_view flags = "AVX2";
#elif defined(__AVX__)
  std::string_view flags = "AVX";
#elif defined(__x86_64__) || defined(_M_X64)
  std::string_view flags = "SSE2";
#else
  std::string_view flags = "NEON";
#endif
#ifdef EIGEN_DONT_VECTORIZE
  flags = "scalar";
#elif defined(__x86_64__) || defined(_M_X64)
#ifdef _MSC_VER
  const bool has_avx2 = IsProcessorFeaturePresent(40), has_avx512 = IsProcessorFeaturePresent(41);
#else
  unsigned features = 0, others = 0;
  __get_cpuid_count(7, 0, &others, &features, &others, &others);
  const bool has_avx2 = features & bit_AVX2, has_avx512 = features & bit_AVX512BW;
#endif
#ifdef __APPLE__
  if (cap != "sse2" && cap != "SSE2") cap = "avx2";
#endif
  if (flags == "AVX-512" || cap == "sse2" || cap == "SSE2") return flags;
  if (cap != "avx2" && cap != "AVX2" && cap != "avxvnni" && has_avx512) return "AVX-512";
  if (has_avx2) return "AVX2";
#endif
  return flags;
}

}  // namespace test
