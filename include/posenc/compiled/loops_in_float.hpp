// A part of posenc::compiled: the vector loops in float, but for those of decoding.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

#define POSENC_LEAF(Result, name, parameters, arguments) POSENC_HOLD(simd::name<float>)
#include "posenc/detail/leaf_list.hpp"

POSENC_HOLD_CONVERSIONS(float)
POSENC_HOLD(simd::int16_loops<float>)
POSENC_HOLD(active_tier_name<>)

}  // namespace posenc::detail
