// An attention call with its encoding, validated. The kernels take all they know from here.
#pragma once

#include "posenc/detail/call/validation.hpp"
#include "posenc/detail/simd/leaves.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

template <class S>
class EncodedCall : public CallLayout {
 public:
  EIGEN_DONT_INLINE EncodedCall(const CallTensors& tensors, const Hooks<S>& encoding,
                                const AttentionOptions& call_options, KeysRead read)
      : CallLayout(tensors, call_options),
        hooks(encoding),
        stages(hooks.stages()),
        encodes_keys(uses(Stage::keys) && !all_keys_encoded()),
        cuts(hooks.cuts()),
        regions(std::ssize(cuts) + 1) {
    validate(*this);
    const double softcap = options.softcap.value_or(1);
    require(std::max({std::abs(scale), softcap, 1 / softcap}) <= std::numeric_limits<S>::max(),
            name, ": the scale, ", scale, ", or softcap, ", softcap,
            ", is out of the compute type's range");
    require(std::is_sorted(cuts.begin(), cuts.end()), name, ": the encoding's cuts must rise");
    require(regions == 1 || !options.keys_encoded, name,
            ": keys_encoded is set, but an encoding with regions needs raw keys");
    for (Index index = 0; uses(attention_stages) && index < sequences; ++index) {
      const Sequence one = sequence(index);
      require(queries_have_positions(one) || one.keys.count == 0, name, ": ", one.queries.count,
              " queries cannot take their positions from these ", one.keys.count,
              " keys' ids; set query_positions");
    }
    hooks.check(Call(summary_of(*this, read)));
    for (Index head = 0; uses(distance_table_stages) && head < heads; ++head) {
      key_table_rows = std::max(key_table_rows, checked_rows("key", key_vectors(head), dim));
      value_table_rows =
          std::max(value_table_rows, checked_rows("value", value_vectors(head), value_dim));
    }
  }

  /// A part of a call that has been validated, with the same encoding.
  EncodedCall(const EncodedCall& whole, const CallTensors& tensors,
              const AttentionOptions& call_options)
      : CallLayout(tensors, call_options),
        hooks(whole.hooks),
        stages(whole.stages),
        encodes_keys(whole.encodes_keys),
        cuts(whole.cuts),
        regions(whole.regions),
        key_table_rows(whole.key_table_rows),
        value_table_rows(whole.value_table_rows) {}

  bool uses(Stage any) const { return has_any(stages, any); }

  /// Whether a score is at most |q| |k| plus the encoding's bound.
  bool has_bound() const { return uses(Stage::score_bound) && regions == 1 && key_table_rows == 0; }

  Index region_of(Position distance) const {
    return std::upper_bound(cuts.begin(), cuts.end(), distance) - cuts.begin();
  }

  /// The regions of a tile's visible pairs.
  Range regions_of(const Sequence& of, const Tile& tile) const {
    if (regions == 1) return {0, 1};
    const Interval distances = visible_distances(of, tile);
    return {region_of(distances.min), region_of(distances.max) + 1};
  }

  DistanceTerms<S> key_vectors(Index head) const { return hooks.key_vectors(first_head + head); }
  DistanceTerms<S> value_vectors(Index head) const {
    return hooks.value_vectors(first_head + head);
  }

  /// The hooks' view of a copy of some queries.
  TokenTile<S> query_tile(const Sequence& of, Index head, Range queries, Index region,
                          Rows<S> rows) const {
    return tile_of(rows, queries, first_head + head, of.query_positions, region);
  }

  TokenTile<S> key_tile(const Sequence& of, Index kv_head, Range keys, Index region,
                        Rows<S> rows) const {
    return tile_of(rows, keys, first_kv_head() + kv_head, of.key_positions, region);
  }

  /// Copies out the queries of some heads, one head after another, encoded for a region unless that
  /// is `raw`. They are not yet scaled.
  EIGEN_DONT_INLINE void read_queries(const Sequence& of, Range some_heads, Range queries,
                                      Index region, Rows<S> to) const {
    q.read(of.query_place(some_heads.begin, queries.begin), some_heads.size(), queries.size(), to);
    if (region == raw || !uses(Stage::queries)) return;
    TokenBlock<S> block = block_of(query_tile(of, some_heads.begin, queries, region, to));
    block.heads = some_heads.size();
    block.head_stride = queries.size() * to.stride;
    TokenTile<S> tile(block);
    hooks.encode_queries(tile);
  }

  /// Copies out keys, encoded for a region.
  EIGEN_DONT_INLINE void read_keys(const Sequence& of, Index kv_head, Range keys, Index region,
                                   Rows<S> to) const {
    store.read(k, of, kv_head, keys, to);
    TokenTile<S> tile = key_tile(of, kv_head, keys, region, to);
    if (encodes_keys && !of.keys_encoded) hooks.encode_keys(tile);
  }

  static constexpr Index raw = -1;

  const Hooks<S>& hooks;
  Stage stages;
  bool encodes_keys;
  std::span<const Position> cuts;
  Index regions;
  Index key_table_rows = 0;  // The most rows of distance tables that any head uses.
  Index value_table_rows = 0;

 private:
  TokenTile<S> tile_of(Rows<S> rows, Range tokens, Index head, const PositionRun& positions,
                       Index region) const {
    return TokenTile<S>({.data = rows.data,
                         .tokens = tokens.size(),
                         .dim = dim,
                         .token_stride = rows.stride,
                         .first_head = head,
                         .positions = positions.from(tokens.begin),
                         .region = region});
  }

  Index checked_rows(const char* kind, const DistanceTerms<S>& terms, Index width) const {
    for (const DistanceTerm<S>& term : terms) {
      require(term.table->cols() == width, name, ": the encoding's ", kind, " table has width ",
              term.table->cols(), ", but the ", kind, "s have ", width);
    }
    return terms.rows();
  }
};

}  // namespace posenc::detail
