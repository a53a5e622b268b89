// Which vector instructions the kernels run on.
#pragma once

#include <string_view>

#include "posenc/core/types.hpp"

namespace posenc {

namespace detail {

/// A template only so that posenc::compiled can hold it, and answer for its own kernels.
template <class = void>
std::string_view active_tier_name();

}  // namespace detail

/// The vector instructions that the kernels use on this processor: "AVX-512", "AVX2", "AVX",
/// "SSE2", "NEON", "other" or "scalar". The environment variable POSENC_MAX_ISA caps them at sse2,
/// avx2, avx512 or neon, though never below the flags that the kernels were compiled with.
inline std::string_view active_instruction_set() { return detail::active_tier_name(); }

}  // namespace posenc
