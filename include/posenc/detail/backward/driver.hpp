// Shares a backward pass among threads. Each KV head's query tiles are dealt to a few tasks, by
// shape alone. Each task has sums of its own, and those are added in a fixed order, so the bits do
// not depend on the number of threads.
#pragma once

#include <utility>
#include <vector>

#include "posenc/detail/backward/task.hpp"
#include "posenc/detail/call/padding.hpp"
#include "posenc/detail/call/passes.hpp"

namespace posenc::detail {

template <class S>
class Backward {
 public:
  using TableSums = std::vector<GradientSum<S>>;

  Backward(Arena& arena, const EncodedCall<S>& call, const Load& load)
      : call_(call),
        load_(load),
        most_splits_(most_splits()),
        rounds_(arena, call, load, units_in_round(load), keys_in_round()),
        panels_(arena, call, rounds_.room(), false),
        d_keys_(arena.take<S>({rounds_.room(), most_splits_, call.regions, padded<S>(call.dim)})),
        d_values_(arena.take<S>({rounds_.room(), most_splits_, padded<S>(call.value_dim)})),
        d_sinks_(arena.take<double>({rounds_.most_units(), most_splits_, call.group})),
        tasks_(arena, load.workers, call) {}

  /// `d_tables` is empty where the tables are frozen.
  void run(const BackwardTensors& tensors, const TableList<S>& tables, const TableSums& d_tables,
           Reals d_sinks) {
    std::vector<TableSums> own_tables(
        static_cast<std::size_t>(rounds_.most_units() * most_splits_));
    const auto own = [&](const Unit& unit, Index split) -> TableSums& {
      return own_tables.data()[unit.number * most_splits_ + split];
    };
    while (rounds_.next(
        [](const Unit& unit) { return KeyPanels<S>::room_for(unit.sequence.keys.count); })) {
      panels_.prepare(rounds_);
      rounds_.run([&](const Unit& unit) { return splits_of(unit.sequence); },
                  [&](const Unit& unit, Index split, Index worker) {
                    const GradientFinder<S> finder(tables, own(unit, split));
                    run_task(tensors, unit, split, worker, d_tables.empty() ? nullptr : &finder);
                  });
      rounds_.run(
          [](const Unit& unit) { return ceil_div(unit.sequence.keys.count, keys_per_task); },
          [&](const Unit& unit, Index block, Index) { finish_keys(tensors, unit, block); });
      for (const Unit& unit : rounds_.units()) {
        for (Index split = 0; split < splits_of(unit.sequence); ++split) {
          add_tables(std::exchange(own(unit, split), {}), d_tables);
          if (d_sinks) add_sinks(unit, split, d_sinks);
        }
      }
    }
  }

 private:
  static constexpr Index keys_per_task = 64;

  /// A single thread gains nothing from a second panel, which would only cool the first.
  static Index units_in_round(const Load& load) {
    return load.workers == 1 ? 1 : Rounds::many_units(load);
  }

  /// A unit's tiles of queries, over all the heads of its group.
  Index tiles_for(Index queries) const { return ceil_div(queries, tile_queries) * call_.group; }

  /// A task for each eighth of the call's work, but at most four, and each with four tiles or more.
  Index splits_of(const Sequence& sequence) const {
    const double pairs =
        static_cast<double>(sequence.queries.count) * static_cast<double>(sequence.keys.count);
    const double eighths =
        8 * pairs / std::max(load_.pairs * static_cast<double>(call_.kv_heads), 1.0);
    return std::clamp<Index>(
        std::min(static_cast<Index>(std::ceil(eighths)), tiles_for(sequence.queries.count) / 4), 1,
        4);
  }

  Index most_splits() const {
    Index most = 1;
    for (Index index = 0; index < call_.sequences; ++index)
      most = std::max(most, splits_of(call_.sequence(index)));
    return most;
  }

