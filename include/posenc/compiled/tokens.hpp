// A part of posenc::compiled: the caches, the calls on single tensors, and RoPE.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/encodings/rope.hpp"
#include "posenc/impl/base/copy_matrix.hpp"
#include "posenc/impl/cache/handle.hpp"
#include "posenc/impl/encode/convolution.hpp"
#include "posenc/impl/encode/driver.hpp"
#include "posenc/impl/forward/merge.hpp"

template class posenc::Rope<float>;

namespace posenc::detail {

template class HooksOf<float, Rope<float>>;
template class CacheHandle<>;
POSENC_HOLD_BOTH(append_pass)
POSENC_HOLD_BOTH(erase_pass)
POSENC_HOLD_BOTH(encode_pass)
POSENC_HOLD_BOTH(embed_backward_pass)
POSENC_HOLD_BOTH(convolution_pass)
POSENC_HOLD_BOTH(copy_matrix)
POSENC_HOLD(copy_matrix<Eigen::half>)
POSENC_HOLD(copy_matrix<Eigen::bfloat16>)
POSENC_HOLD(merge_pass<>)

}  // namespace posenc::detail
