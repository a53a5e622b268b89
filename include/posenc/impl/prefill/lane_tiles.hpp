// The tiles that the prefill and backward kernels work on.
#pragma once

#include "posenc/detail/lanes.hpp"
#include "posenc/impl/call/scheduling.hpp"

namespace posenc::detail {

/// Up to `tile_queries` queries of one head.
struct QueryTile {
  const Unit* unit = nullptr;
  Index head = 0;
  Range queries = {};

  Location place() const { return unit->sequence.query_location(head, queries.begin); }
};

/// A tile whose queries start on a cache line.
struct LaneTile : Tile {
  Index lane = 0;
  Range next_keys = {};  // Those of the tile after it, if any.
  Coverage coverage = Coverage::all;
};

}  // namespace posenc::detail
