// Which pages of a pool are in use, and by how many sequences. No call takes longer in a larger
// pool, and none allocates.
#pragma once

#include <numeric>
#include <vector>

#include "posenc/core/types.hpp"

namespace posenc::detail {

class PagePool {
 public:
  explicit PagePool(Index pages)
      : owners_(static_cast<std::size_t>(pages)), free_(owners_.size()), free_count_(pages) {
    // Pages go out in rising order, so that a prompt's keys lie together.
    std::iota(free_.rbegin(), free_.rend(), Index{0});
  }

  Index size() const { return std::ssize(owners_); }
  Index free_pages() const { return free_count_; }
  Index owners(Index page) const { return owners_.data()[page]; }

  /// There must be a free page.
  Index take() {
    const Index page = free_.data()[--free_count_];
    share(page);
    return page;
  }

  void share(Index page) { ++owners_.data()[page]; }

  void release(Index page) {
    if (--owners_.data()[page] == 0) free_.data()[free_count_++] = page;
  }

 private:
  std::vector<Index> owners_;
  std::vector<Index> free_;  // A stack.
  Index free_count_;
};

}  // namespace posenc::detail
