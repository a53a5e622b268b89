// A model's attention as its config describes it: sizes, and each layer's encoding and options.
// An encoder-decoder has three stacks of layers; encoder(), decoder() and cross_attention() each
// give a Config of one. Copies are cheap.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "posenc/impl/hf/make_layer.hpp"
#include "posenc/impl/hf/read_model.hpp"

namespace posenc::hf {

/// Every `index` is that of a layer, from 0 to layers() - 1.
class Config {
 public:
  /// Use read_config or parse_config.
  explicit Config(detail::Model model)
      : model_(std::make_shared<const detail::Model>(std::move(model))),
        stack_(model_->stacks.size() == 1 ? model_->stacks.data() : nullptr) {}

  const std::string& model_type() const { return model_->type; }

  bool is_encoder_decoder() const { return model_->stacks.size() > 1; }
  Config encoder() const { return select(0); }
  Config decoder() const { return select(1); }
  Config cross_attention() const { return select(2); }

  /// The keys of a multimodal model's other sections, such as "vision_config".
  std::vector<std::string> parts() const {
    std::vector<std::string> names;
    for (const detail::Part& part : model_->parts) names.emplace_back(part.section->key);
    return names;
  }

  /// Reads one of them. Only now is a tower refused.
  Config part(std::string_view name) const {
    for (const detail::Part& part : model_->parts) {
      if (part.section->key == name) return Config(detail::read_model(model_->file, part));
    }
    detail::fail(file(), ": ", model_type(), " has no part \"", detail::excerpt(name, 60),
                 "\" that posenc reads; see parts()");
  }

  Index layers() const { return std::ssize(stack().layers); }
  Index hidden_size() const { return stack().hidden_size; }
  /// This and the next three are refused where the layers differ. Use layer_info() then.
  Index heads() const { return of_every_layer(&LayerInfo::heads, "heads"); }
  Index kv_heads() const { return of_every_layer(&LayerInfo::kv_heads, "KV heads"); }
  /// The width of queries and keys.
  Index head_dim() const { return of_every_layer(&LayerInfo::head_dim, "head width"); }
  Index value_dim() const { return of_every_layer(&LayerInfo::value_dim, "value width"); }
  /// The longest sequence that the model is meant for, where its config says.
  std::optional<Position> max_positions() const { return stack().max_positions; }

  /// False for the other layers of a hybrid model, which `layer` and `layer_info` refuse.
  bool has_attention(Index index) const { return rule(index).type != detail::LayerType::linear; }
  LayerInfo layer_info(Index index) const { return attending(index).info; }

  /// Whether any layer has a sink logit for each head, to be set as `options.sinks`.
  bool has_sinks() const {
    for (const detail::LayerRule& layer : stack().layers) {
      if (layer.info.has_sinks) return true;
    }
    return false;
  }

  /// The learned tables that `layer` takes, in its order.
  std::vector<TableInfo> tables(Index index, Position tokens) const {
    require_tokens(tokens);
    return detail::tables_of(stack(), attending(index), tokens);
  }

  /// The first table of the first layer, if it has any. Most models have no other.
  std::optional<TableShape> table_shape() const {
    const std::vector<TableInfo> all = detail::tables_of(stack(), rule(0), 1);
    return all.empty() ? std::nullopt : std::optional(all[0].shape);
  }

  /// `tokens` is the largest position in use plus 1, from 0 to 2^32 + 1, and never a cache's
  /// capacity.
  template <ComputeScalar S>
  Layer<S> layer(Index index, Position tokens) const {
    check_tables(index, tokens, {});
    return detail::make_layer(stack(), rule(index),
                              detail::make_scheme<S>(stack(), rule(index), tokens),
                              detail::make_embedding<S>(stack().embedding));
  }

