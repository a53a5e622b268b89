// Where the sequences of an attention call lie in its tensors, and which positions they have.
// Of the encoding it knows only the needs. Its answers hold once validation.hpp has accepted the
// call.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/attention/passes.hpp"
#include "posenc/detail/pair_block.hpp"
#include "posenc/impl/call/call_mask.hpp"
#include "posenc/impl/call/key_store.hpp"
#include "posenc/policy/needs.hpp"

namespace posenc::detail {

class CallLayout : public CallTensors {
 public:
  CallLayout(const CallTensors& tensors, const AttentionOptions& call_options)
      : CallTensors(tensors),
        options(call_options),
        mask(parts_of(options.mask)),
        heads(q.shape().heads),
        kv_heads(k.shape().heads),
        group(kv_heads > 0 ? heads / kv_heads : 0),
        first_head(options.first_head.value_or(0)),
        dim(q.shape().dim),
        value_dim(v.shape().dim),
        scale(options.scale.value_or(1 / std::sqrt(std::max<Index>(dim, 1)))),
        softcap(options.softcap),
        sequences(is_step() ? std::ssize(cached->sequences)
                            : layout_of(options.query_sequences).count(q.shape())),
        store(k.shape(), options, sequences, cached),
        query_source(source_of(options.query_positions)),
        key_source(cached ? CallPositions({.layout = {.axes = cached->axes}})
                          : source_of(options.key_positions)) {
    drop_endless_softcap();
  }

  /// Fills in what the call leaves out.
  EIGEN_DONT_INLINE void apply_needs(const Needs& needs) {
    const MaskParts& needed = parts_of(needs.mask);
    require(!needed.padding && !needed.boolean && !needed.blocks, name,
            ": the encoding's mask has flags or blocks, which belong to a call");
    mask.complete(needed);
    inherits_mask = needed.has_limits();
    needs_sinks = needs.sinks;
    if (!options.scale) scale = needs.scale.value_or(scale);
    if (!options.softcap) softcap = needs.softcap;
    require((options.scale || !std::isnan(scale)) &&
                (options.softcap || !std::isnan(softcap.value_or(1))),
            name, ": the encoding's parts need different scales or softcaps; set the call's own");
    drop_endless_softcap();
  }

  EIGEN_DONT_INLINE Sequence sequence(Index index) const {
    if (index == 0 && first_sequence_) return *first_sequence_;
    const Index row = shares_keys ? 0 : index;
    Sequence found = cached ? cached->sequences.data()[row] : Sequence{};
    found.number = index;
    if (cached && cached->is_complete) return found;
    if (!is_step()) {
      found.queries = layout_of(options.query_sequences).extent(q.shape(), index);
      found.keys = layout_of(options.key_sequences).extent(store.shape(), row);
    }
    if (!cached) {
      found.key_positions = key_source.run(found.keys.batch, found.keys.first);
      found.keys_encoded = options.keys_encoded;
    }
    found.diagonal = options.diagonal.value_or(found.keys.count - found.queries.count);
    if (query_source.given) {
      found.query_positions = query_source.run(found.queries.batch, found.queries.first);
    } else if (queries_have_positions(found)) {
      found.query_positions = found.key_positions.from(found.diagonal);
    }
    if (mask.padding && (mask.first > 0 || mask.chunk > 0)) {
      const Flag* flags = padding_of(found.keys);
      while (found.first_real_key < found.keys.count && !flags[found.first_real_key])
        ++found.first_real_key;
    }
    if (mask.blocks) found.blocks = blocks_of(index);
    return found;
  }

  /// Once the mask is final. A short call asks for its only sequence many times.
  void remember_first_sequence() {
    if (sequences > 0) first_sequence_ = sequence(0);
  }

  bool is_step() const { return cached && cached->is_step; }
  bool all_keys_encoded() const { return cached ? cached->encoded : options.keys_encoded; }

