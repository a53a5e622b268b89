// Runs one stage of an encoding over a whole tensor. A task takes a block of tokens in all heads,
// so that the heads share what depends on position, and each value is read and written once.
//
// A tensor with less range than the compute type, such as half, is first encoded without being
// written. So a result that does not fit is refused while the tensor is still whole.
#pragma once

#include <vector>

#include "posenc/impl/base/parallel_for.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/call/token_validation.hpp"
#include "posenc/impl/encode/storage_range.hpp"

namespace posenc::detail {

template <class S>
class TokenBlocks {
 public:
  TokenBlocks(const TokenCall& call, const Hooks<S>& hooks)
      : call_(call),
        shows_indices_(hooks.uses(Stage::indices)),
        shape_(call.x.shape()),
        per_sequence_(ceil_div(shape_.tokens, tokens_per_task)) {}

  Index count() const { return shape_.empty() ? 0 : shape_.batch * per_sequence_; }

  /// The block where it lies if the tensor holds S, and else converted into `copy`.
  TokenBlock<S> read(Index task, std::vector<S>& copy) const {
    const AnyView& x = call_.x;
    const Location place = place_of(task, 0);
    TokenBlock<S> block{
        .heads = shape_.heads,
        .tokens = std::min(tokens_per_task, shape_.tokens - place.token),
        .dim = shape_.dim,
        .head_stride = x.strides().head,
        .token_stride = x.strides().token,
        .first_head = call_.first_head.value_or(0),
        .positions = call_.positions.run(place.batch).from(place.token),
        .indices = {.sequence = shows_indices_ ? place.batch : -1, .first_key = place.token},
        .group = call_.stage == Stage::queries ? 0 : 1};
    if (x.holds<S>()) {
      block.data = x.rows<S>(place).data;
      return block;
    }
    block.head_stride = block.tokens * block.dim;
    block.token_stride = block.dim;
    copy.resize(static_cast<std::size_t>(block.heads * block.head_stride));
    block.data = copy.data();
    for (Index head = 0; head < block.heads; ++head)
      x.read(place_of(task, head), block.tokens, block.rows(head));
    return block;
  }

  void write(Index task, const TokenBlock<S>& block) const {
    if (call_.x.template holds<S>()) return;
    for (Index head = 0; head < block.heads; ++head)
      call_.x.write(place_of(task, head), block.tokens, block.rows(head));
  }

  Location place_of(Index task, Index head) const {
    return {task / per_sequence_, head, task % per_sequence_ * tokens_per_task};
  }

 private:
  static constexpr Index tokens_per_task = 64;

  const TokenCall& call_;
  bool shows_indices_;
  const Shape& shape_;
  Index per_sequence_;
};

template <class S>
void encode_pass(const TokenCall& call, const Hooks<S>& hooks, const Executor& executor) {
  const Stage stage = call.stage;
  const bool varies = !hooks.cuts().empty() && (stage == Stage::queries || hooks.chunk_size() == 0);
  require(stage == Stage::embedding || !varies, call.name,
          ": an encoding with regions has no single answer; pass raw tensors to attention");
  require(stage != Stage::key_shift || !hooks.uses(Stage::keys) || hooks.uses(stage), call.name,
          ": this encoding cannot move its keys; encode the raw keys again instead");
  require(!has_any(stage, Stage::queries | Stage::keys) || !hooks.uses(stage) ||
              !hooks.token_data().for_transforms,
          call.name, ": the encoding reads each token's data; pass raw tensors to attention");
  require_separate(call.name, {{"the tensor", call.x}});
  validate_tokens(call, hooks);
  const Shape& shape = call.x.shape();
  if (!hooks.uses(stage) || shape.empty()) return;

  constexpr Index elements_per_worker = 1 << 16;
  const Index elements = shape.batch * shape.heads * shape.tokens * shape.dim;
  const Index workers = std::min(executor.threads(), elements / elements_per_worker);
  const TokenBlocks<S> blocks(call, hooks);
  const auto encode = [&](const TokenBlock<S>& block) {
    TokenTile<S> tile(block);
    if (stage == Stage::embedding) hooks.embed(tile);
    if (stage == Stage::queries) hooks.encode_queries(tile);
    if (stage == Stage::keys) hooks.encode_keys(tile);
    if (stage == Stage::key_shift) hooks.shift_keys(tile);
  };
  const auto run = [&](bool checks, bool writes) {
    parallel_for(executor, workers, blocks.count(), [&](Index task, Index) {
      std::vector<S> copy;
      const TokenBlock<S> block = blocks.read(task, copy);
      encode(block);
      if (checks) require_storable<S>(call, block, blocks.place_of(task, 0), encode);
      if (writes) blocks.write(task, block);
    });
  };
  const bool is_narrow = narrower_range<S>(call.x).has_value();
  const bool rehearses = is_narrow && blocks.count() > 1;
  if (rehearses) run(true, false);
  run(is_narrow && !rehearses, true);
}

/// On one thread, since tokens may share a row of a table.
template <class S>
void embed_backward_pass(const TokenCall& call, const Hooks<S>& hooks,
                         TableGradients<S>& gradients) {
  const TableList<S> tables = hooks.tables();
  std::vector<GradientSum<S>> sums = sums_for(call.name, gradients, tables);
  const GradientFinder<S> finder(tables, sums);
  validate_tokens(call, hooks);
  if (tables.empty() || !hooks.uses(Stage::embedding)) return;
  const TokenBlocks<S> blocks(call, hooks);
  std::vector<S> copy;
  for (Index task = 0; task < blocks.count(); ++task) {
    EmbeddingGradientTile<S> tile(blocks.read(task, copy), finder);
    hooks.embed_backward(tile);
  }
}

}  // namespace posenc::detail
