// Sends each sequence of a call to the kernel that suits its number of queries.
#pragma once

#include "posenc/detail/call/cache_validation.hpp"
#include "posenc/detail/call/padding.hpp"
#include "posenc/detail/call/passes.hpp"
#include "posenc/detail/decode/driver.hpp"
#include "posenc/detail/prefill/driver.hpp"

namespace posenc::detail {

/// With more queries than this, a vector of them is full enough for the prefill kernel.
inline constexpr Index few_queries = 12;

/// The scratch memory and the work of both kernels.
template <class S>
class Forward {
 public:
  /// Plans for at least `most_keys` in each sequence.
  Forward(const EncodedCall<S>& call, Index most_keys)
      : call_(call),
        many_(load_of({few_queries + 1, max_elements + 1}, most_keys)),
        few_(load_of({1, few_queries + 1}, most_keys)) {}

  Index bytes() const {
    Arena prefill;
    Arena decode;
    if (many_.units > 0) Prefill<S>(prefill, call_, many_);
    if (few_.units > 0) Decode<S>(decode, call_, few_);
    return std::max(prefill.used(), decode.used());
  }

  void run(const Arena& scratch, const StorageProducts<S>& products, const AnyView& out) const {
    if (Arena arena = scratch; many_.units > 0)
      Prefill<S>(arena, call_, many_).run(products.prefill, out);
    if (Arena arena = scratch; few_.units > 0)
      Decode<S>(arena, call_, few_).run(products.decode, out);
  }

 private:
  EIGEN_DONT_INLINE Load load_of(Range query_counts, Index most_keys) const {
    const auto keys_of = [&](const Sequence& sequence) {
      const Index reach = sequence.queries.count + call_.mask.left + call_.mask.right;
      return std::min(std::max(sequence.keys.count, most_keys), reach);
    };
    return {call_, call_.heads > 0 ? query_counts : Range{}, keys_of};
  }

  const EncodedCall<S>& call_;
  Load many_;
  Load few_;
};

template <class S>
std::size_t forward_bytes(const CallTensors& tensors, const Hooks<S>& hooks,
                          const AttentionOptions& options, Index most_keys) {
  const EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  return static_cast<std::size_t>(Forward<S>(call, most_keys).bytes());
}

template <class S>
EIGEN_DONT_INLINE void forward_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                                    const AttentionOptions& options,
                                    const StorageProducts<S>& products, const AnyView& out) {
  const EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  if (call.cached) validate_cache(call);
  validate_output(call, out);
  const Forward<S> forward(call, 0);
  Scratch scratch(options.workspace);
  const Arena arena = scratch.arena(forward.bytes());
  clear_query_padding(call, out);
  forward.run(arena, products, out);
}

}  // namespace posenc::detail
