// A layer's encoding and options, as the arguments of an attention call.
#pragma once

#include <span>
#include <string>

#include "posenc/arguments/options.hpp"
#include "posenc/encodings/absolute.hpp"
#include "posenc/encodings/alibi.hpp"
#include "posenc/encodings/deberta.hpp"
#include "posenc/encodings/gated_t5_bias.hpp"
#include "posenc/encodings/grid_bias.hpp"
#include "posenc/encodings/grid_rope.hpp"
#include "posenc/encodings/grid_vectors.hpp"
#include "posenc/encodings/inkling.hpp"
#include "posenc/encodings/shaw.hpp"
#include "posenc/encodings/sinusoidal.hpp"
#include "posenc/encodings/t5_bias.hpp"
#include "posenc/encodings/transformer_xl.hpp"
#include "posenc/impl/hf/describe.hpp"
#include "posenc/policy/any_encoding.hpp"
#include "posenc/policy/compose.hpp"

namespace posenc::hf {

/// What one layer passes to `attention`. The encoding carries the layer's mask, scale and softcap.
/// The options start with the same, so they also serve an encoding that takes its place.
template <ComputeScalar S>
struct Layer {
  AnyEncoding<S> encoding = {};
  AttentionOptions options = {};
};

namespace detail {

/// Positions that attention does without, but that `embed` must not leave out quietly.
struct MissingEmbedding {
  static constexpr Stage stages = Stage::embedding | Stage::check | Stage::backward;

  void check(const Call& call) const { call.require(false, reason); }

  template <class S>
  void embed(TokenTile<S>&) const {}

  std::string reason;
};

template <class S>
AnyEncoding<S> both(AnyEncoding<S> first, AnyEncoding<S> second) {
  if (first.active_stages() == NoEncoding::stages) return second;
  if (second.active_stages() == NoEncoding::stages) return first;
  return Compose(std::move(first), std::move(second));
}

template <class S>
AnyEncoding<S> make_rope(const RopeSettings& settings, Axes axes) {
  if (axes != Axes::axial_apart)
    return Rope<S>(settings.rotary_dim, settings.pairing, settings.options);
  const auto half = [&](RopePlacement placement, Index axis) {
    const RopeAxes one_axis{std::vector(static_cast<std::size_t>(settings.rotary_dim / 4), axis), 2,
                            false};
    return Rope<S>(settings.rotary_dim / 2, settings.pairing,
                   {.base = settings.options.base, .placement = placement, .axes = one_axis});
  };
  return both<S>(half(RopePlacement::start, 1), half(RopePlacement::end, 0));
}

template <class S>
AnyEncoding<S> make_scheme(const Stack& stack, const LayerRule& layer, Position tokens) {
  AnyEncoding<S> scheme;
  if (layer.scheme == Scheme::rope)
    scheme = make_rope<S>(layer.rope->at_length(tokens), stack.axes);
  if (layer.scheme == Scheme::alibi) scheme = Alibi<S>(stack.slopes);
  if (layer.scheme == Scheme::grid_rope) {
    scheme = GridRope<S>(layer.info.head_dim, *layer.info.grid,
                         {.base = layer.rope->unscaled.options.base});
  }
  const auto& growth = layer.query_growth;
  if (!growth) return scheme;
  return both<S>(std::move(scheme),
                 SteppedQueryScale(growth->length, growth->rate, {.offset = growth->offset}));
}

/// Apart from the others, so that a program which passes no tables does not compile these.
template <class S>
AnyEncoding<S> make_scheme(const Stack& stack, const LayerRule& layer, Position tokens,
                           std::span<const RowMatrix<S>> tables) {
  const RelativeRule& relative = stack.relative;
  const LayerInfo& info = layer.info;
  switch (layer.scheme) {
    case Scheme::t5:
      return T5Bias<S>(tables[0], info.causal ? T5Direction::causal : T5Direction::bidirectional,
                       {.max_distance = relative.max_distance});
    case Scheme::gated_t5:
      return GatedT5Bias<S>(tables[0], {.max_distance = relative.max_distance});
    case Scheme::shaw:
      return Shaw<S>(relative.left, relative.right, tables[0]);
    case Scheme::transformer_xl:
      return TransformerXl<S>(tables[0], tables[1], tables[2]);
    case Scheme::deberta: {
      const RowMatrix<S> none;
      return Deberta<S>(info.heads, relative.has_position_keys ? tables[0] : none,
                        relative.has_position_queries ? tables[relative.has_position_keys] : none,
                        {.max_distance = relative.max_distance, .bucketed = relative.buckets > 0});
    }
    case Scheme::inkling: {
      InklingOptions options;
      if (const auto& growth = layer.query_growth) options = {growth->length, growth->rate};
      return Inkling<S>(RowMatrix<S>(tables[0].transpose()), options);
    }
    case Scheme::grid_bias:
      return GridBias<S>(*info.grid, tables[0]);
    case Scheme::grid_vectors:
      return GridVectors<S>(*info.grid, tables[0], tables[1]);
    default:
      return make_scheme<S>(stack, layer, tokens);
  }
}

/// For a caller who has passed no table of positions.
template <class S>
AnyEncoding<S> make_embedding(const EmbeddingRule& rule) {
  const auto sinusoids = [&](SinusoidalLayout layout) {
    return Sinusoidal<S>(rule.width, {.layout = layout, .offset = rule.offset});
  };
  switch (rule.kind) {
    case Embedding::none:
      return {};
    case Embedding::sinusoids_concatenated:
      return sinusoids(SinusoidalLayout::concatenated);
    case Embedding::sinusoids_endpoint:
      return sinusoids(SinusoidalLayout::endpoint);
    case Embedding::learned:
      return MissingEmbedding{"this model has learned positions; pass their table to layer()"};
    default:
      return MissingEmbedding{"a layer cannot add this model's " + describe_embedding(rule)};
  }
}

inline Mask make_mask(const LayerInfo& info) {
  Mask mask;
  if (info.causal) mask = info.window ? Mask::sliding(*info.window) : Mask::causal();
  if (!info.causal && info.window) mask = Mask::band(*info.window, *info.window);
  return info.chunk ? mask & Mask::chunks(*info.chunk) : mask;
}

template <class S>
Layer<S> make_layer(const Stack& stack, const LayerRule& layer, AnyEncoding<S> scheme,
                    AnyEncoding<S> embedding) {
  const Needs needs{make_mask(layer.info), layer.scale, stack.softcap, layer.info.has_sinks};
  return {Compose(both(std::move(scheme), std::move(embedding)), needs),
          {.mask = needs.mask, .scale = needs.scale, .softcap = needs.softcap}};
}

}  // namespace detail
}  // namespace posenc::hf
