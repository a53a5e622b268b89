// From a stack's description to the arguments of an attention call.
#pragma once

#include "posenc/arguments/options.hpp"
#include "posenc/encodings/absolute.hpp"
#include "posenc/encodings/alibi.hpp"
#include "posenc/encodings/sinusoidal.hpp"
#include "posenc/encodings/t5_bias.hpp"
#include "posenc/hf/stack.hpp"
#include "posenc/policy/any_encoding.hpp"
#include "posenc/policy/compose.hpp"

namespace posenc::hf {

template <ComputeScalar S>
struct Layer {
  AnyEncoding<S> encoding = {};
  AttentionOptions options = {};
};

namespace detail {

/// Absolute positions without their table: attention needs none, but `embed` must not pass quietly.
struct MissingTable {
  static constexpr Stage stages = Stage::embedding | Stage::check | Stage::backward;

  void check(const Call& call) const {
    call.require(false, "this model has learned positions; pass their table to layer()");
  }

  template <class S>
  void embed(TokenTile<S>&) const {}
};

template <class S>
AnyEncoding<S> make_rope(const RopeRule& rule, Position tokens) {
  const RopeSettings settings = rule.at_length(tokens);
  Rope<S> rope(settings.rotary_dim, settings.pairing, settings.options);
  if (rule.query_scale) return Compose(std::move(rope), *rule.query_scale);
  return rope;
}

template <class S>
AnyEncoding<S> make_encoding(const Stack& stack, const LayerRule& layer, Position tokens,
                             const RowMatrix<S>* table) {
  switch (stack.scheme_of(layer)) {
    case Scheme::rope:
      return make_rope<S>(stack.rope_of(layer), tokens);
    case Scheme::alibi:
      return Alibi<S>(stack.slopes);
    case Scheme::t5:
      return T5Bias<S>(*table, stack.causal ? T5Direction::causal : T5Direction::bidirectional,
                       {.max_distance = stack.max_distance});
    case Scheme::absolute:
      if (!table) return MissingTable{};
      return Absolute<S>(*table, {.offset = stack.table_offset});
    case Scheme::sinusoidal:
      return Sinusoidal<S>(stack.hidden_size, {.layout = SinusoidalLayout::concatenated});
    case Scheme::none:
      break;
  }
  return {};
}

inline AttentionOptions make_options(const Stack& stack, const LayerRule& layer, Index index) {
  AttentionOptions options;
  if (layer.type == LayerType::sliding) {
    options.mask =
        stack.causal ? Mask::sliding(*stack.window) : Mask::band(*stack.window, *stack.window);
  } else if (stack.causal) {
    options.mask = Mask::causal();
  }
  options.scale = stack.scale_of(index);
  options.softcap = stack.softcap;
  return options;
}

}  // namespace detail
}  // namespace posenc::hf
