// The language of the tables of families. A row is a list of entries, and later ones win:
//
//   {"mixtral", {like(llama), {num_key_value_heads, 8}, {sliding_window}, Trait::sinks}}
//
// The code that reads a config names no family. Unless an entry says otherwise, a family is a
// decoder with RoPE.
#pragma once

#include <initializer_list>
#include <string_view>

#include "posenc/hf/table_schemes.hpp"
#include "posenc/impl/hf/keys.hpp"

namespace posenc::hf::detail {

enum class Architecture { decoder, encoder, encoder_decoder };

/// What is added to the tokens before the first layer.
enum class Embedding {
  none,
  learned,
  sinusoids_concatenated,
  sinusoids_endpoint,
  convolution,
  grid_sinusoids,
  resampled,  ///< A table, fitted to each image.
  other,      ///< It depends on more than a token's position.
};

/// The types of the layers, in a file without layer_types.
enum class Layers {
  alike,               ///< All slide if there is a window.
  period_ends_full,    ///< By sliding_window_pattern. The others slide.
  period_starts_full,  ///< Likewise.
  period_ends_last,    ///< Likewise, counted back from the last. Full layers do not rotate.
  last_ones_slide,     ///< From max_window_layers on.
  even_ones_slide,     ///< Below max_window_layers.
  unrotated_slide,
  rotated_are_chunked,
  period_ends_attending,  ///< By full_attention_interval. The others have no softmax.
  one_attends_in_period,  ///< By attn_layer_period and attn_layer_offset.
  spelt_out,              ///< By hybrid_override_pattern.
  in_cycle,               ///< See `cycle`.
};

/// Whether each type of layer has its own RoPE block, and which of them `rope_scaling` reaches.
enum class RopeBlocks { shared, full_layers_scaled, all_layers_scaled, only_by_type };

/// Which axis of a position rotates each pair of RoPE.
enum class Axes {
  single,
  sectioned,
  interleaved,
  axial,        ///< A row and a column, each with the same frequencies.
  alternating,  ///< The row takes the even frequencies, and the column the odd ones.
  axial_apart,  ///< Each half of the head is a RoPE of its own, the column's first.
};

/// What a sequence is.
enum class Input { tokens, image, image_of_any_size, spectrogram, image_in_stages };

enum class Trait {
  hybrid,  ///< Some layers have no softmax attention.
  latent,  ///< The rotated channels end the head.
  sinks,   ///< A learned logit for each head.
  sliding_layers_have_sinks,
  sliding_layers_double_kv_heads,
  last_layer_is_full,
  some_layer_attends,  ///< The last, if there are fewer layers than a period.
  only_sliding_layers_rotate,
  full_layers_rotate_without_a_window,  ///< An exception to the trait above.
  window_reaches_one_further,           ///< Where it is halved for two sides.
  layer_bases_only_switch,              ///< Each is 0 or the common base.
  flat_block_is_for_sliding_layers,     ///< The others then do not rotate.
  null_base_is_no_rope,
  keeps_idle_rope_keys,  ///< Its files have a base, though no layer rotates.
  has_fixed_ntk,         ///< The scaling type "ntk".
  has_ntk_alpha,         ///< With alpha, the type "dynamic" is static.
  rotates_backwards,
  norm_after_rope,  ///< Of queries and keys, by rms_norm_eps.
  gain_after_rope,  ///< It follows that norm.
  window_in_pixels,
  scale_is_one_over_width,
  alibi_is_scaled,      ///< Along with the scores.
  needs_rope_block,     ///< transformers would make up a scaling without one.
  yarn_is_longrope,     ///< Early files gave LongRoPE that name.
  amplitude_by_length,  ///< By short_mscale and long_mscale.
  scales_queries,       ///< By llama_4_scaling_beta.
  yarn_corrects_scale,  ///< By mscale_all_dim.
  names_its_scheme,     ///< By position_embedding_type.
  shares_table,         ///< One for all layers of a stack.
  table_fits_tokens,    ///< A layer cuts it to the distances in use.
  counts_from_padding,  ///< Position 0 follows pad_token_id.
  decoder_is_sized_apart,
};

/// A value in a row. Text that starts with a bracket is JSON.
struct Literal {
  enum class Type { null, flag, number, text };

