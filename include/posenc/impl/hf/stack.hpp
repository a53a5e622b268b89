// What a config says about one stack of attention layers, checked and free of spellings.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "posenc/encodings/query_scale.hpp"
#include "posenc/hf/layer_info.hpp"
#include "posenc/impl/hf/row.hpp"

namespace posenc::hf::detail {

using posenc::detail::MessagePart;

template <class... Parts>
std::string words(Parts... parts) {
  return posenc::detail::joined({{&parts, &MessagePart::print_as<Parts>}...});
}

struct RopeRule {
  RopeSettings unscaled;
  /// That of the scaling, as in a config.
  std::string type = "default";
  /// From the tokens in use.
  std::function<Scaling(Position)> scaling = {};
  bool depends_on_length = false;
  double scale_correction = 1;
  bool is_backwards = false;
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
    if (!is_backwards) return settings;
    settings.options.scaling = [forwards = settings.options.scaling](Index width, double base) {
      Frequencies frequencies = forwards ? forwards(width, base) : plain_frequencies(width, base);
      for (double& value : frequencies.values) value = -value;
      return frequencies;
    };
    return settings;
  }
};

enum class LayerType { full, sliding, chunked, linear };

struct LayerRule {
  LayerType type = LayerType::full;
  LayerInfo info = {};
  double scale = 1;
  Scheme scheme = Scheme::none;
  /// Layers that rotate alike share it.
  std::shared_ptr<const RopeRule> rope = {};
  std::optional<QueryGrowth> query_growth = {};
  /// Set if queries and keys are normed after RoPE.
  std::optional<double> norm_epsilon = {};
  bool has_gains = false;
};

struct EmbeddingRule {
  Embedding kind = Embedding::none;
  Index rows = 0;
  Index width = 0;
  Index offset = 0;
};

struct Stack {
  std::vector<LayerRule> layers;
  Index hidden_size = 0;
  std::optional<Position> max_positions;
  std::optional<double> softcap;
  Axes axes = Axes::single;
  std::vector<double> slopes;
  RelativeRule relative;
  EmbeddingRule embedding;
};

}  // namespace posenc::hf::detail
