// The part of a mask that needs no flags: bands, chunks, blocks, first keys and trees of drafts.
//
// A query sees a run of keys around its own, and perhaps the first keys. Both ends of that run only
// move forwards from one query to the next, so the first and last queries of a tile bound it all.
// A draft's index is the prefix's length plus its depth, and it sees no drafts but its ancestors.
#pragma once

#include <algorithm>

#include "posenc/impl/call/sequence.hpp"

namespace posenc::detail {

/// A run of keys, and the first keys if a gap lies between. An empty run has none of those.
struct SeenKeys : Range {
  Range front = {};

  Range run() const { return {begin, end}; }
  Index count() const { return size() + front.size(); }
  Range hull() const { return {front.empty() ? begin : front.begin, end}; }
};

class Reach {
 public:
  Reach(const MaskParts& mask, const Sequence& sequence)
      : mask_(mask),
        sequence_(sequence),
        first_draft_(sequence.keys.count - std::ssize(sequence.drafts)),
        first_end_(mask.first > 0 ? sequence.first_real_key + mask.first : 0) {}

  /// Whether only two diagonals bound it.
  bool is_band() const {
    return mask_.first == 0 && mask_.chunk == 0 && !mask_.blocks && sequence_.drafts.empty();
  }

  /// The keys that any of these queries may see.
  SeenKeys keys_for_any(Range queries) const {
    const Index earliest = earliest_own(queries);
    const Index end = end_for(sequence_.diagonal + queries.end - 1);
    const Range run = clamped(run_begin_for(earliest), end);
    if (mask_.first == 0) return {run};
    const Range front =
        clamped(std::max(begin_for(earliest), sequence_.first_real_key), std::min(first_end_, end));
    if (front.empty() || front.begin >= run.begin) return {run};
    if (run.empty()) return {front};
    return front.end >= run.begin ? SeenKeys{{front.begin, run.end}} : SeenKeys{run, front};
  }

  /// The same for all the queries of the sequence.
  SeenKeys keys_seen() const {
    return sequence_.queries.count > 0 ? keys_for_any({0, sequence_.queries.count}) : SeenKeys{};
  }

  /// A run of keys that all these queries see.
  Range keys_for_all(Range queries) const {
    return clamped(run_begin_for(sequence_.diagonal + queries.end - 1),
                   std::min(end_for(earliest_own(queries)), first_draft_));
  }

  bool covers(const Tile& tile) const {
    Range inside = keys_for_all(tile.queries);
    if (tile.keys.end <= first_end_)
      inside.begin = begin_for(sequence_.diagonal + tile.queries.end - 1);
    return inside.begin <= tile.keys.begin && tile.keys.end <= inside.end;
  }

  /// A run of these queries that holds all which see any of the keys.
  Range queries_for_any(Range queries, Range keys) const {
    if (!is_band()) return search_queries(queries, keys);
    const Index begin = keys.begin - sequence_.diagonal - mask_.right;
    const Index end = keys.end - sequence_.diagonal + mask_.left;
    return {std::clamp(begin, queries.begin, queries.end),
            std::clamp(end, queries.begin, queries.end)};
  }

  bool reaches(Index query, Index key) const {
    const Index own = sequence_.diagonal + query;
    if (is_draft(key) && !(is_draft(own) && draft(key).leads_to(draft(own)))) return false;
    const Index from = standing(own), to = standing(key);
    return to < end_for(from) && to >= (to < first_end_ ? begin_for(from) : run_begin_for(from));
  }

  /// Sets the scores of the pairs that are out of reach to minus infinity.
  template <class S>
  void hide(const Tile& tile, PairMatrix<S> scores) const {
    if (!is_band()) return hide_by_query(tile, scores);
    const Range inside = keys_for_all(tile.queries);
    const auto hide_offsets = [&](Range offsets) {
      simd::hide_band(scores.rows(),
                      Band::of(scores, tile.queries.size(), tile.keys.size(), offsets));
    };
    const Index own_key = sequence_.diagonal + tile.queries.begin - tile.keys.begin;
    if (tile.keys.begin < inside.begin) hide_offsets({-tile.queries.size(), own_key - mask_.left});
    if (tile.keys.end > inside.end) hide_offsets({own_key + mask_.right + 1, tile.keys.size()});
  }

