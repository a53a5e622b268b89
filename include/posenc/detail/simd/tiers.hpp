// The leaf loops, compiled for the instructions that the build's flags give.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "posenc/detail/simd/operands.hpp"

POSENC_BEGIN_INTRINSICS

namespace posenc::detail::baseline {
#include "posenc/detail/simd/vec/eigen.hpp"

#include "posenc/detail/simd/loops/all.hpp"
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
#include "posenc/detail/simd/loops/bfloat16.hpp"
#endif
}  // namespace posenc::detail::baseline

POSENC_END_INTRINSICS
