// The memory of a cache, whatever decides which token goes in which slot.
#pragma once

#include <optional>

#include "posenc/impl/cache/data_store.hpp"
#include "posenc/attention/passes.hpp"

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

/// How many values of T hold a key or value of this width.
template <class T>
constexpr Index stored_width(Index dim) {
  return std::same_as<T, Int8> && dim >= 0 && dim <= max_elements ? dim + int8_scale_bytes : dim;
}

/// Keys or values, each with an upper bound on its norm, or else `overflowed`.
template <class T>
struct TokenStore {
  TokenStore() = default;
  explicit TokenStore(const Shape& shape)
      : rows({shape.batch, shape.heads, shape.tokens, stored_width<T>(shape.dim)}),
        norms({shape.batch, shape.heads, shape.tokens, 1}),
        view(View<T>(rows.view().data(), shape, rows.view().strides())) {}

  void copy_tokens(const TokenStore& from, TokenMove move) const {
    rows.copy_tokens(from.rows, move.batch, move.from, move.to, move.count);
    norms.copy_tokens(from.norms, move.batch, move.from, move.to, move.count);
  }

  float& norm(Place place) const { return *norms.view().row(place.batch, place.head, place.token); }

  Buffer<T> rows;
  Buffer<float> norms;
  AnyView view;
};

/// The keys, values and key data of the same tokens.
template <class T>
struct KeysAndValues {
  KeysAndValues() = default;
  KeysAndValues(const Shape& shape, Index value_dim, DataLayout layout = {})
      : keys(shape),
        values({shape.batch, shape.heads, shape.tokens, value_dim}),
        data(shape, layout) {}

  /// The first append or load decides which data the tokens have. No token may be held if that
  /// changes.
  void make_room_for(DataLayout layout) {
    if (layout != data.layout()) data = DataStore(keys.view.shape(), layout);
  }

  void copy_tokens(const KeysAndValues& from, TokenMove move) const {
    keys.copy_tokens(from.keys, move);
    values.copy_tokens(from.values, move);
    data.copy_tokens(from.data, move.batch, move.from, move.to, move.count);
  }

  TokenStore<T> keys;
  TokenStore<T> values;
  DataStore data;
};

/// How to encode the keys of a move.
template <class S>
struct KeyEncoding {
  const Hooks<S>& hooks;
  PositionRun positions;
  Index first_head = 0;
  bool shifts = false;  // They are encoded already, and the positions say how far to move them.
};

// Like the passes, these two are defined apart, in writer.hpp.

/// Converts tokens, encodes them if told how, and measures them. Returns whether any overflowed.
/// `staging` has room for `staged_tokens` in every head.
template <class S>
bool write_tokens(const AnyView& from, const AnyView& to, const View<float>& norms, TokenMove move,
                  S* staging, const std::optional<KeyEncoding<S>>& encoding);

/// An upper bound on the norm of a stored key or value. `staging` has room for one.
template <std::same_as<double> S>
float measure_token(const AnyView& stored, Place place, S* staging);

/// Writes tokens into a cache's stores, through memory of its own.
class TokenWriter {
 public:
  TokenWriter() = default;
  TokenWriter(Index heads, Index widest) : staging_({1, heads, staged_tokens, widest}) {}

  /// Returns whether any token overflowed.
  template <class S, class T>
  bool write(const AnyView& from, const TokenStore<T>& to, TokenMove move,
             const std::optional<KeyEncoding<S>>& encoding = {}) {
    return write_tokens<S>(from, to.view, to.norms.view(), move,
                           reinterpret_cast<S*>(staging_.view().data()), encoding);
  }

 private:
  Buffer<double> staging_;
};

}  // namespace posenc::detail
