// Builds the encodings that have learned tables. They own Eigen matrices, so they are compiled with
// the caller's flags, and never in posenc::compiled.
#pragma once

#include "posenc/encodings/deberta.hpp"
#include "posenc/encodings/gated_t5_bias.hpp"
#include "posenc/encodings/grid_bias.hpp"
#include "posenc/encodings/grid_vectors.hpp"
#include "posenc/encodings/inkling.hpp"
#include "posenc/encodings/qk_gain.hpp"
#include "posenc/encodings/shaw.hpp"
#include "posenc/encodings/t5_bias.hpp"
#include "posenc/encodings/transformer_xl.hpp"
#include "posenc/hf/layer_info.hpp"
#include "posenc/policy/any_encoding.hpp"

namespace posenc::hf::detail {

/// Where positions enter attention.
enum class Scheme {
  rope,
  none,
  alibi,
  t5,
  gated_t5,
  shaw,
  transformer_xl,
  deberta,
  inkling,
  grid_rope,
  grid_bias,
  grid_vectors,
};

/// Queries grow with their position, by `rate` times a logarithm, once it passes `length`.
struct QueryGrowth {
  Position length = 0;
  double rate = 0;
  Position offset = 0;
};

/// The numbers of the schemes that have tables. Each sets those that it needs.
struct RelativeRule {
  Index buckets = 0;
  Position max_distance = 0;
  Index left = 0;
  Index right = 0;
  bool has_position_keys = false;
  bool has_position_queries = false;
  bool fits_tokens = false;
  bool is_shared = false;
};

/// What a layer does with the tables that it was given.
struct TableRule {
  Scheme scheme = Scheme::none;
  LayerInfo info;
  RelativeRule relative;
  std::optional<QueryGrowth> query_growth;
  bool has_gains = false;                 // They follow RoPE, which is not built here.
  std::optional<Index> embedding_offset;  // Set if the last table is the embedding's.
};

/// Empty if the layer's attention takes no tables.
template <class S>
std::optional<AnyEncoding<S>> make_table_scheme(const TableRule& rule,
                                                std::span<const RowMatrix<S>> tables) {
  const RelativeRule& relative = rule.relative;
  const LayerInfo& info = rule.info;
  if (rule.has_gains) return QkGain<S>(tables[0], tables[1]);
  switch (rule.scheme) {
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
      if (const auto& growth = rule.query_growth) options = {growth->length, growth->rate};
      return Inkling<S>(RowMatrix<S>(tables[0].transpose()), options);
    }
    case Scheme::grid_bias:
      return GridBias<S>(*info.grid, tables[0]);
    case Scheme::grid_vectors:
      return GridVectors<S>(*info.grid, tables[0], tables[1]);
    default:
      return std::nullopt;
  }
}

}  // namespace posenc::hf::detail
