// Where a call's keys and values are: in plain tensors, in the caller's pages, or in a cache.
#pragma once

#include "posenc/arguments/options.hpp"
#include "posenc/impl/call/sequence.hpp"
#include "posenc/impl/storage/key_forms.hpp"

namespace posenc::detail {

/// Stands for the norm of a key or value that was finite until it was stored.
inline constexpr float overflowed = -1;

/// What a cache knows about its tokens.
struct CachedKeys {
  /// Those of a step, or the rows of a batch.
  std::span<const Sequence> sequences = {};
  bool is_step = false;
  bool is_complete = false;  // The sequences need nothing from the call's options.
  bool is_contiguous = false;

  Index longest = 0;
  Index axes = 1;
  bool encoded = true;  // In every sequence.
  bool any_overflowed = false;
  const StoredRows* keys = nullptr;
  const StoredRows* values = nullptr;
  std::array<const KeyForm*, most_forms> forms = {};  // By region, for raw keys that have them.
  Rows<const float> norms = {};                       // [head][slot]
  Rows<const float> value_norms = {};
  const AnyView* data = nullptr;  // A row has that of all the query heads that share the KV head.
};

/// Some keys that lie one after another in memory.
struct KeyRun {
  Location place;
  Index count = 0;
};

class KeyStore {
 public:
  KeyStore() = default;
  KeyStore(const Shape& stored, const AttentionOptions& options, Index sequences,
           const CachedKeys* cached)
      : shape_(stored),
        pool_size_(stored.batch),
        page_size_(stored.tokens),
        pages_(options.pages),
        cached_(cached) {
    if (cached) shape_ = {std::ssize(cached->sequences), stored.heads, cached->longest, stored.dim};
    if (!pages_) return;
    const Index most = pages_.size() / std::max<Index>(sequences, 1);
    pages_per_sequence_ = std::clamp<Index>(options.pages_per_sequence.value_or(most), 0, most);
    shape_.batch = sequences;
    shape_.tokens = checked_product("pages", {pages_per_sequence_, page_size_});
  }

  /// The shape that the keys would have in a plain tensor.
  const Shape& shape() const { return shape_; }

  bool is_contiguous() const { return cached_ ? cached_->is_contiguous : !pages_; }

  /// The block table's entry for a key.
  Index page_of(const Extent& sequence, Index key) const {
    return pages_[sequence.batch * pages_per_sequence_ + key / page_size_];
  }

  bool in_pool(Index page) const { return page >= 0 && page < pool_size_; }

  /// The run that starts at the first of these keys.
  EIGEN_DONT_INLINE KeyRun run(const Sequence& of, Index head, Range keys) const {
    const Extent& sequence = of.keys;
    if (pages_) {
      // Validation has shown that a page outside the pool is hidden, so any other can stand in.
      const Index page = page_of(sequence, keys.begin);
      const Index within = keys.begin % page_size_;
      return {{in_pool(page) ? page : 0, head, within}, std::min(keys.size(), page_size_ - within)};
    }
    if (cached_) {
      if (sequence.count == 0) return {};
      const Range slots = of.pages.slots_from(keys.begin);
      return {{0, head, slots.begin}, std::min(keys.size(), slots.size())};
    }
    return {{sequence.batch, head, sequence.first + keys.begin}, keys.size()};
  }

  /// Calls visit(run, offset), where the offset counts from the first of the keys.
  template <class Visit>
  void for_each_run(const Sequence& sequence, Index head, Range keys, const Visit& visit) const {
    for (Index key = keys.begin; key < keys.end;) {
      const KeyRun found = run(sequence, head, {key, keys.end});
      visit(found, key - keys.begin);
      key += found.count;
    }
  }

 private:
  Shape shape_;
  Index pool_size_ = 0;
  Index page_size_ = 0;
  Index pages_per_sequence_ = 0;
  Integers pages_;
  const CachedKeys* cached_ = nullptr;
};

}  // namespace posenc::detail
