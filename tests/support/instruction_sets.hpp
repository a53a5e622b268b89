// What posenc should choose, by the compiler's own reading of the processor.
#pragma once

#include <string_view>

#include "tensor.hpp"

namespace test {

inline std::string_view best_instructions([[maybe_unused]] std::string_view cap) {
#if defined(__AVX512F__)
  std::string_view flags = "AVX-512";
#elif defined(__AVX2__)
  std::string_view flags = "AVX2";
#elif defined(__AVX__)
  std::string_view flags = "AVX";
#elif defined(__SSE2__)
  std::string_view flags = "SSE2";
#else
  std::string_view flags = "NEON";
#endif
#ifdef EIGEN_DONT_VECTORIZE
  flags = "scalar";
#endif
#if defined(__x86_64__) && !defined(EIGEN_DONT_VECTORIZE)
  if (flags == "AVX-512" || cap == "sse2" || cap == "SSE2") return flags;
  if (cap != "avx2" && cap != "AVX2" && cap != "avxvnni" && __builtin_cpu_supports("avx512bw"))
    return "AVX-512";
  if (__builtin_cpu_supports("avx2")) return "AVX2";
#endif
  return flags;
}

}  // namespace test
