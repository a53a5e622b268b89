// DeBERTa's disentangled attention (He et al. 2021). With c the row for query minus key,
//
//   score = scale * (<q, k> + <q, position_keys[c]> + <k, position_queries[c]>).
//
// The tables have 2B rows. A distance up to B/2 has a row of its own, and the others share rows
// that grow geometrically up to the maximum distance.
//
//   Deberta<float> deberta(/*heads=*/12, position_keys, position_queries);
#pragma once

#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct DebertaOptions {
  /// max_relative_positions, or max_position_embeddings if that is below 1. If bucketed, it must be
  /// from B / 2 + 2 to 2^20.
  Position max_distance = 512;
  /// False for DeBERTa v1, in which every distance up to B has a row, and the others are clipped.
  bool bucketed = true;
};

template <ComputeScalar S>
class Deberta {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::key_vectors | Stage::needs | Stage::check | Stage::tables | Stage::backward;

  /// The tables are 2B x (heads * dim): the relative embeddings after the layer's key and query
  /// projections. An empty one leaves its term out. If bucketed, B is even and at least 4.
  template <class Keys, class Queries>
  Deberta(Index heads, const Eigen::DenseBase<Keys>& position_keys,
          const Eigen::DenseBase<Queries>& position_queries, DebertaOptions options = {})
      : heads_(heads), keys_(position_keys), queries_(position_queries), rows_(make_rows(options)) {
    require(heads > 0 && either().cols() % heads == 0, "Deberta: the tables' ", either().cols(),
            " columns do not divide into ", heads, " heads");
  }

  /// 1 / sqrt(3 dim), or 1 / sqrt(2 dim) with one term left out.
  double scale() const {
    return 1 / std::sqrt(static_cast<double>(dim() * (1 + exists(keys_) + exists(queries_))));
  }

  TableList<S> tables() { return {&keys_, &queries_}; }

  Needs needs(Index /*dim*/) const { return {.scale = scale()}; }

  void check(const Call& call) const {
    call.require_heads("Deberta", heads_);
    call.require(call.dim() == dim(), "a head has width ", call.dim(), ", but Deberta's have ",
                 dim());
  }

  void add_key_vectors(DistanceVectors<S>& vectors) const {
    const Index column = vectors.head() * dim();
    if (exists(keys_)) vectors.add(keys_, rows_, {.first_column = column});
    if (exists(queries_))
      vectors.add(queries_, rows_, {.first_column = column, .content = Content::key});
  }

 private:
  static bool exists(const Table<S>& table) { return table.values().size() > 0; }
  const Table<S>& either() const { return exists(keys_) ? keys_ : queries_; }
  Index dim() const { return either().cols() / heads_; }

  DistanceRows make_rows(const DebertaOptions& options) const {
    const Index rows = either().rows(), side = rows / 2, exact = side / 2;
    require(exists(either()) && (!exists(queries_) ||
                                 (queries_.rows() == rows && queries_.cols() == either().cols())),
            "Deberta: the tables are ", keys_.rows(), " x ", keys_.cols(), " and ", queries_.rows(),
            " x ", queries_.cols(), ", but need one shape, unless just one is empty");
    require(options.bucketed ? rows % 4 == 0 && rows >= 8 : rows % 2 == 0,
            "Deberta: the tables have ", rows, " rows, but need ",
            options.bucketed ? "a multiple of 4, from 8" : "an even number");
    const Position reach = options.bucketed ? options.max_distance : side;
    require(!options.bucketed || (reach > exact + 1 && reach <= max_dim),
            "Deberta: max_distance is ", reach, ", but must be in ", exact + 2, " to ", max_dim);
    const auto log_of = [&](Position n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    return {{-reach, reach}, [&](Position distance) {
              Position bucket = std::abs(distance);
              if (options.bucketed && bucket > exact) {
                const double share = log_of(bucket) / log_of(reach - 1);
                bucket = exact +
                         static_cast<Position>(std::ceil(share * static_cast<double>(exact - 1)));
              }
              return std::clamp<Index>(side + (distance < 0 ? bucket : -bucket), 0, rows - 1);
            }};
  }

  Index heads_;
  Table<S> keys_;
  Table<S> queries_;
  DistanceRows rows_;
};

}  // namespace posenc
