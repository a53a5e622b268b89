// A part of posenc::compiled: decoding's products in float.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

// Another part has this one.
extern template void simd::multiply(const Product<float>&, Index, Index);

POSENC_HOLD_PRODUCT(simd::score_stream, float)
POSENC_HOLD_PRODUCT(simd::weigh_stream, float)

}  // namespace posenc::detail
