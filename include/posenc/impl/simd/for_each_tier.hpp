// Includes the file that POSENC_TIER_LOOPS names once for each tier, in that tier's namespace and
// with its instructions. Only for use in or after tiers.hpp.

// clang-format off
POSENC_BEGIN_INTRINSICS

#if POSENC_LOWEST_TIER == 0
namespace posenc::detail::POSENC_BASELINE {
#include POSENC_BASELINE_VEC
#include POSENC_TIER_LOOPS
}
#endif

#if POSENC_LOWEST_TIER <= 1 && POSENC_HIGHEST_TIER >= 1
POSENC_BEGIN_TARGET("avx2,fma,f16c")
namespace posenc::detail::avx2 {
#include "posenc/impl/simd/vec/avx2.hpp"
#include POSENC_TIER_LOOPS
}
POSENC_END_TARGET
#endif

#if POSENC_HIGHEST_TIER >= 2
POSENC_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")
namespace posenc::detail::avx512 {
#include "posenc/impl/simd/vec/avx512.hpp"
#include POSENC_TIER_LOOPS
}
POSENC_END_TARGET
#endif

POSENC_END_INTRINSICS
// clang-format on

#undef POSENC_TIER_LOOPS
