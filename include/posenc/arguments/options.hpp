// The optional arguments of attention. Arrays are borrowed, and must outlive the call.
#pragma once

#include <optional>

#include "posenc/arguments/any_tensor.hpp"
#include "posenc/arguments/products.hpp"
#include "posenc/arguments/sequences.hpp"
#include "posenc/arguments/sinks.hpp"
#include "posenc/arguments/workspace.hpp"
#include "posenc/core/executor.hpp"
#include "posenc/core/mask.hpp"
#include "posenc/core/positions.hpp"

namespace posenc {

/// Sets each weight to zero with this probability, and divides the others by 1 - rate. The pattern
/// depends on the seed, the sequence's number, the model's head, and the two tokens' indices.
struct Dropout {
  /// From 0 to below 1.
  double rate = 0;
  /// A rate above 0 needs one. Give each layer and step its own.
  std::optional<std::uint64_t> seed = {};
};

struct AttentionOptions {
  /// The limits that it leaves out are the encoding's.
  Mask mask = {};

  /// Multiplies the products of queries and keys, and is finite. Unset, it is the encoding's, or
  /// else 1 / sqrt(dim).
  std::optional<double> scale = {};

  /// Unset, a query has the same position as its own key; see `diagonal`.
  Positions query_positions = {};

  /// Unset, keys count from 0.
  Positions key_positions = {};

  /// Replaces a scaled product s by softcap * tanh(s / softcap), before any bias. It is positive,
  /// and infinity caps nothing. Unset, it is the encoding's, if that has one.
  std::optional<double> softcap = {};

  /// For each query head of the call, one more logit in the softmax, which has no value. Each is
  /// finite, or minus infinity for none.
  Sinks sinks = {};

  /// Receives the natural logarithm of each softmax's sum, laid out as [batch][head][query].
  Reals log_sum_exp = {};

  /// The index of the key that is the same token as query 0; it may lie outside the keys. Unset, it
  /// is the number of keys less the number of queries, so that the queries are the last tokens.
  std::optional<Index> diagonal = {};

  /// Says that the call holds a slice of the model's query heads, and where that starts: 0 to 2^20.
  std::optional<Index> first_head = {};

  /// Says that encode_keys has been applied to k already.
  bool keys_encoded = false;

  /// Where the sequences of a ragged batch lie in q and out, and in k and v.
  Sequences query_sequences = {};
  Sequences key_sequences = {};

  /// A block table, laid out as [sequence][page]. With it, k and v are pools of shape
  /// {pages, heads, tokens in a page, dim}, and key_sequences may give each sequence's length.
  /// The entry of a page that no query sees may be anything, such as -1.
  Integers pages = {};

  /// Lets the kernel skip keys whose total weight an encoding's bound proves to be below rounding.
  bool skip_negligible = true;

  Executor executor = {};

  /// Unset, the call allocates its own scratch memory.
  Workspace* workspace = nullptr;

  /// The width of the block table. A call without it is refused where the table may have entries
  /// to spare.
  std::optional<Index> pages_per_sequence = {};

  /// With keys_encoded: the `tokens` in use when the oldest of those keys were encoded. A scaling
  /// that changes with the length asks for it, and refuses keys that have gone stale.
  std::optional<Position> keys_encoded_at = {};

  /// Added to the scores after softcap, and not scaled: {batch or 1, heads or 1, queries or 1,
  /// keys}. Minus infinity hides a pair.
  AnyTensor bias = {};

  /// For an encoding that asks for them: {batch, heads, queries, width} and {batch, heads, keys,
  /// width}. Both count the query heads. With a cache, give the key data to append.
  AnyTensor query_data = {};
  AnyTensor key_data = {};

  Dropout dropout = {};

  /// Only the forward pass heeds it.
  Products products = {};
};

/// What attention_weights gives.
struct WeightsOptions {
  /// Heads and tokens of q, in any order. Unset, all are chosen. Consecutive queries cost least.
  Integers heads = {};
  Integers queries = {};

  /// Gives the scores before the softmax. Those of hidden pairs are minus infinity.
  bool scores = false;
};

}  // namespace posenc
