// Writes tokens into a cache: converted, encoded where the cache does that, and measured.
#pragma once

#include <cmath>

#include "posenc/impl/cache/storage.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

/// `spare` has room for a row.
template <class S>
bool is_finite_row(const AnyView& tensor, Location place, S* spare) {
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

/// An upper bound on the norm of a stored key or value. `spare` has room for one.
template <class S>
float measure_token(const AnyView& stored, Location at, S* spare) {
  S norm = 0;
  stored.read(at, 1, Rows<S>{spare});
  simd::bound_norms<S>({spare}, 1, stored.shape().dim, &norm);
  return StoredNorm(stored)(norm);
}

template <class S>
class TokenWriter {
 public:
  TokenWriter(const TokenFormat& format, std::optional<Index> first_head, const Hooks<S>& hooks,
              Scratch& scratch)
      : hooks_(hooks),
        first_head_(first_head.value_or(0)),
        staging_(scratch.array<S>(format.heads * block * std::max(format.dim, format.value_dim))
                     .data()) {}

  /// The stage is none, keys or key_shift, and the positions are those of the move's tokens.
  /// Returns whether any token overflowed. Only a hook can make it fail.
  EIGEN_DONT_INLINE bool write(const AnyView& from, const TokenRows& to, const TokenMove& move,
                               Stage stage = Stage::none, const PositionRun& positions = {}) const {
    const Index heads = from.shape().heads, dim = from.shape().dim;
    bool any_overflowed = false;
    for (Index done = 0; done < move.count; done += block) {
      const Index tokens = std::min(block, move.count - done);
      const Index first = move.from + done;
      Rows<S> rows{staging_, dim};
      // A single token that nothing changes, such as a decoding step's value, needs no copy.
      if (tokens == 1 && stage == Stage::none && from.holds<S>() && !to.rows.codec()) {
        rows = {from.rows<S>({move.batch, 0, first}).data, from.strides().head};
      } else {
        from.read({move.batch, 0, first}, heads, tokens, rows);
      }
      if (stage != Stage::none) {
        TokenTile<S> tile({.data = staging_,
                           .heads = heads,
                           .tokens = tokens,
                           .dim = dim,
                           .head_stride = tokens * dim,
                           .token_stride = dim,
                           .first_head = first_head_,
                           .positions = positions.from(done)});
        stage == Stage::keys ? hooks_.encode_keys(tile) : hooks_.shift_keys(tile);
      }
      to.rows.write({0, 0, move.to + done}, heads, tokens, rows);
      any_overflowed |= measure(rows, from, to, {move.batch, first, move.to + done, tokens});
    }
    return any_overflowed;
  }

 private:
  /// Tokens are converted and encoded this many at a time.
  static constexpr Index block = 16;

  /// Sets the norms of the tokens that have just been written from these rows.
  bool measure(Rows<const S> rows, const AnyView& from, const TokenRows& to,
               const TokenMove& move) const {
    const Index count = from.shape().heads * move.count;
    const Rows<float> norms = to.all_norms().from(0, move.to);
    const StoredNorm stored_norm(to.rows);
    bool any_overflowed = false;
    for (Index first = 0, head = 0, token = 0; first < count; first += block) {
      S measured[block];
      simd::bound_norms<S>(rows.from(first), std::min(block, count - first), from.shape().dim,
                           measured);
      for (Index i = 0; i < std::min(block, count - first); ++i) {
        float& norm = norms[head][token] = stored_norm(measured[i]);
        if (norm > harmless_norm && !is_finite_row(to.rows, {0, head, move.to + token}, staging_)) {
          const bool was_finite =
              is_finite_row(from, {move.batch, head, move.from + token}, staging_);
          norm = was_finite ? overflowed : infinity<float>;
          any_overflowed |= was_finite;
        }
        if (++token == move.count) token = 0, ++head;
      }
    }
    return any_overflowed;
  }

  const Hooks<S>& hooks_;
  Index first_head_;
  S* staging_;
};

}  // namespace posenc::detail