 private:
  bool is_draft(Index key) const { return key >= first_draft_ && key < sequence_.keys.count; }
  const Draft& draft(Index key) const { return sequence_.drafts.data()[key - first_draft_]; }
  Index standing(Index key) const { return is_draft(key) ? first_draft_ + draft(key).depth : key; }

  /// None of these queries stands before this index.
  Index earliest_own(Range queries) const {
    const Index own = sequence_.diagonal + queries.begin;
    return sequence_.drafts.empty() ? own : std::min(own, first_draft_);
  }

  Range clamped(Index begin, Index end) const {
    return {std::clamp(begin, sequence_.first_key, sequence_.keys.count),
            std::clamp(end, sequence_.first_key, sequence_.keys.count)};
  }

  Index chunk_begin(Index own) const {
    const Index within = (own - sequence_.first_real_key) % mask_.chunk;
    return own - (within < 0 ? within + mask_.chunk : within);
  }

  /// Where the keys begin that a query may see, by the index that it stands at.
  Index begin_for(Index own) const {
    return mask_.chunk > 0 ? std::max(own - mask_.left, chunk_begin(own)) : own - mask_.left;
  }

  /// The same without the first keys.
  Index run_begin_for(Index own) const { return std::max(begin_for(own), own - mask_.usual_left); }

  Index end_for(Index own) const {
    const Index end = own + mask_.right + 1;
    return mask_.chunk > 0 || mask_.blocks ? std::min(end, irregular_end_for(own)) : end;
  }

  EIGEN_DONT_INLINE Index irregular_end_for(Index own) const {
    Index end = own + mask_.usual_right + 1;
    const auto has_begun = [&](const MaskBlock& block) { return block.first <= own; };
    const auto next =
        std::partition_point(sequence_.blocks.begin(), sequence_.blocks.end(), has_begun);
    if (next != sequence_.blocks.begin()) end = std::max(end, next[-1].first + next[-1].tokens);
    return mask_.chunk > 0 ? std::min(end, chunk_begin(own) + mask_.chunk) : end;
  }

  EIGEN_DONT_INLINE Range search_queries(Range queries, Range keys) const {
    if (!sequence_.drafts.empty()) return queries;
    const auto first_where = [&](const auto& holds) {
      Range rest = queries;
      while (!rest.empty()) {
        const Index middle = rest.begin + rest.size() / 2;
        rest = holds(sequence_.diagonal + middle) ? Range{rest.begin, middle}
                                                  : Range{middle + 1, rest.end};
      }
      return rest.begin;
    };
    return {first_where([&](Index own) { return end_for(own) > keys.begin; }),
            first_where([&](Index own) {
              return (keys.begin < first_end_ ? begin_for(own) : run_begin_for(own)) >= keys.end;
            })};
  }

  template <class S>
  EIGEN_DONT_INLINE void hide_by_query(const Tile& tile, PairMatrix<S> scores) const {
    if (covers(tile)) return;
    const Range keys = tile.keys;
    const Index settled = std::clamp(first_draft_, keys.begin, keys.end);
    for (Index query = tile.queries.begin; query < tile.queries.end; ++query) {
      const PairMatrix<S> row = scores.from(query - tile.queries.begin);
      const Index own = standing(sequence_.diagonal + query);
      for (const Range hidden : {Range{0, begin_for(own)}, Range{first_end_, run_begin_for(own)},
                                 Range{end_for(own), settled}}) {
        const Index end = std::min(hidden.end, settled);
        for (Index key = std::max(hidden.begin, keys.begin); key < end; ++key)
          row(0, key - keys.begin) = -infinity<S>;
      }
      for (Index key = settled; key < keys.end; ++key) {
        if (!reaches(query, key)) row(0, key - keys.begin) = -infinity<S>;
      }
    }
  }

  const MaskParts& mask_;
  const Sequence& sequence_;
  Index first_draft_;
  Index first_end_;
};

}  // namespace posenc::detail
