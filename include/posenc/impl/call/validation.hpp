// Refuses an attention call whose arguments do not fit together, before anything is written.
#pragma once

#include "posenc/impl/call/ambiguity.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/simd/tier.hpp"
#include "posenc/policy/call.hpp"

namespace posenc::detail {

inline void validate_block_table(const CallLayout& call) {
  const Integers& pages = call.options.pages;
  const std::optional<Index>& width = call.options.pages_per_sequence;
  require(pages || !width, call.name, ": pages_per_sequence is set, but pages is not");
  if (!pages || call.sequences == 0) return;
  require(width || pages.size() % call.sequences == 0, call.name, ": pages has ", pages.size(),
          " entries, which do not divide among ", call.sequences,
          " sequences; set pages_per_sequence");
  require(!width || (*width >= 0 && *width <= pages.size() / call.sequences), call.name,
          ": pages has ", pages.size(), " entries, which do not hold ", call.sequences,
          " sequences with pages_per_sequence = ", width.value_or(0));
}

inline void validate_shapes(const CallLayout& call) {
  const Shape& keys = call.k.shape();
  require(keys.dim == call.dim, call.name, ": q has width ", call.dim, ", but k has ", keys.dim);
  require_same_shape(call.name, "v", call.v.shape(),
                     {keys.batch, keys.heads, keys.tokens, call.value_dim});
  require(call.group * call.kv_heads == call.heads, call.name, ": q has ", call.heads,
          " heads, which is not a multiple of the ", call.kv_heads, " of k");
  const SequenceLayout& key_layout = layout_of(call.options.key_sequences);
  layout_of(call.options.query_sequences).require_fit(call.name, "query_sequences", call.q.shape());
  require(!call.options.pages || !key_layout.offsets, call.name,
          ": with pages, key_sequences must be padded, not packed");
  validate_block_table(call);
  key_layout.require_fit(call.name, "key_sequences", call.store.shape());
  require(call.shares_keys || key_layout.count(call.store.shape()) == call.sequences, call.name,
          ": the queries have a batch of ", call.sequences, ", but the keys have ",
          key_layout.count(call.store.shape()));
  require_table_width(call);
}

/// Every page that a query sees must lie in the pool.
inline void validate_pages(const CallLayout& call, Index index) {
  const Sequence sequence = call.sequence(index);
  const Visibility visibility(call, sequence);
  const Index pool_size = call.k.shape().batch;
  const SeenKeys seen = pool_size > 0 ? visibility.keys_seen() : SeenKeys{{0, sequence.keys.count}};
  for (const Range keys : {seen.front, seen.run()}) {
    call.store.for_each_run(sequence, 0, keys, [&](const KeyRun& run, Index offset) {
      const Index first = keys.begin + offset;
      const Index page = call.store.page_of(sequence.keys, first);
      if (call.store.in_pool(page)) return;
      for (Index key = first; key < first + run.count; ++key) {
        require(pool_size > 0 && !visibility.any_sees({0, call.heads}, key), call.name,
                ": sequence ", index, " uses page ", page, ", but k has ", pool_size, " pages");
      }
    });
  }
}

inline void validate_numbers(const CallLayout& call) {
  require(std::isfinite(call.scale), call.name, ": the scale is ", call.scale,
          ", but must be finite");
  const double softcap = call.softcap.value_or(1);
  require(softcap > 0, call.name, ": softcap is ", softcap, ", but must be positive");
  require(call.first_head >= 0 && call.first_head <= max_dim, call.name, ": first_head is ",
          call.first_head, ", but must be in 0 to ", max_dim);
  require(call.options.keys_encoded || !call.options.keys_encoded_at, call.name,
          ": keys_encoded_at is set, but keys_encoded is not");
  const Index diagonal = call.options.diagonal.value_or(0);
  require(diagonal >= -max_elements && diagonal <= max_elements, call.name, ": the diagonal is ",
          diagonal, ", but must be within +-", max_elements);
  require(call.options.sinks || !call.needs_sinks || !call.runs_softmax, call.name,
          ": the encoding needs sinks; set one for each head, or minus infinity to do without");
  require(!call.options.sinks || call.options.sinks.size() == call.heads, call.name, ": there are ",
          call.options.sinks.size(), " sinks for ", call.heads, " heads");
  for (Index head = 0; head < call.options.sinks.size(); ++head) {
    require(call.options.sinks[head] < infinity<double>, call.name, ": the sink of head ", head,
            " is ", call.options.sinks[head], ", but must be finite or minus infinity");
  }
  require(call.options.dropout.rate >= 0 && call.options.dropout.rate < 1, call.name,
          ": the dropout rate is ", call.options.dropout.rate,
          ", but must be at least 0 and below 1");
  require(!call.drops || call.options.dropout.seed || !call.runs_softmax, call.name,
          ": dropout has no seed; give each layer and step its own");
  const Index rows = call.q.shape().batch * call.heads * call.q.shape().tokens;
  require(!call.options.log_sum_exp || call.options.log_sum_exp.size() == rows, call.name,
          ": log_sum_exp has ", call.options.log_sum_exp.size(),
          " values, but needs batch x heads x queries = ", rows);
}

/// A block that the keys cut short would lack its later tokens.
POSENC_RARE inline void validate_blocks(const CallLayout& call) {
  MaskBlock last;
  for (const MaskBlock& block : *call.mask.blocks) {
    require(block.sequence >= 0 && block.sequence < call.sequences, call.name,
            ": a block of the mask is in sequence ", block.sequence, ", but there are ",
            call.sequences, "; give its number in the call, from 0, and not an id");
    require(std::min(block.first, block.tokens) >= 0 &&
                std::max(block.first, block.tokens) <= max_elements,
            call.name, ": a block of the mask has ", block.tokens, " tokens from ", block.first,
            ", but both must be in 0 to ", max_elements);
    require(block.sequence > last.sequence ||
                (block.sequence == last.sequence && block.first >= last.first + last.tokens),
            call.name, ": the blocks of the mask must be in order and not overlap, but sequence ",
            block.sequence, "'s from ", block.first, " follows sequence ", last.sequence,
            "'s from ", last.first);
    last = block;
  }
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence one = call.sequence(index);
    for (const MaskBlock& block : one.blocks) {
      require(block.first >= one.keys.count || block.first + block.tokens <= one.keys.count,
              call.name, ": the block of ", block.tokens, " tokens from ", block.first,
              " runs past the ", one.keys.count, " keys of sequence ", index,
              "; attend to a whole block at once");
    }
  }
}

