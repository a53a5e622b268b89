// PagedKvCache on worked examples, the pages that it uses, and what it refuses.
#include <sstream>

#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::paged_cache_test {

using pe::Mask;
using Cache = pe::PagedKvCache<float>;
using Step = std::vector<pe::Chunk>;

Cache small_cache(Index tokens = 16, std::optional<pe::CacheWindow> window = {}) {
  return Cache({.tokens = tokens, .dim = 1}, {.page_size = 2, .window = window});
}

std::string saved(const Cache& cache, std::int64_t sequence) {
  std::ostringstream out;
  cache.save(sequence, out);
  return out.str();
}

TEST(PagedCache, EachSequenceTakesBackItsOwnDrafts) {
  Cache cache = small_cache();
  feed(cache, 7, {1, 2, 3, 90, 91});
  feed(cache, 3, {1, 2, 3, 4, 5});
  cache.truncate(7, 3);
  const Step step{{7, 1}, {-5, 0}, {3, 1}};
  cache.append(step, column({0, 0}).view(), column({4, 6}).view(), pe::NoEncoding{});
  EXPECT_TRUE(close(means(cache, step, Mask::sliding(3)), {3, 5}));
  EXPECT_FALSE(cache.contains(-5));
}

TEST(PagedCache, GoesBackToAPrefixOnlyIfItIsHeld) {
  for (const Index keep_first : {0, 3}) {
    Cache cache = small_cache(10, {{.keys = 4, .keep_first = keep_first}});
    for (int value = 1; value <= 10; ++value) feed(cache, 0, {double(value)});
    if (keep_first == 0) {
      EXPECT_REFUSED("has freed its tokens from 0 up to 6", cache.truncate(0, 3));
      EXPECT_TRUE(close(means(cache, only(0, 1), Mask::sliding(4)), {8.5}));
      continue;
    }
    cache.truncate(0, 3);
    EXPECT_EQ(cache.next_position(0), 3);
    feed(cache, 0, {4});
    EXPECT_TRUE(close(means(cache, only(0, 1), Mask::sliding(4)), {2.5}));
  }
}

TEST(PagedCache, AWindowKeepsAnEndlessSequenceInAFewPages) {
  Cache cache = small_cache(10, {{.keys = 3, .keep_first = 1, .rollback = 2}});
  for (int value = 1; value <= 1000; ++value) feed(cache, 0, {double(value)});
  EXPECT_EQ(cache.size(0), 1000);
  EXPECT_TRUE(close(means(cache, only(0, 1), Mask::sliding(3).with_first(1)), {749.5}));
  EXPECT_REFUSED("the mask lets a query see token 1", means(cache, only(0, 1)));
  EXPECT_REFUSED("see token 994", means(cache, only(0, 4), Mask::sliding(3)));
  EXPECT_REFUSED("rollback", cache.truncate(0, 996));
  cache.truncate(0, 997);
  feed(cache, 0, {7});
  EXPECT_TRUE(close(means(cache, only(0, 1), Mask::sliding(3)), {2000.0 / 3}));
}

TEST(PagedCache, SiblingDraftsStandAtOnePosition) {
  Cache cache = small_cache();
  feed(cache, 0, {1, 2, 3});
  const std::vector<int> parents{-1, -1};
  feed(cache, 0, {4, 7}, {.parents = parents});
  EXPECT_TRUE(close(means(cache, only(0, 2), Mask::sliding(3)), {3, 4}));
  EXPECT_REFUSED("accept a path of it first", feed(cache, 0, {9}));
  EXPECT_REFUSED("accept a path of it first", saved(cache, 0));
  EXPECT_REFUSED("must be in -1 to 1", cache.accept(0, 2));
  cache.accept(0, 1);
  EXPECT_EQ(cache.next_position(0), 4);
  EXPECT_TRUE(close(means(cache, only(0, 1)), {3.25}));
  EXPECT_REFUSED("has no drafts", cache.accept(0, 0));
}

TEST(PagedCache, BeamsAreReorderedAllAtOnce) {
  Cache cache = small_cache();
  feed(cache, 0, {1, 2});
  feed(cache, 1, {3, 4});
  const Step step{{0, 1}, {1, 1}};
  const std::vector<int> swapped{1, 0};
  cache.reorder(step, swapped);
  EXPECT_TRUE(close(means(cache, step), {3.5, 1.5}));
  cache.fork({{0, 0}, {0, 1}});
  cache.append(step, column({0, 0}).view(), column({5, 8}).view(), pe::NoEncoding{});
  EXPECT_TRUE(close(means(cache, step), {4, 5}));
}

