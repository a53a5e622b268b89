// Shares prefill among threads, in one of two ways that give the same bits.
//
// Where there are plenty of short KV heads, or one thread, a task takes whole heads, and makes
// their keys ready just before they are needed. Otherwise the heads go in rounds: first all threads
// make their keys ready, and then each tile of queries is a task.
#pragma once

#include "posenc/impl/prefill/task.hpp"

namespace posenc::detail {

template <class S>
class Prefill {
 public:
  Prefill(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        load_(load),
        rounds_(arena, call, load, Rounds::many_units(load),
                std::max(keys_in_round(load), keys_of_own_panels())),
        panels_(arena, call, rounds_.room(), PrefillTask<S>::skips(call)),
        tasks_(arena, load.workers, call) {}

  void run(const AnyView& out) {
    const auto task_of = [&](Index worker, const auto& use) {
      PrefillTask<S> task = tasks_.make(worker, call_);
      use(task);
    };
    if (takes_whole_units()) {
      while (rounds_.next([](const Unit&) { return Index{0}; })) {
        const std::span<const Unit> units = rounds_.units();
        const Index each =
            load_.workers == 1 ? std::ssize(units) : ceil_div(std::ssize(units), 8 * load_.workers);
        parallel_for(call_.options.executor, load_.workers, ceil_div(std::ssize(units), each),
                     [&](Index index, Index worker) {
                       const Unit* end =
                           units.data() + std::min<Index>(std::ssize(units), (index + 1) * each);
                       task_of(worker, [&](PrefillTask<S>& task) {
                         run_units(task, {units.data() + index * each, end},
                                   worker * KeyPanels<S>::room_for(load_.most_keys), out);
                       });
                     });
      }
      return;
    }
    const auto tasks_of = [&](const Unit& unit) { return tasks_for(unit.sequence.queries.count); };
    while (
        rounds_.next([](const Unit& unit) { return KeyPanels<S>::room_for(unit.seen.count()); })) {
      panels_.prepare(rounds_);
      rounds_.run(tasks_of, [&](const Unit& unit, Index index, Index worker) {
        KeyPanel<S> panel = panels_.filled(unit);
        // The last queries see the most keys, so they start first and the threads end together.
        const QueryTile job = tile_of(unit, tasks_of(unit) - 1 - index);
        task_of(worker, [&](PrefillTask<S>& task) { task.run(job, panel, out, {}, panel); });
      });
    }
  }

 private:
  static constexpr Index short_keys = 1024;
  static constexpr Index least_units_each = 4;

  Index tasks_for(Index queries) const { return ceil_div(queries, tile_queries) * call_.group; }

  /// The tiles are as equal as whole vectors allow, since a narrow one is slow.
  QueryTile tile_of(const Unit& unit, Index index) const {
    constexpr Index step = line_values<float>;
    const Index count = unit.sequence.queries.count;
    const Index head = unit.kv_head * call_.group;
    if (count <= tile_queries) return {&unit, head + index, {0, count}};
    const Index tiles = ceil_div(count, tile_queries);
    const Index spare = tiles * tile_queries / step - ceil_div(count, step);
    const Index shortened = std::min(spare, tiles - 1);
    const auto start = [&](Index tile) {
      return tile * tile_queries - std::min(tile, shortened) * step;
    };
    const Index tile = index / call_.group;
    return {&unit, head + index % call_.group, {start(tile), std::min(count, start(tile + 1))}};
  }

  bool takes_whole_units() const {
    const double largest =
        static_cast<double>(load_.most_queries) * static_cast<double>(load_.most_keys);
    const double share =
        load_.pairs * static_cast<double>(call_.kv_heads) / static_cast<double>(load_.workers);
    return load_.workers == 1 ||
           (load_.most_keys <= short_keys && load_.units >= least_units_each * load_.workers &&
            least_units_each * largest <= share);
  }

  /// Both schedules reserve this, so more keys never need less scratch.
  Index keys_of_own_panels() const {
    return std::min(load_.workers, load_.units / least_units_each) *
           KeyPanels<S>::room_for(std::min(load_.most_keys, short_keys));
  }

  EIGEN_DONT_INLINE void run_units(PrefillTask<S>& task, std::span<const Unit> units, Index place,
                                   const AnyView& out) const {
    QueryTile job = tile_of(units.front(), 0);
    for (const Unit& unit : units) {
      KeyPanel<S> panel = panels_.empty(unit, place);
      panel.fill_front();
      for (Index index = 1; index < tasks_for(unit.sequence.queries.count); ++index) {
        const QueryTile next = tile_of(unit, index);
        task.run(std::exchange(job, next), panel, out, next, panel);
      }
      const bool is_last = &unit == &units.back();
      const Unit& following = is_last ? unit : (&unit)[1];
      const QueryTile next = is_last ? QueryTile{} : tile_of(following, 0);
      task.run(std::exchange(job, next), panel, out, next, panels_.empty(following, place));
    }
  }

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
  const Load& load_;
  Rounds rounds_;
  KeyPanels<S> panels_;
  PerWorker<PrefillTask<S>> tasks_;
};

}  // namespace posenc::detail
