// One table of vectors that are chosen by distance or by a count, as the kernels see it.
#pragma once

#include <array>
#include <functional>

#include "posenc/core/content.hpp"
#include "posenc/detail/lanes.hpp"
#include "posenc/detail/pair_block.hpp"

namespace posenc {

template <ComputeScalar S>
class Table;

namespace detail {

template <class S>
struct DistanceTerm;

/// A tile's keys, for the terms in their content.
template <class S>
struct KeyContent {
  Rows<const S> keys = {};
  double scale = 1;  // The call's.
  Index most_slots = 0;
  std::byte* scratch = nullptr;  // For KeyContentScratch.
};

/// by_pair(query, key) += by_slot(query, the slot of their distance)
template <class S>
void gather_slots(const DistanceTerm<S>& term, const PairBlock& pairs, PairMatrix<S> by_slot,
                  PairMatrix<S> by_pair);

/// The reverse of gather_slots.
template <class S>
void scatter_slots(const DistanceTerm<S>& term, const PairBlock& pairs, PairMatrix<S> by_slot,
                   PairMatrix<S> by_pair);

/// scores[key][query] += <key, the row of their distance>
template <class S>
void add_key_content(const DistanceTerm<S>& term, const PairBlock& pairs,
                     const KeyContent<S>& content, Rows<S> scores);

/// A tile for a term whose rows are chosen by a count. A query's tiles come from its last key back.
template <class S>
struct CountTile {
  Index queries = 0;
  Index keys = 0;
  PairMatrix<S> scores = {};  // Or their gradients.
  PairMatrix<S> gates = {};
  PairMatrix<S> by_slot = {};
  double* counts = nullptr;  // Each query's so far.
};

/// Fills the gates, and adds the term. `origins` may be null.
template <class S>
void add_by_count(const DistanceTerm<S>& term, const CountTile<S>& tile, const double* origins);

/// A gate moves the counts of all earlier keys, which come later. So a first pass, without
/// `d_by_slot`, adds up each query's gradients with respect to its counts. The second takes them
/// out again one by one, and adds what is left to the gradient of each score.
template <class S>
void differentiate_counts(const DistanceTerm<S>& term, const CountTile<S>& tile, S* d_counts,
                          PairMatrix<S> d_by_slot);

template <class S>
struct DistanceTerm {
  const Table<S>* table = nullptr;
  Rows<const S> values = {};  // The table from first_row and first_column on.
  Index first_row = 0;
  Index first_column = 0;
  Index width = 0;
  RowMap map = {};
  Index axis = 0;

  Content content = Content::query;
  bool scaled = true;
  const Table<S>* offsets = nullptr;
  const std::function<double(Position)>* factor = nullptr;

  // DistanceVectors sets these, so only a program with tables compiles their loops.
  decltype(&gather_slots<S>) gather = nullptr;
  decltype(&scatter_slots<S>) scatter = nullptr;
  decltype(&add_key_content<S>) add_keys = nullptr;

  // Set in their place where a count of gates chooses the row, and not the distance.
  decltype(&add_by_count<S>) count = nullptr;
  decltype(&differentiate_counts<S>) differentiate_count = nullptr;
  double gate_slope = 1;
  double gate_offset = 0;

  /// Whether these counts have all reached the last row. One that is zero may have seen no key.
  bool is_saturated(const double* counts, Index queries) const {
    const auto last = static_cast<double>(map.count - 1);
    return std::none_of(counts, counts + queries, [&](double n) { return n == 0 || n < last; });
  }

  /// The rows in use.
  Rows<const S> rows() const { return values.from(map.first); }

  /// What multiplies the content of a token at this position.
  double factor_at(Position position, double scale) const {
    return (scaled ? scale : 1) * (factor ? (*factor)(position) : 1);
  }
};

/// Fixed in size, because a call with a workspace allocates nothing.
template <class S>
struct DistanceTerms {
  static constexpr std::size_t capacity = 8;

  std::array<DistanceTerm<S>, capacity> terms;
  std::size_t count = 0;

  DistanceTerm<S>* begin() { return terms.data(); }
  DistanceTerm<S>* end() { return terms.data() + count; }
  const DistanceTerm<S>* begin() const { return terms.data(); }
  const DistanceTerm<S>* end() const { return terms.data() + count; }

  /// Calls visit(term, its first slot) for the terms that have slots for each query, which follow
  /// one another. Returns how many slots there are.
  template <class Visit>
  Index for_each_slotted(const Visit& visit) const {
    Index first = 0;
    for (const DistanceTerm<S>& term : *this) {
      if (term.content == Content::key) continue;
      visit(term, first);
      first += term.map.slot_count();
    }
    return first;
  }

  /// Calls visit(term, its first slot) for the one that counts, if any does.
  template <class Visit>
  void for_counted(const Visit& visit) const {
    for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      if (term.count) visit(term, first);
    });
  }

  Index slot_count() const {
    return for_each_slotted([](const DistanceTerm<S>&, Index) {});
  }

  void gather(const PairBlock& pairs, PairMatrix<S> by_slot, PairMatrix<S> by_pair) const {
    for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      if (term.gather) term.gather(term, pairs, by_slot.from(0, first), by_pair);
    });
  }

  void scatter(const PairBlock& pairs, PairMatrix<S> by_pair, PairMatrix<S> by_slot) const {
    for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      if (term.scatter) term.scatter(term, pairs, by_slot.from(0, first), by_pair);
    });
  }
};

/// A block of keys takes the queries' place in the lanes.
template <class S>
struct KeyContentScratch {
  /// With more keys, each is multiplied by more rows that it does not select.
  static constexpr Index block = 32;

  KeyContentScratch(Arena& arena, Index width, Index most_slots)
      : key_rows{arena.take<S>({block, padded<S>(width)}), padded<S>(width)},
        key_lanes{arena.take<S>({padded<S>(width), block}), block},
        by_slot{arena.take<S>({most_slots, block}), block},
        by_query{arena.take<S>({tile_queries, block}), block},
        by_key{arena.take<S>({block, tile_queries}), tile_queries} {}

  static std::byte* take(Arena& arena, Index width, Index most_slots) {
    Arena measure;
    if (most_slots > 0) KeyContentScratch(measure, width, most_slots);
    return arena.take<std::byte>({measure.used()});
  }

  Rows<S> key_rows;
  Rows<S> key_lanes;
  Rows<S> by_slot;
  Rows<S> by_query;
  Rows<S> by_key;
};

}  // namespace detail
}  // namespace posenc