TEST(PagedCache, ForksSharePagesUntilTheyWrite) {
  Cache cache = small_cache(8);
  feed(cache, 0, {1, 2, 3});
  for (const int id : {1, 2, 3}) cache.fork(0, id);
  EXPECT_EQ(cache.free_tokens(), 4);
  EXPECT_FALSE(cache.fits(Step{{0, 1}, {1, 1}, {2, 1}}));
  cache.remove(3);
  const Step step{{0, 1}, {1, 1}, {2, 1}};
  EXPECT_TRUE(cache.fits(step)) << "the last owner needs no copy";
  cache.append(step, column({0, 0, 0}).view(), column({2, 6, 10}).view(), pe::NoEncoding{});
  EXPECT_TRUE(close(means(cache, step), {2, 3, 4}));
  EXPECT_EQ(cache.free_tokens(), 0);
}

TEST(PagedCache, ErasingASpanMovesTheLaterKeysDown) {
  const Problem<float> six({.queries = 1, .keys = 6});
  const Entry<float> rope = entry_named<float>(six.call, "rope");
  Cache cache(six.call.k_shape(), {.page_size = 1});
  cache.append(only(0, 6), six.k.view(), six.v.view(), rope.encoding);
  cache.erase(0, 1, 2, rope.encoding);
  EXPECT_EQ(cache.next_position(0), 4);

  Problem<float> four({.queries = 1, .keys = 4});
  for_each_row(four.call.k_shape(), [&](Index b, Index h, Index t) {
    four.k.set(b, h, t, six.k.values(b, h, t == 0 ? 0 : t + 2));
    four.v.set(b, h, t, six.v.values(b, h, t == 0 ? 0 : t + 2));
  });
  Tensor<float> out(four.call.out_shape());
  pe::attention(four.q.view(), cache, only(0, 1), out.view(), rope.encoding);
  EXPECT_TRUE(close(out, four.expected(rope.formula).out));
}

// Counts the keys that it is given, and can be told to fail.
struct KeyCounter {
  static constexpr pe::Stage stages = pe::Stage::keys;

  void encode_keys(pe::TokenTile<float>& tile) const {
    *keys += tile.tokens();
    pe::require(*keys <= most, "the hook has failed");
  }
  std::optional<pe::Fingerprint> key_fingerprint() const { return pe::Fingerprint("KeyCounter"); }

  Index* keys;
  Index most = 1 << 30;
};

TEST(PagedCache, NestedPrefixesAreReadOnce) {
  Cache cache({.tokens = 2048, .dim = 1}, {.keys = pe::KeyStorage::raw});
  feed(cache, 0, Vector(512, 1));
  cache.fork(0, 1);
  feed(cache, 1, Vector(256, 4));
  cache.fork(1, 2);
  cache.fork(1, 3);
  const Step step{{2, 1}, {0, 1}, {9, 1}, {3, 1}, {1, 1}};
  Tensor<float> zeros = column(Vector(5)), out = zeros;
  cache.append(step, zeros.view(), column({2, 514, 7, 771, 1540}).view(), pe::NoEncoding{});
  Index keys = 0;
  pe::attention(zeros.view(), cache, step, out.view(), KeyCounter{&keys},
                {.mask = Mask::causal(), .executor = pe::Executor::serial()});
  EXPECT_TRUE(close(out, {2, 2, 7, 3, 4}));
  EXPECT_EQ(keys, 512 + 256 + 5);
}

TEST(PagedCache, AlibiDoesNotReadFarValues) {
  Cache cache({.tokens = 8192, .dim = 1});
  Vector values(6000, 2);
  values[0] = not_a_number;
  feed(cache, 0, values);
  cache.fork(0, 1);
  const Step step{{0, 1}, {1, 100}};
  Tensor<float> zeros = column(Vector(101)), out = zeros;
  pe::attention(zeros.view(), cache, step, out.view(), pe::Alibi<float>(8),
                {.mask = Mask::causal(), .first_head = 0});
  EXPECT_TRUE(close(out, Vector(101, 2)));
}

TEST(PagedCache, ARefusedStepChangesNoSequence) {
  Index keys = 0;
  const KeyCounter counter{&keys};
  Cache cache = small_cache(10);
  const auto append = [&](const Step& step, Index tokens, const auto& encoding,
                          const pe::AppendOptions& options = {}) {
    const Tensor<float> x = column(Vector(tokens, 5));
    cache.append(step, x.view(), x.view(), encoding, options);
  };
  append({{1, 3}}, 3, counter);
  const std::string before = saved(cache, 1);
  const std::vector<int> cycle{0, -1};
  const std::vector<Position> far{0, pe::max_position + 1};

  EXPECT_REFUSED("the pool is full: this needs 4 more pages", append({{1, 2}, {2, 5}}, 7, counter));
  EXPECT_THROW(append({{2, 7}}, 7, counter), pe::PoolFull);
  EXPECT_REFUSED("sequence 1 is repeated", append({{1, 1}, {2, 1}, {1, 1}}, 3, counter));
  EXPECT_REFUSED("encoded in another way", append({{2, 1}, {1, 1}}, 2, pe::NoEncoding{}));
  EXPECT_REFUSED("has -1 tokens", append({{2, 2}, {1, -1}}, 1, counter));
  EXPECT_REFUSED("k has the shape", append({{2, 2}}, 3, counter));
  EXPECT_REFUSED("has the parent 0", append({{2, 2}}, 2, counter, {.parents = cycle}));
  EXPECT_REFUSED("2 parents for 1 tokens", append({{2, 1}}, 1, counter, {.parents = cycle}));
  EXPECT_REFUSED("outside the allowed", append({{2, 2}}, 2, counter, {pe::Positions::ids(far)}));
  EXPECT_REFUSED("the hook has failed", append({{1, 2}, {2, 3}}, 5, KeyCounter{&keys, keys + 3}));
  EXPECT_REFUSED("cannot move its keys", cache.erase(1, 0, 1, counter));
  EXPECT_REFUSED("3 tokens from 1 were asked for", cache.erase(1, 1, 3, counter));
  EXPECT_REFUSED("must be in 0 to 3", cache.truncate(1, 4));
  EXPECT_REFUSED("there is no sequence 5", cache.fork(std::vector<pe::Fork>{{1, 2}, {5, 1}}));
  EXPECT_REFUSED("sequence 2 is repeated", cache.fork(std::vector<pe::Fork>{{1, 2}, {1, 2}}));

  EXPECT_EQ(saved(cache, 1), before);
  EXPECT_FALSE(cache.contains(2));
  EXPECT_EQ(cache.free_tokens(), 6);
}

