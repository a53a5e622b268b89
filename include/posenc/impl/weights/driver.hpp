// Shares attention_weights among threads: each run of chosen queries in each chosen head is a task.
#pragma once

#include <vector>

#include "posenc/attention/passes.hpp"
#include "posenc/impl/cache/step.hpp"
#include "posenc/impl/call/cache_validation.hpp"
#include "posenc/impl/weights/task.hpp"

namespace posenc::detail {

/// The caller's list of heads or queries, or all of them.
class Chosen {
 public:
  Chosen(const char* call, const char* name, const Integers& list, Index all)
      : list_(list), size_(list ? list.size() : all) {
    for (Index i = 0; i < list.size(); ++i) {
      require(list[i] >= 0 && list[i] < all, call, ": ", name, " ", list[i],
              " is chosen, but q has ", all);
    }
  }

  Index size() const { return size_; }
  Index operator[](Index i) const { return list_ ? list_[i] : i; }

 private:
  Integers list_;
  Index size_;
};

template <class S>
class Weights {
 public:
  Weights(Arena& arena, const EncodedCall<S>& call, const Load& load, const Chosen& heads,
          const Chosen& queries)
      : call_(call),
        load_(load),
        heads_(heads),
        queries_(queries),
        rounds_(arena, call, load, load.workers,
                std::min(load.workers, load.units) * KeyPanels<S>::room_for(load.most_keys)),
        panels_(arena, call, rounds_.room(), false),
        tasks_(arena, load.workers, call, load.most_keys) {}

  void run(const AnyView& out, bool wants_scores) {
    fill_rest(out, wants_scores ? -infinity<S> : 0);
    std::vector<Job> jobs;
    while (
        rounds_.next([](const Unit& unit) { return KeyPanels<S>::room_for(unit.seen.count()); })) {
      jobs.clear();
      for (const Unit& unit : rounds_.units()) list_jobs(unit, jobs);
      panels_.prepare(rounds_, [&](const Unit& unit) {
        return std::any_of(jobs.begin(), jobs.end(),
                           [&](const Job& job) { return job.tile.unit == &unit; });
      });
      parallel_for(call_.options.executor, load_.workers, std::ssize(jobs),
                   [&](Index index, Index worker) {
                     const auto& [tile, place] = jobs.data()[index];
                     const Extent& keys = tile.unit->sequence.keys;
                     const Rows<S> rows = tasks_.make(worker, call_, load_.most_keys)
                                              .run(tile, panels_.filled(*tile.unit), wants_scores);
                     out.columns({keys.first, keys.first + keys.count})
                         .write(place, tile.queries.size(), rows);
                   });
    }
  }

 private:
  struct Job {
    QueryTile tile;
    Location place;  // In the result.
  };

  void list_jobs(const Unit& unit, std::vector<Job>& jobs) const {
    const Extent& own = unit.sequence.queries;
    for (Index h = 0; h < heads_.size(); ++h) {
      if (heads_[h] / call_.group != unit.kv_head) continue;
      for (Index i = 0; i < queries_.size();) {
        const Index first = queries_[i] - own.first;
        Index count = 0;
        while (first >= 0 && count < std::min(tile_queries, own.count - first) &&
               i + count < queries_.size() && queries_[i + count] == queries_[i] + count)
          ++count;
        if (count > 0)
          jobs.push_back({{&unit, heads_[h], {first, first + count}}, {own.batch, h, i}});
        i += std::max<Index>(count, 1);
      }
    }
  }

  /// In a ragged batch, some of the result belongs to no sequence.
  void fill_rest(const AnyView& out, S hidden) const {
    const Shape& shape = out.shape();
    const double all = static_cast<double>(shape.batch) * static_cast<double>(shape.dim) *
                       static_cast<double>(call_.q.shape().tokens);
    if (load_.pairs == all) return;
    std::vector<S> row(static_cast<std::size_t>(shape.dim), hidden);
    for (Index line = 0; line < shape.batch * shape.heads; ++line)
      out.write({line / shape.heads, line % shape.heads, 0}, shape.tokens, Rows<S>{row.data(), 0});
  }

  const EncodedCall<S>& call_;
  const Load& load_;
  const Chosen& heads_;
  const Chosen& queries_;
  Rounds rounds_;
  KeyPanels<S> panels_;
  PerWorker<WeightsTask<S>> tasks_;
};

template <class S>
void weights_pass(CallTensors tensors, const Hooks<S>& hooks, const AttentionOptions& options,
                  const WeightsOptions& choice, const AnyView& out) {
  const Shape& keys = tensors.k.shape();
  tensors.v = View<S>(nullptr, {keys.batch, keys.heads, keys.tokens, 0}, {});
  tensors.has_values = false;
  tensors.runs_softmax = !choice.scores;
  EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  if (call.cached) validate_cache(call);
  const Shape all = call.weights_shape();
  const Chosen heads(call.name, "head", choice.heads, all.heads);
  const Chosen queries(call.name, "query", choice.queries, all.tokens);
  require_same_shape(call.name, "weights", out.shape(),
                     {all.batch, heads.size(), queries.size(), all.dim});
  require_own_memory(call, {{"weights", out}});
  if (out.shape().empty()) return;

  const auto all_keys = [](const Sequence& sequence) { return std::optional(sequence.keys.count); };
  const Load load(call, all_keys);
  Scratch scratch(options.workspace);
  Arena arena = call.data.prepare(scratch, bytes_of<Weights<S>>(call, load, heads, queries));
  Weights<S>(arena, call, load, heads, queries).run(out, choice.scores);
}

template <class S>
void cached_weights_pass(const CacheCall& call, const Hooks<S>& hooks,
                         const AttentionOptions& options, const WeightsOptions& choice,
                         const AnyView& out) {
  Scratch scratch;
  weights_pass(CacheStep(call, hooks, options, scratch).tensors(), hooks, options, choice, out);
}

}  // namespace posenc::detail
