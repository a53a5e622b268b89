// CoPE (Golovneva et al. 2024), in which a query counts only the keys that matter to it. A key's
// position is the sum of sigmoid(score) from that key up to the query's own, and
//
//   score += <q, table[position]>.
//
// The term is linear between two rows, and the last row serves all positions beyond it. The call's
// scale does not reach it. CoPE is causal, and hidden keys count as 0.
//
//   Cope<float> cope(table);
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class Cope {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::key_vectors | Stage::needs | Stage::axes |
                                  Stage::real_positions | Stage::tables | Stage::backward;

  /// The table is positions x the head's width. All heads share it.
  template <class Derived>
  explicit Cope(const Eigen::DenseBase<Derived>& table) : table_(table) {
    require(table.size() > 0, "Cope: the table is empty");
  }

  TableList<S> tables() { return {&table_}; }

  static Needs needs(Index /*dim*/) { return {.mask = Mask::causal()}; }

  void add_key_vectors(DistanceVectors<S>& vectors) const {
    vectors.add_by_count(table_, {.rows = table_.rows()}, {.scaled = false});
  }

 private:
  Table<S> table_;
};

}  // namespace posenc
