// The key data that a cache keeps for its encoding, in double and in the same slots as the keys.
// A row has the data of all the query heads that share a KV head. Summed data is kept as its
// running sums, so that a step need not add up the past, which a window may have freed.
#pragma once

#include "posenc/impl/base/buffer.hpp"
#include "posenc/impl/call/data_validation.hpp"

namespace posenc::detail {

struct DataLayout {
  Index width = 0;  // Of a row.
  bool summed = false;

  friend bool operator==(DataLayout, DataLayout) = default;

  /// Validates the data of an append whose keys have this shape.
  static DataLayout of_append(const char* call, const TokenData& wanted, const AnyTensor& data,
                              const Shape& keys) {
    if (wanted.key_width == 0 && !data) return {};
    const Index heads = data ? view_of(data).shape().heads : keys.heads;
    require(data || wanted.key_width == 0, call, ": the encoding needs key_data of width ",
            wanted.key_width, " for each query head");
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
};

class DataStore {
 public:
  DataStore() = default;

  /// `keys` is the shape of the keys.
  DataStore(const Shape& keys, DataLayout layout) : layout_(layout) {
    if (layout.width > 0)
      rows_ = Buffer<double>({keys.batch, keys.heads, keys.tokens, layout.width});
  }

  DataLayout layout() const { return layout_; }
  const View<double>& view() const { return rows_.view(); }

  /// The cache must take the layout, unless it holds no tokens.
  void require_takes(const char* call, DataLayout other, bool is_empty) const {
    require(is_empty || other == layout_, call, ": the cache holds ", layout_.width,
            layout_.summed ? " sums" : " numbers",
            " of key_data for each token and KV head, but these have ", other.width,
            other.summed ? " sums" : " numbers");
  }

  void copy_tokens(const DataStore& from, Index batch, Index from_slot, Index to_slot,
                   Index count) const {
    if (layout_.width > 0) rows_.copy_tokens(from.rows_, batch, from_slot, to_slot, count);
  }

  /// Writes one token of a row of the batch. `previous` is the slot of the token before it, or
  /// negative.
  void write(const AnyView& data, Index batch, Index token, Index slot, Index previous) const {
    const Index each = data.shape().dim;
    for (Index head = 0; head < view().shape().heads; ++head) {
      double* row = view().row(batch, head, slot);
      const double* before =
          layout_.summed && previous >= 0 ? view().row(batch, head, previous) : nullptr;
      for (Index c = 0; c < layout_.width; ++c) {
        const Index query_head = (head * layout_.width + c) / each;
        row[c] = data.value({batch, query_head, token}, c % each) + (before ? before[c] : 0);
      }
    }
  }

 private:
  DataLayout layout_;
  Buffer<double> rows_;
};

}  // namespace posenc::detail
