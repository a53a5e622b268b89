// The loops that model.py reads, as posenc::compiled has them.
#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

POSENC_HOLD(simd::multiply<float>)
POSENC_HOLD(simd::int16_loops<float>)
POSENC_HOLD_PRODUCTS(slots, float, float)
POSENC_HOLD_PRODUCTS(slots, float, Eigen::half)
POSENC_HOLD_PRODUCTS(slots, float, Eigen::bfloat16)
POSENC_HOLD_PRODUCTS(slots, float, Int8)
POSENC_HOLD_PRODUCTS(stream, float, Eigen::half)

}  // namespace posenc::detail
