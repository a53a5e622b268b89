// Which key data a cache keeps for its encoding. Summed data is kept as its running sums, so that a
// step need not add up the past, which a window may have freed.
#pragma once

#include "posenc/impl/call/data_validation.hpp"

namespace posenc::detail {

struct DataLayout {
  Index width = 0;  // For each token and KV head.
  bool summed = false;

  friend bool operator==(DataLayout, DataLayout) = default;

  /// Validates the data of an append whose keys have this shape.
  static DataLayout of_append(const char* call, const TokenData& wanted, const AnyTensor& data,
                              const Shape& keys) {
    if (wanted.key_width == 0 && !data) return {};
    const Index heads = data && !wanted.for_transforms ? view_of(data).shape().heads : keys.heads;
    require(data || wanted.key_width == 0, call, ": the encoding needs key_data of width ",
            wanted.key_width, " for each ", wanted.for_transforms ? "KV" : "query", " head");
    validate_data_shape(call, "key_data", data, {keys.batch, heads, keys.tokens, wanted.key_width});
    require(heads > 0 && keys.heads > 0 && heads % keys.heads == 0, call, ": key_data has ", heads,
            " heads, which is not a multiple of the ", keys.heads, " of k");
    for (Index batch = 0; batch < keys.batch; ++batch)
      validate_key_data(call, wanted, view_of(data), batch, {0, keys.tokens});
    return {heads / keys.heads * wanted.key_width, wanted.summed};
  }

  /// Data that the encoding does not read is harmless.
  void require_serves(const char* call, const TokenData& wanted) const {
    require(wanted.key_width == 0 || (width > 0 && summed == wanted.summed), call,
            ": the cache does not hold the key_data that the encoding reads; append with the same "
            "encoding");
  }

  void require_same(const char* call, DataLayout added) const {
    require(added == *this, call, ": the cache holds ", width, summed ? " sums" : " numbers",
            " of key_data for each token and KV head, but these have ", added.width,
            added.summed ? " sums" : " numbers");
  }
};

}  // namespace posenc::detail