  /// Copies out keys or values as they are stored.
  template <class S>
  EIGEN_DONT_INLINE void read_stored(Role role, const Sequence& of, Index kv_head, Range keys,
                                     Rows<S> to) const {
    const bool is_keys = role == Role::keys;
    store.for_each_run(of, kv_head, keys, [&](const KeyRun& run, Index offset) {
      if (!cached) return (is_keys ? k : v).read(run.place, run.count, to.from(offset));
      (is_keys ? cached->keys : cached->values)->read(run.place, run.count, to.from(offset));
    });
  }

  /// Null without a padding mask.
  const Flag* padding_of(const Extent& keys) const {
    if (!mask.padding) return nullptr;
    return mask.padding->data() + keys.batch * store.shape().tokens + keys.first;
  }

  Index first_kv_head() const { return first_head / std::max<Index>(group, 1); }

  /// The index of a query's log-sum-exp.
  Index row_of(const Location& query) const {
    return (query.batch * heads + query.head) * q.shape().tokens + query.token;
  }

  Shape output_shape() const { return {q.shape().batch, heads, q.shape().tokens, value_dim}; }

  /// Whether the queries have positions of their own, or keys to take them from.
  bool queries_have_positions(const Sequence& of) const {
    return query_source.given || !of.key_positions.is_listed() ||
           (of.diagonal >= 0 && of.diagonal + of.queries.count <= of.keys.count);
  }

  /// The shape of all the weights, in which the dense bias and a boolean mask are indexed.
  Shape weights_shape() const {
    return {q.shape().batch, heads, q.shape().tokens, store.shape().tokens};
  }

  PairBlock pairs(const Sequence& of, const Tile& tile) const {
    return {.head = first_head + tile.head,
            .queries = tile.queries.size(),
            .keys = tile.keys.size(),
            .query_positions = of.query_positions.from(tile.queries.begin),
            .key_positions = of.key_positions.from(tile.keys.begin),
            .indices = {shows_indices ? of.number : -1, of.diagonal,
                        of.diagonal + tile.queries.begin, tile.keys.begin}};
  }

  /// An interval that holds the distances of a tile's visible pairs. The band must not hide them
  /// all.
  EIGEN_DONT_INLINE Interval visible_distances(const Sequence& of, const Tile& tile,
                                               Index axis = 0) const {
    const Interval all = pairs(of, tile).distances(axis);
    if (of.lists_positions()) return all;
    const Position on_diagonal = of.key_positions.at(of.diagonal) - of.query_positions.at(0);
    return {std::max<Position>(all.min, on_diagonal - mask.left),
            std::min<Position>(all.max, on_diagonal + mask.right)};
  }

  const AttentionOptions& options;
  CallMask mask;
  Index heads;
  Index kv_heads;
  Index group;  // Query heads for each KV head, in grouped-query attention.
  Index first_head;
  Index dim;
  Index value_dim;
  double scale;
  std::optional<double> softcap;
  Index sequences;
  KeyStore store;
  CallPositions query_source;
  CallPositions key_source;
  /// Whether one sequence of keys serves a whole batch of queries, such as beams.
  bool shares_keys = q.shape().batch > 1 &&
                     layout_of(options.key_sequences).count(store.shape()) == 1;
  bool inherits_mask = false;
  bool needs_sinks = false;
  bool has_bias = static_cast<bool>(options.bias);
  bool drops = options.dropout.rate > 0;
  bool shows_indices = false;  // To hooks.

 private:
  void drop_endless_softcap() {
    if (softcap == infinity<double>) softcap.reset();
  }

  std::span<const MaskBlock> blocks_of(Index sequence) const {
    const auto start_of = [&](Index number) {
      const auto before = [&](const MaskBlock& block) { return block.sequence < number; };
      return std::partition_point(mask.blocks->begin(), mask.blocks->end(), before);
    };
    return {start_of(sequence), start_of(sequence + 1)};
  }

  std::optional<Sequence> first_sequence_;
};

}  // namespace posenc::detail
