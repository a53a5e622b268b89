// Split-K decoding: each KV head's keys are cut into chunks, by their number alone, so that threads
// can share a long cache. The chunks' results are then merged by their softmax sums.
#pragma once

#include "posenc/detail/decode/task.hpp"

namespace posenc::detail {

/// Runs the sequences that have at most `few` queries.
template <class S>
class Decode {
 public:
  Decode(Arena& arena, const EncodedCall<S>& call, Longest longest, Index few, Index workers)
      : call_(call),
        few_(std::min(few, longest.queries)),
        workers_(workers),
        units_(call.sequences * call.kv_heads),
        chunks_(std::clamp<Index>(ceil_div(longest.keys, least_chunk), 1, most_chunks)),
        rows_(call.group * few_),
        stride_(padded<S>(call.value_dim)),
        sums_(arena.take<SoftmaxSum>({units_, chunks_, rows_})),
        outputs_(arena.take<S>({units_, chunks_, rows_, stride_})),
        tasks_(arena, workers, call, few_) {}

  void run(const DecodeProducts<S>& products, const AnyView& out) const {
    const Executor& executor = call_.options.executor;
    // The nearest chunk's sums are what prove the others negligible.
    const Index early = chunks_ > 1 && DecodeTask<S>::skips(call_) ? 1 : 0;
    for (const Range chunks : {Range{0, early}, Range{early, chunks_}}) {
      parallel_for(executor, workers_, units_ * chunks.size(), [&](Index task, Index worker) {
        const Index index = task / chunks.size();
        const Index chunk = chunks.begin + task % chunks.size();
        const Unit unit(call_, index);
        const Range keys = keys_of(unit, chunk);
        const SoftmaxSum* nearest = chunks.begin > 0 ? partial(index, 0).sums : nullptr;
        if (!keys.empty()) {
          tasks_.make(worker, call_, few_)
              .run(products, unit, keys, nearest, partial(index, chunk));
        }
        if (chunks_ == 1) merge(index, out);
      });
    }
    if (chunks_ == 1) return;
    parallel_for(executor, workers_, units_, [&](Index index, Index) { merge(index, out); });
  }

 private:
  static constexpr Index least_chunk = DecodeTask<S>::longest_tile;
  static constexpr Index most_chunks = 64;

  bool takes(const Unit& unit) const {
    return unit.sequence.queries.count > 0 && unit.sequence.queries.count <= few_;
  }

  /// Chunk 0 holds the last keys.
  Range keys_of(const Unit& unit, Index chunk) const {
    if (!takes(unit)) return {};
    const Range seen =
        Visibility(call_, unit.sequence).keys_for_any({0, unit.sequence.queries.count});
    const Index size = std::max(
        least_chunk, round_up(ceil_div(seen.size(), most_chunks), DecodeTask<S>::short_tile));
    return {std::max(seen.begin, seen.end - (chunk + 1) * size), seen.end - chunk * size};
  }

  Partial<S> partial(Index unit, Index chunk) const {
    const Index row = (unit * chunks_ + chunk) * rows_;
    return {sums_ + row, {outputs_ + row * stride_, stride_}};
  }

  void merge(Index index, const AnyView& out) const {
    const Unit unit(call_, index);
    if (!takes(unit)) return;
    Index chunks = 0;
    while (chunks < chunks_ && !keys_of(unit, chunks).empty()) ++chunks;
    const Index count = unit.sequence.queries.count;
    for (Index row = 0; row < call_.group * count; ++row) {
      const Place query =
          unit.sequence.query_place(unit.kv_head * call_.group + row / count, row % count);
      SoftmaxSum all{.shift = std::numeric_limits<double>::lowest()};
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        all.shift = std::max(all.shift, partial(index, chunk).sums[row].shift);
      }
      const Rows<S> total = partial(index, 0).outputs.from(row);
      if (chunks == 0) std::fill_n(total.data, call_.value_dim, S{0});
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        const Partial<S> part = partial(index, chunk);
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
  Index few_;
  Index workers_;
  Index units_;
  Index chunks_;
  Index rows_;
  Index stride_;
  SoftmaxSum* sums_;
  S* outputs_;
  PerWorker<DecodeTask<S>> tasks_;
};

}  // namespace posenc::detail
