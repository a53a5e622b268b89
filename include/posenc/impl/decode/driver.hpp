// Split-K decoding: each KV head's keys are cut into segments, by their number alone, so that
// threads can share a long cache. The segments' results are then merged by their softmax sums.
#pragma once

#include <bitset>

#include "posenc/impl/decode/task.hpp"

namespace posenc::detail {

template <class S>
class Decode {
 public:
  Decode(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        stride_(padded<S>(call.value_dim)),
        rounds_(arena, call, load, Rounds::many_units(load), rows_in_round(load)),
        sums_(arena.take<SoftmaxSum>({rounds_.room()})),
        outputs_(arena.take<S>({rounds_.room(), stride_})),
        tasks_(arena.take<DecodeTask<S>>({load.workers})) {
    // Laying a task out again for each KV head would be a tenth of a short call.
    for (Index worker = 0; worker < load.workers; ++worker) {
      if (tasks_) {
        new (tasks_ + worker) DecodeTask<S>(arena, call, load.most_queries);
      } else {
        [[maybe_unused]] const DecodeTask<S> measured(arena, call, load.most_queries);
      }
    }
  }

  void run(const StorageProducts<S>& products, const AnyView& out) {
    const bool skips = DecodeTask<S>::skips(call_);
    const auto attend = [&](const Unit& unit, Index task, Index worker) {
      const Split split = split_of(unit);
      const Index segment = split.slices == 1 ? task : task / split.slices;
      const Range members = members_of(split, task - segment * split.slices);
      run_task(products, unit, split, segment, members, worker, false);
      if (split.segments > 1) return;
      if (adds_bias(call_)) refine(products, unit, split, members, worker);
      merge(unit, members, out);
    };
    // The nearest segment's sums are what prove the others negligible, so it goes first.
    const auto early = [&](const Unit& unit) -> Index {
      return skips && split_of(unit).segments > 1 ? split_of(unit).slices : 0;
    };
    while (
        rounds_.next([&](const Unit& unit) { return split_of(unit).segments * rows_of(unit); })) {
      if (skips) rounds_.run(early, attend);
      rounds_.run(
          [&](const Unit& unit) { return split_of(unit).tasks() - early(unit); },
          [&](const Unit& unit, Index i, Index worker) { attend(unit, early(unit) + i, worker); });
      rounds_.run([&](const Unit& unit) -> Index { return split_of(unit).segments > 1; },
                  [&](const Unit& unit, Index, Index worker) {
                    const Split split = split_of(unit);
                    for (Index slice = 0; adds_bias(call_) && slice < split.slices; ++slice)
                      refine(products, unit, split, members_of(split, slice), worker);
                    merge(unit, {0, call_.group}, out);
                  });
    }
  }

 private:
  static constexpr Index usual_segment = DecodeTask<S>::longest_tile;
  static constexpr Index most_segments = 64;

  /// The rows of all a unit's segments, if it has several.
  static constexpr Index most_results = 2048;

  /// A unit's tasks: segments of its keys, times slices of its query heads.
  struct Split {
    Index segments = 1;  // A unit that sees no key has one, which is empty.
    Index segment_size = usual_segment;
    Index slices = 1;

    Index tasks() const { return segments * slices; }
  };

  Index rows_of(const Unit& unit) const { return call_.group * unit.sequence.queries.count; }

  /// The most keys that are not worth sharing between two threads.
  Index least_segment(Index rows) const {
    constexpr Index multiplications = 1 << 21;
    const Index each = std::max<Index>(rows * (call_.dim + call_.value_dim), 1);
    return std::clamp<Index>(multiplications / each, usual_segment / 2, usual_segment);
  }

  Split split_of(const Unit& unit) const {
    Split split;
    const Index rows = rows_of(unit);
    if (constexpr Index most = DecodeTask<S>::most_rows; rows > most)
      split.slices = ceil_div(call_.group, most / unit.sequence.queries.count);
    const Index keys = unit.seen.size();
    if (keys <= least_segment(rows)) return split;
    // A count runs through all the keys in turn.
    if (call_.tables.counts) return {1, keys, split.slices};
    const Index segments = std::clamp<Index>(most_results / rows, 1, most_segments);
    // A short sequence has two halves, and a longer one whole tiles.
    const Index size =
        std::max(std::min(ceil_div(keys, 2), usual_segment), ceil_div(keys, segments));
    split.segment_size = round_up(size, DecodeTask<S>::short_tile);
    split.segments = ceil_div(unit.seen.size(), split.segment_size);
    return split;
  }

  /// How many rows of results a round has room for.
  Index rows_in_round(const Load& load) const {
    const Index rows = call_.group * load.most_queries;
    const Index largest = std::max(rows, std::min(most_segments * rows, most_results));
    const Index segments =
        std::clamp<Index>(ceil_div(load.most_keys, usual_segment / 2), 1, most_segments);
    return std::min(load.units * std::min(segments * rows, largest), load.workers * largest);
  }

  Partial<S> partial(const Unit& unit, Index segment) const {
    return Partial<S>{sums_, {outputs_, stride_}}.from(unit.place + segment * rows_of(unit));
  }

  /// The query heads of a slice, counted within their group.
  Range members_of(const Split& split, Index slice) const {
    if (split.slices == 1) return {0, call_.group};
    return {slice * call_.group / split.slices, (slice + 1) * call_.group / split.slices};
  }

  void run_task(const StorageProducts<S>& products, const Unit& unit, const Split& split,
                Index segment, Range members, Index worker, bool refines) const {
    const Index row = members.begin * unit.sequence.queries.count;
    const Index end =
        unit.seen.end - segment * split.segment_size;  // Segment 0 holds the last keys.
    const SeenKeys keys{{std::max(unit.seen.begin, end - split.segment_size), end},
                        segment + 1 == split.segments ? unit.seen.front : Range{}};
    if (keys.empty()) return;
    const SoftmaxSum* nearest =
        segment > 0 && DecodeTask<S>::skips(call_) ? partial(unit, 0).sums + row : nullptr;
    const Index head = unit.kv_head * call_.group;
    tasks_[worker].run(products, unit, {head + members.begin, head + members.end}, keys, nearest,
                       partial(unit, segment).from(row), refines);
  }

  /// Runs those segments again that may need origins and weigh enough to matter. This waits for all
  /// the segments, since a far one is seldom worth it beside a near one.
  void refine(const StorageProducts<S>& products, const Unit& unit, const Split& split,
              Range members, Index worker) const {
    if (unit.seen.empty()) return;
    const Index count = unit.sequence.queries.count;
    std::bitset<most_segments> is_coarse;
    for (Index row = members.begin * count; row < members.end * count; ++row) {
      const SoftmaxSum top = top_of(unit, split.segments, row);
      if (top.origin == 0 && !may_need_origin(top.shift, top.sum)) continue;
      for (Index segment = 0; segment < split.segments; ++segment) {
        const SoftmaxSum& part = partial(unit, segment).sums[row];
        const double rounding = 8 * std::numeric_limits<S>::epsilon() * std::abs(part.shift);
        if (part.origin == 0 && may_need_origin(part.shift, part.sum) &&
            top.above(part) < harmless_score + rounding)
          is_coarse.set(static_cast<std::size_t>(segment));
      }
    }
    for (Index segment = 0; is_coarse.any() && segment < split.segments; ++segment) {
      if (is_coarse[static_cast<std::size_t>(segment)])
        run_task(products, unit, split, segment, members, worker, true);
    }
  }

  /// The sum of the segment that holds a row's largest score.
  SoftmaxSum top_of(const Unit& unit, Index segments, Index row) const {
    SoftmaxSum top = partial(unit, 0).sums[row];
    for (Index segment = 1; segment < segments; ++segment) {
      const SoftmaxSum& part = partial(unit, segment).sums[row];
      if (part.sum != 0 && (top.sum == 0 || part.above(top) > 0)) top = part;
    }
    return top;
  }

  /// Writes the outputs of some of a unit's query heads.
  EIGEN_DONT_INLINE void merge(const Unit& unit, Range members, const AnyView& out) const {
    const Index segments = split_of(unit).segments;
    const Index count = unit.sequence.queries.count;
    const Location first =
        unit.sequence.query_location(unit.kv_head * call_.group + members.begin, 0);
    const Partial<S> total = partial(unit, 0);
    for (Index i = 0, row = members.begin * count; i < members.size(); ++i) {
      for (Index query = 0; query < count; ++query, ++row) {
        if (unit.seen.empty()) {
          total.sums[row] = {};
          std::fill_n(total.outputs[row], call_.value_dim, S{0});
        }
        const SoftmaxSum all = segments > 1 ? merge_row(unit, segments, row) : total.sums[row];
        const double factor =
            finish_row(call_, {first.batch, first.head + i, first.token + query}, all);
        simd::scale_row(total.outputs[row], call_.value_dim, static_cast<S>(factor));
      }
    }
    out.write(first, members.size(), count, total.outputs.from(members.begin * count));
  }

  /// Adds up a row's outputs in those of segment 0.
  SoftmaxSum merge_row(const Unit& unit, Index segments, Index row) const {
    const Partial<S> total = partial(unit, 0);
    SoftmaxSum all = total.sums[row];
    for (Index segment = 1; segment < segments; ++segment) {
      const Partial<S> part = partial(unit, segment);
      all.join(total.outputs[row], part.sums[row], part.outputs[row], call_.value_dim);
    }
    return all;
  }

  const EncodedCall<S>& call_;
  Index stride_;
  Rounds rounds_;
  SoftmaxSum* sums_;
  S* outputs_;
  DecodeTask<S>* tasks_;
};

}  // namespace posenc::detail
