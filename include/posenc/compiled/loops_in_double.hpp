// A part of posenc::compiled: the vector loops in double.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/simd/dispatch.hpp"

namespace posenc::detail {

#define POSENC_LEAF(Result, name, parameters, arguments) POSENC_HOLD(simd::name<double>)
#include "posenc/detail/leaf_list.hpp"

POSENC_HOLD_CONVERSIONS(double)
POSENC_HOLD_ALL_PRODUCTS(stream, double)
POSENC_HOLD_ALL_PRODUCTS(slots, double)
POSENC_HOLD_PRODUCTS(slots, double, Int8)

}  // namespace posenc::detail
