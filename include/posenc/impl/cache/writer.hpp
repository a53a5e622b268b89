// Writes tokens into a cache: converted, encoded where the cache does that, and measured.
#pragma once

#include <cmath>

#include "posenc/impl/cache/centres.hpp"
#include "posenc/impl/cache/storage.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

/// `spare` has room for a row.
template <class S>
bool is_finite_row(const StoredRows& rows, Location place, S* spare) {
  rows.read(place, 1, Rows<S>{spare});
  return simd::all_finite<S>({spare}, 1, rows.view().shape().dim);
}

template <class S>
bool is_finite_row(const AnyView& tensor, Location place, S* /*spare*/) {
  for (Index c = 0; c < tensor.shape().dim; ++c) {
    if (!std::isfinite(tensor.value(place, c))) return false;
  }
  return true;
}

/// Below this, a token's norm shows that none of its values overflows any storage type.
inline constexpr float harmless_norm = 65000;

/// Gives a float that is at least the norm of a token once it is stored, from its norm before. It
/// allows for bfloat16's rounding or Int8's, and for half's of the smallest values.
class StoredNorm {
 public:
  explicit StoredNorm(const AnyView& store)
      : root_of_width_(std::sqrt(static_cast<double>(store.shape().dim))),
        growth_(1 + (store.codec() ? root_of_width_ / 250 : 0x1p-8)) {}

  float operator()(double norm) const {
    const double raised = norm * growth_ * (1 + 0x1p-20) + root_of_width_ * 0x1p-24;
    return raised <= std::numeric_limits<float>::max() ? static_cast<float>(raised)
                                                       : infinity<float>;
  }

 private:
  double root_of_width_;
  double growth_;
};

template <class S>
class TokenWriter {
 public:
  TokenWriter(const TokenFormat& format, std::optional<Index> first_head, const Hooks<S>& hooks,
              Scratch& scratch)
      : hooks_(hooks),
        first_head_(first_head.value_or(0)),
        staging_(
            scratch.array<S>(format.heads * block * std::max(format.dim, format.value_dim)).data()),
        for_centres_(scratch.array<S>(Centres<S>::scratch_for(format)).data()) {}

  /// How keys are written. The stage is none, keys or key_shift, and the positions are those of the
  /// move's tokens.
  struct Keys {
    Stage stage;
    PositionRun positions;
    EarlierKeys earlier;
  };

  /// From an AnyView or StoredRows. Returns whether any token overflowed. Values cannot fail.
  template <class Source>
  EIGEN_DONT_INLINE bool write(const Source& from, const TokenRows& to, const TokenMove& move,
                               const Keys* keys = nullptr) const {
    const AnyView& type = to.rows.view();
    const Index heads = type.shape().heads, dim = type.shape().dim;
    to.will_change(move.to, move.count);
    bool any_overflowed = false;
    for (Index done = 0, tokens = 0; done < move.count; done += tokens) {
      const Index first = move.from + done, slot = move.to + done;
      tokens = std::min(block - slot % block, move.count - done);
      const bool encodes = keys && keys->stage != Stage::none;
      const Rows<S> rows = read(from, {move.batch, 0, first}, tokens, encodes || type.codec());
      if (encodes) {
        TokenTile<S> tile({.data = staging_,
                           .heads = heads,
                           .tokens = tokens,
                           .dim = dim,
                           .head_stride = tokens * dim,
                           .token_stride = dim,
                           .first_head = first_head_,
                           .positions = keys->positions.from(done)});
        keys->stage == Stage::keys ? hooks_.encode_keys(tile) : hooks_.shift_keys(tile);
      }
      to.rows.write(slot, tokens, rows);
      for (Index i = 0; keys && type.codec() && i < tokens; ++i) {
        Centres<S>(to.rows, move.to, keys->earlier, for_centres_)
            .apply(slot + i, {rows[i], tokens * dim});
      }
      if (measure(rows, to, slot, tokens))
        any_overflowed |= mark_overflows(from, to, {move.batch, first, slot, tokens});
    }
    return any_overflowed;
  }

  /// Sets the norms of slots that hold their rows already.
  void measure(const TokenRows& stored, Range slots) const {
    for (Index slot = slots.begin; slot < slots.end; slot += block) {
      const Index tokens = std::min(block, slots.end - slot);
      measure(read(stored.rows, {0, 0, slot}, tokens, true), stored, slot, tokens);
    }
  }

 private:
  /// Tokens are converted and encoded this many at a time.
  static constexpr Index block = block_slots;

  /// Some tokens of each head, one head after another.
  Rows<S> read(const AnyView& from, Location first, Index tokens, bool will_change) const {
    // A single token that nothing changes, such as a decoding step's value, needs no copy.
    if (tokens == 1 && !will_change && from.holds<S>())
      return {from.rows<S>(first).data, from.strides().head};
    const Rows<S> rows{staging_, from.shape().dim};
    from.read(first, from.shape().heads, tokens, rows);
    return rows;
  }

  Rows<S> read(const StoredRows& from, Location first, Index tokens, bool /*will_change*/) const {
    const Rows<S> rows{staging_, from.view().shape().dim};
    for (; first.head < from.view().shape().heads; ++first.head)
      from.read(first, tokens, rows.from(first.head * tokens));
    return rows;
  }

  /// Sets the norms of the slots that these rows belong to. Returns whether any may have
  /// overflowed.
  static bool measure(Rows<const S> rows, const TokenRows& to, Index slot, Index tokens) {
    const Shape& shape = to.rows.view().shape();
    const Index count = shape.heads * tokens;
    const Rows<float> norms = to.all_norms().from(0, slot);
    const StoredNorm stored_norm(to.rows.view());
    bool any_large = false;
    for (Index first = 0, head = 0, token = 0; first < count; first += block) {
      S measured[block];
      simd::bound_norms<S>(rows.from(first), std::min(block, count - first), shape.dim, measured);
      for (Index i = 0; i < std::min(block, count - first); ++i) {
        any_large |= (norms[head][token] = stored_norm(measured[i])) > harmless_norm;
        if (++token == tokens) token = 0, ++head;
      }
    }
    return any_large;
  }

  template <class Source>
  POSENC_RARE bool mark_overflows(const Source& from, const TokenRows& to,
                                  const TokenMove& move) const {
    bool any_overflowed = false;
    for (Index line = 0; line < to.rows.view().shape().heads * move.count; ++line) {
      const Index head = line / move.count, token = line % move.count;
      float& norm = to.norm(head, move.to + token);
      if (norm <= harmless_norm || is_finite_row(to.rows, {0, head, move.to + token}, staging_))
        continue;
      const bool was_finite = is_finite_row(from, {move.batch, head, move.from + token}, staging_);
      norm = was_finite ? overflowed : infinity<float>;
      any_overflowed |= was_finite;
    }
    return any_overflowed;
  }

  const Hooks<S>& hooks_;
  Index first_head_;
  S* staging_;
  S* for_centres_;
};

}  // namespace posenc::detail
