// Lists where a tile's keys and values lie in the caller's own memory, so that the decoding kernel
// reads pages and plain tensors alike, in place.
#pragma once

#include <utility>

#include "posenc/impl/call/encoded_call.hpp"
#include "posenc/impl/call/scheduling.hpp"

namespace posenc::detail {

/// Fills a list with the addresses of evenly spaced rows. The stride is in bytes.
inline RowList list_rows(const void* first, Index stride, Index count, const std::byte** list) {
  const auto* rows = static_cast<const std::byte*>(first);
  POSENC_UNROLL_BY_4
  for (Index i = 0; i < count; ++i) list[i] = rows + i * stride;
  return {list, list + count};
}

class KeyLists {
 public:
  KeyLists(Arena& arena, const CallLayout& call, Index most_keys)
      : call_(call),
        keys_(arena.take<const std::byte*>({most_keys})),
        values_(arena.take<const std::byte*>({most_keys})),
        next_keys_(arena.take<const std::byte*>({most_keys})) {}

  /// Moves on to a tile. The one after it is listed too, to be prefetched.
  EIGEN_DONT_INLINE void move_to(const Unit& unit, Range tile, Range next) {
    if (&unit == unit_ && tile.begin == next_.begin && tile.end == next_.end) {
      std::swap(keys_, next_keys_);
    } else {
      list(call_.k, unit, tile, keys_);
    }
    list(call_.v, unit, tile, values_);
    list(call_.k, unit, next, next_keys_);
    unit_ = &unit;
    count_ = tile.size();
    next_ = next;
  }

  /// Some of the tile's keys, by their numbers in it.
  Stream keys(Range part, ScoreOrder order) const {
    return {{keys_ + part.begin, keys_ + part.end}, call_.dim, {values_, values_ + count_}, order};
  }

  Stream values(ScoreOrder order) const {
    return {{values_, values_ + count_},
            call_.value_dim,
            {next_keys_, next_keys_ + next_.size()},
            order};
  }

 private:
  void list(const AnyView& tensor, const Unit& unit, Range keys, const std::byte** to) const {
    const Index stride = tensor.strides().token * tensor.element_size();
    call_.store.for_each_run(unit.sequence, unit.kv_head, keys,
                             [&](const KeyRun& run, Index offset) {
                               list_rows(tensor.address(run.place), stride, run.count, to + offset);
                             });
  }

  const CallLayout& call_;
  const std::byte** keys_;
  const std::byte** values_;
  const std::byte** next_keys_;
  const Unit* unit_ = nullptr;
  Index count_ = 0;
  Range next_;
};

}  // namespace posenc::detail