  constexpr Literal() = default;
  constexpr Literal(bool flag) : type(Type::flag), number(flag ? 1 : 0) {}
  constexpr Literal(int whole) : type(Type::number), number(whole) {}
  constexpr Literal(double real) : type(Type::number), number(real) {}
  constexpr Literal(const char* words) : type(Type::text), text(words) {}

  Type type = Type::null;
  double number = 0;
  const char* text = nullptr;
};

struct Entry;
using Entries = std::initializer_list<Entry>;

struct Entry {
  enum class Kind {
    optional,
    required,
    fixed,
    exactly,
    one_of,
    ignored,
    spelt,
    renamed,
    within,
    cycle,
    like,
    trait,
    architecture,
    scheme,
    embedding,
    layers,
    rope_blocks,
    axes,
    input,
  };

  /// A key that the family reads, and its default. It ignores those that it does not list.
  constexpr Entry(Key key, Literal otherwise = {}) : Entry(Kind::optional, key, otherwise) {}
  constexpr Entry(Trait trait) : Entry(Kind::trait, int(trait)) {}
  constexpr Entry(Architecture choice) : Entry(Kind::architecture, int(choice)) {}
  constexpr Entry(Scheme choice) : Entry(Kind::scheme, int(choice)) {}
  constexpr Entry(Embedding choice) : Entry(Kind::embedding, int(choice)) {}
  constexpr Entry(Layers choice) : Entry(Kind::layers, int(choice)) {}
  constexpr Entry(RopeBlocks choice) : Entry(Kind::rope_blocks, int(choice)) {}
  constexpr Entry(Axes choice) : Entry(Kind::axes, int(choice)) {}
  constexpr Entry(Input choice) : Entry(Kind::input, int(choice)) {}

  constexpr Entry(Kind of_kind, int of_id, Literal of_value = {}, const Entries* of_base = nullptr)
      : kind(of_kind), id(of_id), value(of_value), base(of_base) {}

  Kind kind;
  int id;
  Literal value;
  const Entries* base;
};

/// All the entries of another list.
constexpr Entry like(const Entries& base) { return {Entry::Kind::like, 0, {}, &base}; }
/// A key whose default posenc does not know.
constexpr Entry required(Key key) { return {Entry::Kind::required, key}; }
/// A setting that is built into the family. A file that says otherwise is refused.
constexpr Entry fixed(Key key, Literal value = {}) { return {Entry::Kind::fixed, key, value}; }
/// The same, where the file must say it.
constexpr Entry exactly(Key key, Literal value) { return {Entry::Kind::exactly, key, value}; }
/// The words that a key may be. The first is its default.
constexpr Entry one_of(Key key, const char* words) { return {Entry::Kind::one_of, key, words}; }
/// Takes back a key that came by `like`.
constexpr Entry ignored(Key key) { return {Entry::Kind::ignored, key}; }
/// The family's own names for a key, with spaces between. The common name counts too.
constexpr Entry spelt(Key key, const char* name) { return {Entry::Kind::spelt, key, name}; }
/// The same, where the common name means something else.
constexpr Entry renamed(Key key, const char* name) { return {Entry::Kind::renamed, key, name}; }
/// An object in which keys may stand too.
constexpr Entry within(const char* name) { return {Entry::Kind::within, 0, name}; }
/// The types of the layers in a file that lists none, as "first|repeated|last". Each letter is a
/// layer: F is full, S slides and L has no softmax.
constexpr Entry cycle(const char* letters) { return {Entry::Kind::cycle, 0, letters}; }

struct Row {
  std::string_view names;  ///< Model types, with spaces between.
  Entries entries;
};

}  // namespace posenc::hf::detail