TEST(PagedCache, ServesCrossAttentionAndGivesItsTokensBack) {
  Cache cache = small_cache(16, {{.keys = 2}});
  feed(cache, 5, {1, 2, 6});
  feed(cache, -1, {7});
  EXPECT_TRUE(close(means(cache, {{5, 8}, {-1, 2}}, {}), {3, 3, 3, 3, 3, 3, 3, 3, 7, 7}));
  feed(cache, 5, {9});
  Tensor<float> k = column({1, 1}), v = k;
  cache.read(5, k.view(), v.view(), 2);
  EXPECT_TRUE(close(v, {6, 9}, 0) && close(k, {0, 0}, 0));
  EXPECT_REFUSED("has freed its tokens from 0 up to 2", cache.read(5, k.view(), v.view(), 1));
  EXPECT_EQ(cache.sequences(), (std::vector<std::int64_t>{-1, 5}));
  EXPECT_EQ(cache.shape(5), (pe::Shape{1, 1, 4, 1}));
  cache.clear();
  EXPECT_TRUE(cache.sequences().empty() && cache.free_tokens() == 8 * cache.page_size());
}

TEST(PagedCache, Refusals) {
  Cache cache = small_cache();
  feed(cache, 1, {1, 2});
  EXPECT_REFUSED("there is no sequence 2", cache.size(2));
  EXPECT_REFUSED("there is no sequence 2", cache.remove(2));
  EXPECT_REFUSED("there is no sequence 2", cache.fork(2, 2));
  EXPECT_REFUSED("there is no sequence 2", means(cache, only(2, 1)));
  EXPECT_REFUSED("sequence 1 is repeated", means(cache, {{1, 1}, {1, 1}}));
  EXPECT_REFUSED("append the step first", means(cache, only(1, 3)));
  const std::vector<std::uint8_t> flags{1, 1};
  EXPECT_REFUSED("takes no padding", means(cache, only(1, 1), Mask::padding(flags)));
  Tensor<float> q = column({0}), out = q;
  const auto attend = [&](Index tokens, const pe::AttentionOptions& options) {
    pe::attention(q.view(), cache, only(1, tokens), out.view(), pe::NoEncoding{}, options);
  };
  EXPECT_REFUSED("the step needs a batch of 1 with 2 tokens", attend(2, {}));
  EXPECT_REFUSED("give them to append",
                 attend(1, {.key_positions = pe::Positions::starting_at(1)}));
  EXPECT_REFUSED("not for a PagedKvCache", attend(1, {.diagonal = 0}));
  EXPECT_REFUSED("the batch is 2", Cache({.batch = 2}));
  EXPECT_REFUSED("page_size is 0", Cache({}, {.page_size = 0}));
  EXPECT_REFUSED("the window has 0 keys", small_cache(4, pe::CacheWindow{}));

  pe::PagedKvCache<Eigen::half> narrow({.tokens = 8, .dim = 1});
  feed(narrow, 4, {1e5, 1, 3});
  EXPECT_REFUSED("value of token 0 in head 0 of sequence 4", means(narrow, only(4, 1)));
  EXPECT_TRUE(close(means(narrow, only(4, 1), Mask::sliding(2)), {2}));
}

TEST(PagedCache, CopiesAreIndependentAndAMovedCacheRefusesCalls) {
  Cache cache = small_cache();
  feed(cache, 1, {1, 2, 3});
  Cache copy = cache;
  feed(cache, 1, {6});
  feed(copy, 1, {10});
  EXPECT_TRUE(close(means(cache, only(1, 1)), {3}));
  const Cache moved = std::move(copy);
  EXPECT_TRUE(close(means(moved, only(1, 1)), {4}));
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_REFUSED("has been moved from", copy.size(1));
}

}  // namespace test::paged_cache_test
