// The gradients of attention and of embed. Like the forward pass they are fused and tiled, and use
// memory linear in the length.
//
//   options.log_sum_exp = log_sum_exp;
//   attention(q, k, v, out, encoding, options);
//   attention_backward(q, k, v, out, d_out, {.q = d_q, .k = d_k, .v = d_v}, encoding, options);
#pragma once

#include "posenc/attention/encode.hpp"

namespace posenc {

/// Takes the forward call's arguments and results, with `options.log_sum_exp` as that call filled
/// it. `d_out` is the gradient of the loss with respect to `out`, and has its shape.
template <StorageScalar Q, StorageScalar K, StorageScalar V, StorageScalar Out, StorageScalar DOut,
          class E>
void attention_backward(const View<Q>& q, const View<K>& k, const View<V>& v, const View<Out>& out,
                        const View<DOut>& d_out, const Gradients<detail::ScalarOf<E, Q>>& gradients,
                        const E& encoding, const AttentionOptions& options) {
  using S = detail::ScalarOf<E, Q>;
  constexpr const char* call = "attention_backward";
  const auto& hooks = detail::backward_hooks_of<S>(call, encoding);
  detail::backward_pass<S>({call, q, k, v}, hooks, options, out, d_out, gradients);
}

/// Adds to the tables' gradients. `d_x` is {batch, 1, tokens, model width}: the gradient with
/// respect to embed's result and, since embed only adds, to its input too.
template <StorageScalar T, class S, class E>
void embed_backward(const View<T>& d_x, TableGradients<S>& gradients, const E& encoding,
                    const Positions& positions = {}) {
  constexpr const char* call = "embed_backward";
  const auto& hooks = detail::backward_hooks_of<S>(call, encoding);
  detail::embed_backward_pass<S>({call, Stage::embedding, d_x, source_of(positions)}, hooks,
                                 gradients);
}

/// On an Eigen matrix of tokens x model width, in either storage order.
template <class M, class S, class E>
void embed_backward(const Eigen::MatrixBase<M>& d_x, TableGradients<S>& gradients,
                    const E& encoding, const Positions& positions = {}) {
  embed_backward(detail::MatrixRows(d_x.derived()).view(1), gradients, encoding, positions);
}

}  // namespace posenc
