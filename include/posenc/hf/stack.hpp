// What a config says about one stack of attention layers, checked and free of spellings.
#pragma once

#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "posenc/encodings/query_scale.hpp"
#include "posenc/encodings/rope.hpp"
#include "posenc/hf/families.hpp"

namespace posenc::hf {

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

namespace detail {

template <class... Parts>
std::string words(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

struct RopeRule {
  RopeSettings unscaled;
  /// From the tokens in use.
  std::function<Scaling(Position)> scaling = {};
  std::optional<SteppedQueryScale> query_scale = {};
  double scale_correction = 1;
  /// The scaling and axes in words.
  std::string notes = {};

  /// Compares the frequencies for the shortest and the longest input.
  bool scales_like(const RopeRule& other) const {
    if (!scaling || !other.scaling) return !scaling && !other.scaling;
    for (const Position tokens : {Position{1}, max_position}) {
      const Frequencies own = scaling(tokens)(unscaled.rotary_dim, unscaled.options.base);
      const Frequencies theirs = other.scaling(tokens)(unscaled.rotary_dim, unscaled.options.base);
      if (own.values != theirs.values || own.amplitude != theirs.amplitude) return false;
    }
    return true;
  }

  RopeSettings at_length(Position tokens) const {
    RopeSettings settings = unscaled;
    if (scaling) settings.options.scaling = scaling(tokens);
    return settings;
  }
};

enum class LayerType { full, sliding, linear };

struct LayerRule {
  LayerType type = LayerType::full;
  bool rotates = true;
};

struct Stack {
  std::vector<LayerRule> layers;
  Index hidden_size = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index value_dim = 0;
  std::optional<Position> max_positions;

  bool causal = true;
  /// Causal: the keys seen, the token's own included. Otherwise: the keys seen on each side.
  std::optional<Index> window;
  double scale = 1;
  bool scale_falls_by_layer = false;
  std::optional<double> softcap;
  bool has_sinks = false;

  Scheme scheme = Scheme::none;
  RopeRule full_rope;
  RopeRule sliding_rope;
  std::vector<double> slopes;
  std::optional<TableShape> table;
  Index table_offset = 0;
  Position max_distance = 0;

  Scheme scheme_of(const LayerRule& layer) const { return layer.rotates ? scheme : Scheme::none; }

  const RopeRule& rope_of(const LayerRule& layer) const {
    return layer.type == LayerType::sliding ? sliding_rope : full_rope;
  }

  double scale_of(Index layer) const {
    return scale_falls_by_layer ? scale / static_cast<double>(layer + 1) : scale;
  }
};

}  // namespace detail
}  // namespace posenc::hf
