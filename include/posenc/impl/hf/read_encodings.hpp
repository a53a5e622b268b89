// From a config to the settings of its embedding, and of the schemes other than RoPE.
#pragma once

#include "posenc/encodings/alibi.hpp"
#include "posenc/impl/hf/read_grid.hpp"

namespace posenc::hf::detail {

inline bool has_null_base(const Settings& settings) {
  const Value base =
      settings[key::rope_scaling].or_else(settings[key::rope_parameters])["rope_theta"];
  return base.is_null() || (!base && settings[key::rope_theta].is_null());
}

inline Scheme read_scheme(const Settings& settings) {
  if (settings.has(Trait::null_base_is_no_rope) && has_null_base(settings)) return Scheme::none;
  if (settings.own(key::alibi).flag()) return Scheme::alibi;
  if (settings.has(Trait::names_its_scheme)) {
    const Value name = settings[key::position_embedding_type];
    if (name.is_null()) return Scheme::none;
    if (has_word("rope rotary", name.text())) return Scheme::rope;
    if (name.text() == "relative_key") return Scheme::shaw;
    return name.text() == "relative" ? Scheme::transformer_xl : Scheme::none;
  }
  const bool is_on = settings.own(key::use_shared_relative_position_bias).flag() ||
                     (settings.own(key::relative_attention).flag(true) &&
                      settings.own(key::use_rel_pos).flag(true));
  return is_on ? settings.family().scheme : Scheme::none;
}

inline void read_alibi(const Settings& settings, Stack& stack) {
  const Value max_bias = settings.own(key::alibi_bias_max);
  const LayerRule& layer = stack.layers[0];
  stack.slopes = alibi_slopes(layer.info.heads, {max_bias ? max_bias.number(min_factor, 64) : 8});
  if (!settings.has(Trait::alibi_is_scaled)) return;
  for (double& slope : stack.slopes) slope *= layer.scale;
}

/// pos_att_type is a list of the terms, or one text with bars between them.
inline bool has_deberta_term(const Settings& settings, const char* term) {
  const Value terms = settings[key::pos_att_type];
  if (!terms) return false;
  terms.expect(terms.json().is_string() || terms.json().is_array(), "a list or a string");
  std::string text = terms.json().dump();
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? char(letter + 32) : letter;
  return text.find(term) != std::string::npos;
}

inline void read_deberta(const Settings& settings, Stack& stack) {
  RelativeRule& rule = stack.relative;
  rule.has_position_keys = has_deberta_term(settings, "c2p");
  rule.has_position_queries = has_deberta_term(settings, "p2c");
  rule.fits_tokens = settings.has(Trait::table_fits_tokens);
  const Value buckets = settings.own(key::position_buckets);
  rule.buckets = buckets ? buckets.integer(-1, max_buckets) : 0;
  Value distance = settings[key::max_relative_positions];
  if (distance.integer(-1, max_table_rows) < 1) distance = settings[key::max_position_embeddings];
  rule.max_distance = distance.integer(rule.buckets / 2 + 2, max_dim);
  buckets.expect(rule.buckets <= 0 || (rule.buckets >= 4 && rule.buckets % 2 == 0),
                 "even and at least 4, or -1 for none");

  const int terms = 1 + int{rule.has_position_keys} + int{rule.has_position_queries};
  for (LayerRule& layer : stack.layers) {
    layer.scale /= std::sqrt(terms);
    if (terms == 1) layer.scheme = Scheme::none;
  }
}

inline void read_inkling(const Settings& settings, Stack& stack) {
  stack.relative.max_distance = settings[key::rel_extent].integer(1, max_dim);
  const Value floor = settings[key::log_scaling_n_floor];
  for (LayerRule& layer : stack.layers) {
    layer.info.query_data_width = settings[key::d_rel].integer(1, max_head_dim);
    if (!floor || layer.type != LayerType::full) continue;
    layer.query_growth = {floor.integer(1, max_position),
                          settings[key::log_scaling_alpha].number(0, max_factor)};
  }
}

inline void read_relative(const Settings& settings, Scheme scheme, Stack& stack) {
  RelativeRule& rule = stack.relative;
  const Value shared = settings.own(key::use_shared_relative_position_bias);
  shared.expect(!shared.flag() || !settings[key::use_rel_pos].flag(),
                "false where each layer has a bias of its own");
  rule.is_shared = settings.has(Trait::shares_table) || shared.flag();
  if (scheme == Scheme::t5 || scheme == Scheme::gated_t5) {
    rule.buckets = settings[key::relative_attention_num_buckets].integer(4, max_buckets);
    rule.max_distance = settings[key::relative_attention_max_distance].integer(
        rule.buckets / 2 + 1, scheme == Scheme::t5 ? max_position : max_dim);
  }
  if (scheme == Scheme::shaw) {
    rule.left = settings[key::left_max_position_embeddings].integer(0, max_dim);
    rule.right = settings[key::right_max_position_embeddings].integer(0, max_dim);
  }
  if (scheme == Scheme::alibi) read_alibi(settings, stack);
  if (scheme == Scheme::inkling) read_inkling(settings, stack);
  // Its scale counts the terms even if relative attention is off.
  if (settings.family().scheme == Scheme::deberta) read_deberta(settings, stack);
  for (LayerRule& layer : stack.layers) {
    // transformers scrambles BEiT's table on any other grid.
    if (scheme == Scheme::grid_bias)
      settings[key::image_size].expect(layer.info.grid->rows == layer.info.grid->columns, "square");
    if (scheme == Scheme::gated_t5) layer.info.query_data_width = 1;
    if (scheme == Scheme::grid_bias || scheme == Scheme::grid_vectors) layer.info.position_axes = 2;
  }
}

/// `length` is the stack's own key for its longest sequence.
inline void read_embedding(const Settings& settings, const Value& length, Scheme scheme,
                           Stack& stack) {
  EmbeddingRule& rule = stack.embedding;
  const bool is_replaced = settings.has(Trait::names_its_scheme) && scheme == Scheme::rope;
  if (is_replaced || !settings.own(key::use_absolute_position_embeddings).flag(true)) return;
  rule.kind = settings.family().embedding;
  const Value width = settings.own(key::embedding_size);
  rule.width = width ? width.integer(1, max_hidden_size) : stack.hidden_size;
  rule.offset = read_count(settings, key::position_offset);

  const bool learned = rule.kind == Embedding::learned;
  if (const auto grid = read_grid(settings); grid && learned) {
    rule.rows = grid->tokens() - read_count(settings, key::num_register_tokens);
    return;
  }
  const Index size = learned ? length.integer(1, max_table_rows) : max_table_rows;
  rule.rows = size + rule.offset;
  // RoBERTa's configured size includes the rows before position 0.
  if (settings.has(Trait::counts_from_padding)) {
    const Value pad = settings[key::pad_token_id];
    pad.expect(pad && !pad.is_null(), "the id that positions count on from");
    rule.offset = pad.integer(0, size - 2) + 1;
    if (learned) stack.max_positions = size - rule.offset;
  }
}

}  // namespace posenc::hf::detail
