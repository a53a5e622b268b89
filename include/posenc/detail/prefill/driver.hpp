// Shares prefill among threads. It goes through the KV heads in rounds: first their keys are made
// ready, and then each tile of queries is a task.
#pragma once

#include "posenc/detail/prefill/task.hpp"

namespace posenc::detail {

template <class S>
class Prefill {
 public:
  Prefill(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        rounds_(arena, call, load, KeyPanels<S>::units_in_round(load), keys_in_round(load)),
        panels_(arena, call, rounds_.room(), PrefillTask<S>::skips(call)),
        tasks_(arena, load.workers, call) {}

  void run(Bfloat16Product<S> bfloat16_product, const AnyView& out) {
    const auto tasks_of = [&](const Unit& unit) { return tasks_for(unit.sequence.queries.count); };
    while (
        rounds_.next([](const Unit& unit) { return KeyPanels<S>::room_for(unit.seen.size()); })) {
      panels_.prepare(rounds_);
      rounds_.run(tasks_of, [&](const Unit& unit, Index task, Index worker) {
        // The last queries see the most keys, so they start first and the threads end together.
        const Index begin = (tasks_of(unit) - 1 - task) / call_.group * tile_queries;
        const Range queries{begin, std::min(unit.sequence.queries.count, begin + tile_queries)};
        const Index head = unit.kv_head * call_.group + task % call_.group;
        tasks_.make(worker, call_).run(bfloat16_product, panels_, unit, head, queries, out);
      });
    }
  }

 private:
  Index tasks_for(Index queries) const { return ceil_div(queries, tile_queries) * call_.group; }

  /// Enough KV heads to give each worker many tasks, or a few where the keys are very long. Their
  /// copies stay within the size of K.
  Index keys_in_round(const Load& load) const {
    constexpr Index modest_bytes = 16 << 20;
    const Index longest = KeyPanels<S>::room_for(load.most_keys);
    const Index copies = KeyPanels<S>::copies(call_);
    if (copies == 0) return KeyPanels<S>::room_for_all(load);
    const auto keys_for = [&](Index tasks_each) {
      return longest * ceil_div(tasks_each * (load.workers - 1), tasks_for(load.most_queries));
    };
    const Index modest = modest_bytes / std::max<Index>(copies * call_.dim * Index{sizeof(S)}, 1);
    const Index wanted = std::max(keys_for(2), std::min(keys_for(16), modest));
    return std::max(longest, std::min(wanted, KeyPanels<S>::room_for_all(load) / copies));
  }

  const EncodedCall<S>& call_;
  Rounds rounds_;
  KeyPanels<S> panels_;
  PerWorker<PrefillTask<S>> tasks_;
};

}  // namespace posenc::detail
