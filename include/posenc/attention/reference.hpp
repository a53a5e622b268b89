// Attention as the formulas state it, one query at a time and with sums in double. It is slow, and
// is here to be read, to test against, and to show the weights.
#pragma once

#include "posenc/attention/passes.hpp"

#ifndef POSENC_COMPILED
#include "posenc/impl/reference/driver.hpp"
#endif

namespace posenc {

/// Takes the arguments of `attention`. If given, `weights` is {batch, heads, queries, keys}.
template <StorageScalar Q, StorageScalar K, StorageScalar V, StorageScalar Out, class E,
          StorageScalar W = float>
void reference_attention(const View<Q>& q, const View<K>& k, const View<V>& v, const View<Out>& out,
                         const E& encoding, const AttentionOptions& options = {},
                         const View<W>& weights = {}) {
  static_assert(!std::is_const_v<Out> && !std::is_const_v<W>,
                "reference_attention: out and weights must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  std::optional<detail::AnyView> wanted;
  if (weights.shape() != Shape{}) wanted = weights;
  detail::reference_pass<S>({"reference_attention", q, k, v}, hooks, options, out, wanted);
}

}  // namespace posenc
