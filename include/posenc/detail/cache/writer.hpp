// Writes tokens into a cache: converted, encoded where the cache does that, and measured.
#pragma once

#include <cmath>

#include "posenc/detail/cache/storage.hpp"

namespace posenc::detail {

inline bool is_finite_row(const AnyView& tensor, Place place) {
  for (Index c = 0; c < tensor.shape().dim; ++c) {
    if (!std::isfinite(tensor.value(place, c))) return false;
  }
  return true;
}

/// A float that is at least this norm, however small or large.
inline float rounded_up(double norm) {
  constexpr double most = std::numeric_limits<float>::max();
  const double raised = norm * (1 + 0x1p-23) + std::numeric_limits<float>::min();
  return raised <= most ? static_cast<float>(raised) : infinity<float>;
}

template <class S>
bool write_tokens(const AnyView& from, const AnyView& to, const View<float>& norms, TokenMove move,
                  S* staging, const std::optional<KeyEncoding<S>>& encoding) {
  const Shape& shape = from.shape();
  bool any_overflowed = false;
  for (Index done = 0; done < move.count; done += staged_tokens) {
    TokenBlock<S> block{.data = staging,
                        .heads = shape.heads,
                        .tokens = std::min(staged_tokens, move.count - done),
                        .dim = shape.dim,
                        .head_stride = staged_tokens * shape.dim,
                        .token_stride = shape.dim};
    for (Index head = 0; head < block.heads; ++head) {
      from.read({move.batch, head, move.from + done}, block.tokens, block.rows(head));
    }
    if (encoding) {
      block.first_head = encoding->first_head;
      block.positions = encoding->positions.from(done);
      TokenTile<S> tile(block);
      encoding->hooks.encode_keys(tile);
    }
    for (Index head = 0; head < block.heads; ++head) {
      const Place place{move.batch, head, move.to + done};
      const Rows<S> rows = block.rows(head);
      to.write(place, block.tokens, rows);
      // The tokens are measured as they were rounded.
      if (!to.holds<S>()) to.read(place, block.tokens, rows);
      for (Index i = 0; i < block.tokens; ++i) {
        float& norm = *norms.row(place.batch, head, place.token + i);
        norm = rounded_up(simd::norm_bound(rows[i], block.dim));
        if (norm < infinity<float> || simd::all_finite<S>(rows.from(i), 1, block.dim)) continue;
        if (!is_finite_row(from, {move.batch, head, move.from + done + i})) continue;
        norm = overflowed;
        any_overflowed = true;
      }
    }
  }
  return any_overflowed;
}

}  // namespace posenc::detail
