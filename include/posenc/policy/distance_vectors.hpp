// Vectors that are added to keys or values, chosen by clipped distance. An encoding only names
// rows of its tables. The library never forms the sums: it multiplies each query by the key rows
// once, and weighs each value row once. It also finds their gradients.
#pragma once

#include <array>
#include <span>

#include "posenc/policy/table.hpp"

namespace posenc {
namespace detail {

template <class S>
struct DistanceTerm {
  const Table<S>* table = nullptr;
  Interval distances;
  Index first_row = 0;

  Index rows() const { return distances.max - distances.min + 1; }
  const S* data() const { return table->values().data() + first_row * table->cols(); }
  TableBlock block() const { return {{first_row, first_row + rows()}, {0, table->cols()}}; }
  Index row_of(Position distance) const {
    return std::clamp(distance, distances.min, distances.max) - distances.min;
  }
};

/// Fixed in size, because a call with a workspace allocates nothing.
template <class S>
struct DistanceTerms {
  static constexpr std::size_t capacity = 8;

  std::array<DistanceTerm<S>, capacity> terms;
  std::size_t count = 0;

  const DistanceTerm<S>* begin() const { return terms.data(); }
  const DistanceTerm<S>* end() const { return terms.data() + count; }

  /// Without the rows that these distances never select.
  DistanceTerms within(Interval distances) const {
    DistanceTerms narrowed = *this;
    for (DistanceTerm<S>& term : std::span(narrowed.terms.data(), count)) {
      const Index first = term.row_of(distances.min);
      const Index last = term.row_of(distances.max);
      term = {term.table,
              {term.distances.min + first, term.distances.min + last},
              term.first_row + first};
    }
    return narrowed;
  }

  Index rows() const {
    Index total = 0;
    for (const DistanceTerm<S>& term : *this) total += term.rows();
    return total;
  }
};

}  // namespace detail

template <class S>
class DistanceVectors {
 public:
  DistanceVectors(Index head, detail::DistanceTerms<S>& terms) : head_(head), terms_(terms) {}

  /// The model's number for the query head.
  Index head() const { return head_; }

  /// Row `first_row` serves distances.min and all below, the next row the next distance, and so
  /// on up to distances.max, whose row serves all above too.
  void add(const Table<S>& table, Interval distances, Index first_row = 0) const {
    require(std::max(-distances.max, distances.min) <= 2 * max_position &&
                distances.min <= distances.max && first_row >= 0 &&
                distances.max < distances.min + (table.rows() - first_row),
            "DistanceVectors::add: the distances ", distances.min, " to ", distances.max,
            " from row ", first_row, " do not fit a table of ", table.rows(), " rows");
    require(terms_.count < terms_.capacity, "DistanceVectors::add: a head may have at most ",
            terms_.capacity, " tables");
    terms_.terms[terms_.count++] = {&table, distances, first_row};
  }

 private:
  Index head_;
  detail::DistanceTerms<S>& terms_;
};

}  // namespace posenc
