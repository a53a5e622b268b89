// Shares a backward pass among threads. Each KV head's query tiles are dealt to a few tasks, by
// shape alone. Each task has sums of its own, and those are added in a fixed order, so the bits do
// not depend on the number of threads.
//
// Where sequences, heads or queries share a dense bias, so would their tasks. Its gradient then has
// a pass of its own, in which each task owns a part of it.
//
// Only the pass itself can tell that the log-sum-exp does not fit the call, so it may fail midway.
// The gradients that are added to therefore wait for the end, and the others are filled with NaN if
// any has been written by then.
#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "posenc/attention/passes.hpp"
#include "posenc/impl/backward/task.hpp"
#include "posenc/impl/call/padding.hpp"

namespace posenc::detail {

/// Leaves no plausible gradients behind a pass that fails after it has begun to write them.
template <class S>
class UnfinishedGradients {
 public:
  explicit UnfinishedGradients(const Gradients<S>& gradients) : gradients_(gradients) {}
  UnfinishedGradients(const UnfinishedGradients&) = delete;

  ~UnfinishedGradients() {
    if (!is_unfinished_) return;
    for (const View<S>* gradient : {&gradients_.q, &gradients_.k, &gradients_.v, &gradients_.bias,
                                    &gradients_.query_data, &gradients_.key_data})
      fill_with_nan(*gradient);
  }

  /// Any thread may call this. Reading first keeps them from contending for the flag.
  void begin() {
    if (!is_unfinished_) is_unfinished_ = true;
  }
  void finish() { is_unfinished_ = false; }

 private:
  static void fill_with_nan(const View<S>& view) {
    const Shape& shape = view.shape();
    for (Index line = 0; !shape.empty() && line < shape.batch * shape.heads; ++line) {
      for (Index token = 0; token < shape.tokens; ++token)
        std::fill_n(view.row(line / shape.heads, line % shape.heads, token), shape.dim,
                    std::numeric_limits<S>::quiet_NaN());
    }
  }

  const Gradients<S>& gradients_;
  std::atomic<bool> is_unfinished_ = false;
};

template <class S>
class Backward {
 public:
  using TableSums = std::vector<GradientSum<S>>;

  Backward(Arena& arena, const EncodedCall<S>& call, const Load& load,
           const BackwardTensors& tensors)
      : call_(call),
        tensors_(tensors),
        load_(load),
        most_splits_(most_splits()),
        rounds_(arena, call, load, units_in_round(load), keys_in_round()),
        panels_(arena, call, rounds_.room(), false),
        d_keys_(
            arena.take<S>({rounds_.room(), most_splits_, call.key_regions, padded<S>(call.dim)})),
        d_values_(arena.take<S>({rounds_.room(), most_splits_, padded<S>(call.value_dim)})),
        d_sinks_(arena.take<double>({rounds_.most_units(), most_splits_, call.group})),
        d_data_(arena, call, call.data, most_splits_),
        raw_keys_(take_rows<S>(arena, call.dim, call.encodes_keys ? load.workers : 0)),
        tasks_(arena, load.workers, call, tensors) {}

  const DataGradients& data_gradients() const { return d_data_; }

