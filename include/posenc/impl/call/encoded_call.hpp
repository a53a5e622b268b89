// An attention call with its encoding, validated. The kernels take all they know from here.
#pragma once

#include "posenc/detail/leaves.hpp"
#include "posenc/impl/call/ambiguity.hpp"
#include "posenc/impl/call/call_data.hpp"
#include "posenc/impl/call/validation.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc::detail {

enum class Vectors { of_keys, of_values };

/// The most that the distance tables of any head need.
struct TableSizes {
  Index key_slots = 0;  // For each query, over all the terms in its content or its data.
  Index value_slots = 0;
  Index key_content_slots = 0;  // In one term.
  Index widest = 0;             // Of the key vectors.

  bool counts = false;  // Whether any is chosen by a count, which must meet the keys from the last.

  bool reach_scores() const { return key_slots > 0 || key_content_slots > 0; }
};

/// Some queries or keys of a sequence, and the region that they are transformed for.
struct TokenChoice {
  Stage stage;
  Range heads;
  Range tokens;
  Index region;
};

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
    shows_indices = uses(Stage::indices);
    if (uses(Stage::needs)) apply_needs(hooks.needs(dim));
    validate(*this);
    remember_first_sequence();
    if (uses_diagonal()) require_both_lengths(*this);
    if (inherits_mask && mask.boolean) require_unambiguous_mask(*this);
    const double cap = softcap.value_or(1);
    require(std::max({std::abs(scale), cap, 1 / cap}) <= std::numeric_limits<S>::max(), name,
            ": the scale, ", scale, ", or softcap, ", cap, ", is out of the compute type's range");
    require(std::is_sorted(cuts.begin(), cuts.end()), name, ": the encoding's cuts must rise");
    require(chunk >= 0 && chunk <= max_position, name, ": the encoding's chunk size is ", chunk,
            ", but must be in 0 to 2^32");
    require(key_regions == 1 || !options.keys_encoded, name,
            ": keys_encoded is set, but an encoding with regions needs raw keys");
    require(!options.keys_encoded || !uses(Stage::keys) || !data.wanted.for_transforms, name,
            ": keys_encoded is set, but an encoding that reads each token's data needs raw keys");
    for (Index index = 0; uses(attention_stages) && index < sequences; ++index) {
      const Sequence one = sequence(index);
      require(queries_have_positions(one) || one.keys.count == 0, name, ": ", one.queries.count,
              " queries cannot take their positions from these ", one.keys.count,
              " keys' ids; set query_positions");
    }
    const CallSummary summary = summary_of(*this, read, uses(distance_table_stages));
    has_fractions = summary.fraction.has_value();
    if (chunk > 0) Call(summary).require_whole_positions("an encoding with chunks");
    hooks.check(Call(summary));
    data.validate();
    if (uses(distance_table_stages)) measure_tables();
  }

  EncodedCall(const EncodedCall&) = delete;

  /// A part of a call that has been validated, with the same encoding.
  EncodedCall(const EncodedCall& whole, const CallTensors& tensors,
              const AttentionOptions& call_options)
      : CallLayout(tensors, call_options),
        hooks(whole.hooks),
        stages(whole.stages),
        encodes_keys(whole.encodes_keys),
        cuts(whole.cuts),
        regions(whole.regions),
        tables(whole.tables),
        has_fractions(whole.has_fractions),
        int16(whole.int16),
        packs(whole.packs) {
    if (uses(Stage::needs)) apply_needs(hooks.needs(dim));
  }

  void use(const StorageProducts<S>& products) {
    int16 = loops_of(options.products, products.int16);
    packs = int16 != nullptr;
  }

  bool uses(Stage any) const { return has_any(stages, any); }

  /// Whether a score is at most |q| |k| plus the encoding's bound.
  bool has_bound() const {
    return uses(Stage::score_bound) && regions == 1 && !tables.reach_scores() && !has_bias;
  }

  EIGEN_DONT_INLINE double score_bound(const Sequence& of, const Tile& tile,
                                       Interval distances) const {
    const auto ranges = [&](DataKind kind, Index column) {
      return data.range(of, tile, kind, column);
    };
    return hooks.score_bound({pairs(of, tile), distances, ranges});
  }

  /// With chunks, a distance counts those.
  Index region_of(Position distance) const {
    return std::upper_bound(cuts.begin(), cuts.end(), distance) - cuts.begin();
  }

  Position chunk_of(Position position) const {
    return chunk == 0 ? position : position / chunk - (position % chunk < 0 ? 1 : 0);
  }

  /// Where the keys begin and end that lie at these distances from a query.
  std::array<double, 2> key_positions_at(double query, Range distances) const {
    const auto size = static_cast<double>(std::max<Position>(chunk, 1));
    const double own = chunk > 0 ? std::floor(query / size) : query;
    return {(own + static_cast<double>(distances.begin)) * size,
            (own + static_cast<double>(distances.end)) * size};
  }

  /// Which transform of the keys a region uses.
  Index key_region(Index region) const { return key_regions > 1 ? region : 0; }

  /// The regions of a tile's visible pairs.
  Range regions_of(const Sequence& of, const Tile& tile) const {
    if (regions == 1) return {0, 1};
    const Interval distances = chunk > 0 ? chunk_distances(of, tile) : visible_distances(of, tile);
    return {region_of(distances.min), region_of(distances.max) + 1};
  }

  /// The tables of a tile's head, without the rows that its visible pairs never select.
  EIGEN_DONT_INLINE void find_vectors(const Sequence& of, const Tile& tile, Vectors kind,
                                      DistanceTerms<S>& terms) const {
    ask_for_vectors(tile.head, kind, terms);
    for (DistanceTerm<S>& term : terms) {
      term.map = term.map.within(
          term.count ? Interval{0, Reach(mask, of).keys_for_any(tile.queries).count()}
                     : visible_distances(of, tile, term.axis));
    }
  }

  /// Copies out what a term's rows are multiplied by, with its offset and factors.
  EIGEN_DONT_INLINE void read_content(const DistanceTerm<S>& term, const Sequence& of, Index head,
                                      Range queries, Rows<S> to) const {
    const AnyView& from = term.content == Content::query ? q : view_of(options.query_data);
    from.read(of.query_location(head, queries.begin), queries.size(), to);
    if (term.offsets) {
      const S* offset = term.offsets->values().data() + (first_head + head) * term.width;
      simd::add_rows<S>(to, {offset, 0}, queries.size(), term.width);
    }
    scale_content(term, of, queries, to);
  }

  EIGEN_DONT_INLINE void scale_content(const DistanceTerm<S>& term, const Sequence& of,
                                       Range queries, Rows<S> rows) const {
    const Index together = term.factor ? 1 : queries.size();
    for (Index i = 0; i < queries.size(); i += together) {
      const Position position =
          term.factor ? of.query_positions.at(queries.begin + i, term.axis) : 0;
      simd::scale_rows(rows.from(i), together, term.width,
                       static_cast<S>(term.factor_at(position, scale)));
    }
  }

  /// Runs the transform of the queries or keys on a copy of some, one head after another. With
  /// `gradients`, it runs that transform's backward pass.
  EIGEN_DONT_INLINE void transform(const Sequence& of, const TokenChoice& some, Rows<S> rows,
                                   TransformGradients<S>* gradients = nullptr) const {
    const bool are_keys = some.stage == Stage::keys;
    const Index first = some.tokens.begin, key = are_keys ? first : of.diagonal + first;
    const auto row_of = [&](DataKind kind, Index head, Index token) {
      return data.row(of, (some.heads.begin + head) * (are_keys ? group : 1), kind, first + token);
    };
    const DataRowFinder finder = row_of;
    TokenTile<S> tile({.data = rows.data,
                       .heads = some.heads.size(),
                       .tokens = some.tokens.size(),
                       .dim = dim,
                       .head_stride = some.tokens.size() * rows.stride,
                       .token_stride = rows.stride,
                       .first_head = (are_keys ? first_kv_head() : first_head) + some.heads.begin,
                       .positions = (are_keys ? of.key_positions : of.query_positions).from(first),
                       .region = some.region,
                       .indices = {shows_indices ? of.number : -1, of.diagonal, key, key},
                       .holds_keys = are_keys,
                       .group = are_keys ? 1 : group,
                       .token_data = data.wanted.for_transforms ? &finder : nullptr,
                       .gradients = gradients});
    if (!gradients) return are_keys ? hooks.encode_keys(tile) : hooks.encode_queries(tile);
    are_keys ? hooks.encode_keys_backward(tile) : hooks.encode_queries_backward(tile);
  }

  /// Copies out the queries of some heads, one head after another, encoded for a region. They are
  /// not yet scaled.
  EIGEN_DONT_INLINE void read_queries(const Sequence& of, Range some_heads, Range queries,
                                      Index region, Rows<S> to) const {
    q.read(of.query_location(some_heads.begin, queries.begin), some_heads.size(), queries.size(),
           to);
    if (uses(Stage::queries)) transform(of, {Stage::queries, some_heads, queries, region}, to);
  }

  /// Copies out keys, encoded for a region.
  EIGEN_DONT_INLINE void read_keys(const Sequence& of, Index kv_head, Range keys, Index region,
                                   Rows<S> to) const {
    read_stored(Role::keys, of, kv_head, keys, to);
    if (encodes_keys && !of.keys_encoded)
      transform(of, {Stage::keys, {kv_head, kv_head + 1}, keys, region}, to);
  }

  const Hooks<S>& hooks;
  Stage stages;
  bool encodes_keys;
  std::span<const Position> cuts;
  Index regions;
  Position chunk = uses(Stage::chunks) ? hooks.chunk_size() : 0;
  Index key_regions = chunk > 0 ? 1 : regions;
  TableSizes tables;
  bool has_fractions = false;            // Among its positions.
  const Int16Loops<S>* int16 = nullptr;  // Where a forward call multiplies in 16-bit integers.
  bool packs = false;                    // The same, or a workspace is sized for it.
  CallData data{*this, uses(Stage::token_data) ? hooks.token_data() : TokenData{}};

 private:
  bool uses_diagonal() const {
    return mask.has_limits() || uses(Stage::indices) || data.is_summed() ||
           (uses(attention_stages) && !query_source.given);
  }

  Interval chunk_distances(const Sequence& of, const Tile& tile) const {
    const Interval queries = of.query_positions.bounds(tile.queries);
    const Interval keys = of.key_positions.bounds(tile.keys);
    return {chunk_of(keys.min) - chunk_of(queries.max), chunk_of(keys.max) - chunk_of(queries.min)};
  }

  EIGEN_DONT_INLINE void ask_for_vectors(Index head, Vectors kind, DistanceTerms<S>& terms) const {
    const bool for_values = kind == Vectors::of_values;
    terms.count = 0;
    if (for_values && !has_values) return;
    DistanceVectors<S> vectors({.call = name,
                                .for_values = for_values,
                                .head = first_head + head,
                                .kv_head = first_kv_head() + head / group,
                                .width = for_values ? value_dim : dim,
                                .data_width = data.wanted.query_width,
                                .axes = std::max(query_source.layout.axes, key_source.layout.axes),
                                .has_fractions = has_fractions},
                               terms);
    for_values ? hooks.add_value_vectors(vectors) : hooks.add_key_vectors(vectors);
  }

  EIGEN_DONT_INLINE void measure_tables() {
    DistanceTerms<S> terms;
    for (Index head = 0; head < heads; ++head) {
      ask_for_vectors(head, Vectors::of_values, terms);
      tables.value_slots = std::max(tables.value_slots, terms.slot_count());
      ask_for_vectors(head, Vectors::of_keys, terms);
      tables.key_slots = std::max(tables.key_slots, terms.slot_count());
      for (const DistanceTerm<S>& term : terms) {
        tables.widest = std::max(tables.widest, term.width);
        tables.counts |= term.count != nullptr;
        if (term.content == Content::key)
          tables.key_content_slots = std::max(tables.key_content_slots, term.map.slot_count());
      }
    }
    require(tables.key_content_slots == 0 || key_regions == 1, name,
            ": a term in the key's content needs keys that are the same in every region");
    for (Index index = 0; tables.counts && index < sequences; ++index) {
      const Sequence one = sequence(index);
      require(
          one.keys.count == 0 || one.diagonal + one.queries.count <= one.keys.count, name,
          ": the encoding counts keys back from each query's own key, so these cannot be a shard "
          "that ends before it");
    }
  }
};

}  // namespace posenc::detail
