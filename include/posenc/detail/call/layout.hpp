// Where the sequences of an attention call lie in its tensors, and which positions they have.
// Nothing here depends on the encoding. Its answers hold once validation.hpp has accepted the call.
#pragma once

#include <cmath>

#include "posenc/arguments/options.hpp"
#include "posenc/detail/call/call_tensors.hpp"
#include "posenc/policy/score_tile.hpp"

namespace posenc::detail {

struct Sequence {
  Extent queries;
  Extent keys;
  Index diagonal = 0;
  PositionRun query_positions;
  PositionRun key_positions;

  Place query_place(Index head, Index query) const {
    return {queries.batch, head, queries.first + query};
  }
};

/// Some queries and keys of one query head of a sequence.
struct Tile {
  Index head = 0;
  Range queries;
  Range keys;
};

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
        sequences(layout_of(options.query_sequences).count(q.shape())),
        store(k.shape(), options, sequences, cached),
        query_source(source_of(options.query_positions)),
        key_source(cached ? cached->positions : source_of(options.key_positions)) {}

  EIGEN_DONT_INLINE Sequence sequence(Index index) const {
    Sequence found;
    found.queries = layout_of(options.query_sequences).extent(q.shape(), index);
    found.keys = layout_of(options.key_sequences).extent(store.shape(), index);
    found.diagonal = options.diagonal.value_or(found.keys.count - found.queries.count);
    found.key_positions = key_source.run(found.keys.batch, found.keys.first);
    if (query_source.given) {
      found.query_positions = query_source.run(found.queries.batch, found.queries.first);
    } else if (queries_have_positions(found)) {
      found.query_positions = found.key_positions.from(found.diagonal);
    }
    return found;
  }

  Index first_kv_head() const { return first_head / std::max<Index>(group, 1); }

  /// The index of a query's log-sum-exp.
  Index row_of(const Place& query) const {
    return (query.batch * heads + query.head) * q.shape().tokens + query.token;
  }

  Shape output_shape() const { return {q.shape().batch, heads, q.shape().tokens, value_dim}; }

  /// Whether the queries have positions of their own, or keys to take them from.
  bool queries_have_positions(const Sequence& of) const {
    return query_source.given || !key_source.listed ||
           (of.diagonal >= 0 && of.diagonal + of.queries.count <= of.keys.count);
  }

  PairBlock pairs(const Sequence& of, const Tile& tile) const {
    return {first_head + tile.head, tile.queries.size(), tile.keys.size(),
            of.query_positions.from(tile.queries.begin), of.key_positions.from(tile.keys.begin)};
  }

  /// An interval that holds the distances of a tile's visible pairs. The band must not hide them
  /// all.
  EIGEN_DONT_INLINE Interval visible_distances(const Sequence& of, const Tile& tile) const {
    const Interval all = pairs(of, tile).distances();
    if (of.query_positions.ids || of.key_positions.ids) return all;
    const Position on_diagonal = of.key_positions.at(of.diagonal) - of.query_positions.at(0);
    return {std::max<Position>(all.min, on_diagonal - mask.left),
            std::min<Position>(all.max, on_diagonal + mask.right)};
  }

  const AttentionOptions& options;
  const MaskParts& mask;
  Index heads;
  Index kv_heads;
  Index group;  // Query heads for each KV head, in grouped-query attention.
  Index first_head;
  Index dim;
  Index value_dim;
  double scale;
  Index sequences;
  KeyStore store;
  const PositionSource& query_source;
  const PositionSource& key_source;
};

}  // namespace posenc::detail
