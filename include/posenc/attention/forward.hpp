// Fused attention with any encoding. No queries-by-keys array is built: extra memory is linear.
//
//   attention(q, k, v, out, encoding, {.mask = Mask::causal()});
#pragma once

#include "posenc/attention/passes.hpp"
#include "posenc/detail/matrix_rows.hpp"

namespace posenc {

/// q is {batch, heads, queries, dim}, k {batch, kv_heads, keys, dim}, v {batch, kv_heads, keys,
/// value_dim} and out {batch, heads, queries, value_dim}. Each KV head serves heads / kv_heads
/// consecutive query heads. q and k are raw, and stay untouched. k and v share a storage type.
/// If they have a batch of 1, they serve every row of q.
template <StorageScalar Q, StorageScalar K, StorageScalar V, StorageScalar Out, class E>
void attention(const View<Q>& q, const View<K>& k, const View<V>& v, const View<Out>& out,
               const E& encoding, const AttentionOptions& options = {}) {
  static_assert(!std::is_const_v<Out>, "attention: out must be writable");
  static_assert(std::same_as<const K, const V>, "attention: k and v must share a storage type");
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  detail::forward_pass<S>({"attention", q, k, v}, hooks, options,
                          detail::StorageProducts<S>::template of_tensors<Q, K, Out>(), out);
}

/// On Eigen matrices in either storage order: q is queries x (heads * dim), k is keys x (kv_heads *
/// dim) and v is keys x (kv_heads * value_dim). Returns a RowMatrix of queries x (heads *
/// value_dim).
template <class Q, class K, class V, class E>
auto attention(const Eigen::MatrixBase<Q>& q, const Eigen::MatrixBase<K>& k,
               const Eigen::MatrixBase<V>& v, Index heads, const E& encoding,
               const AttentionOptions& options = {}) {
  require(heads > 0 && q.cols() % heads == 0, "attention: the ", q.cols(),
          " columns of q do not divide into ", heads, " heads");
  const Index dim = q.cols() / heads;
  const Index kv_heads = dim > 0 ? k.cols() / dim : heads;
  require(kv_heads > 0 && kv_heads * dim == k.cols(), "attention: the ", k.cols(),
          " columns of k do not divide into heads of width ", dim);
  require(v.cols() % kv_heads == 0, "attention: the ", v.cols(),
          " columns of v do not divide into ", kv_heads, " heads");
  const detail::MatrixRows queries(q.derived());
  const detail::MatrixRows keys(k.derived());
  const detail::MatrixRows values(v.derived());
  detail::link_only_with_equal_eigen_alignment();
  RowMatrix<typename Q::Scalar> out(q.rows(), v.cols() / kv_heads * heads);
  attention(queries.view(heads), keys.view(kv_heads), values.view(kv_heads), view(out, heads),
            encoding, options);
  return out;
}

/// The bytes of Workspace that this call would use, with as many threads as it has now.
template <StorageScalar Q, StorageScalar K, StorageScalar V, class E>
std::size_t workspace_size(const View<Q>& q, const View<K>& k, const View<V>& v, const E& encoding,
                           const AttentionOptions& options = {}) {
  using S = detail::ScalarOf<E, Q>;
  const auto& hooks = detail::hooks_of<S>(encoding);
  return detail::forward_bytes<S>({"workspace_size", q, k, v}, hooks, options);
}

}  // namespace posenc
