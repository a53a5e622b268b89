// From a config to its stacks of attention layers: one, or three for an encoder-decoder.
#pragma once

#include "posenc/encodings/alibi.hpp"
#include "posenc/hf/read_layers.hpp"
#include "posenc/hf/read_rope.hpp"

namespace posenc::hf::detail {

inline Index read_kv_heads(const Settings& settings, Index heads) {
  const bool grouped = settings.own("new_decoder_architecture").flag();
  if (settings.own("multi_query").flag() && !grouped) return 1;
  const Value stated = settings.own(grouped ? "num_kv_heads" : "num_key_value_heads");
  if (!stated || stated.is_null()) return heads;
  const Index kv_heads = stated.integer(1, max_heads);
  stated.expect(heads % kv_heads == 0, "a divisor of the ", heads, " heads");
  return kv_heads;
}

inline void read_sizes(const Settings& settings, const Value& heads, Stack& stack) {
  const Value hidden_size = settings["hidden_size"];
  stack.hidden_size = hidden_size.integer(1, max_hidden_size);
  stack.heads = heads.integer(1, max_heads);
  stack.kv_heads = read_kv_heads(settings, stack.heads);
  if (const Value rotated = settings.own("qk_rope_head_dim")) {
    stack.head_dim =
        settings["qk_nope_head_dim"].integer(0, max_head_dim) + rotated.integer(2, max_head_dim);
  } else if (const Value stated = settings.own("head_dim")) {
    stack.head_dim = stated.integer(1, max_head_dim);
  } else {
    stack.head_dim = stack.hidden_size / stack.heads;
    hidden_size.expect(stack.hidden_size % stack.heads == 0 && stack.head_dim <= max_head_dim,
                       heads.key(), ", ", stack.heads, ", times a head width of at most ",
                       max_head_dim);
  }
  const Value value_dim = settings.own("v_head_dim");
  stack.value_dim = value_dim ? value_dim.integer(1, max_head_dim) : stack.head_dim;
  if (const Value length = settings["max_position_embeddings"]) {
    stack.max_positions = length.integer(1, max_position);
  }
}

inline void read_softmax(const Settings& settings, Stack& stack) {
  const Value divisor = settings.own("query_pre_attn_scalar");
  if (const Value stated = settings.own("attn_config")["softmax_scale"]) {
    stack.scale = stated.number(min_factor, max_factor);
  } else if (settings.own("scale_attn_weights").flag(true)) {
    stack.scale = 1 / std::sqrt(divisor ? divisor.number(min_factor, max_factor)
                                        : static_cast<double>(stack.head_dim));
  }
  stack.scale_falls_by_layer = settings.own("scale_attn_by_inverse_layer_idx").flag();
  const Value softcap = settings.own("attn_logit_softcapping");
  if (softcap && !softcap.is_null()) stack.softcap = softcap.number(min_factor, max_factor);
  stack.has_sinks = settings.family().has_sinks;
}

inline void read_alibi(const Settings& settings, Stack& stack) {
  const Value max_bias = settings.own("attn_config")["alibi_bias_max"];
  stack.slopes = alibi_slopes(stack.heads, {max_bias ? max_bias.number(min_factor, 64) : 8});
  // Where ALiBi is an option (Falcon), the bias is scaled along with the scores.
  if (settings.reads("alibi")) {
    for (double& slope : stack.slopes) slope *= stack.scale;
  }
}

inline void read_t5(const Settings& settings, Stack& stack) {
  const Index buckets = settings["relative_attention_num_buckets"].integer(4, max_buckets);
  stack.table = {buckets, stack.heads, settings.family().table_per_layer};
  stack.max_distance =
      settings["relative_attention_max_distance"].integer(buckets / 2 + 1, max_position);
}

inline void read_absolute(const Settings& settings, Stack& stack) {
  const Index size = settings["max_position_embeddings"].integer(1, max_table_rows);
  stack.table_offset = settings.family().rows_before_position_0;
  stack.table = {size + stack.table_offset, stack.hidden_size};
  // RoBERTa counts on from its padding id, and its configured size includes the rows before that.
  if (const Value pad = settings.own("pad_token_id")) {
    pad.expect(!pad.is_null(), "the id that positions count on from");
    stack.table_offset = pad.integer(0, size - 2) + 1;
    stack.max_positions = size - stack.table_offset;
  }
}

inline Stack read_stack(const Settings& settings, const Value& layers, const Value& heads,
                        bool decodes) {
  Stack stack;
  stack.scheme = settings.own("alibi").flag() ? Scheme::alibi : settings.family().scheme;
  stack.causal = decodes && !settings.own("use_bidirectional_attention").flag();
  if (const Value causal = settings["is_causal"]; decodes && !causal.flag(true)) {
    causal.expect(!causal.is_null(), "true or false");
    causal.expect(stack.scheme == Scheme::rope, "true in a decoder without RoPE");
    stack.causal = false;
  }
  read_sizes(settings, heads, stack);
  read_softmax(settings, stack);
  read_layers(settings, layers.integer(1, max_layers), stack);
  if (stack.scheme == Scheme::rope) read_rope(settings, stack);
  if (stack.scheme == Scheme::alibi) read_alibi(settings, stack);
  if (stack.scheme == Scheme::t5) read_t5(settings, stack);
  if (stack.scheme == Scheme::absolute) read_absolute(settings, stack);
  require_all_is_read(settings, stack);
  return stack;
}

inline std::vector<Stack> read_stacks(const Settings& settings) {
  const Value layers = settings["num_hidden_layers"];
  const Value heads = settings["num_attention_heads"];
  const Architecture architecture = settings.family().architecture;
  if (architecture != Architecture::encoder_decoder) {
    const bool decodes = architecture == Architecture::decoder || settings.own("is_decoder").flag();
    return {read_stack(settings, layers, heads, decodes)};
  }
  const Stack encoder = read_stack(settings, layers, heads, /*decodes=*/false);
  const bool sized_apart = settings.reads("decoder_layers");
  const Stack decoder = read_stack(
      settings,
      sized_apart ? settings["decoder_layers"] : settings["num_decoder_layers"].or_else(layers),
      sized_apart ? settings["decoder_attention_heads"] : heads, /*decodes=*/true);
  Stack cross = decoder;
  cross.causal = false;
  cross.scheme = Scheme::none;
  cross.table.reset();
  return {encoder, decoder, cross};
}

}  // namespace posenc::hf::detail
