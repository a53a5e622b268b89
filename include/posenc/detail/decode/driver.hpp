// Split-K decoding: each KV head's keys are cut into chunks, by their number alone, so that threads
// can share a long cache. The chunks' results are then merged by their softmax sums.
#pragma once

#include "posenc/detail/decode/task.hpp"

namespace posenc::detail {

template <class S>
class Decode {
 public:
  /// A round has room for the results of a number of chunks.
  Decode(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        most_queries_(load.most_queries),
        rows_(call.group * most_queries_),
        stride_(padded<S>(call.value_dim)),
        rounds_(arena, call, load, Rounds::many_units(load), chunks_in_round(load)),
        sums_(arena.take<SoftmaxSum>({rounds_.room(), rows_})),
        outputs_(arena.take<S>({rounds_.room(), rows_, stride_})),
        tasks_(arena, load.workers, call, most_queries_) {}

  void run(const DecodeProducts<S>& products, const AnyView& out) {
    const bool skips = DecodeTask<S>::skips(call_);
    // The nearest chunk's sums are what prove the others negligible, so it goes first.
    const auto early = [&](const Unit& unit) -> Index { return skips && chunks_of(unit) > 1; };
    const auto attend = [&](const Unit& unit, Index chunk, Index worker) {
      const Range keys = keys_of(unit, chunk);
      const SoftmaxSum* nearest = skips && chunk > 0 ? partial(unit, 0).sums : nullptr;
      if (!keys.empty())
        tasks_.make(worker, call_, most_queries_)
            .run(products, unit, keys, nearest, partial(unit, chunk));
      if (chunks_of(unit) == 1) merge(unit, out);
    };
    while (rounds_.next([](const Unit& unit) { return chunks_of(unit); })) {
      if (skips) rounds_.run(early, attend);
      rounds_.run(
          [&](const Unit& unit) { return chunks_of(unit) - early(unit); },
          [&](const Unit& unit, Index i, Index worker) { attend(unit, early(unit) + i, worker); });
      rounds_.run([](const Unit& unit) -> Index { return chunks_of(unit) > 1; },
                  [&](const Unit& unit, Index, Index) { merge(unit, out); });
    }
  }

 private:
  static constexpr Index least_chunk = DecodeTask<S>::longest_tile;
  static constexpr Index most_chunks = 64;

  static Index chunks_in_round(const Load& load) {
    const Index longest = std::clamp<Index>(ceil_div(load.most_keys, least_chunk), 1, most_chunks);
    return std::min(load.units * longest, load.workers * most_chunks);
  }

  static Index chunk_size(const Unit& unit) {
    return std::max(least_chunk,
                    round_up(ceil_div(unit.seen.size(), most_chunks), DecodeTask<S>::short_tile));
  }

  /// A unit that sees no key has one empty chunk.
  static Index chunks_of(const Unit& unit) {
    return unit.seen.size() <= least_chunk ? 1 : ceil_div(unit.seen.size(), chunk_size(unit));
  }

  /// Chunk 0 holds the last keys.
  static Range keys_of(const Unit& unit, Index chunk) {
    const Index end = unit.seen.end - chunk * chunk_size(unit);
    return {std::max(unit.seen.begin, end - chunk_size(unit)), end};
  }

  Partial<S> partial(const Unit& unit, Index chunk) const {
    const Index row = (unit.place + chunk) * rows_;
    return {sums_ + row, {outputs_ + row * stride_, stride_}};
  }

  EIGEN_DONT_INLINE void merge(const Unit& unit, const AnyView& out) const {
    const Index chunks = unit.seen.empty() ? 0 : chunks_of(unit);
    const Index count = unit.sequence.queries.count;
    for (Index row = 0; row < call_.group * count; ++row) {
      const Place query =
          unit.sequence.query_place(unit.kv_head * call_.group + row / count, row % count);
      SoftmaxSum all{.shift = std::numeric_limits<double>::lowest()};
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        all.shift = std::max(all.shift, partial(unit, chunk).sums[row].shift);
      }
      const Rows<S> total = partial(unit, 0).outputs.from(row);
      if (chunks == 0) std::fill_n(total.data, call_.value_dim, S{0});
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        const Partial<S> part = partial(unit, chunk);
        const double keep = std::exp(part.sums[row].shift - all.shift);
        all.sum += keep * part.sums[row].sum;
        simd::scale_row(part.outputs[row], call_.value_dim, static_cast<S>(keep));
        if (chunk > 0) simd::add_row(total.data, part.outputs[row], call_.value_dim);
      }
      simd::scale_row(total.data, call_.value_dim, static_cast<S>(finish_row(call_, query, all)));
      out.write(query, 1, total);
    }
  }

  const EncodedCall<S>& call_;
  Index most_queries_;
  Index rows_;
  Index stride_;
  Rounds rounds_;
  SoftmaxSum* sums_;
  S* outputs_;
  PerWorker<DecodeTask<S>> tasks_;
};

}  // namespace posenc::detail
