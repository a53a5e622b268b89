// Learned absolute positions (BERT, GPT-2, OPT):  x += table[position + offset].
//
//   Absolute<float> positions(table, {.offset = 2});
//   embed(x, positions);
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct AbsoluteOptions {
  /// The row of position 0. It is 2 for BART and OPT, and the padding id plus 1 for RoBERTa. It
  /// must be a row of the table.
  Index offset = 0;
};

template <ComputeScalar S>
class Absolute {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::embedding | Stage::check | Stage::tables | Stage::backward;

  /// The table is rows x dim.
  template <class Derived>
  explicit Absolute(const Eigen::DenseBase<Derived>& table, AbsoluteOptions options = {})
      : table_(table), offset_(options.offset) {
    require(offset_ >= 0 && offset_ < table_.rows(), "Absolute: the offset is ", offset_,
            ", but must be one of the table's ", table_.rows(), " rows");
  }

  const RowMatrix<S>& table() const { return table_.values(); }

  TableList<S> tables() { return {&table_}; }

  void check(const Call& call) const {
    call.require(call.dim() == table_.cols(), "the tokens have width ", call.dim(),
                 ", but Absolute's table has ", table_.cols());
    call.require_positions("Absolute's table", {-offset_, table_.rows() - 1 - offset_});
  }

  void embed(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        tile.row(head, token) += table().row(tile.position(token) + offset_);
      }
    }
  }

  void embed_backward(EmbeddingGradientTile<S>& tile) const {
    auto gradient = tile.gradient(table_);
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        gradient.row(tile.position(token) + offset_) += tile.row(head, token);
      }
    }
  }

 private:
  Table<S> table_;
  Index offset_;
};

}  // namespace posenc