inline void validate_masks(const CallLayout& call) {
  const Shape& keys = call.store.shape();
  if (call.mask.padding) {
    require(std::ssize(*call.mask.padding) == checked_product(call.name, {keys.batch, keys.tokens}),
            call.name, ": the padding mask has ", call.mask.padding->size(),
            " flags, but needs batch x keys = ", keys.batch, " x ", keys.tokens);
  }
  const auto require_pairs = [&](const char* name, const Shape& given) {
    const Shape all = call.weights_shape();
    require_same_shape(call.name, name, given,
                       {given.batch == 1 ? 1 : all.batch, given.heads == 1 ? 1 : all.heads,
                        given.tokens == 1 ? 1 : all.tokens, all.dim});
  };
  if (call.mask.boolean) require_pairs("the boolean mask", call.mask.boolean->shape());
  if (call.has_bias) require_pairs("the bias", view_of(call.options.bias).shape());
}

inline void validate(const CallLayout& call) {
  require_known_cap();
  validate_shapes(call);
  validate_numbers(call);
  validate_masks(call);
  const Shape& queries = call.q.shape();
  const Shape& keys = call.store.shape();
  call.query_source.require_fit(call.name, "query_positions", queries.batch, queries.tokens);
  call.key_source.require_fit(call.name, "key_positions", keys.batch, keys.tokens);
  if (call.mask.blocks) validate_blocks(call);
  for (Index index = 0; call.options.pages && index < call.sequences; ++index) {
    validate_pages(call, index);
  }
}

/// The outputs must not overlap one another, or anything that the call reads.
EIGEN_DONT_INLINE inline void require_own_memory(const CallLayout& call,
                                                 std::initializer_list<Footprint> outputs) {
  const AttentionOptions& options = call.options;
  require_separate(call.name, outputs,
                   {{"q", call.q}, {"k", call.k}, {"v", call.v}, {"sinks", options.sinks}});
  if (!options.bias && !options.query_data && !options.key_data) return;
  require_separate(call.name, outputs,
                   {{"bias", view_of(options.bias)},
                    {"query_data", view_of(options.query_data)},
                    {"key_data", view_of(options.key_data)}});
}

inline void validate_output(const CallLayout& call, const AnyView& out) {
  require_same_shape(call.name, "out", out.shape(), call.output_shape());
  require_own_memory(call, {{"out", out}, {"log_sum_exp", call.options.log_sum_exp}});
}

/// The forward pass reads no key that lies behind every query's window.
enum class KeysRead { within_window, all };

/// Checks the positions, and gathers what an encoding's own check needs.
inline CallSummary summary_of(const CallLayout& call, KeysRead read, bool with_distances) {
  const Index query_axes = call.query_source.given ? call.query_source.layout.axes : 1;
  const Index key_axes = call.key_source.layout.axes;
  require(query_axes == key_axes || std::min(query_axes, key_axes) == 1, call.name,
          ": query_positions has ", query_axes, " axes, but the keys' have ", key_axes);
  const Index axes = std::max(query_axes, key_axes);
  PositionBounds bounds;
  std::optional<Interval> distances;
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence one = call.sequence(index);
    // Going through ids that are never used would make a step as slow as its cache is long.
    const bool narrows = read == KeysRead::within_window && one.key_positions.is_listed();
    const SeenKeys seen = narrows ? Visibility(call, one).keys_seen() : SeenKeys{};
    for (const Range keys : {seen.front, Range{seen.begin, one.keys.count}})
      bounds.add(call.name, one.key_positions.from(keys.begin), keys.size(), axes);
    if (one.keys.count == 0 && !call.query_source.given) continue;
    bounds.add(call.name, one.query_positions, one.queries.count, axes);
    if (!with_distances) continue;
    if (const SeenKeys keys = Visibility(call, one).keys_seen(); !keys.empty()) {
      const Interval own = call.visible_distances(one, {0, {0, one.queries.count}, keys.hull()});
      distances = PositionBounds::hull(distances.value_or(own), own);
    }
  }
  HeadSlice kv_slice{call.kv_heads};
  if (call.options.first_head) kv_slice.first = call.first_kv_head();
  return {.name = call.name,
          .stages = without(attention_stages | Stage::needs,
                            call.has_values ? Stage::none : Stage::value_vectors),
          .query_heads = HeadSlice{call.heads, call.options.first_head},
          .kv_heads = kv_slice,
          .dim = call.dim,
          .value_dim = call.has_values ? call.value_dim : call.dim,
          .axes = axes,
          .sequences = call.sequences,
          .positions = bounds,
          .fraction = bounds.fraction(),
          .distances = distances,
          .keys_encoded = call.options.keys_encoded,
          .keys_encoded_at = call.options.keys_encoded_at};
}

}  // namespace posenc::detail
