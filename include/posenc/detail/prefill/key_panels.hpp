// Keys and values made ready for many queries: encoded once for each KV head and region, converted
// and made dense. Where the caller's memory is all that already, it is used as it is.
//
// A call goes through its KV heads in waves of a few slots, which keeps this memory small and warm.
#pragma once

#include "posenc/detail/call/encoded_call.hpp"
#include "posenc/detail/call/visibility.hpp"
#include "posenc/detail/simd/leaves.hpp"

namespace posenc::detail {

/// One KV head of one sequence.
struct Unit {
  Unit(const Geometry& geometry, Index index)
      : sequence(geometry.sequence(index / geometry.kv_heads)),
        kv_head(index % geometry.kv_heads) {}

  Sequence sequence;
  Index kv_head;
};

/// The most queries and keys of any sequence.
struct Longest {
  explicit Longest(const Geometry& geometry) {
    for (Index index = 0; index < geometry.sequences; ++index) {
      const Sequence sequence = geometry.sequence(index);
      queries = std::max(queries, sequence.queries.count);
      keys = std::max(keys, sequence.keys.count);
    }
  }

  Index queries = 0;
  Index keys = 0;
};

template <class S>
class KeyPanels {
 public:
  /// Keys are prepared in tasks of this many, and their norms are kept for blocks of this many.
  static constexpr Index task_size = 256;
  static constexpr Index block_size = 32;

  /// How many panels of keys or values a slot holds.
  static Index copies(const Problem<S>& problem) {
    return key_copies(problem) + (is_ready(problem, problem.v) ? 0 : 1);
  }

  KeyPanels(Arena& arena, const Problem<S>& problem, Index slots, Index keys, bool with_norms)
      : problem_(problem),
        capacity_(keys),
        key_copies_(key_copies(problem)),
        copies_values_(!is_ready(problem, problem.v)),
        blocks_(with_norms ? ceil_div(keys, block_size) : 0),
        keys_(arena.take<S>({slots, key_copies_, keys, problem.dim})),
        values_(arena.take<S>({copies_values_ ? slots : 0, keys, problem.value_dim})),
        norms_(arena.take<S>({slots, blocks_})) {}

  /// The number of tasks that prepare one slot.
  Index tasks() const {
    return key_copies_ > 0 || copies_values_ || blocks_ > 0 ? ceil_div(capacity_, task_size) : 0;
  }

  void prepare(Index slot, const Unit& unit, Index task) const {
    const Sequence& sequence = unit.sequence;
    const Visibility visibility(problem_, sequence);
    const Range queries{0, sequence.queries.count};
    const Range seen = visibility.keys_for_any(queries);
    const Range all{std::max(seen.begin, task * task_size),
                    std::min(seen.end, (task + 1) * task_size)};
    if (all.empty() || queries.empty()) return;
    // Those of all the keys, since a tile may span two tasks.
    const Range regions = problem_.regions_of(sequence, {0, queries, seen});
    for (Index begin = all.begin; begin < all.end;) {
      const Range block{begin, std::min(all.end, round_up(begin + 1, block_size))};
      for (Index region = regions.begin; region < std::min(regions.end, key_copies_); ++region) {
        problem_.read_keys(sequence, unit.kv_head, block, region,
                           key_copy(slot, region).from(begin));
      }
      if (copies_values_) {
        problem_.store.read(problem_.v, sequence.keys, unit.kv_head, block,
                            value_copy(slot).from(begin));
      }
      if (blocks_ > 0) measure(slot, unit, block);
      begin = block.end;
    }
  }

  Rows<const S> keys(Index slot, const Unit& unit, Index region) const {
    if (key_copies_ == 0) return in_place(problem_.k, unit);
    return key_copy(slot, region);
  }

  Rows<const S> values(Index slot, const Unit& unit) const {
    if (!copies_values_) return in_place(problem_.v, unit);
    return value_copy(slot);
  }

  /// At least the norm of each of these keys.
  S norm_bound(Index slot, Range keys) const {
    const Index first = keys.begin / block_size;
    return simd::largest_of(norms_ + slot * blocks_ + first, ceil_div(keys.end, block_size) - first,
                            S{0});
  }

 private:
  /// Rows that are far apart compete for the same few sets of the processor's cache.
  static bool is_ready(const Problem<S>& problem, const Tensor& tensor) {
    return tensor.holds<S>() && problem.store.is_contiguous() &&
           tensor.strides().token <= tensor.shape().dim;
  }

  static Index key_copies(const Problem<S>& problem) {
    return problem.encodes_keys || !is_ready(problem, problem.k) ? problem.regions : 0;
  }

  static Rows<const S> in_place(const Tensor& tensor, const Unit& unit) {
    return tensor.rows<const S>({unit.sequence.keys.batch, unit.kv_head, unit.sequence.keys.first});
  }

  Rows<S> key_copy(Index slot, Index region) const {
    return {keys_ + (slot * key_copies_ + region) * capacity_ * problem_.dim, problem_.dim};
  }

  Rows<S> value_copy(Index slot) const {
    return {values_ + slot * capacity_ * problem_.value_dim, problem_.value_dim};
  }

  void measure(Index slot, const Unit& unit, Range block) const {
    const Rows<const S> rows = keys(slot, unit, 0);
    S largest = 0;
    for (Index key = block.begin; key < block.end; ++key) {
      largest = std::max(largest, simd::norm_of(rows[key], problem_.dim));
    }
    norms_[slot * blocks_ + block.begin / block_size] = largest;
  }

  const Problem<S>& problem_;
  Index capacity_;
  Index key_copies_;
  bool copies_values_;
  Index blocks_;
  S* keys_;
  S* values_;
  S* norms_;
};

}  // namespace posenc::detail
