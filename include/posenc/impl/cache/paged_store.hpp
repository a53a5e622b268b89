// Tokens in pages that sequences share, and copy before they write.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "posenc/impl/cache/centres.hpp"
#include "posenc/impl/cache/page_pool.hpp"
#include "posenc/impl/cache/storage.hpp"

namespace posenc::detail {

/// Where one sequence's tokens lie.
struct PageTable {
  std::vector<Index> pages;  // Without those that lie wholly within `freed`.
  Range freed;               // The tokens behind a window, whatever the size of a page.
  Index evicted = 0;         // The tokens that rolling has dropped.
};

/// Once keys are written, no call fails or allocates, but `reserve`, `expect` and `data_for`. The
/// caller sees to it that there are free pages.
class PagedStore {
 public:
  /// With `kept`, each sequence rolls within one page; see PageList.
  PagedStore(const TokenFormat& token_format, Index pages, Index size, std::optional<Index> kept)
      : format(token_format),
        page_size(size),
        forms(format, pages * size),
        kept_(kept),
        tokens_(format, pages * size, DataLayout{}),
        pool_(pages) {
    tokens_.keys.forms = &forms;
  }

  /// Takes over the first slots of each page in use, from a store of the same size.
  void copy_from(const PagedStore& other, Index slots) {
    pool_ = other.pool_;
    replace_data(data_for(other.tokens_.data.layout));
    for (Index page = 0; page < pool_.size(); ++page) {
      if (pool_.owners(page) > 0)
        tokens_.copy(other.tokens_, {0, page * page_size, page * page_size, slots});
    }
  }

  const Tokens& tokens() const { return tokens_; }
  const PagePool& pool() const { return pool_; }
  bool is_empty() const { return pool_.free_pages() == pool_.size(); }

  /// Memory for key data in another layout than the store has, or else null.
  std::unique_ptr<Owned<DataRows>> data_for(DataLayout layout) const {
    if (layout == tokens_.data.layout) return nullptr;
    return std::make_unique<Owned<DataRows>>(format, pool_.size() * page_size, layout);
  }

  /// No token may be held, unless the data is null.
  void replace_data(std::unique_ptr<Owned<DataRows>> data) {
    if (!data) return;
    tokens_.data = *data;
    data_ = std::move(data);
  }

  PageList list(const PageTable& table) const {
    return {table.pages.data(), page_size,          pages_within(table.freed),
            table.freed,        kept_.value_or(-1), table.evicted};
  }

  Index slot_of(const PageTable& table, Index token) const {
    return list(table).slots_from(token).begin;
  }

  /// A sequence's first tokens.
  EarlierKeys keys_before(const PageTable& table, Index token) const {
    return {&tokens_.keys.rows, list(table), token};
  }

  /// Lets these keys be copied in without an allocation.
  void expect(const TokenRows& keys) const {
    if (keys.rows.has_centres()) tokens_.keys.rows.expect_centres();
  }

  /// How many pages hold a sequence of this size.
  Index pages_for(Index size, Range freed = {}) const {
    if (size <= page_size && freed.empty()) return size > 0 ? 1 : 0;
    return ceil_div(size, page_size) - (size > freed.begin ? pages_within(freed).size() : 0);
  }

  /// The page that a token appended at this index would have to copy first, or else -1.
  Index shared_page_at(const PageTable& table, Index token) const {
    const Index page = token % page_size == 0 ? -1 : list(table)[token / page_size];
    return page >= 0 && pool_.owners(page) > 1 ? page : -1;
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
    if (pages > table.pages.capacity()) table.pages.reserve(2 * pages + 16);
  }

  void share(const PageTable& table) {
    for (const Index page : table.pages) pool_.share(page);
  }

  /// Replaces a table's last page by a copy of its first slots, if another table has it too.
  void unshare(PageTable& table, Index slots) {
    if (table.pages.empty() || pool_.owners(table.pages.back()) == 1) return;
    const Index shared = std::exchange(table.pages.back(), pool_.take());
    tokens_.copy(tokens_, {0, shared * page_size, table.pages.back() * page_size, slots});
    pool_.release(shared);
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
    if (size == 0) table.evicted = 0;
  }

  /// Gives these tokens, which follow the table's last, slots that no other sequence shares.
  void open(PageTable& table, Range tokens) {
    if (tokens.empty()) return;
    if (const Index used = tokens.begin % page_size; used > 0) unshare(table, used);
    for (Index more = pages_for(tokens.end, table.freed) - std::ssize(table.pages); more > 0;
         --more)
      table.pages.push_back(pool_.take());
  }

  /// Sends a source's tokens, from `first` on, to the slots of these tokens, a run at a time.
  template <class Visit>
  void for_each_move(const PageTable& table, Range tokens, Location first,
                     const Visit& visit) const {
    const PageList pages = list(table);
    for (Index token = tokens.begin; token < tokens.end;) {
      const Range slots = pages.slots_from(token);
      const Index count = std::min(tokens.end - token, slots.size());
      visit(TokenMove{first.batch, first.token + token - tokens.begin, slots.begin, count});
      token += count;
    }
  }

  /// Once a sequence has grown to this size, by so many tokens, near forms let go of the keys that
  /// no query of a decoding step can need any more.
  void forget_far_forms(const PageTable& table, Index size, Index added) const {
    forms.for_each([&](KeyForm& form) {
      const Index end = form.reach > 0 ? size - most_decoded_rows - form.reach : 0;
      for_each_move(table, {std::max(end - added, table.freed.end), end}, {},
                    [&](const TokenMove& move) {
                      form.forget({move.to, move.to + move.count});
                    });
    });
  }

  const TokenFormat format;
  const Index page_size;
  mutable KeyForms forms;

 private:
  Range pages_within(Range tokens) const {
    if (tokens.empty()) return {};
    const Index first = ceil_div(tokens.begin, page_size);
    return {first, std::max(first, tokens.end / page_size)};
  }

  std::optional<Index> kept_;
  Owned<Tokens> tokens_;
  std::unique_ptr<Owned<DataRows>> data_;
  PagePool pool_;
};

}  // namespace posenc::detail
