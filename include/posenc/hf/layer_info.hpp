// What a Config tells about a layer.
#pragma once

#include <optional>
#include <string>

#include "posenc/encodings/patch_grid.hpp"
#include "posenc/encodings/rope.hpp"

namespace posenc::hf {

/// The sizes of a layer, the keys that it sees, and the inputs that it needs.
struct LayerInfo {
  Index heads = 0;
  Index kv_heads = 0;
  /// The width of queries and keys.
  Index head_dim = 0;
  Index value_dim = 0;

  bool causal = false;
  /// If causal, the keys that a token sees, its own included. Otherwise, those on each side.
  std::optional<Index> window = {};
  /// A token sees only the keys of its own chunk of this many.
  std::optional<Index> chunk = {};
  /// The earlier layer whose keys and values it reads. It then needs no cache of its own.
  std::optional<Index> kv_from = {};
  /// Whether the frequencies change with the length, so that a cache must keep the keys raw.
  bool raw_keys = false;

  /// Whether the checkpoint has a sink logit for each head, to be set as `options.sinks`.
  bool has_sinks = false;
  /// The width of `options.query_data`, or 0 if it takes none.
  Index query_data_width = 0;
  /// 2 for a row and a column. 3 for M-RoPE, in which plain text may do with one.
  Index position_axes = 1;
  /// The patches of one sequence, where the config sets them: a window, or the whole image.
  std::optional<PatchGrid> grid = {};
  /// The patches by which the image is rolled before it is cut into windows.
  Index window_shift = 0;
};

/// The arguments of a layer's Rope.
struct RopeSettings {
  Index rotary_dim = 0;
  Pairing pairing = Pairing::halves;
  RopeOptions options = {};
};

/// A learned table that the caller must supply, in the shape that checkpoints store it.
struct TableShape {
  Index rows = 0;
  Index cols = 0;
  bool per_layer = false;  ///< Otherwise one table serves the whole stack.
};

struct TableInfo {
  std::string name;
  TableShape shape;
  /// Whether only `embed` reads it. Attention then does without it.
  bool is_embedding = false;
};

}  // namespace posenc::hf
