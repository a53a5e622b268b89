// The tokens of a sequence's latest append, where that gave their parents.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/impl/call/sequence.hpp"

namespace posenc::detail {

class DraftTree {
 public:
  Index size() const { return std::ssize(drafts_); }

  /// Makes sure that assigning this many cannot fail.
  void reserve(Index count) { drafts_.reserve(static_cast<std::size_t>(count)); }

  /// From some tokens of a step, whose parents have been validated.
  void assign(const Integers& parents, Range tokens) {
    drafts_.resize(static_cast<std::size_t>(tokens.size()));
    for (Index i = 0; i < size(); ++i) {
      const Index parent = parents[tokens.begin + i];
      at(i) = {parent, parent < 0 ? 0 : at(parent).depth + 1, {0, 1}};
    }
    // Each subtree's size stands in its range, until the second loop numbers it depth first.
    for (Index i = size() - 1; i >= 0; --i) {
      if (at(i).parent >= 0) at(at(i).parent).subtree.end += at(i).subtree.end;
    }
    for (Index i = 0, roots_end = 0; i < size(); ++i) {
      Index& end = at(i).parent < 0 ? roots_end : at(at(i).parent).subtree.end;
      end += std::exchange(at(i).subtree, Range{end, end + 1}).end;
    }
  }

  /// A chain needs no mask of its own, and counts as ordinary tokens.
  bool branches() const { return size() > 0 && drafts_.back().depth < size() - 1; }

  std::span<const Draft> branching_drafts() const {
    return branches() ? drafts_ : std::span<const Draft>();
  }

  /// The drafts that lead to this one, and itself.
  std::vector<Index> path_to(Index last) const {
    std::vector<Index> path;
    for (Index draft = last; draft >= 0; draft = drafts_.data()[draft].parent)
      path.push_back(draft);
    std::reverse(path.begin(), path.end());
    return path;
  }

  void drop_last(Index count) {
    drafts_.resize(static_cast<std::size_t>(std::max<Index>(size() - count, 0)));
  }

 private:
  Draft& at(Index i) { return drafts_.data()[i]; }

  std::vector<Draft> drafts_;
};

}  // namespace posenc::detail
