// A part of posenc::compiled: attention.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/forward/cached.hpp"
#include "posenc/impl/terms/bias_forms.hpp"
#include "posenc/impl/terms/key_content.hpp"
#include "posenc/impl/terms/slots.hpp"

namespace posenc::detail {

POSENC_HOLD_BOTH(forward_pass)
POSENC_HOLD_BOTH(forward_bytes)
POSENC_HOLD_BOTH(cached_forward_pass)
POSENC_HOLD_BOTH(cached_forward_bytes)
POSENC_HOLD_BOTH(add_by_difference)
POSENC_HOLD_BOTH(add_by_token)
POSENC_HOLD_BOTH(gather_slots)
POSENC_HOLD_BOTH(scatter_slots)
POSENC_HOLD_BOTH(add_key_content)

}  // namespace posenc::detail
