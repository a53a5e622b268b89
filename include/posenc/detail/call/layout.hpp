// The part of an attention call that does not depend on the encoding, validated: its tensors,
// sequences, positions and options.
#pragma once

#include <cmath>

#include "posenc/arguments/options.hpp"
#include "posenc/detail/call/key_store.hpp"
#include "posenc/detail/call/overlap.hpp"
#include "posenc/policy/call.hpp"
#include "posenc/policy/score_tile.hpp"

namespace posenc::detail {

struct Operands {
  const char* call = "";
  Tensor q = {};
  Tensor k = {};
  Tensor v = {};
  const CachedKeys* cached = nullptr;
};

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

class Geometry : public Operands {
 public:
  Geometry(const Operands& operands, const AttentionOptions& call_options)
      : Operands(operands),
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
        store(k.shape(), options.pages, sequences, cached),
        query_source_(source_of(options.query_positions)),
        key_source_(cached ? cached->positions : source_of(options.key_positions)) {
    check_shapes();
    check_numbers();
    check_masks();
    query_source_.require_fit(call, "query_positions", q.shape().batch, q.shape().tokens);
    key_source_.require_fit(call, "key_positions", store.shape().batch, store.shape().tokens);
    for (Index index = 0; options.pages && index < sequences; ++index) check_pages(index);
  }

  Sequence sequence(Index index) const {
    Sequence found;
    found.queries = layout_of(options.query_sequences).extent(q.shape(), index);
    found.keys = layout_of(options.key_sequences).extent(store.shape(), index);
    found.diagonal = options.diagonal.value_or(found.keys.count - found.queries.count);
    found.key_positions = key_source_.run(found.keys.batch, found.keys.first);
    if (query_source_.given) {
      found.query_positions = query_source_.run(found.queries.batch, found.queries.first);
    } else if (queries_have_positions(found)) {
      found.query_positions = found.key_positions.from(found.diagonal);
    }
    return found;
  }

  Index first_kv_head() const { return first_head / std::max<Index>(group, 1); }

  /// Where a query's log-sum-exp goes.
  Index row_of(const Place& query) const {
    return (query.batch * heads + query.head) * q.shape().tokens + query.token;
  }

  Shape output_shape() const { return {q.shape().batch, heads, q.shape().tokens, value_dim}; }

  void check_output(const Tensor& out) const {
    require_same_shape(call, "out", out.shape(), output_shape());
    require_separate(call, {{"out", out}, {"log_sum_exp", options.log_sum_exp}},
                     {{"q", q}, {"k", k}, {"v", v}, {"sinks", options.sinks}});
  }

  PairBlock pairs(const Sequence& of, const Tile& tile) const {
    return {first_head + tile.head, tile.queries.size(), tile.keys.size(),
            of.query_positions.from(tile.queries.begin), of.key_positions.from(tile.keys.begin)};
  }

  /// Holds the distances of a tile's visible pairs. The band must not hide them all.
  Interval visible_distances(const Sequence& of, const Tile& tile) const {
    const Interval all = pairs(of, tile).distances();
    if (of.query_positions.ids || of.key_positions.ids) return all;
    const Position on_diagonal = of.key_positions.at(of.diagonal) - of.query_positions.at(0);
    return {std::max(all.min, on_diagonal - mask.left),
            std::min(all.max, on_diagonal + mask.right)};
  }

  const AttentionOptions& options;
  const MaskParts& mask;
  Index heads;
  Index kv_heads;
  Index group;  // Query heads for each KV head.
  Index first_head;
  Index dim;
  Index value_dim;
  double scale;
  Index sequences;
  KeyStore store;

 protected:
  /// Checks every position, and gathers what an encoding's own check needs.
  CallFacts facts() const {
    const Index query_axes = query_source_.given ? query_source_.layout.axes : 1;
    const Index key_axes = key_source_.layout.axes;
    require(query_axes == key_axes || std::min(query_axes, key_axes) == 1, call,
            ": query_positions has ", query_axes, " axes, but the keys' have ", key_axes);
    const Index axes = std::max(query_axes, key_axes);
    PositionBounds bounds;
    for (Index index = 0; index < sequences; ++index) {
      const Sequence one = sequence(index);
      bounds.add(call, one.key_positions, one.keys.count, axes);
      if (one.keys.count == 0 && !query_source_.given) continue;
      bounds.add(call, one.query_positions, one.queries.count, axes);
    }
    HeadSlice kv_slice{kv_heads};
    if (options.first_head) kv_slice.first = first_kv_head();
    return {.name = call,
            .stages = attention_stages,
            .query_heads = HeadSlice{heads, options.first_head},
            .kv_heads = kv_slice,
            .dim = dim,
            .value_dim = value_dim,
            .axes = axes,
            .positions = bounds.all()};
  }

