// Some tokens of one sequence, as the hooks that transform them are given them.
#pragma once

#include <span>

#include "posenc/detail/function_ref.hpp"
#include "posenc/detail/pair_block.hpp"

namespace posenc::detail {

template <class S>
class GradientFinder;

template <class S>
struct TokenBlock;

/// Gives the data of a block's head and token.
using DataRowFinder = FunctionRef<std::span<const double>(DataKind, Index head, Index token)>;

/// What the backward pass of a transform has beside its tokens, which are then of one head.
template <class S>
struct TransformGradients {
  const GradientFinder<S>& tables;
  TileData<double> data;

  /// Fills a block with what the transform was given. Few transforms ask, so that waits until then.
  FunctionRef<void(const TokenBlock<S>&)> make_inputs;
  Rows<S> inputs;
  bool has_inputs = false;
};

template <class S>
struct TokenBlock {
  S* data = nullptr;
  Index heads = 1;
  Index tokens = 0;
  Index dim = 0;
  Index head_stride = 0;
  Index token_stride = 0;
  Index first_head = 0;
  PositionRun positions = {};
  Index region = 0;
  TileIndices indices = {};  // The tokens count as keys.

  bool holds_keys = true;
  Index group = 1;  // Its heads for each KV head, or 0 where a call has only queries.
  const DataRowFinder* token_data = nullptr;
  TransformGradients<S>* gradients = nullptr;

  Rows<S> rows(Index head) const { return {data + head * head_stride, token_stride}; }
};

}  // namespace posenc::detail
