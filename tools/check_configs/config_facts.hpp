// What posenc's attention does under a config, as named numbers. tools/check_configs/record.py
// gives transformers' numbers under the same names. Both sides attend over the same noise, in
// double, and reduce each layer's output to one number.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"

namespace support {

class ConfigFacts {
 public:
  using Json = nlohmann::json;

  /// The plan has the tokens of each stack, the lengths to spread them over, and any image.
  ConfigFacts(const posenc::hf::Config& config, const Json& plan) : plan_(plan) {
    const Index first = plan.at("tokens").front();
    const Index last = plan.at("tokens").back();
    if (config.is_encoder_decoder()) {
      add_stack("encoder", config.encoder(), first, first);
      add_stack("decoder", config.decoder(), last, last);
      add_stack("cross-attention", config.cross_attention(), last, first);
    } else {
      add_stack("model", config, first, first);
    }
  }

  const std::map<std::string, double>& all() const { return facts_; }

  /// One number that changes with any of them.
  double checksum() const {
    Matrix values(1, std::ssize(facts_));
    std::ranges::transform(facts_, values.data(), [](const auto& fact) { return fact.second; });
    return digest(values);
  }

 private:
  using Index = posenc::Index;
  using Position = posenc::Position;
  using Matrix = posenc::RowMatrix<double>;
  enum Seed { query = 1, key, value, sink, weight, data, embedding, first_table };
  static constexpr Index tables_in_a_layer = 4;

