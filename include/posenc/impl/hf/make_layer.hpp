// Builds the parts of a layer's encoding that have no learned tables.
#pragma once

#include <span>
#include <string>

#include "posenc/encodings/alibi.hpp"
#include "posenc/encodings/grid_rope.hpp"
#include "posenc/encodings/qk_norm.hpp"
#include "posenc/encodings/sinusoidal.hpp"
#include "posenc/hf/config.hpp"
#include "posenc/impl/hf/describe.hpp"
#include "posenc/policy/any_encoding.hpp"
#include "posenc/policy/compose.hpp"

namespace posenc::hf {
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
  if (layer.norm_epsilon) scheme = both<S>(std::move(scheme), QkNorm({*layer.norm_epsilon}));
  const auto& growth = layer.query_growth;
  if (!growth) return scheme;
  return both<S>(std::move(scheme),
                 SteppedQueryScale(growth->length, growth->rate, {.offset = growth->offset}));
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

}  // namespace detail

template <class S>
AnyEncoding<S> Config::encoding(Index index, Position tokens, AnyEncoding<S>* scheme,
                                AnyEncoding<S>* embedding) const {
  AnyEncoding<S> own;
  if (!scheme || rule(index).has_gains) own = detail::make_scheme<S>(stack(), rule(index), tokens);
  if (scheme) own = detail::both(std::move(own), std::move(*scheme));
  return detail::both<S>(
      detail::both(std::move(own), embedding ? std::move(*embedding)
                                             : detail::make_embedding<S>(stack().embedding)),
      needs(index));
}

}  // namespace posenc::hf