  /// The same with the learned tables, in the order and shapes that tables() gives. That of the
  /// embedding may be left off the end.
  template <ComputeScalar S>
  Layer<S> layer(Index index, Position tokens, const std::vector<RowMatrix<S>>& tables) const {
    std::vector<TableShape> shapes;
    for (const RowMatrix<S>& table : tables) shapes.push_back({table.rows(), table.cols()});
    const detail::EmbeddingRule& embedding = stack().embedding;
    const bool embeds = check_tables(index, tokens, shapes);
    return detail::make_layer<S>(stack(), rule(index),
                                 detail::make_scheme<S>(stack(), rule(index), tokens, tables),
                                 embeds ? Absolute<S>(tables.back(), {.offset = embedding.offset})
                                        : detail::make_embedding<S>(embedding));
  }

  /// The same for a layer with one table.
  template <ComputeScalar S, class Derived>
  Layer<S> layer(Index index, Position tokens, const Eigen::DenseBase<Derived>& table) const {
    std::vector<RowMatrix<S>> tables;
    tables.emplace_back(table.derived().template cast<S>());
    return layer<S>(index, tokens, tables);
  }

  /// The arguments of the layer's Rope, if it has just one: to try another scaling, say, or ReRope.
  std::optional<RopeSettings> rope(Index index, Position tokens) const {
    require_tokens(tokens);
    if (rule(index).scheme != detail::Scheme::rope || stack().axes == detail::Axes::axial_apart)
      return {};
    return rule(index).rope->at_length(tokens);
  }

  /// One line for people to read. Its wording may change.
  std::string describe(Index index) const { return detail::describe(stack(), rule(index)); }

 private:
  const std::string& file() const { return model_->file->name; }

  Config select(std::size_t stack) const {
    require(is_encoder_decoder(), file(), ": ", model_type(), " is not an encoder-decoder");
    Config selected = *this;
    selected.stack_ = &model_->stacks[stack];
    return selected;
  }

  const detail::Stack& stack() const {
    require(stack_ != nullptr, file(), ": ", model_type(),
            " is an encoder-decoder; choose encoder(), decoder() or cross_attention() first");
    return *stack_;
  }

  const detail::LayerRule& rule(Index index) const {
    require(index >= 0 && index < layers(), file(), ": there is no layer ", index,
            "; they run from 0 to ", layers() - 1);
    return stack().layers[static_cast<std::size_t>(index)];
  }

  const detail::LayerRule& attending(Index index) const {
    if (!has_attention(index))
      detail::fail(file(), ": layer ", index, " has ", describe(index), "; see has_attention()");
    return rule(index);
  }

  Index of_every_layer(Index LayerInfo::*size, const char* name) const {
    const Index first = stack().layers[0].info.*size;
    for (const detail::LayerRule& layer : stack().layers) {
      require(layer.info.*size == first, file(), ": the layers differ in their ", name,
              "; see layer_info()");
    }
    return first;
  }

  void require_tokens(Position tokens) const {
    require(tokens >= 0 && tokens <= max_position + 1, file(), ": the tokens in use are ", tokens,
            ", but must be 0 to ", max_position + 1);
  }

  /// Returns whether the embedding's is among them.
  bool check_tables(Index index, Position tokens, const std::vector<TableShape>& given) const {
    const std::vector<TableInfo> wanted = tables(index, tokens);
    require(given.empty() || !wanted.empty(), file(),
            ": a table was given, but these layers have none");
    require(given.size() <= wanted.size(), file(), ": ", given.size(),
            " tables were given, but the layer takes ", wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const TableInfo& table = wanted[i];
      if (i == given.size()) {
        require(table.is_embedding, file(), ": ", model_type(), " has learned ", table.name,
                "; pass its table to layer(), as tables() lists it");
        return false;
      }
      require(given[i].rows == table.shape.rows && given[i].cols == table.shape.cols, file(),
              ": the table is ", given[i].rows, " x ", given[i].cols, ", but must be ",
              table.shape.rows, " x ", table.shape.cols, " (", table.name, ")");
    }
    return !wanted.empty() && wanted.back().is_embedding;
  }

  std::shared_ptr<const detail::Model> model_;
  const detail::Stack* stack_;
};

}  // namespace posenc::hf
