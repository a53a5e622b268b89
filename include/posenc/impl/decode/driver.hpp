// Split-K decoding: each KV head's keys are cut into chunks, by their number alone, so that threads
// can share a long cache. The chunks' results are then merged by their softmax sums.
#pragma once

#include <bitset>

#include "posenc/impl/decode/task.hpp"

namespace posenc::detail {

template <class S>
class Decode {
 public:
  Decode(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        most_queries_(load.most_queries),
        stride_(padded<S>(call.value_dim)),
        rounds_(arena, call, load, Rounds::many_units(load), rows_in_round(load)),
        sums_(arena.take<SoftmaxSum>({rounds_.room()})),
        outputs_(arena.take<S>({rounds_.room(), stride_})),
        tasks_(arena, load.workers, call, most_queries_) {}

  void run(const DecodeProducts<S>& products, const AnyView& out) {
    const bool skips = DecodeTask<S>::skips(call_);
    const auto attend = [&](const Unit& unit, Index task, Index worker) {
      const Split split = split_of(unit);
      const Index chunk = split.slices == 1 ? task : task / split.slices;
      const Range members = members_of(split, task - chunk * split.slices);
      run_task(products, unit, split, chunk, members, worker, false);
      if (split.chunks > 1) return;
      if (adds_bias(call_)) refine(products, unit, split, members, worker);
      merge(unit, members, out);
    };
    // The nearest chunk's sums are what prove the others negligible, so it goes first.
    const auto early = [&](const Unit& unit) -> Index {
      return skips && split_of(unit).chunks > 1 ? split_of(unit).slices : 0;
    };
    while (rounds_.next([&](const Unit& unit) { return split_of(unit).chunks * rows_of(unit); })) {
      if (skips) rounds_.run(early, attend);
      rounds_.run(
          [&](const Unit& unit) { return split_of(unit).tasks() - early(unit); },
          [&](const Unit& unit, Index i, Index worker) { attend(unit, early(unit) + i, worker); });
      rounds_.run([&](const Unit& unit) -> Index { return split_of(unit).chunks > 1; },
                  [&](const Unit& unit, Index, Index worker) {
                    const Split split = split_of(unit);
                    for (Index slice = 0; adds_bias(call_) && slice < split.slices; ++slice)
                      refine(products, unit, split, members_of(split, slice), worker);
                    merge(unit, {0, call_.group}, out);
                  });
    }
  }

 private:
  static constexpr Index least_chunk = DecodeTask<S>::longest_tile;
  static constexpr Index most_chunks = 64;

  /// The rows of all a unit's chunks, if it has several.
  static constexpr Index most_results = 2048;

  /// A unit's tasks: chunks of its keys, times slices of its query heads.
  struct Split {
    Index chunks = 1;  // A unit that sees no key has one, which is empty.
    Index chunk_size = least_chunk;
    Index slices = 1;

    Index tasks() const { return chunks * slices; }
  };

  Index rows_of(const Unit& unit) const { return call_.group * unit.sequence.queries.count; }

  Split split_of(const Unit& unit) const {
    Split split;
    const Index rows = rows_of(unit);
    if (constexpr Index most = DecodeTask<S>::most_rows; rows > most)
      split.slices = ceil_div(call_.group, most / unit.sequence.queries.count);
    if (unit.seen.size() <= least_chunk) return split;
    const Index chunks = std::clamp<Index>(most_results / rows, 1, most_chunks);
    split.chunk_size = std::max(
        least_chunk, round_up(ceil_div(unit.seen.size(), chunks), DecodeTask<S>::short_tile));
    split.chunks = ceil_div(unit.seen.size(), split.chunk_size);
    return split;
  }

  /// How many rows of results a round has room for.
  Index rows_in_round(const Load& load) const {
    const Index rows = call_.group * load.most_queries;
    const Index largest = std::max(rows, std::min(most_chunks * rows, most_results));
    const Index chunks = std::clamp<Index>(ceil_div(load.most_keys, least_chunk), 1, most_chunks);
    return std::min(load.units * std::min(chunks * rows, largest), load.workers * largest);
  }

  Partial<S> partial(const Unit& unit, Index chunk) const {
    return Partial<S>{sums_, {outputs_, stride_}}.from(unit.place + chunk * rows_of(unit));
  }

  /// The query heads of a slice, counted within their group.
  Range members_of(const Split& split, Index slice) const {
    if (split.slices == 1) return {0, call_.group};
    return {slice * call_.group / split.slices, (slice + 1) * call_.group / split.slices};
  }

  void run_task(const DecodeProducts<S>& products, const Unit& unit, const Split& split,
                Index chunk, Range members, Index worker, bool refines) const {
    const Index row = members.begin * unit.sequence.queries.count;
    const Index end = unit.seen.end - chunk * split.chunk_size;  // Chunk 0 holds the last keys.
    const SeenKeys keys{{std::max(unit.seen.begin, end - split.chunk_size), end},
                        chunk + 1 == split.chunks ? unit.seen.front : Range{}};
    if (keys.empty()) return;
    const SoftmaxSum* nearest =
        chunk > 0 && DecodeTask<S>::skips(call_) ? partial(unit, 0).sums + row : nullptr;
    const Index head = unit.kv_head * call_.group;
    tasks_.make(worker, call_, most_queries_)
        .run(products, unit, {head + members.begin, head + members.end}, keys, nearest,
             partial(unit, chunk).from(row), refines);
  }

  /// Runs those chunks again that may need origins and weigh enough to matter. This waits for all
  /// the chunks, since a far one is seldom worth it beside a near one.
  void refine(const DecodeProducts<S>& products, const Unit& unit, const Split& split,
              Range members, Index worker) const {
    if (unit.seen.empty()) return;
    const Index count = unit.sequence.queries.count;
    std::bitset<most_chunks> is_coarse;
    for (Index row = members.begin * count; row < members.end * count; ++row) {
      const SoftmaxSum top = top_of(unit, split.chunks, row);
      if (top.origin == 0 && !may_need_origin(top.shift, top.sum)) continue;
      for (Index chunk = 0; chunk < split.chunks; ++chunk) {
        const SoftmaxSum& part = partial(unit, chunk).sums[row];
        const double rounding = 8 * std::numeric_limits<S>::epsilon() * std::abs(part.shift);
        if (part.origin == 0 && may_need_origin(part.shift, part.sum) &&
            top.above(part) < harmless_score + rounding)
          is_coarse.set(static_cast<std::size_t>(chunk));
      }
    }
    for (Index chunk = 0; is_coarse.any() && chunk < split.chunks; ++chunk) {
      if (is_coarse[static_cast<std::size_t>(chunk)])
        run_task(products, unit, split, chunk, members, worker, true);
    }
  }

  /// The sum of the chunk that holds a row's largest score.
  SoftmaxSum top_of(const Unit& unit, Index chunks, Index row) const {
    SoftmaxSum top = partial(unit, 0).sums[row];
    for (Index chunk = 1; chunk < chunks; ++chunk) {
      const SoftmaxSum& part = partial(unit, chunk).sums[row];
      if (part.sum != 0 && (top.sum == 0 || part.above(top) > 0)) top = part;
    }
    return top;
  }

  /// Writes the outputs of some of a unit's query heads.
  EIGEN_DONT_INLINE void merge(const Unit& unit, Range members, const AnyView& out) const {
    const Index chunks = split_of(unit).chunks;
    const Index count = unit.sequence.queries.count;
    const Location first = unit.sequence.query_place(unit.kv_head * call_.group + members.begin, 0);
    const Partial<S> total = partial(unit, 0);
    for (Index i = 0, row = members.begin * count; i < members.size(); ++i) {
      for (Index query = 0; query < count; ++query, ++row) {
        if (unit.seen.empty()) {
          total.sums[row] = {};
          std::fill_n(total.outputs[row], call_.value_dim, S{0});
        }
        const SoftmaxSum all = merge_row(unit, chunks, row);
        const double factor =
            finish_row(call_, {first.batch, first.head + i, first.token + query}, all);
        simd::scale_row(total.outputs[row], call_.value_dim, static_cast<S>(factor));
      }
    }
    out.write(first, members.size(), count, total.outputs.from(members.begin * count));
  }

  /// Adds up a row's outputs in those of chunk 0.
  SoftmaxSum merge_row(const Unit& unit, Index chunks, Index row) const {
    const Partial<S> total = partial(unit, 0);
    SoftmaxSum all = total.sums[row];
    for (Index chunk = 1; chunk < chunks; ++chunk) {
      const Partial<S> part = partial(unit, chunk);
      all.join(total.outputs[row], part.sums[row], part.outputs[row], call_.value_dim);
    }
    return all;
  }

  const EncodedCall<S>& call_;
  Index most_queries_;
  Index stride_;
  Rounds rounds_;
  SoftmaxSum* sums_;
  S* outputs_;
  PerWorker<DecodeTask<S>> tasks_;
};

}  // namespace posenc::detail
