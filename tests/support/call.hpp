// An attention call in plain terms. It gives posenc its options and, independently of posenc,
// says which keys a query sees and which positions they have.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <valarray>

#include "formulas.hpp"

namespace test {

struct Call {
  Index batch = 1, heads = 4, key_heads = 2;
  Index queries = 0, keys = 0;
  Index dim = 16, value_dim = 16;

  bool causal = false;
  std::optional<Index> sliding = {};
  std::optional<std::pair<Index, Index>> band = {};
  std::vector<std::uint8_t> padding = {};  // [batch][key]
  std::valarray<bool> allowed = {};        // [batch][head][query][key], within allowed_shape
  pe::Shape allowed_shape = {};
  std::optional<Index> diagonal = {};
  Index first = 0, chunk = 0;
  std::vector<pe::MaskBlock> blocks = {};

  std::optional<Position> key_start = {}, query_start = {};
  std::vector<Position> key_ids = {}, query_ids = {};  // [batch][axis][token]
  Index axes = 1;

  std::optional<double> scale = {}, softcap = {};
  Vector sinks = {};
  std::uint64_t seed = 1;

  std::optional<Tensor<double>> bias = {}, query_data = {}, key_data = {};
  pe::Dropout dropout = {};

  pe::Shape q_shape() const { return {batch, heads, queries, dim}; }
  pe::Shape k_shape() const { return {batch, key_heads, keys, dim}; }
  pe::Shape v_shape() const { return {batch, key_heads, keys, value_dim}; }
  pe::Shape out_shape() const { return {batch, heads, queries, value_dim}; }

  // The options borrow from this call. Their mask is the whole one, whatever the encoding needs.
  pe::AttentionOptions options() const {
    pe::AttentionOptions o{.mask = pe::Mask::none()};
    if (causal) o.mask = o.mask & pe::Mask::causal();
    if (sliding) o.mask = o.mask & pe::Mask::sliding(*sliding);
    if (band) o.mask = o.mask & pe::Mask::band(band->first, band->second);
    o.mask = o.mask.with_first(first);
    if (!blocks.empty()) o.mask = o.mask.with_blocks(blocks);
    if (chunk > 0) o.mask = o.mask & pe::Mask::chunks(chunk);
    if (!padding.empty()) o.mask = o.mask & pe::Mask::padding(padding);
    if (allowed.size() > 0)
      o.mask = o.mask & pe::Mask::boolean(pe::head_major(&allowed[0], allowed_shape));
    if (diagonal) o.diagonal = *diagonal;
    if (key_start) o.key_positions = pe::Positions::starting_at(*key_start);
    if (query_start) o.query_positions = pe::Positions::starting_at(*query_start);
    if (!key_ids.empty()) o.key_positions = pe::Positions::ids(key_ids, {batch, axes});
    if (!query_ids.empty()) o.query_positions = pe::Positions::ids(query_ids, {batch, axes});
    if (scale) o.scale = *scale;
    if (softcap) o.softcap = *softcap;
    if (!sinks.empty()) o.sinks = sinks;
    if (bias) o.bias = bias->view();
    if (query_data) o.query_data = query_data->view();
    if (key_data) o.key_data = key_data->view();
    o.dropout = dropout;
    return o;
  }

  pe::Shape weights_shape() const { return {batch, heads, queries, keys}; }

  double bias_at(Index b, Index head, Index query, Index key) const {
    if (!bias) return 0;
    const pe::Shape& shape = bias->shape;
    return bias->row(b % shape.batch, head % shape.heads, query % shape.tokens)[key];
  }

  Index own_key(Index query) const { return query + diagonal.value_or(keys - queries); }

  bool sees(Index b, Index head, Index query, Index key) const {
    const Index own = own_key(query), back = own - key;
    Index pads = 0;
    while (first + chunk > 0 && !padding.empty() && pads < keys && !padding[b * keys + pads])
      ++pads;
    const bool too_far = (sliding && back >= *sliding) || (band && back > band->first);
    const bool too_late = ((causal || sliding) && back < 0) || (band && -back > band->second);
    const auto holds_both = [&](const pe::MaskBlock& block) {
      return block.sequence == b && block.first <= own && key < block.first + block.tokens;
    };
    const auto chunk_of = [&](Index i) { return std::floor(double(i - pads) / double(chunk)); };
    if (too_far && key >= pads + first) return false;
    if (too_late && std::ranges::none_of(blocks, holds_both)) return false;
    if (chunk > 0 && chunk_of(own) != chunk_of(key)) return false;
    if (!padding.empty() && padding[b * keys + key] == 0) return false;
    if (bias_at(b, head, query, key) == -infinity) return false;
    if (allowed.size() == 0) return true;
    const Index plane = b % allowed_shape.batch * allowed_shape.heads + head % allowed_shape.heads;
    return allowed[(plane * queries + query) * keys + key];
  }

  Coordinates key_at(Index b, Index key) const {
    return key_ids.empty() ? on_all_axes(key_start.value_or(0) + key) : id(key_ids, b, key, keys);
  }

  Coordinates query_at(Index b, Index query) const {
    if (!query_ids.empty()) return id(query_ids, b, query, queries);
    return query_start ? on_all_axes(*query_start + query) : key_at(b, own_key(query));
  }

