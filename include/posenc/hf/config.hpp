// A model's attention as its config describes it: sizes, and each layer's encoding and options.
// An encoder-decoder has three stacks of layers; encoder(), decoder() and cross_attention() each
// give a Config of one. Copies are cheap.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "posenc/hf/describe.hpp"
#include "posenc/hf/make_layer.hpp"

namespace posenc::hf {

namespace detail {

struct Model {
  std::string file;
  std::string type;
  std::vector<Stack> stacks;
};

}  // namespace detail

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

  Index layers() const { return std::ssize(stack().layers); }
  Index hidden_size() const { return stack().hidden_size; }
  Index heads() const { return stack().heads; }
  Index kv_heads() const { return stack().kv_heads; }
  /// The width of queries and keys.
  Index head_dim() const { return stack().head_dim; }
  Index value_dim() const { return stack().value_dim; }
  /// The longest sequence that the model is meant for, where its config says.
  std::optional<Position> max_positions() const { return stack().max_positions; }

  /// The learned table that `layer` takes, if any.
  std::optional<TableShape> table_shape() const { return stack().table; }
  /// Whether the checkpoint has a sink logit for each head, to be set as `options.sinks`.
  bool has_sinks() const { return stack().has_sinks; }
  /// False for the linear-attention layers of a hybrid model, which `layer` refuses.
  bool has_attention(Index index) const { return rule(index).type != detail::LayerType::linear; }

  /// `tokens` is the largest position in use plus 1, never a cache's capacity.
  template <ComputeScalar S>
  Layer<S> layer(Index index, Position tokens) const {
    require(stack().scheme != detail::Scheme::t5, model_->file, ": ", model_type(),
            " has a learned bias; pass its table to layer(), in the shape of table_shape()");
    return make_layer<S>(index, tokens, nullptr);
  }

  /// The same with the learned table: T5's bias, or absolute positions for `embed`.
  template <ComputeScalar S, class Derived>
  Layer<S> layer(Index index, Position tokens, const Eigen::DenseBase<Derived>& table) const {
    const std::optional<TableShape> shape = table_shape();
    require(shape.has_value(), model_->file, ": a table was given, but these layers have none");
    require(table.rows() == shape->rows && table.cols() == shape->cols, model_->file,
            ": the table is ", table.rows(), " x ", table.cols(), ", but must be ", shape->rows,
            " x ", shape->cols);
    const RowMatrix<S> values = table.derived().template cast<S>();
    return make_layer<S>(index, tokens, &values);
  }

  /// The arguments of the layer's Rope, if it has one: to try another scaling, say, or ReRope.
  std::optional<RopeSettings> rope(Index index, Position tokens) const {
    require_tokens(tokens);
    if (!has_attention(index) || stack().scheme_of(rule(index)) != detail::Scheme::rope) return {};
    return stack().rope_of(rule(index)).at_length(tokens);
  }

  /// One line for people to read. Its wording may change.
  std::string describe(Index index) const { return detail::describe(stack(), rule(index), index); }

 private:
  Config select(std::size_t stack) const {
    require(is_encoder_decoder(), model_->file, ": ", model_type(), " is not an encoder-decoder");
    Config selected = *this;
    selected.stack_ = &model_->stacks[stack];
    return selected;
  }

  const detail::Stack& stack() const {
    require(stack_ != nullptr, model_->file, ": ", model_type(),
            " is an encoder-decoder; choose encoder(), decoder() or cross_attention() first");
    return *stack_;
  }

  const detail::LayerRule& rule(Index index) const {
    require(index >= 0 && index < layers(), model_->file, ": there is no layer ", index,
            "; they run from 0 to ", layers() - 1);
    return stack().layers[static_cast<std::size_t>(index)];
  }

  void require_tokens(Position tokens) const {
    require(tokens >= 0 && tokens <= max_position + 1, model_->file, ": the tokens in use are ",
            tokens, ", but must be 0 to ", max_position + 1);
  }

  template <class S>
  Layer<S> make_layer(Index index, Position tokens, const RowMatrix<S>* table) const {
    require_tokens(tokens);
    require(has_attention(index), model_->file, ": layer ", index,
            " has linear attention, which posenc does not compute; see has_attention()");
    return {detail::make_encoding<S>(stack(), rule(index), tokens, table),
            detail::make_options(stack(), rule(index), index)};
  }

  std::shared_ptr<const detail::Model> model_;
  const detail::Stack* stack_;
};

}  // namespace posenc::hf
