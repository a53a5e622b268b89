// Applies an encoding without attention, in place. Every encoding is accepted, so that model code
// stays generic: a stage that it lacks does nothing. Positions count from 0 unless given.
//
//   embed(x, encoding);
//   encode_keys(k, encoding, Positions::starting_at(cached_tokens));
#pragma once

#include "posenc/attention/passes.hpp"
#include "posenc/detail/matrix_rows.hpp"

namespace posenc {

struct EncodeOptions {
  /// Says that the tensor holds a slice of the model's heads, and where that starts.
  std::optional<Index> first_head = {};
  Executor executor = {};
};

namespace detail {

template <class T, class E>
void transform(const char* call, Stage stage, const View<T>& x, const E& encoding,
               const PositionSource& positions, const EncodeOptions& options) {
  static_assert(!std::is_const_v<T>, "the tensor is changed in place, so it must be writable");
  using S = ScalarOf<E, T>;
  encode_pass<S>({call, stage, x, positions, options.first_head}, hooks_of<S>(encoding),
                 options.executor);
}

template <class M>
concept EigenMatrix = requires(M& matrix) {
  matrix.derived().outerStride();
};

/// Calls change(view) on a matrix, or on a row-major copy that then replaces it.
template <class M, class Change>
void change_rows(M& matrix, Index heads, const Change& change) {
  const MatrixRows rows(matrix.derived());
  change(rows.view(heads));
  rows.write_back(matrix.derived());
}

}  // namespace detail

/// Adds positions to token embeddings of shape {batch, 1, tokens, model width}.
template <StorageScalar T, class E>
void embed(const View<T>& x, const E& encoding, const Positions& positions = {},
           const EncodeOptions& options = {}) {
  detail::transform("embed", Stage::embedding, x, encoding, source_of(positions), options);
}

/// `q` is {batch, heads, tokens, dim}. Refuses an encoding with regions, such as ReRope, which
/// rotates a query in several ways.
template <StorageScalar T, class E>
void encode_queries(const View<T>& q, const E& encoding, const Positions& positions = {},
                    const EncodeOptions& options = {}) {
  detail::transform("encode_queries", Stage::queries, q, encoding, source_of(positions), options);
}

/// `k` is {batch, kv_heads, tokens, dim}. Refuses an encoding that rotates a key in several ways.
/// To attend over the result, set AttentionOptions::keys_encoded.
template <StorageScalar T, class E>
void encode_keys(const View<T>& k, const E& encoding, const Positions& positions = {},
                 const EncodeOptions& options = {}) {
  detail::transform("encode_keys", Stage::keys, k, encoding, source_of(positions), options);
}

/// Moves encoded keys, {batch, kv_heads, tokens, dim}, by up to +-2^32 positions on every axis.
/// Each call costs one rounding in the storage type, so many small moves drift where one large move
/// does not.
template <StorageScalar T, class E>
void shift_keys(const View<T>& k, const E& encoding, Position by,
                const EncodeOptions& options = {}) {
  detail::transform("shift_keys", Stage::key_shift, k, encoding, {.start = by, .step = 0}, options);
}

/// A real number would be cut to a whole one.
template <StorageScalar T, class E, std::floating_point Real>
void shift_keys(const View<T>&, const E&, Real, const EncodeOptions& = {}) = delete;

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

/// On an Eigen matrix of tokens x (heads * dim), where `heads` counts the KV heads.
template <detail::EigenMatrix M, class E>
void encode_keys(M&& k, Index heads, const E& encoding, const Positions& positions = {},
                 const EncodeOptions& options = {}) {
  detail::change_rows(k, heads,
                      [&](const auto& rows) { encode_keys(rows, encoding, positions, options); });
}

/// On an Eigen matrix of tokens x (heads * dim), where `heads` counts the KV heads.
template <detail::EigenMatrix M, class E, std::convertible_to<Position> Shift>
void shift_keys(M&& k, Index heads, const E& encoding, Shift by,
                const EncodeOptions& options = {}) {
  detail::change_rows(k, heads, [&](const auto& rows) { shift_keys(rows, encoding, by, options); });
}

}  // namespace posenc
