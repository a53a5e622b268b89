// The state of a KvCache. An append does all that can fail before it changes anything that is held:
// new keys go to free slots, or wait in `pending` if their slots still hold tokens.
#pragma once

#include <optional>

#include "posenc/arguments/cache_options.hpp"
#include "posenc/impl/cache/key_transform.hpp"
#include "posenc/impl/cache/positions.hpp"
#include "posenc/impl/cache/storage.hpp"
#include "posenc/impl/call/overlap.hpp"

namespace posenc::detail {

template <class T>
class RingFile;

template <class T>
class RingCache {
 public:
  /// What a cache is once it has been moved from.
  RingCache() = default;

  RingCache(const Shape& shape, const KvCacheOptions& options)
      : exists_(true),
        shape_(shape),
        options_(options),
        ring_{shape.tokens, checked_kept(shape, options)},
        tokens_(shape, value_dim()),
        pending_(resized(options.rolling ? std::min(shape.tokens, ring_.kept + usual_append) : 0,
                         shape.dim)),
        raw_kept_(resized(ring_.kept, shape.dim)),
        writer_(shape.heads, std::max(shape.dim, value_dim())),
        positions_(shape.batch, shape.tokens, ring_.kept) {}

  /// Copies only the slots in use.
  RingCache copy() const {
    if (!exists_) return {};
    RingCache twin(shape_, options_);
    twin.tokens_.make_room_for(tokens_.data.layout());
    twin.ring_ = ring_;
    twin.transform_ = transform_;
    twin.any_overflowed_ = any_overflowed_;
    twin.positions_.copy_from(positions_);
    for_each_move({0, size()}, 0, [&](TokenMove move) {
      move.from = move.to;
      twin.tokens_.copy_tokens(tokens_, move);
    });
    for (Index batch = 0; batch < shape_.batch; ++batch)
      twin.raw_kept_.copy_tokens(raw_kept_, batch, 0, 0, std::min(ring_.kept, size()));
    return twin;
  }

  Index size() const { return positions_.size(); }
  Shape resized(Index tokens, Index dim) const { return {shape_.batch, shape_.heads, tokens, dim}; }
  const Shape& shape() const { return shape_; }
  const Ring& ring() const { return ring_; }
  const CachePositions& positions() const { return positions_; }
  bool keys_encoded() const { return transform_.encodes(); }

  void truncate(Index tokens) {
    positions_.truncate(tokens);
    if (tokens > 0) return;
    ring_.evicted = 0;
    transform_ = {};
    any_overflowed_ = false;
  }

  template <class S>
  void append(const AnyView& k, const AnyView& v, const Hooks<S>& hooks,
              const PositionSource& given, const AnyTensor& data) {
    constexpr const char* call = "KvCache::append";
    require_usable(call, hooks);
    const Index count = k.shape().tokens;
    require_same_shape(call, "k", k.shape(), resized(count, shape_.dim));
    require_same_shape(call, "v", v.shape(), resized(count, value_dim()));
    require(options_.rolling || count <= shape_.tokens - size(), call,
            ": the cache is full: it holds ", size(), " of ", shape_.tokens,
            " tokens, and cannot take ", count, " more");
    const PositionSource added = positions_.resolve(given, count);
    positions_.require_axes(added);
    const bool decides = size() == 0 && options_.keys == KeyStorage::automatic;
    const KeyTransform transform = decides ? KeyTransform(hooks.key_fingerprint()) : transform_;
    validate_tokens({.name = call,
                     .stage = Stage::keys,
                     .x = k,
                     .positions = added,
                     .first_head = options_.first_kv_head,
                     .stores_raw_keys = !transform.encodes()},
                    hooks);
    const DataLayout layout = DataLayout::of_append(call, hooks.token_data(), data, k.shape());
    tokens_.data.require_takes(call, layout, size() == 0);
    if (count == 0) return;

    tokens_.make_room_for(layout);
    const Index held = size();
    const Ring before = ring_;
    const KeyWriter<S> writer{*this, hooks, transform.encodes()};
    keep_raw(k);
    if (positions_.dropped_by(count) == 0) {
      append_to_free_slots(k, v, added, writer);
    } else {
      append_and_drop(k, v, added, writer);
    }
    if (data) write_data(view_of(data), before, held);
    transform_ = transform;
  }

  /// Calls visit(tensors) for attention over the cache.
  template <class S, class Visit>
  auto with_tensors(const char* call, const AnyView& q, const Hooks<S>& hooks,
                    const Visit& visit) const {
    require_usable(call, hooks);
    if (size() > 0) tokens_.data.layout().require_serves(call, hooks.token_data());
    const CachedKeys cached{.ring = ring_,
                            .size = size(),
                            .rolls = options_.rolling.has_value(),
                            .encoded = keys_encoded(),
                            .any_overflowed = any_overflowed_,
                            .positions = positions_.source(),
                            .norms = tokens_.keys.norms.view(),
                            .value_norms = tokens_.values.norms.view(),
                            .data = tokens_.data.view()};
    return visit(CallTensors{call, q, tokens_.keys.view, tokens_.values.view, &cached});
  }

 private:
  friend class RingFile<T>;

  /// An append that drops tokens and is longer than this allocates room for its keys to wait in.
  static constexpr Index usual_append = 256;

  template <class S>
  struct KeyWriter {
    RingCache& cache;
    const Hooks<S>& hooks;
    bool encodes;

