// Refuses an attention call that could be meant in two ways, and asks for what would settle it.
#pragma once

#include "posenc/impl/call/visibility.hpp"

namespace posenc::detail {

/// A table's size shows its width only if no narrower table could hold the longest sequence.
inline void require_table_width(const CallLayout& call) {
  const AttentionOptions& options = call.options;
  if (!options.pages || options.pages_per_sequence || call.sequences == 0) return;
  const Integers& lengths = layout_of(options.key_sequences).lengths;
  Index longest = 0;
  for (Index i = 0; i < lengths.size(); ++i) longest = std::max<Index>(longest, lengths[i]);
  const bool fills_table = longest > call.store.shape().tokens - call.k.shape().tokens;
  require(lengths && (call.sequences == 1 || fills_table), call.name, ": the ",
          options.pages.size(),
          " entries of pages may include spare ones; set pages_per_sequence to the table's width");
}

/// Where only one side's padding is known, the last query is not the last key's token.
inline void require_both_lengths(const CallLayout& call) {
  const bool has_query_lengths = layout_of(call.options.query_sequences).is_ragged();
  const bool has_key_lengths = layout_of(call.options.key_sequences).is_ragged();
  if (call.options.diagonal || has_query_lengths == has_key_lengths) return;
  const Index room = call.q.shape().tokens;
  const bool padded_alike =
      call.sequences == call.q.shape().batch && room == call.store.shape().tokens;
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence one = call.sequence(index);
    const Index queries = one.queries.count, keys = one.keys.count;
    if (queries == 0 || keys == 0) continue;
    require(has_key_lengths ? queries <= keys : queries == room || !padded_alike, call.name,
            ": sequence ", index, " has ", queries, " queries and ", keys, " keys, as only ",
            has_key_lengths ? "key_sequences" : "query_sequences", " is set; set ",
            has_key_lengths ? "query_sequences" : "key_sequences",
            " too, or diagonal, so that each query finds its own key");
  }
}

/// Flags for each pair may be the whole mask, or only add to the encoding's. Both readings agree if
/// the flags hide all that the encoding's mask does.
POSENC_RARE inline void require_unambiguous_mask(const CallLayout& call) {
  const View<const Flag>& flags = *call.mask.boolean;
  const MaskParts& own = parts_of(call.options.mask);
  // A single row of flags is a padding mask.
  if (flags.strides().token == 0 || (own.sets_ahead && own.sets_behind)) return;
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence one = call.sequence(index);
    const Reach stated(own, one);
    const Visibility joined(call, one);
    for (Index head = 0; head < (flags.strides().head == 0 ? 1 : call.heads); ++head) {
      for (Index query = 0; query < one.queries.count; ++query) {
        const Range all = stated.keys_for_any({query, query + 1}).hull();
        const Range kept = joined.keys_for_all({query, query + 1});
        for (const Range rest : {Range{all.begin, kept.begin}, Range{kept.end, all.end}}) {
          for (Index key = joined.next_flagged(head, query, rest); key < rest.end;
               key = joined.next_flagged(head, query, {key + 1, rest.end})) {
            require(joined.reaches(query, key) || !stated.reaches(query, key), call.name,
                    ": the boolean mask shows key ", key, " to query ", query,
                    ", but the encoding's mask hides it; to apply both, add the encoding's with &, "
                    "and to apply only yours, add Mask::none()");
          }
        }
      }
    }
  }
}

}  // namespace posenc::detail