  /// `d_tables` is empty where the tables are frozen.
  void run(const TableList<S>& tables, const TableSums& d_tables,
           UnfinishedGradients<S>& unfinished) {
    d_data_.clear();
    TableSums all_tables;
    all_tables.reserve(d_tables.size() * static_cast<std::size_t>(call_.heads));
    std::vector<double> all_sinks(static_cast<std::size_t>(tensors_.d_sinks.size()));
    // Each task of queries, and each of keys, has sums of its own.
    std::vector<TableSums> of_queries(
        static_cast<std::size_t>(rounds_.most_units() * most_splits_));
    const bool keys_learn = call_.encodes_keys && !tables.empty();
    std::vector<TableSums> of_keys(static_cast<std::size_t>(
        keys_learn ? rounds_.room() / keys_per_task + rounds_.most_units() : 1));
    const auto own = [&](const Unit& unit, Index split) -> TableSums& {
      return of_queries.data()[unit.number * most_splits_ + split];
    };
    const auto own_of_keys = [&](const Unit& unit, Index block) -> TableSums& {
      return of_keys.data()[keys_learn ? unit.first_task + block : 0];
    };
    const auto blocks_of = [](const Unit& unit) {
      return ceil_div(unit.sequence.keys.count, keys_per_task);
    };
    const auto collect = [&](TableSums& sums) {
      for (const GradientSum<S>& sum : std::exchange(sums, {}))
        add_table(sum, GradientFinder<S>(tables, all_tables)(*tables[sum.table], sum.block));
    };
    while (rounds_.next(
        [](const Unit& unit) { return KeyPanels<S>::room_for(unit.sequence.keys.count); })) {
      panels_.prepare(rounds_);
      rounds_.run([&](const Unit& unit) { return splits_of(unit.sequence); },
                  [&](const Unit& unit, Index split, Index worker) {
                    const GradientFinder<S> finder(tables, own(unit, split));
                    run_task(unit, split, worker, finder, !d_tables.empty(), unfinished);
                  });
      unfinished.begin();
      if (shares_bias()) add_to_shared_bias();
      rounds_.run(blocks_of, [&](const Unit& unit, Index block, Index worker) {
        finish_keys(unit, block, worker, {tables, own_of_keys(unit, block)});
      });
      for (const Unit& unit : rounds_.units()) {
        for (Index split = 0; split < splits_of(unit.sequence); ++split) {
          collect(own(unit, split));
          if (tensors_.d_sinks) add_sinks(unit, split, all_sinks.data());
        }
        for (Index block = 0; keys_learn && block < blocks_of(unit); ++block)
          collect(own_of_keys(unit, block));
      }
    }
    for (Index head = 0; head < std::ssize(all_sinks); ++head)
      tensors_.d_sinks.set(head, tensors_.d_sinks[head] + all_sinks.data()[head]);
    if (d_tables.empty()) return;
    for (const GradientSum<S>& sum : all_tables)
      add_table(sum, d_tables[sum.table].from(sum.block));
  }

 private:
  static constexpr Index keys_per_task = tile_queries;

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

  TaskSums<S> sums_of(const Unit& unit, Index split) const {
    const Index keys = unit.sequence.keys.count;
    const Index row = unit.place * most_splits_ + split * keys;
    const Index key_stride = padded<S>(call_.dim);
    const Index value_stride = padded<S>(call_.value_dim);
    return {.keys = {d_keys_ + row * call_.key_regions * key_stride, key_stride},
            .values = {d_values_ + row * value_stride, value_stride},
            .capacity = keys,
            .sinks = d_sinks_ + (unit.number * most_splits_ + split) * call_.group,
            .data = &d_data_,
            .split = split};
  }

  void run_task(const Unit& unit, Index split, Index worker, const GradientFinder<S>& finder,
                bool learns_tables, UnfinishedGradients<S>& unfinished) const {
    TaskSums<S> sums = sums_of(unit, split);
    sums.tables = &finder;
    sums.learns_tables = learns_tables;
    sums.adds_to_bias = tensors_.d_bias && !shares_bias();
    set_zero(sums.keys, call_.key_regions * sums.capacity);
    set_zero(sums.values, sums.capacity);
    std::fill_n(sums.sinks, call_.group, 0.0);
    if (learns_tables) start_distance_tables(unit, finder);
    const Index count = unit.sequence.queries.count;
    const Index splits = splits_of(unit.sequence);
    for (Index tile = tiles_for(count) - 1 - split; tile >= 0; tile -= splits) {
      const Index begin = tile / call_.group * tile_queries;
      const Index head = unit.kv_head * call_.group + tile % call_.group;
      const QueryTile job = tile_from(unit, head, begin);
      const Rows<S> d_q = tasks_.make(worker, call_, tensors_).run(panels_.filled(unit), job, sums);
      unfinished.begin();
      tensors_.d_q.write(job.place(), job.queries.size(), d_q);
    }
  }

  static QueryTile tile_from(const Unit& unit, Index head, Index query) {
    return {&unit, head, {query, std::min(unit.sequence.queries.count, query + tile_queries)}};
  }

  bool shares_bias() const {
    return tensors_.d_bias && view_of(tensors_.d_bias).shape() != call_.weights_shape();
  }

  /// A task owns one head and one tile of queries, where the bias has those axes. It goes through
  /// the units in order.
  void add_to_shared_bias() const {
    const Shape& shape = view_of(tensors_.d_bias).shape();
    const Index tiles = shape.tokens == 1 ? 1 : ceil_div(load_.most_queries, tile_queries);
    const auto add = [&](Index owner, Index worker) {
      const Index own_head = owner / tiles, first = owner % tiles * tile_queries;
      for (const Unit& unit : rounds_.units()) {
        const Index count = unit.sequence.queries.count;
        const Index end = shape.tokens == 1 ? count : std::min(count, first + 1);
        for (Index member = 0; member < call_.group; ++member) {
          const Index head = unit.kv_head * call_.group + member;
          if (shape.heads > 1 && head != own_head) continue;
          for (Index query = first; query < end; query += tile_queries) {
            tasks_.make(worker, call_, tensors_)
                .run_for_bias(panels_.filled(unit), tile_from(unit, head, query));
          }
        }
      }
    };
    parallel_for(call_.options.executor, load_.workers, shape.heads * tiles, add);
  }

