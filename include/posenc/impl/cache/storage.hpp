// How tokens lie in a cache's memory, whatever decides which token goes in which slot. Each head's
// slots lie together. Only this file and writer.hpp know what a slot holds.
#pragma once

#include <cstring>

#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/cache/key_data.hpp"
#include "posenc/impl/call/key_store.hpp"

namespace posenc::detail {

/// Tokens that follow one another both in their source and in their target.
struct TokenMove {
  Index batch = 0;  // The source's row.
  Index from = 0;
  Index to = 0;
  Index count = 0;
};

/// What a cache's tokens are made of.
struct TokenFormat {
  AnyView type;  // An empty tensor in the storage type.
  Index heads = 0;
  Index dim = 0;
  Index value_dim = 0;
};

/// Copies a move's tokens in every head, between two tensors of the same type and width.
EIGEN_DONT_INLINE inline void copy_tokens(const AnyView& from, const AnyView& to, TokenMove move) {
  const auto bytes = static_cast<std::size_t>(move.count * to.row_bytes(to.shape().dim));
  for (Index head = 0; bytes > 0 && head < to.shape().heads; ++head)
    std::memcpy(to.address({0, head, move.to}), from.address({0, head, move.from}), bytes);
}

/// A tensor of {1, heads, slots, dim}.
inline AnyView take_slots(Arena& arena, const AnyView& type, Index heads, Index slots, Index dim) {
  return type.like(arena.take<std::byte>({heads, slots, type.row_bytes(dim)}),
                   {1, heads, slots, dim});
}

/// Keys or values, each with an upper bound on its norm, or else `overflowed`.
struct TokenRows {
  TokenRows() = default;
  EIGEN_DONT_INLINE TokenRows(Arena& arena, const TokenFormat& format, Index slots, Index dim)
      : rows(take_slots(arena, format.type, format.heads, slots, dim)),
        norms(take_slots(arena, View<float>(), format.heads, slots, 1)) {}

  void copy(const TokenRows& from, TokenMove move) const {
    copy_tokens(from.rows, rows, move);
    copy_tokens(from.norms, norms, move);
  }

  /// [head][slot]
  Rows<float> all_norms() const { return {norms.rows<float>({}).data, norms.shape().tokens}; }
  float& norm(Index head, Index slot) const { return all_norms()[head][slot]; }

  AnyView rows;
  AnyView norms;
};

/// Key data, in double. A row has the data of all the query heads that share a KV head.
struct DataRows {
  DataRows() = default;
  DataRows(Arena& arena, const TokenFormat& format, Index slots, DataLayout kind)
      : layout(kind), rows(take_slots(arena, View<double>(), format.heads, slots, kind.width)) {}

  double* row(Index head, Index slot) const { return rows.rows<double>({0, head, slot}).data; }

  /// Writes one token of a tensor. `previous` is the slot of the token before it, or negative.
  void write(const AnyView& data, Index batch, Index token, Index slot, Index previous) const {
    const Index each = data.shape().dim;
    for (Index head = 0; head < rows.shape().heads; ++head) {
      const double* before = layout.summed && previous >= 0 ? row(head, previous) : nullptr;
      for (Index c = 0; c < layout.width; ++c) {
        const Index query_head = (head * layout.width + c) / each;
        row(head, slot)[c] =
            data.value({batch, query_head, token}, c % each) + (before ? before[c] : 0);
      }
    }
  }

  DataLayout layout;
  AnyView rows;
};

/// The keys, values and key data of the same tokens.
struct Tokens {
  Tokens(Arena& arena, const TokenFormat& format, Index slots, DataLayout layout)
      : keys(arena, format, slots, format.dim),
        values(arena, format, slots, format.value_dim),
        data(arena, format, slots, layout) {}

  void copy(const Tokens& from, TokenMove move) const {
    keys.copy(from.keys, move);
    values.copy(from.values, move);
    copy_tokens(from.data.rows, data.rows, move);
  }

  TokenRows keys;
  TokenRows values;
  DataRows data;
};

}  // namespace posenc::detail
