// A KvCache that drops its oldest tokens but the first few.
#include "support/catalogue.hpp"
#include "support/probes.hpp"

namespace test::rolling_cache_test {

// The tokens of `stream` at these indices, as a problem of their own with the last one's query.
Problem<float> held_tokens(const Problem<float>& stream, const std::vector<Index>& held) {
  Call call = stream.call;
  call.queries = 1;
  call.keys = std::ssize(held);
  Problem<float> problem(call);
  problem.q = stream.q.tokens(held.back(), 1);
  for_each_row(call.k_shape(), [&](Index b, Index h, Index t) {
    problem.k.set(b, h, t, stream.k.values(b, h, held[t]));
    problem.v.set(b, h, t, stream.v.values(b, h, held[t]));
  });
  return problem;
}

// Appends and truncates at random, beside a plain list of the tokens that should remain.
void expect_the_held_tokens(const Problem<float>& stream, const Entry<float>& entry, Index kept,
                            bool listed_positions) {
  const Index capacity = 37;
  Random random(kept);
  pe::KvCache<float> cache({2, 2, capacity, 8}, {.rolling = pe::Rolling{kept}});
  std::vector<Index> held;
  Index dropped = 0;
  for (Index next = 0; next + 50 < stream.call.keys;) {
    const Index count = random.pick({1, 1, 2, 3, 17, 50});
    std::vector<Position> ids;
    for (Index t = 0; t < count; ++t) {
      ids.push_back(dropped + std::ssize(held));
      held.push_back(next + t);
    }
    cache.append(stream.k.view().tokens(next, count), stream.v.view().tokens(next, count),
                 entry.encoding, listed_positions ? pe::Positions::ids(ids) : pe::Positions());
    next += count;
    for (; std::ssize(held) > capacity; ++dropped) held.erase(held.begin() + kept);
    ASSERT_EQ(cache.size(), std::ssize(held));
    ASSERT_EQ(cache.evicted(), dropped);

    Problem<float> problem = held_tokens(stream, held);
    problem.call.key_start = dropped;
    Tensor<float> out(problem.call.out_shape());
    pe::attention(problem.q.view(), cache, out.view(), entry.encoding);
    ASSERT_TRUE(close(out, problem.expected(entry.formula).out)) << "after " << next << " tokens";
    if (!random.one_in(4) || cache.size() < kept) continue;
    held.resize(random.between(std::max<Index>(kept, 1), cache.size()));
    cache.truncate(std::ssize(held));
  }
}

TEST(RollingCache, EqualsAttentionOverTheTokensThatRemain) {
  const Problem<float> stream({.batch = 2, .queries = 260, .keys = 260, .dim = 8, .value_dim = 8});
  for (const Entry<float>& entry : catalogue<float>(stream.call)) {
    for (const Index kept : {0, 4, 20}) {
      SCOPED_TRACE(testing::Message() << entry.name << ", keeping " << kept);
      expect_the_held_tokens(stream, entry, kept, /*listed_positions=*/false);
      expect_the_held_tokens(stream, entry, kept, /*listed_positions=*/true);
    }
  }
}

TEST(RollingCache, ManyQueriesReadAcrossTheSeam) {
  const Problem<float> stream({.queries = 333, .keys = 333, .causal = true});
  std::vector<Index> held{0, 1, 2};
  for (Index t = 333 - 197; t < 333; ++t) held.push_back(t);
  Problem<float> problem = held_tokens(stream, held);
  problem.call.queries = 70;
  problem.call.key_start = 133;
  problem.q = stream.q.tokens(333 - 70, 70);
  for (const Entry<float>& entry : catalogue<float>(stream.call)) {
    pe::KvCache<float> cache({1, 2, 200, 16}, {.rolling = pe::Rolling{3}});
    cache.append(stream.k.view(), stream.v.view(), entry.encoding);
    Tensor<float> out(problem.call.out_shape());
    pe::attention(problem.q.view(), cache, out.view(), entry.encoding,
                  {.mask = pe::Mask::causal()});
    EXPECT_TRUE(close(out, problem.expected(entry.formula).out)) << entry.name;

    Tensor<float> too_many(stream.call.out_shape());
    EXPECT_REFUSED("only its last 197",
                   pe::attention(stream.q.view(), cache, too_many.view(), entry.encoding));
  }
}

template <class T>
void expect_no_drift() {
  const Index tokens = 1016;
  const Problem<float> stream({.queries = tokens, .keys = tokens});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const auto after_steps_of = [&](Index step) {
    pe::KvCache<T> cache({1, 2, 16, 16}, {.rolling = pe::Rolling{4}});
    for (Index t = 0; t < tokens; t += step)
      cache.append(stream.k.view().tokens(t, step), stream.v.view().tokens(t, step), rope);
    Tensor<float> out({1, 4, 1, 16});
    pe::attention(stream.q.view().tokens(tokens - 1, 1), cache, out.view(), rope);
    return out;
  };
  EXPECT_TRUE(same_bits(after_steps_of(1), after_steps_of(tokens)));

  std::vector<Index> held{0, 1, 2, 3};
  for (Index t = tokens - 12; t < tokens; ++t) held.push_back(t);
  const auto fresh = held_tokens(stream, held).expected(formula::rope({formula::frequencies(16)}));
  EXPECT_TRUE(close(after_steps_of(1), fresh.out, tolerance<T>));
}

TEST(RollingCache, AThousandSmallMovesEqualOneLargeMove) {
  expect_no_drift<float>();
  expect_no_drift<Eigen::half>();
  expect_no_drift<Eigen::bfloat16>();
}

TEST(RollingCache, KeptTokensFollowAJumpInPositionsAndClearingStartsAfresh) {
  const Problem<float> stream({.queries = 6, .keys = 6});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const Formula rope_formula = formula::rope({formula::frequencies(16)});
  const std::vector<Position> ids{0, 1, 2, 30, 31, 32};
  pe::KvCache<float> cache({1, 2, 5, 16}, {.rolling = pe::Rolling{2}});
  cache.append(stream.k.view(), stream.v.view(), rope, pe::Positions::ids(ids));
  Problem<float> problem = held_tokens(stream, {0, 1, 3, 4, 5});
  problem.call.key_ids = {28, 29, 30, 31, 32};
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), rope);
  EXPECT_TRUE(close(out, problem.expected(rope_formula).out));

  EXPECT_REFUSED("together", cache.truncate(1));
  cache.clear();
  EXPECT_EQ(cache.evicted(), 0);
}

TEST(RollingCache, NeedsRoomBesideTheKeptTokens) {
  EXPECT_REFUSED("keep_first", pe::KvCache<float>({1, 1, 4, 8}, {.rolling = pe::Rolling{4}}));
  EXPECT_REFUSED("keep_first", pe::KvCache<float>({1, 1, 4, 8}, {.rolling = pe::Rolling{-1}}));
}

}  // namespace test::rolling_cache_test
