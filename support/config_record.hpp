// Compares posenc under a config with a record of transformers under the same one, as made by
// tools/check_configs/record.py. Both sides attend over the same noise, in double, and reduce each
// layer's output to one number.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"

namespace support {

class ConfigComparison {
 public:
  using Json = nlohmann::json;

  ConfigComparison(const posenc::hf::Config& config, const Json& stacks) {
    if (config.is_encoder_decoder()) {
      compare_stack("encoder", config.encoder(), stacks.at("encoder"));
      compare_stack("decoder", config.decoder(), stacks.at("decoder"));
      compare_stack("cross-attention", config.cross_attention(), stacks.at("cross-attention"));
    } else {
      compare_stack("model", config, stacks.at("model"));
    }
  }

  const std::vector<std::string>& differences() const { return differences_; }
  double largest_error() const { return largest_error_; }

 private:
  using Index = posenc::Index;
  using Matrix = posenc::RowMatrix<double>;
  enum Seed { query_seed = 1, key_seed, value_seed, sink_seed, digest_seed, first_table_seed };

  /// transformers keeps Marian's table in float.
  static constexpr double tolerance = 1e-7;

  static Matrix noise(Index seed, Index rows, Index cols) {
    constexpr std::int64_t prime = 2'147'483'647;
    Matrix values(rows, cols);
    for (Index i = 0; i < values.size(); ++i) {
      std::int64_t state = i + seed * 1'000'003;
      for (int round = 0; round < 3; ++round) state = (state * state + 12'345) % prime;
      values.data()[i] = static_cast<double>(state) * (4.0 / prime) - 2;
    }
    return values;
  }

  static double digest(const Matrix& values) {
    const Matrix weights = noise(digest_seed, values.rows(), values.cols());
    return std::inner_product(values.data(), values.data() + values.size(), weights.data(), 0.0) /
           std::sqrt(static_cast<double>(values.size()));
  }

  static posenc::hf::Layer<double> layer_of(const posenc::hf::Config& stack, Index index,
                                            posenc::Position tokens) {
    const auto shape = stack.table_shape();
    if (!shape) return stack.layer<double>(index, tokens);
    const Index seed = first_table_seed + (shape->per_layer ? index : 0);
    return stack.layer<double>(index, tokens, noise(seed, shape->rows, shape->cols));
  }

  void expect(const std::string& what, const Json& ours, const Json& theirs) {
    if (ours.is_number_float() && theirs.is_number()) {
      const double error = std::abs(ours.get<double>() - theirs.get<double>());
      largest_error_ = std::max(largest_error_, error);
      if (error <= tolerance) return;
    } else if (ours == theirs) {
      return;
    }
    differences_.push_back(what + ": " + ours.dump() + ", but transformers has " + theirs.dump());
  }

  void compare_stack(const std::string& name, const posenc::hf::Config& stack, const Json& record) {
    const auto table = stack.table_shape();
    expect(name + " layers", stack.layers(), record.at("layers"));
    expect(
        name + " heads, KV heads and widths",
        {stack.heads(), stack.kv_heads(), stack.head_dim(), stack.value_dim(), stack.hidden_size()},
        record.at("sizes"));
    expect(name + " table", table ? Json{table->rows, table->cols} : Json(), record.at("table"));
    expect(name + " sinks", stack.has_sinks(), record.at("sinks"));
    if (!differences_.empty()) return;
    for (const Json& run : record.at("runs")) compare_run(name, stack, run);
    if (record.contains("long_mask")) compare_long_mask(name, stack, record.at("long_mask"));
  }

  void compare_run(const std::string& name, const posenc::hf::Config& stack, const Json& run) {
    const Index tokens = run.at("tokens");
    std::vector<posenc::Position> ids;
    for (const Json& axis : run.at("positions")) ids.insert(ids.end(), axis.begin(), axis.end());
    const posenc::Position length = ids.empty() ? tokens : std::ranges::max(ids) + 1;

    const Matrix q = noise(query_seed, tokens, stack.heads() * stack.head_dim());
    const Matrix k = noise(key_seed, tokens, stack.head_dim()).replicate(1, stack.kv_heads());
    const Matrix v = noise(value_seed, tokens, stack.kv_heads() * stack.value_dim());
    const Matrix sinks = noise(sink_seed, 1, stack.heads());
    Matrix out(tokens, stack.heads() * stack.value_dim());
    Matrix embedding = Matrix::Zero(tokens, stack.hidden_size());

    for (Index index = 0; index < stack.layers(); ++index) {
      Json ours;
      if (stack.has_attention(index)) {
        auto [encoding, options] = layer_of(stack, index, length);
        if (index == 0) posenc::embed(posenc::view(embedding), encoding);
        if (stack.has_sinks()) options.sinks = std::span(sinks.data(), sinks.size());
        if (!ids.empty()) {
          options.key_positions = posenc::Positions::ids(ids, {.axes = std::ssize(ids) / tokens});
        }
        posenc::attention(posenc::view(q, stack.heads()), posenc::view(k, stack.kv_heads()),
                          posenc::view(v, stack.kv_heads()), posenc::view(out, stack.heads()),
                          encoding, options);
        ours = digest(out);
      }
      expect(name + " layer " + std::to_string(index) + " at length " + std::to_string(length),
             ours, run.at("outputs").at(index));
    }
    expect(name + " embedding", digest(embedding), run.at("embedding"));
  }

  /// With equal scores, and each key's index as its value, the output tells which keys are seen.
  void compare_long_mask(const std::string& name, const posenc::hf::Config& stack,
                         const Json& run) {
    const Index keys = run.at("keys");
    const Matrix q = Matrix::Zero(1, 1);
    const Matrix k = Matrix::Zero(keys, 1);
    Matrix v(keys, 1);
    std::iota(v.data(), v.data() + keys, 0.0);
    Matrix out(1, 1);
    for (Index index = 0; index < stack.layers(); ++index) {
      if (!stack.has_attention(index)) continue;
      posenc::attention(posenc::view(q), posenc::view(k), posenc::view(v), posenc::view(out),
                        posenc::NoEncoding{}, layer_of(stack, index, keys).options);
      expect(name + " layer " + std::to_string(index) + ", mean index of the keys seen", out(0, 0),
             run.at("mean_visible").at(index));
    }
  }

  std::vector<std::string> differences_;
  double largest_error_ = 0;
};

}  // namespace support
