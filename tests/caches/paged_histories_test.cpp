// Seeded random histories of a PagedKvCache, against a plain list of tokens for each sequence.
// POSENC_RANDOM_SECONDS=600 keeps drawing them for that long, from POSENC_RANDOM_SEED onwards.
#include <map>
#include <sstream>

#include "support/catalogue.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"
#include "support/seeds.hpp"
#include "support/threads.hpp"

namespace test::paged_histories_test {

using Step = std::vector<pe::Chunk>;

struct Token {
  Tensor<double> k, v;
  Coordinates at;
  Index parent;  // In the list.
};

struct List {
  std::vector<Token> tokens;
  Index freed_end = 0;  // The tokens from keep_first up to here are gone.
  Index drafts = 0;

  Index size() const { return std::ssize(tokens); }

  bool branches() const {
    for (Index i = 0; i < size(); ++i)
      if (tokens[i].parent != i - 1) return true;
    return false;
  }

  std::vector<Token> path_to(Index last) const {
    std::vector<Token> path;
    for (Index i = last; i >= 0; i = tokens[i].parent) path.push_back(tokens[i]);
    std::ranges::reverse(path);
    for (Index i = 0; i < std::ssize(path); ++i) path[i].parent = i - 1;
    return path;
  }

  Position after(Index token) const {
    return token < 0 ? 0 : std::ranges::max(tokens[token].at) + 1;
  }
};

// Poses as another transform of keys, and throws once it has seen a number of tokens.
struct Failing {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::axes;
  pe::Fingerprint fingerprint;
  Index* tokens_left;

  std::optional<pe::Fingerprint> key_fingerprint() const { return fingerprint; }
  void encode_keys(pe::TokenTile<double>& tile) const {
    pe::require((*tokens_left -= tile.tokens()) >= 0, "the hook has failed");
  }
};

class History {
 public:
  History(std::uint64_t seed, const Call& shape, Entry<double> entry)
      : random_(seed), call_(shape), entry_(std::move(entry)) {}

  void run(int operations) {
    for (int i = 0; i < operations && !testing::Test::HasFailure(); ++i) {
      const Index choice = random_.between(0, 13);
      SCOPED_TRACE(testing::Message() << "operation " << i << " of kind " << choice);
      operate(choice);
      for (const auto& [id, list] : lists_) EXPECT_EQ(cache_.size(id), list.size());
      EXPECT_FALSE(cache_.contains(ids) || cache_.contains(0) != lists_.contains(0));
    }
    for (const auto& [id, list] : lists_) cache_.remove(id);
    EXPECT_EQ(cache_.free_tokens(), cache_.capacity());
  }

 private:
  static constexpr Index ids = 5;

  void operate(Index choice) {
    if (choice < 5 || lists_.empty()) return append();
    const std::int64_t id = held_id();
    List& list = lists_[id];
    if (choice < 8) return fork();
    if (choice == 8) return truncate(id, list);
    if (list.drafts > 0) return accept(id, list);
    if (choice < 11) return erase(id, list);
    if (choice < 13) return save_and_load(id);
    cache_.remove(id);
    lists_.erase(id);
  }

  pe::PagedKvCacheOptions draw_options() {
    pe::PagedKvCacheOptions options{.value_dim = call_.value_dim,
                                    .page_size = random_.pick({1, 3, 16, 64})};
    if (random_.one_in(4)) options.keys = pe::KeyStorage::raw;
    if (random_.one_in(2)) {
      options.window = {random_.pick({1, 7, 90}), random_.pick({0, 2, 20}), random_.pick({0, 5})};
      call_.sliding = options.window->keys;
      call_.first = options.window->keep_first;
    }
    call_.causal = true;
    if (random_.one_in(5)) call_.chunk = random_.pick({5, 150});
    if (random_.one_in(3)) add_sinks(call_, random_);
    return options;
  }

  std::int64_t held_id() {
    return std::next(lists_.begin(), random_.between(0, std::ssize(lists_) - 1))->first;
  }

  bool can_go_back(const List& list, Index kept, Index size) const {
    return list.freed_end <= call_.first || kept <= call_.first ||
           std::min(kept, size - *call_.sliding + 1) >= list.freed_end;
  }

