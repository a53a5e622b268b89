// A part of posenc::compiled: decoding's products in float, over a cache.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

POSENC_HOLD_ALL_PRODUCTS(slots, float)
POSENC_HOLD_PRODUCTS(slots, float, Int8)

}  // namespace posenc::detail