  /// Makes one sum for all the rows that a head's tiles select, which each tile then finds.
  void start_distance_tables(const Unit& unit, const GradientFinder<S>& finder) const {
    if (!call_.uses(distance_table_stages) || unit.seen.empty()) return;
    DistanceTerms<S> terms;
    for (Index head = unit.kv_head * call_.group; head < (unit.kv_head + 1) * call_.group; ++head) {
      for (const Vectors kind : {Vectors::of_keys, Vectors::of_values}) {
        call_.find_vectors(unit.sequence,
                           {head, {0, unit.sequence.queries.count}, unit.seen.hull()}, kind, terms);
        for (const DistanceTerm<S>& term : terms) {
          if (finder.learns(*term.table)) finder(*term.table, table_block(term, term.map));
        }
      }
    }
  }

  /// Adds up the tasks' sums for a block of keys, and takes them back through the key transforms.
  void finish_keys(const Unit& unit, Index block, Index worker,
                   const GradientFinder<S>& finder) const {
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
    for (Index region = 0; region < call_.key_regions; ++region) {
      for (Index split = 1; split < splits; ++split) add(d_keys(0, region), d_keys(split, region));
      if (call_.encodes_keys) {
        differentiate_transform<S>(
            call_, unit.sequence, {Stage::keys, {unit.kv_head, unit.kv_head + 1}, keys, region},
            d_keys(0, region), {finder, d_data_, 0, raw_keys_.from(worker * keys_per_task)});
      }
      if (region > 0) add(d_keys(0, 0), d_keys(0, region));
    }
    for (Index split = 1; split < splits; ++split) add(d_values(0), d_values(split));
    const Location place{extent.batch, unit.kv_head, extent.first + keys.begin};
    tensors_.d_k.write(place, keys.size(), d_keys(0, 0));
    tensors_.d_v.write(place, keys.size(), d_values(0));
  }

  static void add_table(const GradientSum<S>& sum, Rows<S> total) {
    simd::add_rows<S>(total, sum.rows, sum.block.rows.size(), sum.block.columns.size());
  }

  void add_sinks(const Unit& unit, Index split, double* totals) const {
    simd::add_row(totals + unit.kv_head * call_.group, sums_of(unit, split).sinks, call_.group);
  }

  const EncodedCall<S>& call_;
  const BackwardTensors& tensors_;
  const Load& load_;
  Index most_splits_;
  Rounds rounds_;
  KeyPanels<S> panels_;
  S* d_keys_;
  S* d_values_;
  double* d_sinks_;
  DataGradients d_data_;
  Rows<S> raw_keys_;  // A block for each worker.
  PerWorker<BackwardTask<S>> tasks_;
};

template <class S>
EIGEN_DONT_INLINE void backward_pass(const CallTensors& inputs, const Hooks<S>& hooks,
                                     const AttentionOptions& options, const AnyView& out,
                                     const AnyView& d_out, const Gradients<S>& gradients) {
  EncodedCall<S> call(inputs, hooks, options, KeysRead::all);
  const BackwardTensors tensors(out, d_out, gradients);
  validate_backward(call, tensors);
  const TableList<S> tables = call.hooks.tables();
  std::vector<GradientSum<S>> d_tables;
  if (gradients.tables) d_tables = sums_for(call.name, *gradients.tables, tables);
  const auto all_keys = [](const Sequence& sequence) { return std::optional(sequence.keys.count); };
  const Load load(call, all_keys);
  Arena measure;
  Backward<S>(measure, call, load, tensors);
  Scratch scratch(options.workspace);
  Arena arena = call.data.prepare(scratch, measure.used());
  UnfinishedGradients<S> unfinished(gradients);
  const Shape& biases = gradients.bias.shape();
  if (!biases.empty()) unfinished.begin();
  for (Index line = 0; !biases.empty() && line < biases.batch * biases.heads; ++line)
    view_of(tensors.d_bias).set_zero({line / biases.heads, line % biases.heads, 0}, biases.tokens);
  Backward<S> backward(arena, call, load, tensors);
  backward.run(tables, d_tables, unfinished);
  clear_padding(tensors.d_q, options.query_sequences);
  clear_padding(tensors.d_k, options.key_sequences);
  clear_padding(tensors.d_v, options.key_sequences);
  backward.data_gradients().write(gradients.query_data, gradients.key_data);
  unfinished.finish();
}

}  // namespace posenc::detail
