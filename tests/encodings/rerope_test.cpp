// ReRoPE and Leaky ReRoPE.
#include "support/probes.hpp"

namespace test::rerope_test {

using ReRope = pe::ReRope<float>;

pe::Rope<float> rope(Index width = 4) { return {width, pe::Pairing::halves}; }

Vector scores(const ReRope& encoding, Position query_at, const std::vector<Position>& keys_at) {
  Vector result;
  for (const Position at : keys_at)
    result.push_back(score(encoding, {1, 2, 3, 4}, query_at, {0.5, -1, 0.25, 1}, at, 0.5));
  return result;
}

TEST(ReRope, ScoresOfTheAuthorsCode) {
  EXPECT_TRUE(close(scores(ReRope(rope(), 4, {.log_n_length = 8}), 11, {11, 8, 7, 6, 0}),
                    {1.94185, 0.457192, 1.41444, 1.41444, 1.41444}, six_digits));
  EXPECT_TRUE(close(scores(ReRope(rope(), 4, {.leak = 4, .log_n_length = 8}), 11, {11, 8, 7, 6, 0}),
                    {1.94185, 0.457192, 1.41444, 1.68149, 2.42185}, six_digits));
}

TEST(ReRope, MirrorsItsWindowForFutureKeys) {
  const double at_window = score(rope(), {1, 2, 3, 4}, 0, {0.5, -1, 0.25, 1}, 4, 0.5);
  EXPECT_TRUE(close(scores(ReRope(rope(), 4), 10, {14, 15, 500}), Vector(3, at_window), 1e-6));
}

TEST(ReRope, IsPlainRopeWithinItsWindowOrWithALeakOfOne) {
  const Problem<float> problem({.queries = 70, .keys = 70});
  const auto plain = problem.expected(formula::rope({formula::frequencies(16)}));
  EXPECT_TRUE(close(problem.fused(ReRope(rope(16), 70)), plain));
  EXPECT_TRUE(close(problem.fused(ReRope(rope(16), std::numeric_limits<Position>::max())), plain));
  EXPECT_TRUE(close(problem.fused(ReRope(rope(16), 9, {.leak = 1})), plain));
}

TEST(ReRope, TheWindowMayEndAnywhereInATile) {
  for (const Index queries : {2, 200}) {
    const Problem<float> problem(
        {.heads = 1, .key_heads = 1, .queries = queries, .keys = 260, .dim = 4});
    for (const Index window : {1, 63, 64, 65, 128, 129}) {
      EXPECT_TRUE(close(problem.fused(ReRope(rope(), window)),
                        problem.expected(formula::rerope({{1, 0.01}}, double(window)))))
          << queries << " queries, window " << window;
    }
  }
}

TEST(ReRope, HasNoSingleEncodedQueryOrKey) {
  const ReRope encoding(rope(), 4);
  EXPECT_REFUSED("region", encoded_key(pe::AnyEncoding<float>(encoding), {1, 2, 3, 4}, 0));
  EXPECT_REFUSED("region", encoded_query(pe::AnyEncoding<float>(encoding), {1, 2, 3, 4}, 0));
  const Problem<float> problem({.queries = 3, .keys = 3});
  EXPECT_REFUSED("region", problem.fused(encoding, {.keys_encoded = true}));
}

TEST(ReRope, RefusesBadParameters) {
  EXPECT_REFUSED("window", ReRope(rope(), 0));
  for (const double leak : {0.0, -2.0, not_a_number})
    EXPECT_REFUSED("leak", ReRope(rope(), 4, {.leak = leak}));
  EXPECT_REFUSED("length", ReRope(rope(), 4, {.log_n_length = 1}));
}

}  // namespace test::rerope_test