  /// Enough KV heads to give each worker a task, or several where tasks are short.
  Index keys_in_round() const {
    const Index longest = KeyPanels<S>::room_for(load_.most_keys);
    if (load_.workers == 1) return longest;
    const Index tiles = std::max<Index>(tiles_for(load_.most_queries), 1);
    const Index units = ceil_div(load_.workers, most_splits_) * ceil_div(16, tiles);
    return std::min(units * longest, KeyPanels<S>::room_for_all(load_));
  }

  KeyGradients<S> sums_of(const Unit& unit, Index split) const {
    const Index keys = unit.sequence.keys.count;
    const Index row = unit.place * most_splits_ + split * keys;
    const Index key_stride = padded<S>(call_.dim);
    const Index value_stride = padded<S>(call_.value_dim);
    return {.keys = {d_keys_ + row * call_.regions * key_stride, key_stride},
            .values = {d_values_ + row * value_stride, value_stride},
            .capacity = keys,
            .sinks = d_sinks_ + (unit.number * most_splits_ + split) * call_.group};
  }

  void run_task(const BackwardTensors& tensors, const Unit& unit, Index split, Index worker,
                const GradientFinder<S>* finder) const {
    KeyGradients<S> sums = sums_of(unit, split);
    sums.tables = finder;
    set_zero(sums.keys, call_.regions * sums.capacity);
    set_zero(sums.values, sums.capacity);
    std::fill_n(sums.sinks, call_.group, 0.0);
    if (finder) start_distance_tables(unit, *finder);
    const Index count = unit.sequence.queries.count;
    const Index splits = splits_of(unit.sequence);
    for (Index tile = tiles_for(count) - 1 - split; tile >= 0; tile -= splits) {
      const Index begin = tile / call_.group * tile_queries;
      const Index head = unit.kv_head * call_.group + tile % call_.group;
      tasks_.make(worker, call_)
          .run(tensors, panels_.filled(unit),
               {&unit, head, {begin, std::min(count, begin + tile_queries)}}, sums);
    }
  }

  /// Makes one sum for all the rows that a head's tiles select, which each tile then finds.
  void start_distance_tables(const Unit& unit, const GradientFinder<S>& finder) const {
    if (!call_.uses(distance_table_stages) || unit.seen.empty()) return;
    const Interval distances = call_.visible_distances(
        unit.sequence, {0, {0, unit.sequence.queries.count}, unit.seen.hull()});
    for (Index head = unit.kv_head * call_.group; head < (unit.kv_head + 1) * call_.group; ++head) {
      for (const DistanceTerms<S>& terms : {call_.key_vectors(head), call_.value_vectors(head)}) {
        for (const DistanceTerm<S>& term : terms.within(distances)) {
          if (finder.learns(*term.table)) finder(*term.table, term.block());
        }
      }
    }
  }

  /// Adds up the tasks' sums for a block of keys, and takes them back through the key transforms.
  void finish_keys(const BackwardTensors& tensors, const Unit& unit, Index block) const {
    const Extent& extent = unit.sequence.keys;
    const Range keys{block * keys_per_task, std::min(extent.count, (block + 1) * keys_per_task)};
    const Index splits = splits_of(unit.sequence);
    const auto add = [&](Rows<S> to, Rows<S> from) {
      simd::add_row(to.data, from.data, keys.size() * to.stride);
    };
    const auto d_keys = [&](Index split, Index region) {
      return sums_of(unit, split).keys.from(region * extent.count + keys.begin);
    };
    const auto d_values = [&](Index split) { return sums_of(unit, split).values.from(keys.begin); };
    for (Index region = 0; region < call_.regions; ++region) {
      for (Index split = 1; split < splits; ++split) add(d_keys(0, region), d_keys(split, region));
      TokenTile<S> tile =
          call_.key_tile(unit.sequence, unit.kv_head, keys, region, d_keys(0, region));
      if (call_.encodes_keys) call_.hooks.encode_keys_backward(tile);
      if (region > 0) add(d_keys(0, 0), d_keys(0, region));
    }
    for (Index split = 1; split < splits; ++split) add(d_values(0), d_values(split));
    const Place place{extent.batch, unit.kv_head, extent.first + keys.begin};
    tensors.d_k.write(place, keys.size(), d_keys(0, 0));
    tensors.d_v.write(place, keys.size(), d_values(0));
  }

