// Sends each sequence of a call to the kernel that suits its number of queries.
#pragma once

#include "posenc/detail/decode/driver.hpp"
#include "posenc/detail/prefill/task.hpp"

namespace posenc::detail {

/// With more queries than this, a vector of them is full enough for the prefill kernel.
inline constexpr Index few_queries = 12;

/// The products that suit a call's storage types. They are chosen where those types are known, so
/// that a program compiles only the ones that it uses.
template <class S>
struct StorageProducts {
  template <class Q, class KeyValue, class Out>
  static StorageProducts choose() {
    using T = std::remove_const_t<KeyValue>;
    StorageProducts products{{&simd::score_stream<S, T>, &simd::weigh_stream<S, T>}, nullptr};
    if constexpr (std::same_as<S, float> && format_of<Q> == Format::bfloat16 &&
                  format_of<T> == Format::bfloat16 && format_of<Out> == Format::bfloat16) {
      products.prefill = simd::bfloat16_product<S>();
    }
    return products;
  }

  DecodeProducts<S> decode;
  Bfloat16Product<S> prefill;
};

/// How many threads are worth waking. Results do not depend on it.
inline Index workers_for(const Geometry& geometry, Longest longest) {
  constexpr double multiplications_per_worker = 1 << 17;
  const double work = static_cast<double>(geometry.sequences * geometry.heads) *
                      static_cast<double>(longest.queries) * static_cast<double>(longest.keys) *
                      static_cast<double>(geometry.dim + geometry.value_dim);
  const auto threads = static_cast<double>(geometry.options.executor.threads());
  return static_cast<Index>(std::clamp(work / multiplications_per_worker, 1.0, threads));
}

/// Runs visit(arena) on `bytes` of the caller's workspace, or else of a fresh one.
template <class Visit>
void with_scratch(const AttentionOptions& options, Index bytes, const Visit& visit) {
  Workspace own;
  visit(arena_of(options.workspace ? *options.workspace : own, bytes));
}

/// Zeroes the rows of a tensor that follow a padded sequence.
inline void clear_padding(const Tensor& tensor, const Extent& extent) {
  for (Index head = 0; extent.count < extent.room && head < tensor.shape().heads; ++head) {
    tensor.set_zero({extent.batch, head, extent.first + extent.count}, extent.room - extent.count);
  }
}

inline void clear_query_padding(const Geometry& geometry, const Tensor& out) {
  for (Index index = 0; index < geometry.sequences; ++index) {
    const Sequence sequence = geometry.sequence(index);
    clear_padding(out, sequence.queries);
    for (Index head = 0; geometry.options.log_sum_exp && head < geometry.heads; ++head) {
      for (Index query = sequence.queries.count; query < sequence.queries.room; ++query) {
        geometry.options.log_sum_exp.set(geometry.row_of(sequence.query_place(head, query)),
                                         -infinity<double>);
      }
    }
  }
}

inline bool any_sequence_decodes(const Geometry& geometry) {
  for (Index index = 0; index < geometry.sequences; ++index) {
    if (geometry.sequence(index).queries.count <= few_queries) return true;
  }
  return false;
}

template <class S>
Index forward_bytes(const Problem<S>& problem, Longest longest) {
  if (problem.heads == 0 || longest.queries == 0) return 0;
  const Index workers = workers_for(problem, longest);
  Arena prefill;
  Arena decode;
  if (longest.queries > few_queries) Prefill<S>(prefill, problem, longest, few_queries, workers);
  if (any_sequence_decodes(problem)) Decode<S>(decode, problem, longest, few_queries, workers);
  return std::max(prefill.used(), decode.used());
}

template <class S>
EIGEN_DONT_INLINE void forward_pass(const Problem<S>& problem, const StorageProducts<S>& products,
                                    const Tensor& out) {
  problem.check_output(out);
  const Longest longest(problem);
  const Index workers = workers_for(problem, longest);
  with_scratch(problem.options, forward_bytes(problem, longest), [&](const Arena& scratch) {
    clear_query_padding(problem, out);
    if (problem.heads == 0 || longest.queries == 0) return;
    if (Arena arena = scratch; longest.queries > few_queries) {
      Prefill<S>(arena, problem, longest, few_queries, workers).run(products.prefill, out);
    }
    if (Arena arena = scratch; any_sequence_decodes(problem)) {
      Decode<S>(arena, problem, longest, few_queries, workers).run(products.decode, out);
    }
  });
}

}  // namespace posenc::detail
