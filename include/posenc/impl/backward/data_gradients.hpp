// The gradients with respect to the data for each token. They are added up in double, since those
// of summed data are small differences of long sums.
#pragma once

#include "posenc/impl/call/encoded_call.hpp"

namespace posenc::detail {

class DataGradients {
 public:
  /// A head's queries belong to one task each, but each of its `splits` tasks needs its own keys.
  DataGradients(Arena& arena, const CallLayout& call, const CallData& data, Index splits)
      : call_(call),
        data_(data),
        summed_(data.is_summed()),
        splits_(splits),
        query_shape_(data.query_shape()),
        key_shape_(data.key_shape()),
        queries_(take(arena, query_shape_, 1)),
        keys_(take(arena, key_shape_, splits)) {}

  void clear() const {
    std::fill_n(queries_, size_of(query_shape_), 0.0);
    std::fill_n(keys_, splits_ * size_of(key_shape_), 0.0);
  }

  TileData<double> of_tile(const Sequence& of, const Tile& tile, Index split) const {
    const auto keys_from = [&](Index key) {
      return rows_of(keys_ + split * size_of(key_shape_), key_shape_,
                     {of.keys.batch, data_.key_head(tile.head), of.keys.first + key});
    };
    TileData<double> data;
    data[DataKind::query_data] =
        rows_of(queries_, query_shape_, of.query_location(tile.head, tile.queries.begin));
    data[summed_ ? DataKind::key_sum : DataKind::key_data] = keys_from(tile.keys.begin);
    if (summed_) data[DataKind::query_sum] = keys_from(of.diagonal + tile.queries.begin);
    return data;
  }

  /// A view that is not set is left out.
  template <class S>
  void write(const View<S>& d_queries, const View<S>& d_keys) const {
    copy(queries_, d_queries);
    if (d_keys.shape().empty()) return;
    const Index size = size_of(key_shape_);
    simd::add_rows<double>({keys_, 0}, {keys_ + size, size}, splits_ - 1, size);
    for (Index index = 0; summed_ && index < call_.sequences; ++index)
      sum_backwards(call_.sequence(index).keys);
    copy(keys_, d_keys);
  }

 private:
  static Index size_of(const Shape& shape) {
    return shape.batch * shape.heads * shape.tokens * shape.dim;
  }

  static double* take(Arena& arena, const Shape& shape, Index copies) {
    return arena.take<double>({shape.dim, shape.tokens, shape.heads, shape.batch, copies});
  }

  static Rows<double> rows_of(double* all, const Shape& shape, Location place) {
    const Index row = (place.batch * shape.heads + place.head) * shape.tokens + place.token;
    return {all + row * shape.dim, shape.dim};
  }

  /// A token is in its own sum and in all later ones.
  void sum_backwards(const Extent& keys) const {
    for (Index head = 0; keys.count > 1 && head < key_shape_.heads; ++head) {
      const auto [sums, width] = rows_of(keys_, key_shape_, {keys.batch, head, keys.first});
      double* last = sums + (keys.count - 1) * width;
      simd::add_rows<double>({last - width, -width}, {last, -width}, keys.count - 1, width);
    }
  }

  template <class S>
  static void copy(const double* from, const View<S>& to) {
    const Shape& shape = to.shape();
    for (Index row = 0; !shape.empty() && row < size_of(shape) / shape.dim; ++row) {
      const Index line = row / shape.tokens;
      S* values = to.row(line / shape.heads, line % shape.heads, row % shape.tokens);
      for (Index c = 0; c < shape.dim; ++c) values[c] = static_cast<S>(*from++);
    }
  }

  const CallLayout& call_;
  const CallData& data_;
  bool summed_;
  Index splits_;
  Shape query_shape_;
  Shape key_shape_;
  double* queries_;
  double* keys_;
};

}  // namespace posenc::detail
