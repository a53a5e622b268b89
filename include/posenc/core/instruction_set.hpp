// Eigen picks its vector width at compile time, so a program may want to check what it got.
#pragma once

#include <string_view>

#include "posenc/core/types.hpp"

namespace posenc {

/// The vector instructions that the kernels were compiled for.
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

}  // namespace posenc
