// The grid of an image's patches, and their positions: a row on axis 0, and a column on axis 1.
//
//   const PatchGrid grid{.rows = 14, .columns = 14, .prefix = 1};
//   const std::vector<Position> ids = grid_ids(grid);
//   options.key_positions = Positions::ids(ids, {.axes = 2});
#pragma once

#include <vector>

#include "posenc/policy/call.hpp"

namespace posenc {

/// Each side has 1 to 2^20 patches.
struct PatchGrid {
  Index rows = 0;
  Index columns = 0;
  /// The class and register tokens, which come before the patches and stand at (-1, -1).
  Index prefix = 0;

  Index tokens() const { return prefix + rows * columns; }
};

namespace detail {

inline const PatchGrid& checked_grid(const char* name, const PatchGrid& grid) {
  require(std::min(grid.rows, grid.columns) > 0 && grid.prefix >= 0 &&
              std::max({grid.rows, grid.columns, grid.prefix}) <= max_dim,
          name, ": the grid is ", grid.rows, " x ", grid.columns, " with a prefix of ", grid.prefix,
          ", but its sides must be in 1 to ", max_dim, " and the prefix in 0 to that");
  return grid;
}

inline void require_on_grid(const Call& call, const char* name, const PatchGrid& grid) {
  call.require(call.axes() == 2, name, " needs positions with 2 axes, such as grid_ids gives, but ",
               "they have ", call.axes());
  const Position first = grid.prefix > 0 ? -1 : 0;
  call.require_positions(name, {first, grid.rows - 1}, 0);
  call.require_positions(name, {first, grid.columns - 1}, 1);
  call.require_one_sign(name);
}

}  // namespace detail

/// Laid out as [axis][token]: the prefix, and then the patches row by row.
inline std::vector<Position> grid_ids(const PatchGrid& grid) {
  const Index tokens = detail::checked_grid("grid_ids", grid).tokens();
  std::vector<Position> ids(static_cast<std::size_t>(2 * tokens), -1);
  for (Index patch = 0; patch < tokens - grid.prefix; ++patch) {
    ids.data()[grid.prefix + patch] = patch / grid.columns;
    ids.data()[tokens + grid.prefix + patch] = patch % grid.columns;
  }
  return ids;
}

}  // namespace posenc