  // An edit may need pages for copies, and must then leave the sequence as it was.
  template <class Edit>
  static bool has_pages_for(const Edit& edit) {
    try {
      edit();
      return true;
    } catch (const pe::Error& error) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "the pool is full", error.what());
      return false;
    }
  }

  void append() {
    Step step;
    for (Index i = 0, id = random_.between(0, ids - 1); i < ids; ++i, id = (id + 1) % ids) {
      const bool held = lists_.contains(id);
      if (held && lists_[id].branches()) accept(id, lists_[id]);
      if (random_.one_in(held ? 5 : 2) || (held && lists_[id].branches())) continue;
      step.push_back(
          {id, held ? random_.pick({0, 1, 1, 1, 2, 6, 14}) : random_.pick({1, 70, 300})});
    }
    const bool tree = random_.one_in(4), listed = random_.one_in(4) || call_.axes > 1;
    std::map<std::int64_t, List> next = lists_;
    std::vector<Token> added;
    std::vector<std::int64_t> parents;
    for (const auto [id, count] : step) {
      if (count == 0) continue;
      List& list = next[id];
      const Index size = list.size();
      if (const auto& window = options_.window)
        list.freed_end = std::max(list.freed_end, size - window->rollback - window->keys + 1);
      list.drafts = tree ? count : 0;
      for (Index i = 0; i < count; ++i) {
        parents.push_back(tree && random_.one_in(3) ? random_.between(-1, i - 1) : i - 1);
        added.push_back(draw_token(list, size + parents.back(), listed));
        list.tokens.push_back(added.back());
      }
    }
    Problem<double> all = problem_of(added);
    pe::AppendOptions options;
    if (listed) options.positions = pe::Positions::ids(all.call.key_ids, {1, call_.axes});
    if (tree) options.parents = parents;
    const bool fits = cache_.fits(step);
    if (fits && !added.empty() && random_.one_in(3)) fail_to_append(step, all, options);
    EXPECT_EQ(fits, has_pages_for([&] {
                cache_.append(step, all.k.view(), all.v.view(), entry_.encoding, options);
              }));
    if (!fits) return check_last_tokens();
    lists_ = next;
    check(step);
  }

  void fail_to_append(const Step& step, const Problem<double>& all,
                      const pe::AppendOptions& options) {
    const auto fingerprint = entry_.encoding.key_fingerprint();
    if (!fingerprint || options_.keys == pe::KeyStorage::raw) return;  // No hook would run.
    const Index free_tokens = cache_.free_tokens();
    Index tokens_left = random_.between(0, all.call.keys - 1);
    EXPECT_REFUSED("the hook has failed",
                   cache_.append(step, all.k.view(), all.v.view(),
                                 Failing{*fingerprint, &tokens_left}, options));
    EXPECT_EQ(cache_.free_tokens(), free_tokens);
    EXPECT_EQ(cache_.sequences().size(), lists_.size());
    check_last_tokens();
  }

  Token draw_token(const List& list, Index parent, bool listed) {
    Token token{random_tensor<double>({1, call_.key_heads, 1, call_.dim}, random_),
                random_tensor<double>({1, call_.key_heads, 1, call_.value_dim}, random_),
                {},
                parent};
    token.at.fill(list.after(parent) + (listed && random_.one_in(9) ? random_.between(0, 9) : 0));
    for (Index axis = 1; axis < call_.axes; ++axis) token.at[axis] += random_.between(0, 2);
    return token;
  }

  void fork() {
    std::vector<pe::Fork> forks;
    std::map<std::int64_t, List> next = lists_;
    for (std::int64_t to = 0; to < ids; ++to) {
      if (random_.one_in(2)) continue;
      forks.push_back({held_id(), to});
      next[to] = lists_[forks.back().from];
    }
    cache_.fork(forks);
    lists_ = next;
  }

  void truncate(std::int64_t id, List& list) {
    const Index size = std::max<Index>(list.size() - random_.pick({1, 3, 8, 60, 1000}), 0);
    if (!can_go_back(list, size, size)) {
      EXPECT_REFUSED("has freed its tokens", cache_.truncate(id, size));
      return;
    }
    cache_.truncate(id, size);
    list.drafts = std::max<Index>(list.drafts - (list.size() - size), 0);
    list.tokens.erase(list.tokens.begin() + size, list.tokens.end());
    if (size <= call_.first) list.freed_end = 0;
  }

  void accept(std::int64_t id, List& list) {
    const Index last = random_.between(-1, list.drafts - 1);
    if (!has_pages_for([&] { cache_.accept(id, last); })) return;
    list.tokens = list.path_to(list.size() - list.drafts + last);
    list.drafts = 0;
    EXPECT_EQ(cache_.next_position(id), list.after(list.size() - 1));
  }

  void erase(std::int64_t id, List& list) {
    // Keys that were encoded by chunk cannot move.
    const bool chunked = (entry_.encoding.active_stages() & pe::Stage::chunks) != pe::Stage::none;
    if (list.size() == 0 || (chunked && options_.keys != pe::KeyStorage::raw)) return;
    const Index first = random_.one_in(2) ? random_.between(0, list.size() - 1)
                                          : std::max<Index>(list.size() - 5, 0);
    const Index count = random_.between(1, std::min(random_.pick({2, 200}), list.size() - first));
    const Index end = first + count;
    const auto erase = [&] { cache_.erase(id, first, count, entry_.encoding); };
    const bool moves_freed = list.freed_end > std::max(call_.first, end) && end < list.size();
    if (moves_freed || !can_go_back(list, first, list.size() - count)) {
      EXPECT_TRUE(refuses(erase, "has freed"));
      return;
    }
    if (!has_pages_for(erase)) return;
    for (Index i = list.size() - 1; i >= end; --i) {
      for (Index axis = 0; axis < 3; ++axis)
        list.tokens[i].at[axis] -= list.tokens[end].at[axis] - list.tokens[first].at[axis];
      list.tokens[i].parent -= count;
    }
    list.tokens.erase(list.tokens.begin() + first, list.tokens.begin() + end);
    if (first <= call_.first) list.freed_end = 0;
  }

  // By way of a cache with pages of another size.
  void save_and_load(std::int64_t id) {
    std::stringstream first, second;
    cache_.save(id, first);
    pe::PagedKvCache<double> other({1, call_.key_heads, lists_[id].size() + 20, call_.dim},
                                   {.value_dim = call_.value_dim, .page_size = 5});
    other.load(0, first);
    other.save(0, second);
    EXPECT_EQ(first.str(), second.str());
    const std::int64_t to = random_.between(0, ids - 1);
    if (has_pages_for([&] { cache_.load(to, second); })) lists_[to] = lists_[id];
  }

  Problem<double> problem_of(const std::vector<Token>& tokens) const {
    Call call = call_;
    call.queries = 1;
    call.keys = std::ssize(tokens);
    for (Index axis = 0; axis < call.axes; ++axis)
      for (const Token& token : tokens) call.key_ids.push_back(token.at[axis]);
    Problem<double> problem(call);
    for_each_row(call.k_shape(), [&](Index, Index h, Index t) {
      std::copy_n(tokens[t].k.row(0, h, 0), call.dim, problem.k.row(0, h, t));
      std::copy_n(tokens[t].v.row(0, h, 0), call.value_dim, problem.v.row(0, h, t));
    });
    return problem;
  }

  void check_last_tokens() {
    Step step;
    for (const auto& [id, list] : lists_) {
      const bool has_window = can_go_back(list, list.size() - 1, list.size() - 1);
      step.push_back({id, list.size() > 0 && has_window ? 1 : 0});
    }
    check(step);
  }

  // A query must get what it would if its ancestors were the whole sequence.
  void check(const Step& step) {
    Index total = 0;
    for (const pe::Chunk& chunk : step) total += chunk.tokens;
    const auto q = random_tensor<double>({1, call_.heads, total, call_.dim}, random_);
    Result<double> result({1, call_.heads, total, call_.value_dim});
    pe::AttentionOptions options = call_.options();
    options.log_sum_exp = result.log_sum_exp;
    options.executor = random_.one_in(4) ? on_threads(2) : pe::Executor::serial();
    pe::attention(q.view(), cache_, step, result.out.view(), entry_.encoding, options);

    Index query = 0;
    for (const auto [id, count] : step) {
      for (Index i = 0; i < count; ++i, ++query) {
        if (count > 6 && i < count - 1 && !random_.one_in(count / 3)) continue;
        const List& list = lists_[id];
        Problem<double> alone = problem_of(list.path_to(list.size() - count + i));
        alone.q = q.tokens(query, 1);
        Result<double> found(alone.call.out_shape());
        found.out = result.out.tokens(query, 1);
        for (Index h = 0; h < call_.heads; ++h)
          found.log_sum_exp[h] = result.log_sum_exp[h * total + query];
        ASSERT_TRUE(close(found, alone.expected(entry_.formula), 1e-10))
            << "query " << i << " of " << count << " in sequence " << id;
      }
    }
  }

  Random random_;
  Call call_;
  Entry<double> entry_;
  pe::PagedKvCacheOptions options_ = draw_options();
  pe::PagedKvCache<double> cache_{{1, call_.key_heads, random_.pick({400, 2000}), call_.dim},
                                  options_};
  std::map<std::int64_t, List> lists_;
};

Entry<double> three_axes(Index dim) {
  const pe::RopeAxes axes{.of_pair = {0, 1, 2}, .count = 3};
  return {"three axes", pe::Rope<double>(dim, pe::Pairing::halves, {.axes = axes}),
          formula::rope({.frequencies = formula::frequencies(dim), .axis_of_pair = {0, 1, 2}})};
}

TEST(PagedHistories, MatchPlainLists) {
  const Call plain{.heads = 4, .key_heads = 2, .keys = 60, .dim = 6, .value_dim = 3};
  std::vector<Entry<double>> entries = catalogue<double>(plain);
  entries.push_back(three_axes(plain.dim));
  for_each_seed(2 * std::ssize(entries), [&](std::uint64_t seed) {
    const Entry<double>& entry = entries[seed % entries.size()];
    SCOPED_TRACE(testing::Message() << entry.name << ", seed " << seed);
    Call call = plain;
    call.axes = &entry == &entries.back() ? 3 : 1;
    History(seed, call, entry).run(40);
  });
}

}  // namespace test::paged_histories_test