  static void add_tables(const TableSums& task, const TableSums& totals) {
    for (const GradientSum<S>& sum : task) {
      simd::add_rows<S>(totals[sum.table].from(sum.block), sum.rows, sum.block.rows.size(),
                        sum.block.columns.size());
    }
  }

  void add_sinks(const Unit& unit, Index split, Reals totals) const {
    for (Index member = 0; member < call_.group; ++member) {
      const Index head = unit.kv_head * call_.group + member;
      totals.set(head, totals[head] + sums_of(unit, split).sinks[member]);
    }
  }

  const EncodedCall<S>& call_;
  const Load& load_;
  Index most_splits_;
  Rounds rounds_;
  KeyPanels<S> panels_;
  S* d_keys_;
  S* d_values_;
  double* d_sinks_;
  PerWorker<BackwardTask<S>> tasks_;
};

inline void validate_backward(const CallLayout& call, const BackwardTensors& tensors,
                              Reals d_sinks) {
  const AttentionOptions& options = call.options;
  require(static_cast<bool>(options.log_sum_exp), call.name,
          ": set log_sum_exp in the forward call, and pass the same options here");
  require(!options.pages, call.name, ": pages may be shared, so they have no gradients");
  require(!d_sinks || (options.sinks && d_sinks.size() == call.heads), call.name, ": there are ",
          d_sinks.size(), " sink gradients for ", options.sinks.size(), " sinks");
  require_same_shape(call.name, "out", tensors.out.shape(), call.output_shape());
  require_same_shape(call.name, "d_out", tensors.d_out.shape(), call.output_shape());
  require_same_shape(call.name, "gradients.q", tensors.d_q.shape(), call.q.shape());
  require_same_shape(call.name, "gradients.k", tensors.d_k.shape(), call.k.shape());
  require_same_shape(call.name, "gradients.v", tensors.d_v.shape(), call.v.shape());
  require_separate(call.name,
                   {{"gradients.q", tensors.d_q},
                    {"gradients.k", tensors.d_k},
                    {"gradients.v", tensors.d_v},
                    {"gradients.sinks", d_sinks}},
                   {{"q", call.q},
                    {"k", call.k},
                    {"v", call.v},
                    {"out", tensors.out},
                    {"d_out", tensors.d_out},
                    {"log_sum_exp", options.log_sum_exp},
                    {"sinks", options.sinks}});
}

template <class S>
EIGEN_DONT_INLINE void backward_pass(const CallTensors& inputs, const Hooks<S>& hooks,
                                     const AttentionOptions& options, const AnyView& out,
                                     const AnyView& d_out, const Gradients<S>& gradients) {
  const EncodedCall<S> call(inputs, hooks, options, KeysRead::all);
  const BackwardTensors tensors{out, d_out, gradients.q, gradients.k, gradients.v};
  validate_backward(call, tensors, gradients.sinks);
  const TableList<S> tables = call.hooks.tables();
  std::vector<GradientSum<S>> d_tables;
  if (gradients.tables) d_tables = sums_for(call.name, *gradients.tables, tables);
  const auto all_keys = [](const Sequence& sequence) { return std::optional(sequence.keys.count); };
  const Load load(call, all_keys);
  Arena measure;
  Backward<S>(measure, call, load);
  Scratch scratch(options.workspace);
  Arena arena = scratch.arena(measure.used());
  clear_padding(tensors.d_q, options.query_sequences);
  clear_padding(tensors.d_k, options.key_sequences);
  clear_padding(tensors.d_v, options.key_sequences);
  Backward<S>(arena, call, load).run(tensors, tables, d_tables, gradients.sinks);
}

}  // namespace posenc::detail
