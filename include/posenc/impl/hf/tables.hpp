// The learned tables that a layer takes.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/impl/hf/stack.hpp"

namespace posenc::hf::detail {

/// Those of attention come first, and then the embedding's.
inline std::vector<TableInfo> tables_of(const Stack& stack, const LayerRule& layer,
                                        Position tokens) {
  const RelativeRule& relative = stack.relative;
  const LayerInfo& info = layer.info;
  const Index width = info.heads * info.head_dim;
  const Index used = std::max<Index>(tokens, 1);
  const PatchGrid grid = info.grid.value_or(PatchGrid{});
  std::vector<TableInfo> tables;
  const auto add = [&](const char* name, Index rows, Index cols) {
    tables.push_back({name, {rows, cols, !relative.is_shared}});
  };

  if (layer.scheme == Scheme::t5 || layer.scheme == Scheme::gated_t5) {
    add("bias", relative.buckets, info.heads);
  } else if (layer.scheme == Scheme::shaw) {
    add("key vectors", relative.left + relative.right + 1, info.head_dim);
  } else if (layer.scheme == Scheme::transformer_xl) {
    add("position keys", 2 * used - 1, width);
    add("bias u", info.heads, info.head_dim);
    add("bias v", info.heads, info.head_dim);
  } else if (layer.scheme == Scheme::deberta) {
    const Index reach = relative.buckets > 0 ? relative.buckets : relative.max_distance;
    const Index rows = 2 * (relative.fits_tokens ? std::min(reach, used) : reach);
    if (relative.has_position_keys) add("position keys", rows, width);
    if (relative.has_position_queries) add("position queries", rows, width);
  } else if (layer.scheme == Scheme::inkling) {
    add("bias", info.query_data_width, info.window.value_or(relative.max_distance));
  } else if (layer.scheme == Scheme::grid_bias) {
    add("bias", (2 * grid.rows - 1) * (2 * grid.columns - 1) + (grid.prefix ? 3 : 0), info.heads);
  } else if (layer.scheme == Scheme::grid_vectors) {
    add("row vectors", 2 * grid.rows - 1, info.head_dim);
    add("column vectors", 2 * grid.columns - 1, info.head_dim);
  }
  if (layer.has_gains) {
    add("query gain", 1, info.head_dim);
    add("key gain", 1, info.head_dim);
  }
  if (stack.embedding.kind == Embedding::learned)
    tables.push_back({"positions", {stack.embedding.rows, stack.embedding.width}, true});
  return tables;
}

}  // namespace posenc::hf::detail
