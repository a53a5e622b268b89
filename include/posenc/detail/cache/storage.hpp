// The memory of a cache, whatever decides which token goes in which slot.
#pragma once

#include <optional>

#include "posenc/detail/base/buffer.hpp"
#include "posenc/detail/call/passes.hpp"

namespace posenc::detail {

/// Tokens are converted and encoded this many at a time.
inline constexpr Index staged_tokens = 16;

/// Tokens of one row of the batch that follow one another both in their source and in the cache.
struct TokenMove {
  Index batch = 0;
  Index from = 0;
  Index to = 0;
  Index count = 0;
};

/// Keys or values, each with an upper bound on its norm, or else `overflowed`.
template <class T>
struct TokenStore {
  TokenStore() = default;
  explicit TokenStore(const Shape& shape)
      : rows(shape), norms({shape.batch, shape.heads, shape.tokens, 1}) {}

  void copy_tokens(const TokenStore& from, TokenMove move) const {
    rows.copy_tokens(from.rows, move.batch, move.from, move.to, move.count);
    norms.copy_tokens(from.norms, move.batch, move.from, move.to, move.count);
  }

  Buffer<T> rows;
  Buffer<float> norms;
};

/// How to encode the keys of a move.
template <class S>
struct KeyEncoding {
  const Hooks<S>& hooks;
  PositionRun positions;
  Index first_head = 0;
};

/// Converts tokens, encodes them if told how, and measures them. Returns whether any overflowed.
/// `staging` has room for `staged_tokens` in every head. Like a pass, it is defined apart, in
/// writer.hpp.
template <class S>
bool write_tokens(const AnyView& from, const AnyView& to, const View<float>& norms, TokenMove move,
                  S* staging, const std::optional<KeyEncoding<S>>& encoding);

}  // namespace posenc::detail
