// Takes the gradients with respect to some transformed queries or keys back through their
// transform, which may also add to those of the tables and of the data.
#pragma once

#include "posenc/impl/backward/data_gradients.hpp"

namespace posenc::detail {

/// Where a transform's backward pass works, and what it adds to.
template <class S>
struct TransformSums {
  const GradientFinder<S>& tables;
  const DataGradients& data;
  Index split;
  Rows<S> inputs;  // Room for the tokens.
};

/// For one head.
template <class S>
EIGEN_DONT_INLINE void differentiate_transform(const EncodedCall<S>& call, const Sequence& of,
                                               const TokenChoice& some, Rows<S> gradients,
                                               const TransformSums<S>& sums) {
  const bool are_keys = some.stage == Stage::keys;
  const Index head = some.heads.begin;
  const auto read_raw = [&](const TokenBlock<S>& block) {
    const Rows<S> inputs = block.rows(0);
    if (are_keys) {
      call.read_stored(Role::keys, of, head, some.tokens, inputs);
    } else {
      call.q.read(of.query_location(head, some.tokens.begin), block.tokens, inputs);
    }
    if (simd::all_finite<S>(inputs, block.tokens, call.dim)) return;
    // A hidden token may hold anything. Its gradient is zero, but zero times NaN is NaN.
    for (Index i = 0; i < block.tokens; ++i) {
      if (!simd::all_finite<S>(inputs.from(i), 1, call.dim) &&
          simd::dot<S>(gradients[i], gradients[i], call.dim) == 0)
        std::fill_n(inputs[i], call.dim, S{0});
    }
  };
  const Tile tile =
      are_keys ? Tile{head * call.group, {}, some.tokens} : Tile{head, some.tokens, {}};
  TransformGradients<S> beside{sums.tables, sums.data.of_tile(of, tile, sums.split), read_raw,
                               sums.inputs};
  call.transform(of, some, gradients, &beside);
}

}  // namespace posenc::detail
