// All of posenc that needs only Eigen. To read a model's config.json, add hf_config.hpp.
#pragma once

#include "posenc/platform/hide_macros.hpp"

#include "posenc/attention/backward.hpp"
#include "posenc/attention/convolution.hpp"
#include "posenc/attention/encode.hpp"
#include "posenc/attention/forward.hpp"
#include "posenc/attention/kv_cache.hpp"
#include "posenc/attention/merge.hpp"
#include "posenc/attention/paged_kv_cache.hpp"
#include "posenc/attention/reference.hpp"
#include "posenc/attention/weights.hpp"
#include "posenc/core/instruction_set.hpp"
#include "posenc/core/version.hpp"
#include "posenc/encodings/absolute.hpp"
#include "posenc/encodings/alibi.hpp"
#include "posenc/encodings/axial_rope.hpp"
#include "posenc/encodings/cope.hpp"
#include "posenc/encodings/deberta.hpp"
#include "posenc/encodings/dual_chunk.hpp"
#include "posenc/encodings/fire.hpp"
#include "posenc/encodings/forgetting.hpp"
#include "posenc/encodings/gated_t5_bias.hpp"
#include "posenc/encodings/grid_bias.hpp"
#include "posenc/encodings/grid_rope.hpp"
#include "posenc/encodings/grid_sinusoidal.hpp"
#include "posenc/encodings/grid_vectors.hpp"
#include "posenc/encodings/inkling.hpp"
#include "posenc/encodings/kerple.hpp"
#include "posenc/encodings/learned_rope.hpp"
#include "posenc/encodings/qk_gain.hpp"
#include "posenc/encodings/qk_norm.hpp"
#include "posenc/encodings/query_scale.hpp"
#include "posenc/encodings/rerope.hpp"
#include "posenc/encodings/resample.hpp"
#include "posenc/encodings/rope.hpp"
#include "posenc/encodings/scalable_softmax.hpp"
#include "posenc/encodings/scalings.hpp"
#include "posenc/encodings/selective_rope.hpp"
#include "posenc/encodings/self_extend.hpp"
#include "posenc/encodings/shaw.hpp"
#include "posenc/encodings/sinusoidal.hpp"
#include "posenc/encodings/t5_bias.hpp"
#include "posenc/encodings/table_rope.hpp"
#include "posenc/encodings/transformer_xl.hpp"
#include "posenc/encodings/xpos.hpp"
#include "posenc/policy/any_encoding.hpp"
#include "posenc/policy/compose.hpp"
#include "posenc/policy/relative_bias.hpp"

#ifndef POSENC_COMPILED
#include "posenc/impl/engine.hpp"
#else
// The commonest encoding is built once too.
extern template class posenc::Rope<float>;
extern template class posenc::detail::HooksOf<float, posenc::Rope<float> >;
#endif

#include "posenc/platform/restore_macros.hpp"
