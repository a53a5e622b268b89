// Refuses encoded tokens that their tensor's type cannot hold, as half cannot hold what XPos makes
// of a token far from its centre.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "posenc/attention/passes.hpp"

namespace posenc::detail {

template <class S>
struct StorageRange {
  const char* type;
  S least;  // Smaller values have fewer digits.
  S limit;  // Values from this size on round to infinity.
};

/// Unset where the tensor's exponent has as many bits as that of S.
template <class S>
std::optional<StorageRange<S>> narrower_range(const AnyView& x) {
  if (x.holds<Eigen::half>()) return StorageRange<S>{"half", 0x1p-14, 65520};
  if constexpr (std::same_as<S, double>) {
    if (x.holds<float>()) return StorageRange<S>{"float", 0x1p-126, 0x1.ffffffp127};
    if (x.holds<Eigen::bfloat16>()) return StorageRange<S>{"bfloat16", 0x1p-126, 0x1.ffp127};
  }
  return std::nullopt;
}

/// The largest value that `encode` makes of a 1 in one channel of a block's token.
template <class S>
S gain_of(const TokenBlock<S>& block, Index head, Index token, Index channel,
          FunctionRef<void(const TokenBlock<S>&)> encode) {
  std::vector<S> unit(static_cast<std::size_t>(block.dim));
  TokenBlock<S> probe = block;
  probe.data = unit.data();
  probe.heads = probe.tokens = 1;
  probe.first_head += head;
  probe.positions = block.positions.from(token);
  probe.indices.first_key += token;
  probe.data[channel] = 1;
  encode(probe);
  S gain = 0;
  for (const S value : unit) gain = std::max(gain, std::abs(value));
  return gain;
}

/// `block` is a dense copy of the tokens from `first` on, which `encode` has been applied to.
///
/// A tiny value is no loss by itself, as any rotation may cancel to one. It is a loss where the
/// encoding shrinks its channel so much that even the token's largest value would be tiny there.
template <class S>
void require_storable(const TokenCall& call, const TokenBlock<S>& block, Location first,
                      FunctionRef<void(const TokenBlock<S>&)> encode) {
  const auto [type, least, limit] = *narrower_range<S>(call.x);
  const S tiny = call.stage == Stage::embedding ? 0 : least;  // Embedding only adds.
  const Index size = block.heads * block.head_stride;
  std::vector<S> raw;
  for (Index i = 0; (i += simd::first_outside(block.data + i, size - i, tiny, limit)) < size; ++i) {
    const Index head = i / block.head_stride, token = i % block.head_stride / block.dim;
    raw.resize(static_cast<std::size_t>(block.dim));
    call.x.read({first.batch, head, first.token + token}, 1, Rows<S>{raw.data()});
    // Junk, as padding may hold, is not the encoding's doing.
    if (!simd::all_finite<S>({raw.data()}, 1, block.dim)) continue;
    const bool overflows = std::abs(block.data[i]) >= limit;
    if (!overflows) {
      const S gain = gain_of(block, head, token, i % block.dim, encode);
      const auto [lowest, highest] = std::minmax_element(raw.begin(), raw.end());
      if (gain > S{1} / 16 || gain == 0 || gain * std::max(-*lowest, *highest) >= least) continue;
    }
    fail(call.name, ": token ", first.token + token, " in head ", head, " of batch entry ",
         first.batch, overflows ? " would overflow " : " would underflow ", type,
         " once encoded, with a value of ", block.data[i],
         "; use a type with a wider range, or let attention encode the raw tensor");
  }
}

}  // namespace posenc::detail
