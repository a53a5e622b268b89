// Shares a backward pass among threads. Each KV head's query tiles are dealt to a few tasks, by
// shape alone. Each task has sums of its own, and those are added in a fixed order, so the bits do
// not depend on the number of threads.
#pragma once

#include <vector>

#include "posenc/detail/backward/task.hpp"
#include "posenc/detail/call/padding.hpp"
#include "posenc/detail/call/passes.hpp"

namespace posenc::detail {

template <class S>
class Backward {
 public:
  using TableSums = std::vector<GradientSum<S>>;

  Backward(Arena& arena, const EncodedCall<S>& call, Longest longest)
      : call_(call),
        capacity_(longest.keys),
        workers_(workers_for(call, longest)),
        units_(call.sequences * call.kv_heads),
        tiles_(ceil_div(longest.queries, tile_queries) * call.group),
        splits_(std::clamp<Index>(std::min(ceil_div(8, units_), tiles_ / 4), 1, 4)),
        panel_count_(heads_per_round()),
        panels_(arena, call, panel_count_, capacity_, false),
        d_keys_(
            arena.take<S>({panel_count_, splits_, call.regions, capacity_, padded<S>(call.dim)})),
        d_values_(arena.take<S>({panel_count_, splits_, capacity_, padded<S>(call.value_dim)})),
        d_sinks_(arena.take<double>({panel_count_, splits_, call.group})),
        tasks_(arena, workers_, call) {}

  /// `d_tables` is empty where the tables are frozen.
  void run(const BackwardTensors& tensors, const TableList<S>& tables, const TableSums& d_tables,
           Reals d_sinks) const {
    const Executor& executor = call_.options.executor;
    const Index blocks = ceil_div(capacity_, keys_per_task);
    for (Index first = 0; first < units_; first += panel_count_) {
      const Index panel_count = std::min(panel_count_, units_ - first);
      std::vector<TableSums> own_tables(static_cast<std::size_t>(panel_count * splits_));
      parallel_for(executor, workers_, panel_count * panels_.tasks(), [&](Index task, Index) {
        const Index panel = task / panels_.tasks();
        panels_.prepare(panel, Unit(call_, first + panel), task % panels_.tasks());
      });
      parallel_for(executor, workers_, panel_count * splits_, [&](Index task, Index worker) {
        own_tables.data()[task].resize(tables.size());
        const GradientFinder<S> finder(tables, own_tables.data()[task]);
        run_task(tensors, Unit(call_, first + task / splits_), task, worker,
                 d_tables.empty() ? nullptr : &finder);
      });
      parallel_for(executor, workers_, panel_count * blocks, [&](Index task, Index) {
        finish_keys(tensors, Unit(call_, first + task / blocks), task / blocks, task % blocks);
      });
      for (Index task = 0; task < panel_count * splits_; ++task) {
        add_tables(own_tables.data()[task], d_tables);
        if (d_sinks) add_sinks(task, (first + task / splits_) % call_.kv_heads, d_sinks);
      }
    }
  }

 private:
  static constexpr Index keys_per_task = 64;

  /// Enough KV heads to give each worker a task, or several where tasks are short.
  Index heads_per_round() const {
    if (workers_ == 1) return 1;
    return std::min(units_, ceil_div(workers_, splits_) * ceil_div(16, std::max<Index>(tiles_, 1)));
  }

  KeyGradients<S> sums_of(Index task) const {
    const Index key_stride = padded<S>(call_.dim);
    const Index value_stride = padded<S>(call_.value_dim);
    return {{d_keys_ + task * call_.regions * capacity_ * key_stride, key_stride},
            {d_values_ + task * capacity_ * value_stride, value_stride},
            capacity_,
            d_sinks_ + task * call_.group};
  }

