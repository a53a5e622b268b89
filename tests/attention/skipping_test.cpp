// Skipping far keys under a decaying bias: it happens, and it never shows in the result.
#include <atomic>

#include "support/problem.hpp"

namespace test::skipping_test {

// ALiBi with one slope, which counts the pairs that it is asked to score.
struct CountingAlibi {
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::score_bound;

  std::atomic<Index>* pairs;

  void add_scores(pe::ScoreTile& tile) const {
    *pairs += tile.queries() * tile.keys();
    tile.add_by_distance([](Position distance) { return -0.5 * double(std::abs(distance)); });
  }
  double score_bound(const pe::ScoreSpan& span) const {
    return -0.5 * double(std::abs(span.nearest()));
  }
};

struct FarKeysAreLoud {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::regions;
  static constexpr std::array<Position, 2> loud_distances{-2900, -2000};

  std::span<const Position> cuts() const { return loud_distances; }
  void encode_keys(pe::TokenTile<float>& tile) const {
    tile.scale([&](Position /*position*/) { return tile.region() == 1 ? 100 : 1; });
  }
};

Call one_head(Index queries, Index keys) {
  return {.heads = 1, .key_heads = 1, .queries = queries, .keys = keys, .dim = 8, .value_dim = 4};
}

Index pairs_scored(const Call& call, bool skip) {
  std::atomic<Index> pairs = 0;
  pe::AttentionOptions options = call.options();
  options.skip_negligible = skip;
  Problem<float>(call).fused(CountingAlibi{&pairs}, options);
  return pairs;
}

TEST(Skipping, PrefillTakesLinearWorkUnlessTurnedOff) {
  for (const bool causal : {true, false}) {
    Call small = one_head(1024, 1024), large = one_head(4096, 4096);
    small.causal = large.causal = causal;
    EXPECT_LT(pairs_scored(large, true), 5 * pairs_scored(small, true));
    EXPECT_GE(pairs_scored(large, false), 4096 * 4096 / 2);
  }
}

// Attends through a cache, which keeps the norms of its keys.
template <class Encoding>
Tensor<float> decoded(const Problem<float>& problem, const Encoding& encoding,
                      const pe::AttentionOptions& options = {}) {
  pe::KvCache<float> cache(problem.k.shape, {.value_dim = problem.call.value_dim});
  const Index first = problem.call.keys / 3, rest = problem.call.keys - first;
  cache.append(problem.k.view().tokens(0, first), problem.v.view().tokens(0, first), encoding);
  cache.append(problem.k.view().tokens(first, rest), problem.v.view().tokens(first, rest),
               encoding);
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), encoding, options);
  return out;
}

TEST(Skipping, DecodingReadsLittleOfALongCacheUnlessTurnedOff) {
  const Problem<float> problem(one_head(1, 32768));
  std::atomic<Index> skipping = 0, reading_all = 0;
  EXPECT_TRUE(close(decoded(problem, CountingAlibi{&skipping}),
                    decoded(problem, CountingAlibi{&reading_all}, {.skip_negligible = false})));
  EXPECT_LT(skipping, 32768 / 8);
  EXPECT_GE(reading_all, 32768);
}

Formula slope(double value) {
  return [=](Meeting& m) { m.bias -= value * double(std::abs(m.distance())); };
}

// A far score is the difference of a product and a bias of up to 2000, each rounded to 1e-4.
constexpr double far_tolerance = 1e-3;

template <class Encoding>
void expect_unchanged(const Problem<float>& problem, const Encoding& encoding,
                      const Formula& formula) {
  const Result<double> expected = problem.expected(formula);
  EXPECT_TRUE(close(problem.fused(encoding), expected, far_tolerance)) << problem.call;
  if (!problem.call.key_ids.empty()) return;
  EXPECT_TRUE(
      close(decoded(problem, encoding, problem.call.options()), expected.out, far_tolerance))
      << problem.call;
}

class FarKey : public testing::TestWithParam<Index> {
 protected:
  Problem<float> problem{one_head(GetParam(), 3000)};
  const pe::Alibi<float> alibi{Vector{0.5}};

  FarKey() { problem.call.scale = 1; }
};

TEST_P(FarKey, WinsByItsNorm) {
  problem.q.set(0, 0, GetParam() - 1, {1});
  for (const Index key : {0, 127, 999, 1000, 2047}) {
    problem.k.set(0, 0, key, {double(3030 - key) / 16});
    problem.v.set(0, 0, key, {7});
    ASSERT_NEAR(problem.expected(slope(0.5)).out.data.back(), 7, 1e-3);
    expect_unchanged(problem, alibi, slope(0.5));
    problem.k.set(0, 0, key, {0});
  }
}

TEST_P(FarKey, WinsUnderANegativeScale) {
  problem.call.scale = -1;
  problem.k.set(0, 0, 5, {200});
  problem.q.set(0, 0, 0, {-1});
  expect_unchanged(problem, alibi, slope(0.5));
}

TEST_P(FarKey, WinsForOneHeadOfAGroup) {
  problem.call.heads = 2;
  problem = Problem<float>(problem.call);
  const Formula two_slopes = [](Meeting& m) { slope(m.head == 0 ? 0.5 : 0.001)(m); };
  expect_unchanged(problem, pe::Alibi<float>(Vector{0.5, 0.001}), two_slopes);
}

