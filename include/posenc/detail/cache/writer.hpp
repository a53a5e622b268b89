// Writes tokens into a cache: converted, encoded where the cache does that, and measured.
#pragma once

#include "posenc/detail/cache/storage.hpp"

namespace posenc::detail {

/// Reads the tokens a few at a time, and calls visit(block, how many came before it).
template <class S, class Visit>
void for_each_staged(const CacheStorage& cache, const AnyView& from, TokenMove move,
                     const Visit& visit) {
  const Shape& shape = from.shape();
  for (Index done = 0; done < move.count; done += staged_tokens) {
    const TokenBlock<S> block{.data = static_cast<S*>(cache.staging),
                              .heads = shape.heads,
                              .tokens = std::min(staged_tokens, move.count - done),
                              .dim = shape.dim,
                              .head_stride = staged_tokens * shape.dim,
                              .token_stride = shape.dim,
                              .first_head = cache.first_head};
    for (Index head = 0; head < block.heads; ++head) {
      from.read({move.from.batch, head, move.from.token + done}, block.tokens, block.rows(head));
    }
    visit(block, done);
  }
}

template <class S>
void write_keys(const CacheStorage& cache, const AnyView& raw_keys, TokenMove move,
                PositionRun positions, const Hooks<S>& hooks) {
  for_each_staged<S>(cache, raw_keys, move, [&](TokenBlock<S> block, Index done) {
    block.positions = positions.from(done);
    TokenTile<S> tile(block);
    if (cache.encodes_keys) hooks.encode_keys(tile);
    for (Index head = 0; head < block.heads; ++head) {
      const Place place{move.to.batch, head, move.to.token + done};
      const Rows<S> rows = block.rows(head);
      cache.keys.write(place, block.tokens, rows);
      // The norms are those of the keys as they were rounded.
      cache.keys.read(place, block.tokens, rows);
      float* norms = cache.norms.row(place.batch, head, place.token);
      for (Index i = 0; i < block.tokens; ++i)
        norms[i] = static_cast<float>(simd::norm_of(rows[i], block.dim));
    }
  });
}

template <class S>
void copy_tokens(const CacheStorage& cache, const AnyView& from, const AnyView& to,
                 TokenMove move) {
  for_each_staged<S>(cache, from, move, [&](const TokenBlock<S>& block, Index done) {
    for (Index head = 0; head < block.heads; ++head) {
      to.write({move.to.batch, head, move.to.token + done}, block.tokens, block.rows(head));
    }
  });
}

}  // namespace posenc::detail
