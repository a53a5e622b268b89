// A part of posenc::compiled: gradients, weights and the reference.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/backward/driver.hpp"
#include "posenc/impl/reference/driver.hpp"
#include "posenc/impl/weights/driver.hpp"

namespace posenc::detail {

POSENC_HOLD_BOTH(backward_pass)
POSENC_HOLD_BOTH(weights_pass)
POSENC_HOLD_BOTH(cached_weights_pass)
POSENC_HOLD_BOTH(reference_pass)

}  // namespace posenc::detail
