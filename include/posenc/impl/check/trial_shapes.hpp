// The calls that check_encoding tries: which heads and axes suit an encoding is asked of its own
// check.
#pragma once

#include <array>
#include <optional>

#include "posenc/core/view.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

struct TrialShape {
  Shape queries;
  Index kv_heads = 1;  // Or 0, to keep them from the check.
  Index axes = 1;
  Position first_position = 0;
  bool has_fractions = false;  // Among its positions.
  AllowedPositions allowed = {};
};

/// Runs the encoding's check, which says what each axis allows.
template <class S>
TrialShape with_allowed_positions(const Hooks<S>& hooks, TrialShape shape) {
  constexpr const char* call = "check_encoding";
  PositionBounds positions;
  positions.add(call, {shape.first_position}, shape.queries.tokens, 1);
  hooks.check(Call(
      {.name = call,
       .stages = attention_stages | Stage::embedding,
       .query_heads = HeadSlice{shape.queries.heads},
       .kv_heads = shape.kv_heads > 0 ? std::optional(HeadSlice{shape.kv_heads}) : std::nullopt,
       .dim = shape.queries.dim,
       .value_dim = shape.queries.dim,
       .axes = shape.axes,
       .sequences = shape.queries.batch,
       .positions = positions,
       .fraction = shape.has_fractions ? std::optional(0.5) : std::nullopt,
       .allowed = &shape.allowed}));
  return shape;
}

/// Without exceptions a refusal would abort, so nothing is asked, and the options must say.
template <class S>
bool accepts([[maybe_unused]] const Hooks<S>& hooks, [[maybe_unused]] const TrialShape& shape) {
#ifdef __cpp_exceptions
  try {
    with_allowed_positions(hooks, shape);
    return true;
  } catch (...) {  // A hook may refuse with an exception of its own.
  }
#endif
  return false;
}

/// The shape with the most KV heads, and then the fewest axes, that the encoding accepts. Those
/// that are given stay. If none is accepted, the check says why, or else a trial's own call will.
template <class S>
TrialShape plainest(const Hooks<S>& hooks, TrialShape shape, std::optional<Index> kv_heads,
                    std::optional<Index> axes) {
  const Index heads = shape.queries.heads;
  shape.kv_heads = kv_heads.value_or(heads);
  shape.axes = axes.value_or(1);
  for (TrialShape tried = shape; tried.kv_heads >= kv_heads.value_or(1); --tried.kv_heads) {
    if (heads % tried.kv_heads != 0) continue;
    for (tried.axes = shape.axes; tried.axes <= axes.value_or(max_axes); ++tried.axes) {
      if (accepts(hooks, tried)) return tried;
    }
  }
  // The KV heads were only a guess, so any other cause comes first.
  if (!kv_heads)
    with_allowed_positions(hooks, {shape.queries, 0, shape.axes, shape.first_position});
  return shape;
}

/// The one number of axes above 1 that the encoding accepts, as M-RoPE does 3. One that accepts
/// several has not said which it reads.
template <class S>
std::optional<Index> own_axes(const Hooks<S>& hooks, TrialShape shape) {
  std::optional<Index> found;
  for (shape.axes = 2; shape.axes <= max_axes; ++shape.axes) {
    if (!accepts(hooks, shape)) continue;
    if (found) return std::nullopt;
    found = shape.axes;
  }
  return found;
}

/// One sequence with as few axes as may be, and then a batch with grouped heads, all the axes and
/// real positions, as far as the encoding takes those.
template <class S>
std::array<TrialShape, 2> trial_shapes(const Hooks<S>& hooks, const TrialShape& sizes,
                                       std::optional<Index> kv_heads, std::optional<Index> axes) {
  const TrialShape plain = plainest(hooks, sizes, kv_heads, axes);
  TrialShape varied = plain;
  varied.queries.batch = 2;
  if (accepts(hooks, plain) && !accepts(hooks, varied)) varied = plain;
  if (!axes) varied.axes = own_axes(hooks, plain).value_or(plain.axes);
  varied.has_fractions = true;
  varied.has_fractions = accepts(hooks, varied);
  if (kv_heads) return {plain, varied};
  for (TrialShape grouped = varied; --grouped.kv_heads > 0;) {
    if (sizes.queries.heads % grouped.kv_heads == 0 && accepts(hooks, grouped))
      return {plain, grouped};
  }
  return {plain, varied};
}

}  // namespace posenc::detail
