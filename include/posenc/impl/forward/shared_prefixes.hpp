// Finds the keys that several sequences of a step hold in the same pages. Prefixes nest: all
// sequences may share a system prompt, and some of them a question too.
#pragma once

#include <algorithm>
#include <vector>

#include "posenc/impl/call/reach.hpp"
#include "posenc/impl/prefill/task.hpp"

namespace posenc::detail {

template <class S>
class SharedPrefixes {
 public:
  struct Member {
    Index number = 0;  // In the step.
    Sequence sequence;
    Index open_keys = 0;    // From key 0 on, that all its queries see.
    Index shared_keys = 0;  // Of those, the ones in any run.
  };

  /// Keys that some consecutive members share.
  struct Run {
    Range keys;
    Range members;
  };

  explicit SharedPrefixes(const EncodedCall<S>& call) : page_size_(call.cached->page_size) {
    // Far keys are better skipped than read once, and only a query's near keys can show that.
    if (call.sequences < 2 || PrefillTask<S>::skips(call)) return;
    // Queries that are taken together lose their sequences and indices.
    if (call.uses(Stage::indices | Stage::token_data) || call.drops) return;
    for (Index number = 0; number < call.sequences; ++number) {
      const Sequence sequence = call.sequence(number);
      const Index queries = sequence.queries.count;
      if (queries == 0 || queries > most_queries) continue;
      const Range open = Reach(call.mask, sequence).keys_for_all({0, queries});
      if (open.begin == 0 && open.end >= least_keys)
        members.push_back({number, sequence, open.end});
    }
    std::sort(members.begin(), members.end(), [&](const Member& a, const Member& b) {
      const Index page = common_pages(a, b);
      const auto order = [&](const Member& of) {
        return std::pair(page < open_pages(of) ? of.sequence.pages[page] : -1, of.number);
      };
      return order(a) < order(b);
    });
    for (Index i = 1; i < std::ssize(members); ++i) {
      const Member &a = member(i - 1), &b = member(i);
      common_.push_back(std::min({common_pages(a, b) * page_size_, a.open_keys, b.open_keys}));
    }
    if (!members.empty()) split({0, std::ssize(members)}, 0);
  }

  const Member& member(Index i) const { return members.data()[i]; }

  std::vector<Member> members;
  std::vector<Run> runs;

 private:
  /// A chunk with more queries uses each key often enough on its own.
  static constexpr Index most_queries = 32;

  /// A shorter run saves less than joining its result costs.
  static constexpr Index least_keys = 64;

  Index open_pages(const Member& of) const { return ceil_div(of.open_keys, page_size_); }

  Index common_pages(const Member& a, const Member& b) const {
    const Index most = std::min(open_pages(a), open_pages(b));
    Index page = 0;
    while (page < most && a.sequence.pages[page] == b.sequence.pages[page]) ++page;
    return page;
  }

  /// Runs cover the first `done` keys of these members already.
  void split(Range some, Index done) {
    if (some.size() == 1) {
      members.data()[some.begin].shared_keys = done;
      return;
    }
    const Index* common = common_.data();
    const Index keys = *std::min_element(common + some.begin, common + some.end - 1);
    if (keys - done >= least_keys) runs.push_back({{std::exchange(done, keys), keys}, some});
    for (Index first = some.begin, i = first; i < some.end; ++i) {
      if (i + 1 == some.end || common[i] == keys) split({std::exchange(first, i + 1), i + 1}, done);
    }
  }

  Index page_size_;
  std::vector<Index> common_;  // The keys that each member shares with the next.
};

}  // namespace posenc::detail
