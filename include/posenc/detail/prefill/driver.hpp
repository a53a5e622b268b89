// Shares prefill among threads. It goes through the KV heads in rounds: first their keys are made
// ready, and then each tile of queries is a task.
#pragma once

#include "posenc/detail/prefill/task.hpp"

namespace posenc::detail {

/// Runs the sequences that have more than `few` queries.
template <class S>
class Prefill {
 public:
  Prefill(Arena& arena, const EncodedCall<S>& call, Longest longest, Index few, Index workers)
      : call_(call),
        few_(few),
        workers_(workers),
        units_(call.sequences * call.kv_heads),
        tiles_(ceil_div(longest.queries, tile_queries)),
        panel_count_(heads_per_round()),
        panels_(arena, call, panel_count_, longest.keys, PrefillTask<S>::skips(call)),
        tasks_(arena, workers, call) {}

  void run(Bfloat16Product<S> bfloat16_product, const AnyView& out) const {
    const Executor& executor = call_.options.executor;
    const Index per_slot = tiles_ * call_.group;
    for (Index first = 0; first < units_; first += panel_count_) {
      const Index panel_count = std::min(panel_count_, units_ - first);
      parallel_for(executor, workers_, panel_count * panels_.tasks(), [&](Index task, Index) {
        const Index panel = task / panels_.tasks();
        const Unit unit(call_, first + panel);
        if (unit.sequence.queries.count > few_)
          panels_.prepare(panel, unit, task % panels_.tasks());
      });
      parallel_for(executor, workers_, panel_count * per_slot, [&](Index task, Index worker) {
        const Index panel = task / per_slot;
        const Unit unit(call_, first + panel);
        const Index count = unit.sequence.queries.count;
        // The last queries see the most keys, so they start first and the threads end together.
        const Index begin = (tiles_ - 1 - task % per_slot / call_.group) * tile_queries;
        if (count <= few_ || begin >= count) return;
        const Index head = unit.kv_head * call_.group + task % call_.group;
        tasks_.make(worker, call_)
            .run(bfloat16_product, panels_, panel, unit, head,
                 {begin, std::min(count, begin + tile_queries)}, out);
      });
    }
  }

 private:
  /// Enough KV heads to give each worker many tasks, while their copies stay within the size of K.
  Index heads_per_round() const {
    const Index copies = KeyPanels<S>::copies(call_);
    if (copies == 0) return units_;
    const Index wanted = ceil_div(16 * (workers_ - 1), tiles_ * call_.group);
    return std::max<Index>(1, std::min(wanted, units_ / copies));
  }

  const EncodedCall<S>& call_;
  Index few_;
  Index workers_;
  Index units_;
  Index tiles_;
  Index panel_count_;
  KeyPanels<S> panels_;
  PerWorker<PrefillTask<S>> tasks_;
};

}  // namespace posenc::detail
