// The tokens of a sequence's latest append, where that gave their parents.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/impl/call/sequence.hpp"

namespace posenc::detail {

class DraftTree {
 public:
  DraftTree() = default;

  /// From some tokens of a step.
  DraftTree(const char* call, std::int64_t sequence, const Integers& parents, Range tokens)
      : parents_(static_cast<std::size_t>(tokens.size())), drafts_(parents_.size()) {
    for (Index i = 0; i < size(); ++i) {
      const Index parent = parents_.data()[i] = parents[tokens.begin + i];
      require(parent >= -1 && parent < i, call, ": token ", i, " of sequence ", sequence,
              " has the parent ", parent, ", but needs -1 or an earlier token of its chunk");
      drafts_.data()[i].depth = parent < 0 ? 0 : depth(parent) + 1;
    }
    number_depth_first();
  }

  Index size() const { return std::ssize(parents_); }
  Index depth(Index draft) const { return drafts_.data()[draft].depth; }

  /// A chain needs no mask of its own, and counts as ordinary tokens.
  bool branches() const { return size() > 0 && depth(size() - 1) < size() - 1; }

  std::span<const Draft> branching_drafts() const {
    return branches() ? drafts_ : std::span<const Draft>();
  }

  /// The drafts that lead to this one, and itself.
  std::vector<Index> path_to(Index last) const {
    std::vector<Index> path;
    for (Index draft = last; draft >= 0; draft = parents_.data()[draft]) path.push_back(draft);
    std::reverse(path.begin(), path.end());
    return path;
  }

  void drop_last(Index count) {
    parents_.resize(static_cast<std::size_t>(std::max<Index>(size() - count, 0)));
    drafts_.resize(parents_.size());
  }

 private:
  void number_depth_first() {
    std::vector<Index> sizes(parents_.size(), 1);
    for (Index i = size() - 1; i >= 0; --i) {
      if (const Index parent = parents_.data()[i]; parent >= 0)
        sizes.data()[parent] += sizes.data()[i];
    }
    // A subtree's end grows as each child takes its numbers.
    Index roots_end = 0;
    for (Index i = 0; i < size(); ++i) {
      const Index parent = parents_.data()[i];
      Index& end = parent < 0 ? roots_end : drafts_.data()[parent].subtree.end;
      drafts_.data()[i].subtree = {end, end + 1};
      end += sizes.data()[i];
    }
  }

  std::vector<Index> parents_;
  std::vector<Draft> drafts_;
};

}  // namespace posenc::detail
