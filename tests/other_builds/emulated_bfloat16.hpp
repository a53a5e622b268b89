// AVX-512's two bfloat16 instructions in software, after Intel's pseudocode, so that the kernel
// that uses them runs on any processor with AVX-512. Compile with -mavx512bf16 and -include this
// file.
#pragma once

#include <immintrin.h>

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace emulated {

using Halves = std::array<std::uint16_t, 32>;

/// Fails the program unless the kernel was reached.
inline struct Use {
  bool seen = false;

  ~Use() {
    if (seen) return;
    std::puts("the bfloat16 kernel did not run");
    std::_Exit(1);
  }
} use;

inline float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? 0 : value; }

inline __m512bh convert(__m512 high, __m512 low) {
  Halves result;
  for (int i = 0; i < 32; ++i) {
    const Eigen::bfloat16 rounded(flushed(i < 16 ? low[i] : high[i - 16]));
    result[i] = Eigen::numext::bit_cast<std::uint16_t>(rounded);
  }
  return std::bit_cast<__m512bh>(result);
}

inline __m512 dot_product(__m512 sums, __m512bh a, __m512bh b) {
  use.seen = true;
  const auto at = [](__m512bh halves, int i) {
    return flushed(std::bit_cast<float>(std::uint32_t{std::bit_cast<Halves>(halves)[i]} << 16));
  };
  for (int i = 31; i >= 0; --i) sums[i / 2] = flushed(std::fma(at(a, i), at(b, i), sums[i / 2]));
  return sums;
}

}  // namespace emulated

#define _mm512_cvtne2ps_pbh emulated::convert
#define _mm512_dpbf16_ps emulated::dot_product
