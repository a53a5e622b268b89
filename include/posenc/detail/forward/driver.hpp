// Sends each sequence of a call to the kernel that suits its number of queries.
#pragma once

#include "posenc/detail/call/padding.hpp"
#include "posenc/detail/call/passes.hpp"
#include "posenc/detail/decode/driver.hpp"
#include "posenc/detail/prefill/driver.hpp"

namespace posenc::detail {

/// With more queries than this, a vector of them is full enough for the prefill kernel.
inline constexpr Index few_queries = 12;

inline bool any_sequence_decodes(const CallLayout& call) {
  for (Index index = 0; index < call.sequences; ++index) {
    if (call.sequence(index).queries.count <= few_queries) return true;
  }
  return false;
}

template <class S>
Index scratch_bytes(const EncodedCall<S>& call, Longest longest) {
  if (call.heads == 0 || longest.queries == 0) return 0;
  const Index workers = workers_for(call, longest);
  Arena prefill;
  Arena decode;
  if (longest.queries > few_queries) Prefill<S>(prefill, call, longest, few_queries, workers);
  if (any_sequence_decodes(call)) Decode<S>(decode, call, longest, few_queries, workers);
  return std::max(prefill.used(), decode.used());
}

template <class S>
std::size_t forward_bytes(const CallTensors& tensors, const Hooks<S>& hooks,
                          const AttentionOptions& options, Index most_keys) {
  const EncodedCall<S> call(tensors, hooks, options);
  Longest longest(call);
  longest.keys = std::max(longest.keys, most_keys);
  return static_cast<std::size_t>(scratch_bytes(call, longest));
}

template <class S>
EIGEN_DONT_INLINE void forward_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                                    const AttentionOptions& options,
                                    const StorageProducts<S>& products, const AnyView& out) {
  const EncodedCall<S> call(tensors, hooks, options);
  validate_output(call, out);
  const Longest longest(call);
  const Index workers = workers_for(call, longest);
  with_scratch(call.options, scratch_bytes(call, longest), [&](const Arena& scratch) {
    clear_query_padding(call, out);
    if (call.heads == 0 || longest.queries == 0) return;
    if (Arena arena = scratch; longest.queries > few_queries) {
      Prefill<S>(arena, call, longest, few_queries, workers).run(products.prefill, out);
    }
    if (Arena arena = scratch; any_sequence_decodes(call)) {
      Decode<S>(arena, call, longest, few_queries, workers).run(products.decode, out);
    }
  });
}

}  // namespace posenc::detail