    /// The positions are those of the source's tokens.
    void operator()(const AnyView& from, const PositionSource& positions, const TokenStore<T>& to,
                    TokenMove move) const {
      std::optional<KeyEncoding<S>> encoding;
      if (encodes) {
        encoding.emplace(KeyEncoding<S>{hooks, positions.run(move.batch).from(move.from),
                                        cache.options_.first_kv_head.value_or(0)});
      }
      cache.write(from, to, move, encoding);
    }
  };

  static Index checked_kept(const Shape& shape, const KvCacheOptions& options) {
    if (!options.rolling) return 0;
    const Index kept = options.rolling->keep_first;
    require(kept >= 0 && kept < shape.tokens, "KvCache: keep_first is ", kept,
            ", but must be at least 0 and below the capacity of ", shape.tokens);
    return kept;
  }

  Index value_dim() const { return options_.value_dim.value_or(shape_.dim); }

  void require_exists(const char* call) const {
    require(exists_, call, ": the cache has been moved from; assign it another first");
  }

  template <class S>
  void require_usable(const char* call, const Hooks<S>& hooks) const {
    require_exists(call);
    require(!keys_encoded() || transform_.suits(hooks.key_fingerprint()), call, ": the cache's ",
            KeyTransform::advice);
  }

  /// The first tokens are kept raw as well, to be encoded afresh whenever rolling moves them.
  void keep_raw(const AnyView& k) const {
    for (Index token = size(); token < std::min(ring_.kept, size() + k.shape().tokens); ++token) {
      for (Index line = 0; line < shape_.batch * shape_.heads; ++line) {
        const Place from{line / shape_.heads, line % shape_.heads, token - size()};
        double* row = raw_kept_.view().row(from.batch, from.head, token);
        for (Index c = 0; c < shape_.dim; ++c) row[c] = k.value(from, c);
      }
    }
  }

  template <class S>
  void append_to_free_slots(const AnyView& k, const AnyView& v, const PositionSource& added,
                            const KeyWriter<S>& write_keys) {
    const Index count = k.shape().tokens;
    for_each_move({size(), size() + count}, 0, [&](TokenMove move) {
      write_keys(k, added, tokens_.keys, move);
      write<S>(v, tokens_.values, move, {});
    });
    positions_.append(added, count);
  }

  template <class S>
  void append_and_drop(const AnyView& k, const AnyView& v, const PositionSource& added,
                       const KeyWriter<S>& write_keys) {
    const Index count = k.shape().tokens;
    const Index old_size = size();
    const Index dropped = positions_.dropped_by(count);
    const Index kept = ring_.kept;
    // The indices of the new tokens that are neither kept nor dropped at once, and the first of
    // those in k.
    const Range recent{std::max(kept, old_size - dropped), ring_.capacity};
    const Index first = recent.begin + dropped - old_size;

    const bool usual = recent.size() <= usual_append;
    const TokenStore<T> longer =
        usual ? TokenStore<T>() : TokenStore<T>(resized(kept + recent.size(), shape_.dim));
    const TokenStore<T>& pending = usual ? pending_ : longer;
    const PositionSource moved = positions_.moved_kept(added, count);
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      write_keys(raw_kept_.view(), moved, pending, {.batch = batch, .count = kept});
      write_keys(k, added, pending,
                 {.batch = batch, .from = first, .to = kept, .count = recent.size()});
    }
    positions_.append(added, count);

    // Nothing fails from here on.
    ring_.evicted += dropped;
    for_each_move({0, kept}, 0, [&](TokenMove move) { tokens_.keys.copy_tokens(pending, move); });
    for_each_move(recent, kept, [&](TokenMove move) { tokens_.keys.copy_tokens(pending, move); });
    const auto write_values = [&](TokenMove move) { write<S>(v, tokens_.values, move, {}); };
    for_each_move({old_size, kept}, 0, write_values);
    for_each_move(recent, first, write_values);
  }

  /// Tokens that are dropped at once pass through their slots too, since the sums count them.
  void write_data(const AnyView& data, const Ring& before, Index held) const {
    const Index kept = before.kept;
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      Index previous = held > 0 ? before.slot_of(held - 1) : -1;
      for (Index i = 0, index = held; i < data.shape().tokens; ++i, ++index) {
        const Index slot = index < kept
                               ? index
                               : kept + (index - kept + before.evicted) % (before.capacity - kept);
        tokens_.data.write(data, batch, i, slot, std::exchange(previous, slot));
      }
    }
  }

  template <class S>
  void write(const AnyView& from, const TokenStore<T>& to, TokenMove move,
             const std::optional<KeyEncoding<S>>& encoding) {
    any_overflowed_ |= writer_.write(from, to, move, encoding);
  }

  /// Sends a source's tokens, from `first` on, to the slots of these indices, a run at a time.
  template <class Visit>
  void for_each_move(Range indices, Index first, const Visit& visit) const {
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      for (Index index = indices.begin; index < indices.end;) {
        const Index count = std::min(indices.end - index, ring_.run_from(index));
        visit(TokenMove{batch, first + index - indices.begin, ring_.slot_of(index), count});
        index += count;
      }
    }
  }

  bool exists_ = false;
  Shape shape_;
  KvCacheOptions options_;
  Ring ring_;
  KeysAndValues<T> tokens_;
  TokenStore<T> pending_;
  Buffer<double> raw_kept_;
  TokenWriter writer_;
  CachePositions positions_;
  KeyTransform transform_;
  bool any_overflowed_ = false;  // Since it was last empty; it saves attention a search.
};

}  // namespace posenc::detail
