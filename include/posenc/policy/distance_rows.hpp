// Which row of a table each distance selects, for tables that do not have a row for each.
//
//   DistanceRows rows({-800, 800}, [&](Position distance) { return bucket_of(distance); });
#pragma once

#include <cstdint>
#include <vector>

#include "posenc/core/error.hpp"
#include "posenc/detail/operands.hpp"

namespace posenc {

class DistanceRows {
 public:
  /// The row of a distance that adds nothing.
  static constexpr Index none = -1;

  /// Calls row_of(distance) once for each of the distances, of which there may be 2^24. Any
  /// distance beyond them takes the row of the nearer end.
  template <class RowOf>
  DistanceRows(Interval distances, const RowOf& row_of) {
    require(distances.min >= -2 * max_position && distances.min <= distances.max &&
                distances.max <= std::min<Position>(2 * max_position, distances.min + (most - 1)),
            "DistanceRows: the distances are ", distances.min, " to ", distances.max,
            ", but there must be 1 to ", most, " of them, within +-2^33");
    bool rises = false, falls = false;
    Index last = none;
    for (Position distance = distances.min; distance <= distances.max; ++distance) {
      const Index row = row_of(distance);
      require(row >= none && row < most, "DistanceRows: the distance ", distance, " has the row ",
              row, ", but needs DistanceRows::none or one in 0 to ", most - 1);
      rises |= distance > distances.min && row > last;
      falls |= row < last;
      last = row;
      // Ends that repeat are cut off, since the kernels are fastest where they can clip.
      if (rows_.size() == 1 && rows_[0] == row) rows_.clear();
      if (rows_.empty()) first_ = distance;
      rows_.push_back(static_cast<std::int32_t>(row));
      count_ = std::max(count_, row + 1);
    }
    while (rows_.size() > 1 && rows_.back() == rows_[rows_.size() - 2]) rows_.pop_back();
    is_sorted_ = std::min(rows_.front(), rows_.back()) != none && !(rises && falls);
  }

 private:
  static constexpr Index most = Index{1} << 24;

  friend detail::RowMap map_of(const DistanceRows& self) {
    require(!self.rows_.empty(), "DistanceRows: the encoding has been moved from");
    return {{self.first_, self.first_ + std::ssize(self.rows_) - 1},
            self.rows_.data(),
            0,
            self.count_,
            self.is_sorted_};
  }

  Position first_ = 0;
  Index count_ = 0;  // One past the last row.
  bool is_sorted_ = false;
  std::vector<std::int32_t> rows_;
};

}  // namespace posenc
