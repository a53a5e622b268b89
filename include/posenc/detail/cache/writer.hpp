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

/// Below this, a token's norm shows that none of its values overflows any storage type.
inline constexpr float harmless_norm = 65000;

/// A float that is at least the norm of a token once it is stored, from its norm before. It allows
/// for bfloat16's rounding, and for half's of the smallest values.
inline float stored_norm(double norm, double root_of_width) {
  const double raised = norm * (1 + 0x1p-8) * (1 + 0x1p-20) + root_of_width * 0x1p-24;
  return raised <= std::numeric_limits<float>::max() ? static_cast<float>(raised) : infinity<float>;
}

template <class S>
bool write_tokens(const AnyView& from, const AnyView& to, const View<float>& norms, TokenMove move,
                  S* staging, const std::optional<KeyEncoding<S>>& encoding) {
  const Shape& shape = from.shape();
  const double root_of_width = std::sqrt(static_cast<double>(shape.dim));
  bool any_overflowed = false;
  for (Index done = 0; done < move.count; done += staged_tokens) {
    const Index tokens = std::min(staged_tokens, move.count - done);
    const Rows<S> rows{staging, shape.dim};
    from.read({move.batch, 0, move.from + done}, shape.heads, tokens, rows);
    if (encoding) {
      TokenTile<S> tile({.data = staging,
                         .heads = shape.heads,
                         .tokens = tokens,
                         .dim = shape.dim,
                         .head_stride = tokens * shape.dim,
                         .token_stride = shape.dim,
                         .first_head = encoding->first_head,
                         .positions = encoding->positions.from(done)});
      encoding->hooks.encode_keys(tile);
    }
    const Place place{move.batch, 0, move.to + done};
    to.write(place, shape.heads, tokens, rows);
    Place at = place;
    for (Index first = 0; first < shape.heads * tokens; first += staged_tokens) {
      S measured[staged_tokens];
      const Index count = std::min(staged_tokens, shape.heads * tokens - first);
      simd::bound_norms<S>(rows.from(first), count, shape.dim, measured);
      for (Index i = 0; i < count; ++i) {
        float& norm = *norms.row(at.batch, at.head, at.token);
        norm = stored_norm(measured[i], root_of_width);
        if (norm > harmless_norm && !is_finite_row(to, at)) {
          const bool was_finite =
              is_finite_row(from, {at.batch, at.head, at.token - move.to + move.from});
          norm = was_finite ? overflowed : infinity<float>;
          any_overflowed |= was_finite;
        }
        if (++at.token == place.token + tokens) at = {at.batch, at.head + 1, place.token};
      }
    }
  }
  return any_overflowed;
}

}  // namespace posenc::detail
