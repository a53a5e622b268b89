// A part of posenc::compiled: gradients, weights, the reference, and the rarer terms.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/backward/driver.hpp"
#include "posenc/impl/reference/driver.hpp"
#include "posenc/impl/terms/counts.hpp"
#include "posenc/impl/terms/ramps.hpp"
#include "posenc/impl/weights/driver.hpp"

namespace posenc::detail {

POSENC_HOLD_BOTH(backward_pass)
POSENC_HOLD_BOTH(weights_pass)
POSENC_HOLD_BOTH(cached_weights_pass)
POSENC_HOLD_BOTH(reference_pass)
POSENC_HOLD_BOTH(add_ramps)
POSENC_HOLD_BOTH(differentiate_ramps)
POSENC_HOLD_BOTH(add_by_count)
POSENC_HOLD_BOTH(differentiate_counts)

}  // namespace posenc::detail