  void run_task(const BackwardTensors& tensors, const Unit& unit, Index task, Index worker,
                const GradientFinder<S>* finder) const {
    KeyGradients<S> sums = sums_of(task);
    sums.tables = finder;
    set_zero(sums.keys, call_.regions * capacity_);
    set_zero(sums.values, capacity_);
    std::fill_n(sums.sinks, call_.group, 0.0);
    const Index count = unit.sequence.queries.count;
    for (Index tile = tiles_ - 1 - task % splits_; tile >= 0; tile -= splits_) {
      const Index begin = tile / call_.group * tile_queries;
      if (begin >= count) continue;
      const Index head = unit.kv_head * call_.group + tile % call_.group;
      tasks_.make(worker, call_)
          .run(tensors, panels_, task / splits_, unit, head,
               {begin, std::min(count, begin + tile_queries)}, sums);
    }
  }

  /// Adds up the tasks' sums for a block of keys, and takes them back through the key transforms.
  void finish_keys(const BackwardTensors& tensors, const Unit& unit, Index panel,
                   Index block) const {
    const Extent& extent = unit.sequence.keys;
    const Range keys{block * keys_per_task, std::min(extent.count, (block + 1) * keys_per_task)};
    if (keys.empty()) return;
    const auto add = [&](Rows<S> to, Rows<S> from) {
      simd::add_row(to.data, from.data, keys.size() * to.stride);
    };
    const auto d_keys = [&](Index split, Index region) {
      return sums_of(panel * splits_ + split).keys.from(region * capacity_ + keys.begin);
    };
    const auto d_values = [&](Index split) {
      return sums_of(panel * splits_ + split).values.from(keys.begin);
    };
    for (Index region = 0; region < call_.regions; ++region) {
      for (Index split = 1; split < splits_; ++split) add(d_keys(0, region), d_keys(split, region));
      TokenTile<S> tile =
          call_.key_tile(unit.sequence, unit.kv_head, keys, region, d_keys(0, region));
      if (call_.encodes_keys) call_.hooks.encode_keys_backward(tile);
      if (region > 0) add(d_keys(0, 0), d_keys(0, region));
    }
    for (Index split = 1; split < splits_; ++split) add(d_values(0), d_values(split));
    const Place place{extent.batch, unit.kv_head, extent.first + keys.begin};
    tensors.d_k.write(place, keys.size(), d_keys(0, 0));
    tensors.d_v.write(place, keys.size(), d_values(0));
  }

  static void add_tables(const TableSums& task, const TableSums& totals) {
    for (std::size_t i = 0; i < totals.size(); ++i) {
      simd::add_row<S>(totals[i].data, task[i].data, std::ssize(task[i].own));
    }
  }

  void add_sinks(Index task, Index kv_head, Reals totals) const {
    for (Index member = 0; member < call_.group; ++member) {
      const Index head = kv_head * call_.group + member;
      totals.set(head, totals[head] + sums_of(task).sinks[member]);
    }
  }

  const EncodedCall<S>& call_;
  Index capacity_;
  Index workers_;
  Index units_;
  Index tiles_;  // A unit's tiles of queries, over all the heads of its group.
  Index splits_;
  Index panel_count_;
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
  const EncodedCall<S> call(inputs, hooks, options);
  const BackwardTensors tensors{out, d_out, gradients.q, gradients.k, gradients.v};
  validate_backward(call, tensors, gradients.sinks);
  const TableList<S> tables = call.hooks.tables();
  std::vector<GradientSum<S>> d_tables;
  if (gradients.tables) d_tables = sums_for(call.name, *gradients.tables, tables);
  if (call.sequences * call.kv_heads == 0) return;
  const Longest longest(call);
  Arena measure;
  Backward<S>(measure, call, longest);
  with_scratch(call.options, measure.used(), [&](Arena arena) {
    for (Index index = 0; index < call.sequences; ++index) {
      const Sequence sequence = call.sequence(index);
      clear_padding(tensors.d_q, sequence.queries);
      clear_padding(tensors.d_k, sequence.keys);
      clear_padding(tensors.d_v, sequence.keys);
    }
    Backward<S>(arena, call, longest).run(tensors, tables, d_tables, gradients.sinks);
  });
}

}  // namespace posenc::detail
