// What a cache keeps for each token, whatever decides which token goes in which slot.
#pragma once

#include <cstring>

#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/cache/key_data.hpp"
#include "posenc/impl/call/key_store.hpp"

namespace posenc::detail {

/// Copies a move's tokens in every head, between two tensors of the same type and width.
EIGEN_DONT_INLINE inline void copy_tokens(const AnyView& from, const AnyView& to, TokenMove move) {
  const auto bytes = static_cast<std::size_t>(move.count * to.row_bytes());
  for (Index head = 0; bytes > 0 && head < to.shape().heads; ++head)
    std::memcpy(to.address({0, head, move.to}), from.address({0, head, move.from}), bytes);
}

/// A tensor of {1, heads, slots, dim}.
inline AnyView take_slots(Arena& arena, const AnyView& type, Index heads, Index slots, Index dim) {
  return type.like(arena.take<std::byte>({heads, slots, dim * type.element_size()}),
                   {1, heads, slots, dim});
}

/// Keys or values, each with an upper bound on its norm, or else `overflowed`.
struct TokenRows {
  EIGEN_DONT_INLINE TokenRows(Arena& arena, const TokenFormat& format, Index slots, Role role)
      : rows(arena, format, slots, role),
        norms(take_slots(arena, View<float>(), format.heads, slots, 1)) {}

  void copy(const TokenRows& from, TokenMove move) const {
    will_change(move.to, move.count);
    rows.copy(from.rows, move);
    copy_tokens(from.norms, norms, move);
  }

  void will_change(Index first, Index count) const {
    if (forms) forms->for_each([&](KeyForm& form) { form.forget({first, first + count}); });
  }

  /// [head][slot]
  Rows<float> all_norms() const { return {norms.rows<float>({}).data, norms.shape().tokens}; }
  float& norm(Index head, Index slot) const { return all_norms()[head][slot]; }

  StoredRows rows;
  AnyView norms;
  KeyForms* forms = nullptr;  // Those that were made from these rows.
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
      : keys(arena, format, slots, Role::keys),
        values(arena, format, slots, Role::values),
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
