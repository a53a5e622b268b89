// Finds the keys that several sequences of a step hold in the same pages. Prefixes nest: all
// sequences may share a system prompt, and some of them a question too.
#pragma once

#include <algorithm>

#include "posenc/impl/call/layout.hpp"
#include "posenc/impl/call/reach.hpp"

namespace posenc::detail {

class SharedPrefixes {
 public:
  /// A chunk with more queries uses each key often enough on its own.
  static constexpr Index most_queries = 32;

  struct Member {
    Sequence* sequence;
    Index open_keys;  // From key 0 on, that all its queries see.
    Index common;     // The keys that it shares with the next member.
  };

  /// Keys that some consecutive members share.
  struct Run {
    Range keys;
    Range members;
  };

  SharedPrefixes(Arena& arena, const CallLayout& call)
      : call_(call),
        sequences_(arena.take<Sequence>({call.sequences})),
        members_(arena.take<Member>({call.sequences})),
        runs_(arena.take<Run>({call.sequences})) {}

  /// Returns whether there is any run.
  bool find() {
    Index count = 0;
    for (Index number = 0; number < call_.sequences; ++number) {
      Sequence* sequence = std::construct_at(sequences_ + number, call_.sequence(number));
      const Index queries = sequence->queries.count;
      if (queries == 0 || queries > most_queries) continue;
      const Range open = Reach(call_.mask, *sequence).keys_for_all({0, queries});
      if (open.begin == 0 && open.end >= least_keys) members_[count++] = {sequence, open.end, 0};
    }
    std::sort(members_, members_ + count, [](const Member& a, const Member& b) {
      const Index page = common_pages(a, b);
      const auto order = [&](const Member& of) {
        return std::pair(page < open_pages(of) ? of.sequence->pages[page] : -1, of.sequence);
      };
      return order(a) < order(b);
    });
    for (Index i = 0; i + 1 < count; ++i) {
      Member &a = members_[i], &b = members_[i + 1];
      a.common =
          std::min({common_pages(a, b) * a.sequence->pages.page_size, a.open_keys, b.open_keys});
    }
    if (count > 0) split({0, count}, 0);
    return run_count_ > 0;
  }

  /// The step's sequences, each with a first_key after the runs that it shares.
  std::span<const Sequence> sequences() const {
    return {sequences_, static_cast<std::size_t>(call_.sequences)};
  }
  std::span<const Run> runs() const { return {runs_, run_count_}; }
  const Sequence& member(Index i) const { return *members_[i].sequence; }

 private:
  /// A shorter run saves less than joining its result costs.
  static constexpr Index least_keys = 256;

  static Index open_pages(const Member& of) {
    return ceil_div(of.open_keys, of.sequence->pages.page_size);
  }

  static Index common_pages(const Member& a, const Member& b) {
    const Index most = std::min(open_pages(a), open_pages(b));
    Index page = 0;
    while (page < most && a.sequence->pages[page] == b.sequence->pages[page]) ++page;
    return page;
  }

  /// Runs cover the first `done` keys of these members already.
  void split(Range some, Index done) {
    if (some.size() == 1) {
      members_[some.begin].sequence->first_key = done;
      return;
    }
    Index keys = members_[some.begin].common;
    for (Index i = some.begin; i + 1 < some.end; ++i) keys = std::min(keys, members_[i].common);
    if (keys - done >= least_keys) runs_[run_count_++] = {{std::exchange(done, keys), keys}, some};
    for (Index first = some.begin, i = first; i < some.end; ++i) {
      if (i + 1 == some.end || members_[i].common == keys)
        split({std::exchange(first, i + 1), i + 1}, done);
    }
  }

  const CallLayout& call_;
  Sequence* sequences_;
  Member* members_;
  Run* runs_;
  std::size_t run_count_ = 0;
};

}  // namespace posenc::detail