  friend std::ostream& operator<<(std::ostream& out, const Call& call) {
    return out << "q " << call.q_shape() << ", v " << call.v_shape() << ", seed " << call.seed;
  }

 private:
  static Coordinates on_all_axes(Position p) { return {p, p, p}; }

  Coordinates id(const std::vector<Position>& ids, Index b, Index token, Index tokens) const {
    Coordinates at{};
    for (Index axis = 0; axis < 3; ++axis)
      at[axis] = ids[(b * axes + axis % axes) * tokens + token];
    return at;
  }
};

inline void add_padding(Call& call, Random& random) {
  call.padding.clear();
  for (Index b = 0; b < call.batch; ++b) {
    const Index hidden = random.between(0, call.keys * 2 / 3);
    for (Index key = 0; key < call.keys; ++key)
      call.padding.push_back(key < hidden || random.one_in(9) ? 0 : random.pick({1, 2, 255}));
  }
}

inline void add_boolean_mask(Call& call, Random& random) {
  const pe::Shape shape{random.pick({1, call.batch}), random.pick({1, call.heads}), call.queries,
                        call.keys};
  call.allowed_shape = shape;
  call.allowed.resize(shape.batch * shape.heads * shape.tokens * shape.dim);
  for (bool& allowed : call.allowed) allowed = !random.one_in(3);
}

inline void add_blocks(Call& call, Random& random) {
  for (Index b = 0; b < call.batch; ++b) {
    for (Index key = random.between(0, 3); key < call.keys;) {
      const Index tokens = std::min(random.between(1, call.keys / 2 + 1), call.keys - key);
      call.blocks.push_back({b, key, tokens});
      key += tokens + random.pick({0, 2});
    }
  }
}

// Positions that mostly count up, but also repeat, jump and go back.
inline std::vector<Position> wandering_ids(Index rows, Index tokens, Random& random) {
  std::vector<Position> ids;
  for (Index row = 0; row < rows; ++row) {
    Position at = random.between(100, 150);
    for (Index t = 0; t < tokens; ++t) {
      at = std::abs(at + (random.one_in(6) ? random.between(-30, 30) : 1));
      ids.push_back(at);
    }
  }
  return ids;
}

inline void add_ids(Call& call, Random& random) {
  call.key_ids = wandering_ids(call.batch * call.axes, call.keys, random);
  call.query_ids = wandering_ids(call.batch * call.axes, call.queries, random);
}

inline void add_sinks(Call& call, Random& random) {
  call.sinks.resize(call.heads);
  for (double& sink : call.sinks) sink = 2 * random.value();
}

// A fifth of its pairs are hidden.
inline void add_bias(Call& call, pe::Shape shape, Random& random) {
  call.bias = random_tensor<double>(shape, random);
  for (double& value : call.bias->data) value = random.one_in(5) ? -infinity : value;
}

inline Tensor<double> random_log_gates(pe::Shape shape, Random& random) {
  Tensor<double> gates = random_tensor<double>(shape, random);
  for (double& gate : gates.data) gate = -(std::abs(gate) + 0.125) / 16;
  return gates;
}

// The tokens go through the grid in order, again and again. With ids of their own, they leap.
inline Call on_grid(Call call, pe::PatchGrid grid) {
  const Index step = call.key_ids.empty() ? 1 : 17;
  const auto ids_of = [&](Index tokens, Index first) {
    std::vector<Position> ids;
    for (Index line = 0; line < 2 * call.batch; ++line) {
      for (Index t = first; t < first + tokens; ++t) {
        const Index patch = std::abs(t * step + line / 2) % grid.tokens() - grid.prefix;
        ids.push_back(patch < 0 ? -1 : line % 2 == 0 ? patch / grid.columns : patch % grid.columns);
      }
    }
    return ids;
  };
  call.axes = 2;
  call.key_start = call.query_start = {};
  call.key_ids = ids_of(call.keys, 0);
  call.query_ids = ids_of(call.queries, call.own_key(0));
  return call;
}

struct Variant {
  std::string name;
  Call call;
};

// The call under each mask and each option in turn.
inline std::vector<Variant> variants(const Call& plain) {
  Random random(plain.seed);
  std::vector<Variant> all;
  const auto add = [&](const char* name) -> Call& {
    all.push_back({name, plain});
    return all.back().call;
  };
  add("no mask");
  add("causal").causal = true;
  add("sliding").sliding = plain.keys / 3 + 1;
  add("band").band = {plain.keys / 4, 3};
  add_padding(add("padding"), random);
  add_boolean_mask(add("boolean"), random);
  add_ids(add("position ids"), random);

  Call& shard = add("moved diagonal");
  shard.causal = true;
  shard.diagonal = plain.keys / 2 - plain.queries / 2 - 1;
  shard.key_start = 200;
  shard.query_start = 200 + *shard.diagonal;

  Call& mixed = add("softcap, sinks and scale under two masks");
  mixed.causal = true;
  mixed.scale = 0.4;
  mixed.softcap = 3;
  add_padding(mixed, random);
  add_sinks(mixed, random);

  Call& images = add("first keys and blocks in a window");
  images.sliding = plain.keys / 5 + 1;
  images.first = 3;
  add_blocks(images, random);

  Call& chunked = add("chunks after padding");
  chunked.chunk = plain.keys / 3 + 1;
  add_padding(chunked, random);
  return all;
}

}  // namespace test
