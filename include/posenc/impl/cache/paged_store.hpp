// Tokens in pages that sequences share, and copy before they write. Each head's slots lie together,
// a page after another.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/impl/cache/page_pool.hpp"
#include "posenc/impl/cache/storage.hpp"

namespace posenc::detail {

/// Where one sequence's tokens lie.
struct PageTable {
  std::vector<Index> pages;  // Without those that lie wholly within `freed`.
  Range freed;               // Tokens. It does not depend on the size of a page.
};

/// No call fails or allocates, but `reserve` and `make_room_for`. The caller sees to it that there
/// are free pages.
template <class T>
class PagedStore {
 public:
  PagedStore(const Shape& shape, Index value_dim, Index page_size)
      : page_size_(page_size),
        tokens_({1, shape.heads, round_up(shape.tokens, page_size), shape.dim}, value_dim),
        pool_(ceil_div(shape.tokens, page_size)) {}

  /// Copies only the pages in use.
  PagedStore(const PagedStore& other)
      : PagedStore(other.shape(), other.value_dim(), other.page_size_) {
    pool_ = other.pool_;
    make_room_for(other.tokens_.data.layout());
    for (Index page = 0; page < pool_.size(); ++page) {
      const Index slot = page * page_size_;
      if (pool_.owners(page) > 0) tokens_.copy_tokens(other.tokens_, {0, slot, slot, page_size_});
    }
  }
  PagedStore& operator=(const PagedStore&) = delete;

  const Shape& shape() const { return tokens_.keys.view.shape(); }
  Index value_dim() const { return tokens_.values.view.shape().dim; }
  Index page_size() const { return page_size_; }
  const KeysAndValues<T>& tokens() const { return tokens_; }
  const PagePool& pool() const { return pool_; }

  bool is_empty() const { return pool_.free_pages() == pool_.size(); }
  void make_room_for(DataLayout layout) { tokens_.make_room_for(layout); }
  void replace_data(DataStore data) { tokens_.data = std::move(data); }

  PageList list(const PageTable& table) const {
    return {table.pages.data(), pages_within(table.freed), table.freed};
  }

  /// How many pages hold a sequence of this size.
  Index pages_for(Index size, Range freed) const {
    const Range gone = pages_within(freed);
    return ceil_div(size, page_size_) - (size > freed.begin ? gone.size() : 0);
  }

  /// The page that the next token would share with earlier ones, or else -1.
  Index open_page(const PageTable& table, Index size) const {
    return size % page_size_ == 0 ? -1 : list(table)[size / page_size_];
  }

  /// The pages that a table gives up if its freed tokens grow to these.
  std::span<const Index> pages_freed_by(const PageTable& table, Range freed) const {
    const Range all = pages_within(freed);
    const Index more = all.size() - pages_within(table.freed).size();
    if (more == 0) return {};
    return {table.pages.data() + all.begin, static_cast<std::size_t>(more)};
  }

  /// How many pages would come free if a sequence were cut to this size.
  Index gain_from_cut(const PageTable& table, Index size) const {
    return std::count_if(table.pages.begin() + pages_for(size, table.freed), table.pages.end(),
                         [&](Index page) { return pool_.owners(page) == 1; });
  }

  void reserve(PageTable& table, Index size) const {
    const auto pages = static_cast<std::size_t>(pages_for(size, table.freed));
    if (pages > table.pages.capacity()) table.pages.reserve(2 * pages);
  }

  void share(const PageTable& table) {
    for (const Index page : table.pages) pool_.share(page);
  }

  void free_behind(PageTable& table, Range freed) {
    const std::span<const Index> pages = pages_freed_by(table, freed);
    table.freed = freed;
    if (pages.empty()) return;
    for (const Index page : pages) pool_.release(page);
    const auto first = table.pages.begin() + pages_within(freed).begin;
    table.pages.erase(first, first + std::ssize(pages));
  }

  /// The size must not lie within the freed tokens.
  void cut(PageTable& table, Index size) {
    const Index kept = pages_for(size, table.freed);
    for (; std::ssize(table.pages) > kept; table.pages.pop_back())
      pool_.release(table.pages.back());
    if (size <= table.freed.begin) table.freed = {};
  }

  /// Gives these tokens, which follow the table's last, slots that no other sequence shares.
  void open(PageTable& table, Range tokens) {
    if (tokens.empty()) return;
    if (const Index page = open_page(table, tokens.begin); page >= 0 && pool_.owners(page) > 1) {
      table.pages.back() = pool_.take();
      tokens_.copy_tokens(tokens_, {0, page * page_size_, table.pages.back() * page_size_,
                                    tokens.begin % page_size_});
      pool_.release(page);
    }
    while (std::ssize(table.pages) < pages_for(tokens.end, table.freed))
      table.pages.push_back(pool_.take());
  }

  Index slot_of(const PageTable& table, Index token) const {
    return list(table)[token / page_size_] * page_size_ + token % page_size_;
  }

  /// Sends a source's tokens, from `first` on, to the slots of these tokens, a run at a time.
  template <class Visit>
  void for_each_move(const PageTable& table, Range tokens, Index first, const Visit& visit) const {
    for (Index token = tokens.begin; token < tokens.end;) {
      const Index count = std::min(tokens.end - token, page_size_ - token % page_size_);
      visit(TokenMove{0, first + token - tokens.begin, slot_of(table, token), count});
      token += count;
    }
  }

 private:
  Range pages_within(Range tokens) const {
    if (tokens.empty()) return {};
    const Index first = ceil_div(tokens.begin, page_size_);
    return {first, std::max(first, tokens.end / page_size_)};
  }

  Index page_size_;
  KeysAndValues<T> tokens_;
  PagePool pool_;
};

}  // namespace posenc::detail
