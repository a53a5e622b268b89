// A model's attention as its config describes it: sizes, and each layer's encoding and options.
// An encoder-decoder has three stacks of layers; encoder(), decoder() and cross_attention() each
// give a Config of one. Copies are cheap.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "posenc/arguments/options.hpp"
#include "posenc/encodings/absolute.hpp"
#include "posenc/hf/table_schemes.hpp"

namespace posenc::hf {

/// What one layer passes to `attention`. The encoding carries the layer's mask, scale and softcap.
/// The options start with the same, so they also serve an encoding that takes its place.
template <ComputeScalar S>
struct Layer {
  AnyEncoding<S> encoding = {};
  AttentionOptions options = {};
};

namespace detail {

struct Model;
struct Stack;
struct LayerRule;

}  // namespace detail

/// Every `index` is that of a layer, from 0 to layers() - 1.
class Config {
 public:
  /// Use read_config or parse_config.
  explicit Config(detail::Model model);

  const std::string& model_type() const;

  bool is_encoder_decoder() const;
  Config encoder() const { return select(0); }
  Config decoder() const { return select(1); }
  Config cross_attention() const { return select(2); }

  /// The keys of a multimodal model's other sections, such as "vision_config".
  std::vector<std::string> parts() const;

  /// Reads one of them. Only now is a tower refused.
  Config part(std::string_view name) const;

  Index layers() const;
  Index hidden_size() const;
  /// This and the next three are refused where the layers differ. Use layer_info() then.
  Index heads() const { return of_every_layer(&LayerInfo::heads, "heads"); }
  Index kv_heads() const { return of_every_layer(&LayerInfo::kv_heads, "KV heads"); }
  /// The width of queries and keys.
  Index head_dim() const { return of_every_layer(&LayerInfo::head_dim, "head width"); }
  Index value_dim() const { return of_every_layer(&LayerInfo::value_dim, "value width"); }
  /// The longest sequence that the model is meant for, where its config says.
  std::optional<Position> max_positions() const;

  /// False for the other layers of a hybrid model, which `layer` and `layer_info` refuse.
  bool has_attention(Index index) const;
  LayerInfo layer_info(Index index) const;

  /// The learned tables that `layer` takes, in its order.
  std::vector<TableInfo> tables(Index index, Position tokens) const;

  /// `tokens` is the largest position in use plus 1, from 0 to 2^32 + 1, and never a cache's
  /// capacity.
  template <ComputeScalar S>
  Layer<S> layer(Index index, Position tokens) const {
    check_tables(index, tokens, {});
    return with_options(index, encoding<S>(index, tokens, nullptr, nullptr));
  }

  /// The same with the learned tables, in the order and shapes that tables() gives. That of the
  /// embedding may be left off the end.
  template <ComputeScalar S>
  Layer<S> layer(Index index, Position tokens, const std::vector<RowMatrix<S>>& tables) const {
    std::vector<TableShape> shapes;
    for (const RowMatrix<S>& table : tables) shapes.push_back({table.rows(), table.cols()});
    const detail::TableRule rule = check_tables(index, tokens, shapes);
    std::optional<AnyEncoding<S>> scheme = detail::make_table_scheme<S>(rule, tables);
    AnyEncoding<S> embedding;
    if (rule.embedding_offset)
      embedding = Absolute<S>(tables.back(), {.offset = *rule.embedding_offset});
    return with_options(index, encoding<S>(index, tokens, scheme ? &*scheme : nullptr,
                                           rule.embedding_offset ? &embedding : nullptr));
  }

  /// The same for a layer with one table.
  template <ComputeScalar S, class Derived>
  Layer<S> layer(Index index, Position tokens, const Eigen::DenseBase<Derived>& table) const {
    std::vector<RowMatrix<S>> tables;
    tables.emplace_back(table.derived().template cast<S>());
    return layer<S>(index, tokens, tables);
  }

  /// The arguments of the layer's Rope, if it has just one and no norm after it: to try another
  /// scaling, say, or ReRope.
  std::optional<RopeSettings> rope(Index index, Position tokens) const;

  /// One line for people to read. Its wording may change.
  std::string describe(Index index) const;

 private:
  const std::string& file() const;
  Config select(std::size_t stack) const;
  const detail::Stack& stack() const;
  const detail::LayerRule& rule(Index index) const;
  const detail::LayerRule& attending(Index index) const;
  Index of_every_layer(Index LayerInfo::*size, const char* name) const;
  void require_tokens(Position tokens) const;
  detail::TableRule check_tables(Index index, Position tokens,
                                 std::span<const TableShape> given) const;
  Needs needs(Index index) const;

  /// It takes over the parts that have tables, where they are given.
  template <class S>
  AnyEncoding<S> encoding(Index index, Position tokens, AnyEncoding<S>* scheme,
                          AnyEncoding<S>* embedding) const;

  template <class S>
  Layer<S> with_options(Index index, AnyEncoding<S> whole) const {
    const Needs own = needs(index);
    return {std::move(whole), {.mask = own.mask, .scale = own.scale, .softcap = own.softcap}};
  }

  std::shared_ptr<const detail::Model> model_;
  const detail::Stack* stack_;
};

/// From the text of a config. Errors call it by `name`.
Config parse_config(std::string_view text, const std::string& name = "config.json");

namespace detail {

Config read_file(std::string_view path);
Config read_file(std::u8string_view path);

}  // namespace detail

/// From a file, or from the config.json in a folder. The path is a string or a
/// std::filesystem::path, and the file may have up to 16 MB.
template <class Path>
Config read_config(const Path& path) {
  if constexpr (requires { path.u8string(); }) {
    return detail::read_file(path.u8string());
  } else {
    return detail::read_file(path);
  }
}

}  // namespace posenc::hf
