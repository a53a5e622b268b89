// What every driver needs to cut a call into tasks and to find them threads and memory. Each
// sequence gets tasks and memory by its own size, so one long sequence makes no short one dearer.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "posenc/impl/base/parallel_for.hpp"
#include "posenc/impl/call/visibility.hpp"

namespace posenc::detail {

/// The unit of work: one KV head of one sequence, with all the query heads that share it.
struct Unit {
  Sequence sequence;
  Index kv_head = 0;
  SeenKeys seen = {};    // The keys that any query may see.
  Index number = 0;      // Within its round.
  Index place = 0;       // Where its share of the round's memory starts.
  Index first_task = 0;  // Within the tasks that its round is running.
};

/// The sequences that one kernel takes, and how large they are.
struct Load {
  /// keys_of(sequence) says how many keys the kernel works on, and is empty if it does not take it.
  using KeysOf = FunctionRef<std::optional<Index>(const Sequence&)>;

  /// The function must outlive the load.
  EIGEN_DONT_INLINE Load(const CallLayout& call, KeysOf keys_of_sequence)
      : keys_of(keys_of_sequence) {
    for (Index index = 0; index < call.sequences; ++index) {
      const Sequence sequence = call.sequence(index);
      const std::optional<Index> taken = keys_of(sequence);
      if (!taken) continue;
      const Index keys = *taken;
      units += call.kv_heads;
      most_queries = std::max(most_queries, sequence.queries.count);
      most_keys = std::max(most_keys, keys);
      total_keys = std::min(total_keys + keys * call.kv_heads, max_elements);
      pairs += static_cast<double>(sequence.queries.count) * static_cast<double>(keys);
    }
    // Only as many threads as are worth waking. Results do not depend on it.
    constexpr double multiplications_per_worker = 1 << 17;
    const double work =
        pairs * static_cast<double>(call.heads) * static_cast<double>(call.dim + call.value_dim);
    const auto threads = static_cast<double>(call.options.executor.threads());
    workers = static_cast<Index>(std::clamp(work / multiplications_per_worker, 1.0, threads));
  }

  KeysOf keys_of;
  Index units = 0;
  Index most_queries = 0;
  Index most_keys = 0;
  Index total_keys = 0;  // Over all units.
  double pairs = 0;      // Of a query and a key, in one head.
  Index workers = 1;
};

/// Goes through a load's units in order, as many at a time as fit a fixed amount of memory.
class Rounds {
 public:
  /// `room` is a round's capacity, in the units of `size_of`. It must hold the largest unit.
  Rounds(Arena& arena, const CallLayout& call, const Load& load, Index most_units, Index room)
      : call_(call),
        load_(load),
        most_units_(std::min(most_units, load.units)),
        room_(room),
        units_(arena.take<Unit>({most_units_})) {}

  /// Enough units in a round to hide the wait at its end.
  static Index many_units(const Load& load) { return 64 * load.workers; }

  Index most_units() const { return most_units_; }
  Index room() const { return room_; }
  std::span<const Unit> units() const { return {units_, static_cast<std::size_t>(count_)}; }

  /// Gathers the next round, if any unit is left. Each unit of a sequence takes the same
  /// size_of(unit) of the room.
  bool next(FunctionRef<Index(const Unit&)> size_of) {
    count_ = 0;
    for (Index used = 0; next_sequence_ < call_.sequences; ++next_sequence_, next_head_ = 0) {
      Unit unit{.sequence = call_.sequence(next_sequence_)};
      if (!load_.keys_of(unit.sequence)) continue;
      unit.seen = Visibility(call_, unit.sequence).keys_seen();
      const Index size = size_of(unit);
      for (; next_head_ < call_.kv_heads; ++next_head_, used += size) {
        if (count_ == most_units_ || used + size > room_) return count_ > 0;
        Unit& added = *std::construct_at(units_ + count_, unit);
        added.kv_head = next_head_;
        added.number = count_++;
        added.place = used;
      }
    }
    return count_ > 0;
  }

  /// Calls task(unit, i, worker) for each unit of the round and each i below tasks_of(unit).
  EIGEN_DONT_INLINE void run(FunctionRef<Index(const Unit&)> tasks_of,
                             FunctionRef<void(const Unit&, Index, Index)> task) {
    Index tasks = 0;
    for (Index i = 0; i < count_; ++i) {
      units_[i].first_task = tasks;
      tasks += tasks_of(units_[i]);
    }
    parallel_for(call_.options.executor, load_.workers, tasks, [&](Index index, Index worker) {
      const auto started = [&](const Unit& unit) { return unit.first_task <= index; };
      const Unit& unit = std::partition_point(units_, units_ + count_, started)[-1];
      task(unit, index - unit.first_task, worker);
    });
  }

 private:
  const CallLayout& call_;
  const Load& load_;
  Index most_units_;
  Index room_;
  Unit* units_;
  Index count_ = 0;
  Index next_sequence_ = 0;
  Index next_head_ = 0;
};

}  // namespace posenc::detail
