// Attention as the formulas state it, one query at a time and with sums in double. It is slow, and
// is here to be read, and to test against.
#pragma once

#include "posenc/attention/passes.hpp"

namespace posenc {

/// Takes the arguments of `attention`.
template <StorageScalar Q, StorageScalar K, StorageScalar V, StorageScalar Out, class E>
void reference_attention(const View<Q>& q, const View<K>& k, const View<V>& v, const View<Out>& out,
                         const E& encoding, const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "reference_attention: out must be writable");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::reference_pass<S>({"reference_attention", q, k, v}, hooks, options, out);
}

}  // namespace posenc
