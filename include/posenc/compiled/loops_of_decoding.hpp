// A part of posenc::compiled: decoding's products in float, over the caller's own tensors.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

// Another part has this one.
extern template void simd::multiply(const Product<float>&, Index, Index);

POSENC_HOLD_ALL_PRODUCTS(stream, float)

}  // namespace posenc::detail
