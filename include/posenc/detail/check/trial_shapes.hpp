// The calls that check_encoding tries: which heads and axes suit an encoding is asked of its own
// check.
#pragma once

#include <optional>

#include "posenc/core/view.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

struct TrialShape {
  Shape queries;
  Index kv_heads = 1;
  Index axes = 1;
};

/// Without exceptions a refusal would abort, so nothing is asked, and the options must say.
template <class S>
bool accepts([[maybe_unused]] const Hooks<S>& hooks, [[maybe_unused]] const TrialShape& shape) {
#ifdef __cpp_exceptions
  try {
    hooks.check(Call({.name = "check_encoding",
                      .stages = attention_stages | Stage::embedding,
                      .query_heads = HeadSlice{shape.queries.heads},
                      .kv_heads = HeadSlice{shape.kv_heads},
                      .dim = shape.queries.dim,
                      .value_dim = shape.queries.dim,
                      .axes = shape.axes}));
    return true;
  } catch (const Error&) {
  }
#endif
  return false;
}

/// The fewest axes that the encoding accepts, or else one.
template <class S>
Index fewest_axes(const Hooks<S>& hooks, TrialShape shape) {
  for (shape.axes = 1; shape.axes <= WaveTable::max_axes; ++shape.axes) {
    if (accepts(hooks, shape)) return shape.axes;
  }
  return 1;
}

/// The one number of axes above 1 that the encoding accepts, as M-RoPE does 3. One that accepts
/// several has not said which it reads.
template <class S>
std::optional<Index> own_axes(const Hooks<S>& hooks, TrialShape shape) {
  std::optional<Index> found;
  for (shape.axes = 2; shape.axes <= WaveTable::max_axes; ++shape.axes) {
    if (!accepts(hooks, shape)) continue;
    if (found) return std::nullopt;
    found = shape.axes;
  }
  return found;
}

/// One sequence with as few axes as may be, and then a batch with grouped heads and all the axes.
template <class S>
std::array<TrialShape, 2> trial_shapes(const Hooks<S>& hooks, Shape queries,
                                       std::optional<Index> kv_heads, std::optional<Index> axes) {
  TrialShape plain{queries, kv_heads.value_or(queries.heads)};
  plain.axes = axes ? *axes : fewest_axes(hooks, plain);
  TrialShape varied = plain;
  varied.queries.batch = 2;
  if (!axes) varied.axes = own_axes(hooks, plain).value_or(plain.axes);
  for (Index group = 2; !kv_heads && group <= queries.heads; ++group) {
    const TrialShape grouped{varied.queries, queries.heads / group, varied.axes};
    if (queries.heads % group == 0 && accepts(hooks, grouped)) return {plain, grouped};
  }
  return {plain, varied};
}

}  // namespace posenc::detail
