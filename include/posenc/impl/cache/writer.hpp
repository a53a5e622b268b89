// Writes tokens into a cache: converted, encoded where the cache does that, and measured.
#pragma once

#include <cmath>

#include "posenc/impl/cache/storage.hpp"

namespace posenc::detail {

/// `spare` has room for a row.
template <class S>
bool is_finite_row(const AnyView& tensor, Place place, S* spare) {
  if (tensor.codec()) {
    tensor.read(place, 1, Rows<S>{spare});
    return simd::all_finite<S>({spare}, 1, tensor.shape().dim);
  }
  for (Index c = 0; c < tensor.shape().dim; ++c) {
    if (!std::isfinite(tensor.value(place, c))) return false;
  }
  return true;
}

/// Below this, a token's norm shows that none of its values overflows any storage type.
inline constexpr float harmless_norm = 65000;

/// Gives a float that is at least the norm of a token once it is stored, from its norm before. It
/// allows for bfloat16's rounding or a codec's, and for half's of the smallest values.
class StoredNorm {
 public:
  explicit StoredNorm(const AnyView& store)
      : root_of_width_(std::sqrt(static_cast<double>(store.shape().dim))),
        growth_(1 + (store.codec() ? store.codec()->channel_error * root_of_width_ : 0x1p-8)) {}

  float operator()(double norm) const {
    const double raised = norm * growth_ * (1 + 0x1p-20) + root_of_width_ * 0x1p-24;
    return raised <= std::numeric_limits<float>::max() ? static_cast<float>(raised)
                                                       : infinity<float>;
  }

 private:
  double root_of_width_;
  double growth_;
};

template <std::same_as<double> S>
float measure_token(const AnyView& stored, Place place, S* staging) {
  S norm = 0;
  stored.read(place, 1, Rows<S>{staging});
  simd::bound_norms<S>({staging}, 1, stored.shape().dim, &norm);
  return StoredNorm(stored)(norm);
}

template <class S>
bool write_tokens(const AnyView& from, const AnyView& to, const View<float>& norms, TokenMove move,
                  S* staging, const std::optional<KeyEncoding<S>>& encoding) {
  const Shape& shape = from.shape();
  const StoredNorm stored_norm(to);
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
      encoding->shifts ? encoding->hooks.shift_keys(tile) : encoding->hooks.encode_keys(tile);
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
        norm = stored_norm(measured[i]);
        if (norm > harmless_norm && !is_finite_row(to, at, rows[first])) {
          const bool was_finite =
              is_finite_row(from, {at.batch, at.head, at.token - move.to + move.from}, rows[first]);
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