  /// Whether the queries have positions of their own, or keys to take them from.
  bool queries_have_positions(const Sequence& of) const {
    return query_source_.given || !key_source_.listed ||
           (of.diagonal >= 0 && of.diagonal + of.queries.count <= of.keys.count);
  }

 private:
  void check_shapes() const {
    const Shape& keys = k.shape();
    require(keys.dim == dim, call, ": q has width ", dim, ", but k has ", keys.dim);
    require_same_shape(call, "v", v.shape(), {keys.batch, keys.heads, keys.tokens, value_dim});
    require(group * kv_heads == heads, call, ": q has ", heads,
            " heads, which is not a multiple of the ", kv_heads, " of k");
    const SequenceLayout& key_layout = layout_of(options.key_sequences);
    layout_of(options.query_sequences).require_fit(call, "query_sequences", q.shape());
    require(!options.pages || !key_layout.offsets, call,
            ": with pages, key_sequences must be padded, not packed");
    require(!options.pages || sequences == 0 || options.pages.size() % sequences == 0, call,
            ": pages has ", options.pages.size(), " entries, which do not divide among ", sequences,
            " sequences");
    key_layout.require_fit(call, "key_sequences", store.shape());
    require(key_layout.count(store.shape()) == sequences, call, ": the queries have a batch of ",
            sequences, ", but the keys have ", key_layout.count(store.shape()));
  }

  void check_pages(Index index) const {
    const Extent keys = sequence(index).keys;
    store.for_each_run(keys, 0, {0, keys.count}, [&](const KeyRun& run, Index) {
      require(run.place.batch >= 0 && run.place.batch < k.shape().batch, call, ": sequence ", index,
              " uses page ", run.place.batch, ", but k has ", k.shape().batch, " pages");
    });
  }

  void check_numbers() const {
    require(std::isfinite(scale), call, ": the scale is ", scale, ", but must be finite");
    const double softcap = options.softcap.value_or(1);
    require(softcap > 0 && std::isfinite(softcap), call, ": softcap is ", softcap,
            ", but must be positive and finite");
    require(first_head >= 0 && first_head <= max_dim, call, ": first_head is ", first_head,
            ", but must be in 0 to ", max_dim);
    const Index diagonal = options.diagonal.value_or(0);
    require(diagonal >= -max_elements && diagonal <= max_elements, call, ": the diagonal is ",
            diagonal, ", but must be within +-", max_elements);
    require(!options.sinks || options.sinks.size() == heads, call, ": there are ",
            options.sinks.size(), " sinks for ", heads, " heads");
    for (Index head = 0; head < options.sinks.size(); ++head) {
      require(options.sinks[head] < infinity<double>, call, ": the sink of head ", head, " is ",
              options.sinks[head], ", but must be finite or minus infinity");
    }
    const Index rows = q.shape().batch * heads * q.shape().tokens;
    require(!options.log_sum_exp || options.log_sum_exp.size() == rows, call, ": log_sum_exp has ",
            options.log_sum_exp.size(), " values, but needs batch x heads x queries = ", rows);
  }

  void check_masks() const {
    const Shape& keys = store.shape();
    if (mask.padding) {
      require(std::ssize(*mask.padding) == checked_product(call, {keys.batch, keys.tokens}), call,
              ": the padding mask has ", mask.padding->size(),
              " flags, but needs batch x keys = ", keys.batch, " x ", keys.tokens);
    }
    if (mask.boolean) {
      const Shape& given = mask.boolean->shape();
      require_same_shape(call, "the boolean mask", given,
                         {given.batch == 1 ? 1 : q.shape().batch, given.heads == 1 ? 1 : heads,
                          q.shape().tokens, keys.tokens});
    }
  }

  const PositionSource& query_source_;
  const PositionSource& key_source_;
};

}  // namespace posenc::detail