  static Matrix noise(Index seed, Index rows, Index cols) {
    constexpr std::int64_t prime = 2'147'483'647;
    static std::map<Index, std::vector<double>> made;
    std::vector<double>& values = made[seed];
    for (std::int64_t i = std::ssize(values); i < rows * cols; ++i) {
      std::int64_t state = i + seed * 1'000'003;
      for (int round = 0; round < 3; ++round) state = (state * state + 12'345) % prime;
      values.push_back(static_cast<double>(state) * (4.0 / prime) - 2);
    }
    return Eigen::Map<const Matrix>(values.data(), rows, cols);
  }

  static double digest(const Matrix& values) {
    const Matrix weights = noise(weight, values.rows(), values.cols());
    return std::inner_product(values.data(), values.data() + values.size(), weights.data(), 0.0) /
           std::sqrt(static_cast<double>(values.size()));
  }

  void note(const std::string& name, Index count) { facts_[name] = static_cast<double>(count); }

  void add_stack(const std::string& name, const posenc::hf::Config& stack, Index queries,
                 Index keys) {
    note(name + " layers", stack.layers());
    bool has_embedded = name == "cross-attention";
    for (Index index = 0; index < stack.layers(); ++index) {
      if (!stack.has_attention(index)) continue;
      const std::string layer = name + " " + std::to_string(index);
      const posenc::hf::LayerInfo info = stack.layer_info(index);
      const Index own_queries = info.grid ? info.grid->tokens() : queries;
      const Index own_keys = info.grid ? own_queries : keys;
      note(layer + " heads", info.heads);
      note(layer + " KV heads", info.kv_heads);
      note(layer + " head width", info.head_dim);
      note(layer + " value width", info.value_dim);
      note(layer + " queries", own_queries);
      note(layer + " keys from", info.kv_from.value_or(index));
      if (info.window_shift > 0) note(layer + " shift", info.window_shift);

      const std::vector<Matrix> tables = make_tables(layer, stack, index, own_keys);
      const auto counted = stack.layer<double>(index, own_keys, tables);
      facts_[layer + " output at 0"] =
          attend(counted, info, own_queries, own_keys, image_ids(stack, index));
      for (const Position length : plan_.at("lengths")) {
        facts_[layer + " output at " + std::to_string(length)] =
            attend(stack.layer<double>(index, length, tables), info, queries, keys,
                   far_ids(length, keys, info.position_axes));
      }
      if (!std::exchange(has_embedded, true)) add_embedding(name, stack, index, counted, queries);
    }
  }

  std::vector<Matrix> make_tables(const std::string& layer, const posenc::hf::Config& stack,
                                  Index index, Position tokens) {
    std::vector<Matrix> tables;
    for (const posenc::hf::TableInfo& table : stack.tables(index, tokens)) {
      const auto& [rows, cols, per_layer] = table.shape;
      const Index number = std::ssize(tables);
      const Index seed = first_table + (per_layer ? index : 0) * tables_in_a_layer + number;
      tables.push_back(noise(table.is_embedding ? Index{embedding} : seed, rows, cols));
      if (table.is_embedding) continue;
      note(layer + " table " + std::to_string(number) + " rows", rows);
      note(layer + " table " + std::to_string(number) + " columns", cols);
    }
    return tables;
  }

  static std::vector<Position> far_ids(Position length, Index tokens, Index axes) {
    std::vector<Position> ids;
    for (Index axis = 1; axis <= axes; ++axis) {
      for (Index token = 0; token < tokens; ++token)
        ids.push_back(token * (length - 1) / (tokens - 1) / axis);
    }
    return ids;
  }

  /// Qwen's towers list the patches window by window, and in those as they will be merged.
  std::vector<Position> image_ids(const posenc::hf::Config& stack, Index index) const {
    const posenc::hf::LayerInfo info = stack.layer_info(index);
    if (info.position_axes != 2) return {};
    const Json& image = plan_.at("image");
    const posenc::PatchGrid grid = info.grid.value_or(posenc::PatchGrid{image[0], image[1]});
    const Index merged = image[2];
    if (merged == 1) return posenc::grid_ids(grid);
    Index window = grid.tokens();
    for (Index other = 0; other < stack.layers(); ++other) {
      if (const auto part = stack.layer_info(other).grid) window = part->rows;
    }
    std::vector<std::array<Index, 6>> patches;
    for (Index y = 0; y < grid.rows; ++y) {
      for (Index x = 0; x < grid.columns; ++x)
        patches.push_back({y / window, x / window, y / merged, x / merged, y, x});
    }
    std::ranges::sort(patches);
    std::vector<Position> ids;
    for (const std::size_t axis : {4U, 5U}) {
      for (const auto& patch : patches) ids.push_back(patch[axis]);
    }
    return ids;
  }

  static double attend(const posenc::hf::Layer<double>& layer, const posenc::hf::LayerInfo& info,
                       Index queries, Index keys, const std::vector<Position>& ids) {
    const Matrix q = noise(query, queries, info.heads * info.head_dim);
    const Matrix k = noise(key, keys, info.head_dim).replicate(1, info.kv_heads);
    const Matrix v = noise(value, keys, info.kv_heads * info.value_dim);
    const Matrix sinks = noise(sink, 1, info.heads);
    Matrix query_data = noise(data, queries, info.heads * info.query_data_width);
    if (info.query_data_width == 1) query_data.setOnes();  // A gate, which the record holds open.
    Matrix out(queries, info.heads * info.value_dim);

    posenc::AttentionOptions options = layer.options;
    if (info.has_sinks) options.sinks = std::span(sinks.data(), sinks.size());
    if (info.query_data_width > 0) options.query_data = posenc::view(query_data, info.heads);
    if (!ids.empty())
      options.key_positions = posenc::Positions::ids(ids, {.axes = info.position_axes});
    posenc::attention(posenc::view(q, info.heads), posenc::view(k, info.kv_heads),
                      posenc::view(v, info.kv_heads), posenc::view(out, info.heads), layer.encoding,
                      options);
    return digest(out);
  }

  void add_embedding(const std::string& name, const posenc::hf::Config& stack, Index index,
                     const posenc::hf::Layer<double>& layer, Index tokens) {
    const auto tables = stack.tables(index, tokens);
    const bool is_learned = !tables.empty() && tables.back().is_embedding;
    const Index rows = is_learned && plan_.contains("image") ? tables.back().shape.rows : tokens;
    Matrix x = Matrix::Zero(rows, is_learned ? tables.back().shape.cols : stack.hidden_size());
    if (is_learned) note(name + " embedding table", tables.back().shape.rows * x.cols());
    try {
      posenc::embed(posenc::view(x), layer.encoding);
    } catch (const posenc::Error& error) {
      if (std::string(error.what()).find("cannot add") == std::string::npos) throw;
      return;
    }
    // Register tokens have no position, and go in after the class token.
    const posenc::PatchGrid grid = stack.layer_info(index).grid.value_or(posenc::PatchGrid{});
    Matrix with_registers = Matrix::Zero(grid.prefix > 0 ? grid.tokens() : rows, x.cols());
    with_registers.bottomRows(rows - 1) = x.bottomRows(rows - 1);
    with_registers.row(0) = x.row(0);
    facts_[name + " embedding"] = digest(with_registers);
  }

  Json plan_;
  std::map<std::string, double> facts_;
};

/// All that a Config says of itself, for telling whether two files read alike.
inline std::string summary(const posenc::hf::Config& config) {
  std::string text;
  for (const auto& stack : config.is_encoder_decoder()
                               ? std::vector{config.encoder(), config.decoder()}
                               : std::vector{config}) {
    text += "hidden size " + std::to_string(stack.hidden_size()) + "\n";
    for (posenc::Index index = 0; index < stack.layers(); ++index) {
      text += stack.describe(index);
      if (stack.has_attention(index)) {
        const posenc::hf::LayerInfo info = stack.layer_info(index);
        for (const posenc::Index size :
             {info.heads, info.kv_heads, info.head_dim, info.value_dim, info.kv_from.value_or(-1),
              info.grid ? info.grid->tokens() : 0})
          text += " " + std::to_string(size);
        for (const auto& table : stack.tables(index, 1))
          text +=
              "; " + std::to_string(table.shape.rows) + " x " + std::to_string(table.shape.cols);
      }
      text += "\n";
    }
  }
  return text;
}

}  // namespace support
