// What every driver needs to cut a call into tasks and to find them threads and memory.
#pragma once

#include "posenc/detail/base/parallel_for.hpp"
#include "posenc/detail/call/layout.hpp"

namespace posenc::detail {

/// The unit of work: one KV head of one sequence, with all the query heads that share it.
struct Unit {
  Unit(const CallLayout& call, Index index)
      : sequence(call.sequence(index / call.kv_heads)), kv_head(index % call.kv_heads) {}

  Sequence sequence;
  Index kv_head;
};

/// The most queries and keys of any sequence.
struct Longest {
  explicit Longest(const CallLayout& call) {
    for (Index index = 0; index < call.sequences; ++index) {
      const Sequence sequence = call.sequence(index);
      queries = std::max(queries, sequence.queries.count);
      keys = std::max(keys, sequence.keys.count);
    }
  }

  Index queries = 0;
  Index keys = 0;
};

/// How many threads are worth waking. Results do not depend on it.
inline Index workers_for(const CallLayout& call, Longest longest) {
  constexpr double multiplications_per_worker = 1 << 17;
  const double work = static_cast<double>(call.sequences * call.heads) *
                      static_cast<double>(longest.queries) * static_cast<double>(longest.keys) *
                      static_cast<double>(call.dim + call.value_dim);
  const auto threads = static_cast<double>(call.options.executor.threads());
  return static_cast<Index>(std::clamp(work / multiplications_per_worker, 1.0, threads));
}

/// Runs visit(arena) on `bytes` of the caller's workspace, or else of a fresh one.
template <class Visit>
void with_scratch(const AttentionOptions& options, Index bytes, const Visit& visit) {
  Workspace own;
  visit(arena_of(options.workspace ? *options.workspace : own, bytes));
}

}  // namespace posenc::detail