TEST_P(FarKey, WinsWhenAllNearerOnesAreHidden) {
  for (Index key = 0; key < 3000; ++key) problem.call.padding.push_back(key < 40);
  expect_unchanged(problem, alibi, slope(0.5));
}

TEST_P(FarKey, WinsByItsPosition) {
  for (Index key = 0; key < 3000; ++key) problem.call.key_ids.push_back(key == 9 ? 2999 : key);
  expect_unchanged(problem, alibi, slope(0.5));
}

TEST_P(FarKey, WinsByAnotherPartOfTheEncoding) {
  const auto bump = [](Index /*head*/, Position distance) { return distance == -2500 ? 1270 : 0; };
  expect_unchanged(problem, pe::Compose(alibi, pe::relative_bias(bump)),
                   formula::both(slope(0.5), [&](Meeting& m) { m.bias += bump(0, m.distance()); }));

  Eigen::MatrixXd table = Eigen::MatrixXd::Zero(1001, 8);
  table.row(0).setConstant(80);
  problem.q.set(0, 0, 0, {1});
  expect_unchanged(problem, pe::Compose(alibi, pe::Shaw<float>(1000, 0, table)),
                   formula::both(slope(0.5), formula::shaw(1000, 0, table)));
}

TEST_P(FarKey, WinsByTheAmplitudeOfItsTransform) {
  const auto loud = [](Index /*width*/, double /*base*/) {
    return pe::Frequencies{.values = Vector(4), .amplitude = 4, .depends_on_length = true};
  };
  problem.q = Tensor<float>(problem.q.shape, 0.25);
  problem.k.set(0, 0, 5, {50});
  const pe::Rope<float> rope(8, pe::Pairing::halves, {.scaling = loud});
  expect_unchanged(problem, pe::Compose(rope, alibi),
                   formula::both(formula::rope({Vector(4), false, 0, 4}), slope(0.5)));
}

TEST_P(FarKey, WinsInAnyHeadOrSequenceAndAnywhereInItsTile) {
  problem.call.batch = problem.call.heads = problem.call.key_heads = 2;
  problem.call.keys = 450;
  problem = Problem<float>(problem.call);
  problem.q.set(1, 1, GetParam() - 1, {1});
  for (Index key = 0; key < 130; key += 13) {
    problem.k.set(1, 1, key, {double(480 - key) / 16});
    expect_unchanged(problem, pe::Alibi<float>(Vector{0.5, 0.5}), slope(0.5));
    problem.k.set(1, 1, key, {0});
  }
}

TEST_P(FarKey, WinsByTheSlopeOfItsSliceOfHeads) {
  const pe::Alibi<float> two(Vector{4, 0.001});
  const Tensor<double> expected = problem.expected(slope(0.001)).out;
  EXPECT_TRUE(close(problem.fused(two, {.scale = 1, .first_head = 1}).out, expected));
  EXPECT_TRUE(close(decoded(problem, two, {.scale = 1, .first_head = 1}), expected));
}

TEST_P(FarKey, WinsInACacheThatHasRolled) {
  problem.q.set(0, 0, 0, {1});
  problem.k.set(0, 0, 5, {200});
  pe::KvCache<float> cache(problem.k.shape, {.value_dim = 4, .rolling = pe::Rolling{}});
  cache.append(problem.k.view().tokens(1000, 1501), problem.v.view().tokens(1000, 1501), alibi);
  cache.append(problem.k.view(), problem.v.view(), alibi);
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), alibi, {.scale = 1});
  EXPECT_TRUE(close(out, problem.expected(slope(0.5)).out, far_tolerance));
}

TEST_P(FarKey, WinsByTheTransformOfItsRegion) {
  problem.q.set(0, 0, GetParam() - 1, {1});
  problem.k.set(0, 0, 500, {2});
  expect_unchanged(problem, pe::Compose(FarKeysAreLoud{}, alibi), [](Meeting& m) {
    m.scale = m.distance() >= -2900 && m.distance() < -2000 ? 100 : 1;
    slope(0.5)(m);
  });
}

TEST_P(FarKey, ShowsItsNaNUnderSoftcapToo) {
  problem.call.softcap = 5;
  problem.k.set(0, 0, 5, {not_a_number});
  EXPECT_TRUE(std::isnan(problem.fused(alibi).out.data[0]));
  EXPECT_TRUE(std::isnan(decoded(problem, alibi, problem.call.options()).data[0]));
}

// Each far key weighs under 2^-25 of the sum, but not all of them together.
TEST_P(FarKey, CountsAsOneOfMany) {
  const auto plateau = [](Index /*head*/, Position distance) { return distance == 0 ? 0 : -18; };
  problem.q = Tensor<float>(problem.q.shape);
  problem.v = Tensor<float>(problem.v.shape, 2);
  for (Index t = 0; t < GetParam(); ++t) problem.v.set(0, 0, 2999 - t, {0});
  const auto expected = problem.expected([&](Meeting& m) { m.bias = plateau(0, m.distance()); });
  ASSERT_GT(expected.out.data[0], 8e-5);
  EXPECT_TRUE(close(problem.fused(pe::decaying_bias(plateau)).out, expected.out, 1e-6));
  EXPECT_TRUE(close(decoded(problem, pe::decaying_bias(plateau)), expected.out, 1e-6));
}

INSTANTIATE_TEST_SUITE_P(DecodingAndPrefill, FarKey, testing::Values(1, 40));

}  // namespace test::skipping_test
