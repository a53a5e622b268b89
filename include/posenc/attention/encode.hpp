// Encodings alone, in place. Every encoding is accepted, so that model code stays generic: a stage
// that it lacks does nothing. Positions count from 0 unless given.
//
//   embed(x, encoding);
//   encode_keys(k, encoding, Positions::starting_at(cached_tokens));
#pragma once

#include <vector>

#include "posenc/core/executor.hpp"
#include "posenc/detail/call/overlap.hpp"
#include "posenc/policy/hooks.hpp"

namespace posenc {

struct EncodeOptions {
  /// Says that the tensor holds a slice of the model's heads, and where that starts.
  std::optional<Index> first_head = {};
  Executor executor = {};
};

namespace detail {

/// Validates a call that runs one stage on one tensor.
template <class S>
void check_tokens(const char* call, Stage stage, const Shape& shape, const Hooks<S>& hooks,
                  const PositionSource& positions, std::optional<Index> first_head = {}) {
  positions.require_fit(call, "positions", shape.batch, shape.tokens);
  require(first_head.value_or(0) >= 0, call, ": first_head must not be negative");
  PositionBounds bounds;
  for (Index batch = 0; batch < shape.batch; ++batch) {
    bounds.add(call, positions.run(batch), shape.tokens, positions.layout.axes);
  }
  CallFacts facts{.name = call,
                  .stages = stage,
                  .dim = shape.dim,
                  .value_dim = shape.dim,
                  .axes = positions.layout.axes};
  const bool keys = has_any(stage, Stage::keys | Stage::key_shift);
  (keys ? facts.kv_heads : facts.query_heads) = HeadSlice{shape.heads, first_head};
  if (stage != Stage::key_shift) facts.positions = bounds.all();
  hooks.check(Call(facts));
}

/// Calls visit(block) for blocks of tokens in all heads, so that heads share what depends on
/// position.
template <class S, class Visit>
void for_each_block(const Tensor& x, const PositionSource& positions, const EncodeOptions& options,
                    bool writes, const Visit& visit) {
  constexpr Index block_size = 64;
  constexpr Index elements_per_worker = 1 << 16;
  const Shape& shape = x.shape();
  if (shape.empty()) return;
  const Index blocks = ceil_div(shape.tokens, block_size);
  const Index elements = shape.batch * shape.heads * shape.tokens * shape.dim;
  const Index workers = std::min(options.executor.threads(), elements / elements_per_worker);
  parallel_for(options.executor, workers, shape.batch * blocks, [&](Index task, Index) {
    const Place place{task / blocks, 0, task % blocks * block_size};
    TokenBlock<S> block{.heads = shape.heads,
                        .tokens = std::min(block_size, shape.tokens - place.token),
                        .dim = shape.dim,
                        .head_stride = x.strides().head,
                        .token_stride = x.strides().token,
                        .first_head = options.first_head.value_or(0),
                        .positions = positions.run(place.batch).from(place.token)};
    if (x.holds<S>()) {
      block.data = x.rows<S>(place).data;
      return visit(block);
    }
    RowMatrix<S> copy(shape.heads * block.tokens, shape.dim);
    block.data = copy.data();
    block.head_stride = block.tokens * shape.dim;
    block.token_stride = shape.dim;
    const auto rows = [&](Index head) { return Rows<S>{&copy(head * block.tokens, 0), shape.dim}; };
    for (Index head = 0; head < shape.heads; ++head) {
      x.read({place.batch, head, place.token}, block.tokens, rows(head));
    }
    visit(block);
    for (Index head = 0; writes && head < shape.heads; ++head) {
      x.write({place.batch, head, place.token}, block.tokens, rows(head));
    }
  });
}

template <class S>
void transform(const char* call, Stage stage, const Tensor& x, const Hooks<S>& hooks,
               const PositionSource& positions, const EncodeOptions& options) {
  require(stage == Stage::embedding || !hooks.uses(Stage::regions), call,
          ": an encoding with regions has no single answer; pass raw tensors to attention");
  require(stage != Stage::key_shift || !hooks.uses(Stage::keys) || hooks.uses(stage), call,
          ": this encoding cannot move its keys; encode the raw keys again instead");
  require_separate(call, {{"the tensor", x}});
  check_tokens(call, stage, x.shape(), hooks, positions, options.first_head);
  if (!hooks.uses(stage)) return;
  for_each_block<S>(x, positions, options, true, [&](const TokenBlock<S>& block) {
    TokenTile<S> tile(block);
    if (stage == Stage::embedding) hooks.embed(tile);
    if (stage == Stage::queries) hooks.encode_queries(tile);
    if (stage == Stage::keys) hooks.encode_keys(tile);
    if (stage == Stage::key_shift) hooks.shift_keys(tile);
  });
}

template <class T, class E>
void transform(const char* call, Stage stage, const View<T>& x, const E& encoding,
               const PositionSource& positions, const EncodeOptions& options) {
  static_assert(!std::is_const_v<T>, "the tensor is changed in place, so it must be writable");
  using S = ScalarOf<E, T>;
  transform<S>(call, stage, Tensor(x), hooks_of<S>(encoding), positions, options);
}

template <class M>
concept EigenMatrix = requires(M& matrix) {
  matrix.derived().outerStride();
};

/// Calls change(view) on a matrix, or on a row-major copy that then replaces it.
template <class M, class Change>
void change_rows(M& matrix, Index heads, const Change& change) {
  if constexpr (M::IsRowMajor && M::InnerStrideAtCompileTime == 1) {
    change(view(matrix, heads));
  } else {
    RowMatrix<typename M::Scalar> rows = matrix;
    change(view(rows, heads));
    matrix = rows;
  }
}

}  // namespace detail

/// Adds positions to token embeddings of shape {batch, 1, tokens, model width}.
template <StorageScalar T, class E>
void embed(const View<T>& x, const E& encoding, const Positions& positions = {},
           const EncodeOptions& options = {}) {
  detail::transform("embed", Stage::embedding, x, encoding, source_of(positions), options);
}

/// Refuses an encoding with regions (ReRope), which has no single answer.
template <StorageScalar T, class E>
void encode_queries(const View<T>& q, const E& encoding, const Positions& positions = {},
                    const EncodeOptions& options = {}) {
  detail::transform("encode_queries", Stage::queries, q, encoding, source_of(positions), options);
}

/// Refuses an encoding with regions. To attend over the result, set AttentionOptions::keys_encoded.
template <StorageScalar T, class E>
void encode_keys(const View<T>& k, const E& encoding, const Positions& positions = {},
                 const EncodeOptions& options = {}) {
  detail::transform("encode_keys", Stage::keys, k, encoding, source_of(positions), options);
}

/// Moves encoded keys by a number of positions, on every axis. Each call costs one rounding in the
/// storage type, so many small moves drift where one large move does not.
template <StorageScalar T, class E>
void shift_keys(const View<T>& k, const E& encoding, Position by,
                const EncodeOptions& options = {}) {
  detail::transform("shift_keys", Stage::key_shift, k, encoding, {.start = by, .step = 0}, options);
}

/// On an Eigen matrix of tokens x model width, in either storage order.
template <detail::EigenMatrix M, class E>
void embed(M&& x, const E& encoding, const Positions& positions = {},
           const EncodeOptions& options = {}) {
  detail::change_rows(x, 1, [&](const auto& rows) { embed(rows, encoding, positions, options); });
}

/// On an Eigen matrix of tokens x (heads * dim), in either storage order.
template <detail::EigenMatrix M, class E>
void encode_queries(M&& q, Index heads, const E& encoding, const Positions& positions = {},
                    const EncodeOptions& options = {}) {
  detail::change_rows(
      q, heads, [&](const auto& rows) { encode_queries(rows, encoding, positions, options); });
}

template <detail::EigenMatrix M, class E>
void encode_keys(M&& k, Index heads, const E& encoding, const Positions& positions = {},
                 const EncodeOptions& options = {}) {
  detail::change_rows(k, heads,
                      [&](const auto& rows) { encode_keys(rows, encoding, positions, options); });
}

template <detail::EigenMatrix M, class E>
void shift_keys(M&& k, Index heads, const E& encoding, Position by,
                const EncodeOptions& options = {}) {
  detail::change_rows(k, heads, [&](const auto& rows) { shift_keys(rows, encoding, by, options); });
}

}  // namespace posenc
