// Compose, AnyEncoding, tables, and what the library asks of a user's encoding.
#include "support/probes.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"
#include "support/user_encodings.hpp"

namespace test::policy_test {

using Any = pe::AnyEncoding<double>;
using Rope = pe::Rope<double>;
using pe::Pairing;

struct WithoutGradients {
  static constexpr pe::Stage stages = pe::Stage::scores;
  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_distance([](Position distance) { return distance == 0 ? 1 : 0; });
  }
};

struct TimesHead {
  static constexpr pe::Stage stages = pe::Stage::queries;
  void encode_queries(pe::TokenTile<float>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head)
      for (Index token = 0; token < tile.tokens(); ++token)
        tile.row(head, token) *= float(tile.first_head() + head);
  }
};

struct MisspeltHook {
  static constexpr pe::Stage stages = pe::Stage::scores;
  void add_score(pe::ScoreTile& /*tile*/) const {}
};

static_assert(pe::Encoding<WithoutGradients> && pe::Encoding<Rope> && pe::Encoding<Any>);
static_assert(!pe::Encoding<MisspeltHook> && !pe::Encoding<int> && !pe::Encoding<Rope, float>);
static_assert(!pe::Encoding<pe::Compose<Rope, MisspeltHook>>);

TEST(Compose, TransformsRunInOrderAndTheirGradientsInReverse) {
  const Problem<double> problem({.queries = 20, .keys = 20});
  const formula::Rotation rotation{formula::frequencies(16)};
  const Formula turn_both = [&](Meeting& m) {
    rotation.turn(m.q, double(m.query_at[0]));
    rotation.turn(m.k, double(m.key_at[0]));
  };
  const Any sheared_first = pe::Compose(Shears{}, Rope(16, Pairing::halves));
  const Any turned_first =
      pe::Compose(Any(Rope(16, Pairing::halves)), pe::Compose(Shears{}, Any()));
  EXPECT_TRUE(close(problem.fused(sheared_first),
                    problem.expected(formula::both(Shears::formula, turn_both))));
  EXPECT_TRUE(close(problem.fused(turned_first),
                    problem.expected(formula::both(turn_both, Shears::formula))));
  EXPECT_TRUE(matches_finite_differences(problem, sheared_first));
  EXPECT_TRUE(matches_finite_differences(problem, turned_first));
}

TEST(Compose, KeyVectorsMeetTheRawQuery) {
  Problem<double> problem({.queries = 20, .keys = 20});
  const Eigen::MatrixXd keys = random_matrix(4, 16, problem.random);
  const Any encoding = pe::Compose(pe::LogNQueryScale(4), pe::Shaw<double>(2, 1, keys));
  EXPECT_TRUE(close(problem.fused(encoding),
                    problem.expected(formula::both(formula::shaw(2, 1, keys), formula::log_n(4)))));
  EXPECT_TRUE(matches_finite_differences(problem, encoding));
}

TEST(Compose, EmbeddingsAddUpAndOtherPartsStayOut) {
  const pe::Compose all(pe::Absolute<double>(numbered_rows(4, 2)), pe::Alibi<double>(8),
                        pe::Sinusoidal<double>(2), Rope(64, Pairing::halves));
  EXPECT_TRUE(close(embedding<double>(all, 2, 3), {3 + std::sin(3), 3 + std::cos(3)}));
}

TEST(Compose, EveryPartChecksTheCall) {
  const Problem<double> problem({.queries = 2, .keys = 2});
  EXPECT_REFUSED("heads", problem.fused(pe::Compose(Any(), Any(pe::Alibi<double>(3)))));
  EXPECT_REFUSED("regions", problem.fused(pe::Compose(Shears{}, Shears{})));
}

TEST(AnyEncoding, ACopyHasItsOwnTables) {
  Any original = pe::Absolute<double>(numbered_rows(4, 1));
  const Any copy = original;
  pe::tables(original).at(0)->values().setZero();
  EXPECT_TRUE(close(embedding<double>(original, 1, 3), Vector{0}));
  EXPECT_TRUE(close(embedding<double>(copy, 1, 3), Vector{3}));
}

TEST(AnyEncoding, WithoutGradientsIsRefusedNotSilentlyZero) {
  const Problem<double> problem({.queries = 2, .keys = 2});
  Any alone = WithoutGradients{}, composed = pe::Compose(Rope(16, Pairing::halves), alone);
  EXPECT_REFUSED("Stage::backward", backward(problem, alone, problem.q));
  EXPECT_REFUSED("Stage::backward", backward(problem, composed, problem.q));
}

struct Derived : pe::AnyEncoding<float> {};

struct LacksHooks {
  static constexpr pe::Stage stages = pe::AnyEncoding<float>::stages;
  void add_scores(pe::ScoreTile&) const {}
};

TEST(AnyEncoding, AClassThatCopiesItsStagesNeedsEveryHook) {
  static_assert(!pe::Encoding<LacksHooks>);
  const Problem<float> problem({.queries = 20, .keys = 20, .causal = true});
  for (const Entry<float>& entry : catalogue<float>(problem.call))
    EXPECT_TRUE(close(problem.fused(Derived{entry.encoding}), problem.expected(entry.formula)))
        << entry.name;
  Tensor<float> k = problem.k;
  EXPECT_REFUSED(
      "regions",
      pe::encode_keys(k.view(), Derived{entry_named<float>(problem.call, "rerope").encoding}));
}

TEST(Hooks, ASliceOfHeadsKeepsTheModelsNumbers) {
  Tensor<float> x({.heads = 2, .tokens = 1, .dim = 1}, 1);
  pe::encode_queries(x.view(), TimesHead{}, {}, {.first_head = 3});
  EXPECT_TRUE(close(x, {3, 4}, 0));
}

TEST(Tables, ASetterChecksTheShapeAndKeepsTheBuffer) {
  pe::Absolute<double> encoding(numbered_rows(4, 1));
  const double* buffer = pe::tables(encoding).at(0)->values().data();
  EXPECT_REFUSED("but must be 4 x 1", pe::tables(encoding)[0]->assign(numbered_rows(1, 4)));
  pe::tables(encoding)[0]->assign(encoding.table().reverse());
  EXPECT_EQ(row_by_row(encoding.table()), (Vector{3, 2, 1, 0}));
  EXPECT_EQ(encoding.table().data(), buffer);
}

TEST(Tables, AnEncodingWithoutAScalarServesADoubleModel) {
  pe::NoEncoding none;
  const pe::TableList<double> tables = pe::tables<double>(none);
  EXPECT_TRUE(tables.empty());
}

TEST(RelativeBias, MinusInfinityHidesAKey) {
  const auto window = pe::relative_bias(
      [](Index /*head*/, Position distance) { return distance > -5 ? 0.0 : -infinity; });
  for (const Index queries : {1, 70}) {
    Problem<float> problem({.queries = queries, .keys = 300, .causal = true});
    const Result<float> biased = problem.fused(window);
    problem.call.sliding = 5;
    EXPECT_TRUE(close(biased, problem.expected(formula::none))) << queries << " queries";
  }
}

TEST(RelativeBias, IsAskedOnlyForTheDistancesOfPairs) {
  for (const Index queries : {5, 128}) {
    for (const pe::Position gap : {2, 3, 17}) {
      Call call{.queries = queries, .keys = 128};
      for (Index key = 0; key < 128; ++key) call.key_ids.push_back(gap * key);
      const auto bias = [&](Index head, pe::Position distance) {
        EXPECT_EQ(distance % gap, 0);
        return std::sin(double(head + distance));
      };
      const Problem<float> problem(call);
      EXPECT_TRUE(close(problem.fused(pe::relative_bias(bias)), problem.expected([&](Meeting& m) {
        m.bias += bias(m.head, m.distance());
      })));
    }
  }
}

TEST(RelativeBias, MayBeUndefinedWhereTheMaskHides) {
  const auto past_only = [](Index /*head*/, Position distance) { return -std::log(1 - distance); };
  for (const Index queries : {3, 70}) {
    const Problem<double> problem({.queries = queries, .keys = 100, .causal = true});
    EXPECT_TRUE(close(problem.fused(pe::decaying_bias(past_only)),
                      problem.expected([&](Meeting& m) { m.bias = past_only(0, m.distance()); })));
    EXPECT_TRUE(matches_finite_differences(problem, pe::decaying_bias(past_only)));
  }
}

// A mask as many models write it.
TEST(RelativeBias, AHugeNegativeBiasLeavesTheOtherKeysExact) {
  const auto future = pe::relative_bias([](Index /*head*/, Position distance) {
    return distance > 0 ? std::numeric_limits<float>::lowest() : 0;
  });
  for (const Index queries : {2, 200}) {
    Problem<float> problem({.queries = queries, .keys = 200});
    const Result<float> biased = problem.fused(future);
    problem.call.causal = true;
    EXPECT_TRUE(close(biased, problem.expected(formula::none))) << queries << " queries";
  }
}

struct ScalesTwoChannels {
  static constexpr pe::Stage stages = pe::Stage::queries;
  Index first = 0;

  void encode_queries(pe::TokenTile<float>& tile) const {
    const float factors[] = {2, 3};
    for (Index token = 0; token < tile.tokens(); ++token)
      tile.scale_channels(token, factors, first);
  }
};

TEST(TokenTile, ScalesOnlyTheChannelsNamed) {
  Tensor<float> x({.heads = 2, .tokens = 1, .dim = 4}, 1);
  pe::encode_queries(x.view(), ScalesTwoChannels{1});
  EXPECT_TRUE(std::ranges::equal(x.data, std::array{1, 2, 3, 1, 1, 2, 3, 1}));
  EXPECT_REFUSED("do not fit a width of 4", pe::encode_queries(x.view(), ScalesTwoChannels{3}));
}

TEST(Policy, AFingerprintKeepsEveryBitOfAnInteger) {
  constexpr std::uint64_t large = 0x9E3779B97F4A7C15;
  EXPECT_FALSE(pe::Fingerprint("seed").with(large) == pe::Fingerprint("seed").with(large + 1));
}

// Holds a Rope, and forgets to pass `check` on to it.
struct Unchecked {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::axes;
  void encode_keys(pe::TokenTile<float>& tile) const { rope.encode_keys(tile); }
  std::optional<pe::Fingerprint> key_fingerprint() const { return rope.key_fingerprint(); }
  pe::Rope<float> rope;
};

TEST(Policy, AnAppendWhoseHookThrowsIsTakenBack) {
  const Tensor<float> kv({1, 1, 5, 4});
  pe::KvCache<float> cache({1, 1, 9, 4});
  EXPECT_REFUSED("width", cache.append(kv.view(), kv.view(), Unchecked{{8, pe::Pairing::halves}}));
  EXPECT_EQ(cache.size(), 0);
  EXPECT_FALSE(cache.keys_encoded());
}

TEST(Policy, ARotationNeverReadsAnAxisThatIsNotThere) {
  Tensor<float> k({1, 1, 1, 6});
  const std::vector<Position> ids{1, 2};
  const Unchecked three{{6, pe::Pairing::halves, {.axes = pe::RopeAxes::sectioned({1, 1, 1})}}};
  EXPECT_REFUSED("axes", pe::encode_keys(k.view(), three, pe::Positions::ids(ids, {.axes = 2})));
}

struct CountsHeads : Unchecked {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::check;
  static void check(const pe::Call& call) {
    call.require_heads("CountsHeads", 4);
    call.require_kv_heads("CountsHeads", 2);
  }
};

TEST(Policy, QueryHeadsAndKvHeadsAreCheckedApart) {
  const CountsHeads encoding{{{4, pe::Pairing::halves}}};
  Tensor<float> two({1, 2, 1, 4}), four({1, 4, 1, 4}), out = four;
  EXPECT_NO_THROW(pe::encode_keys(two.view(), encoding));
  EXPECT_NO_THROW(pe::attention(four.view(), two.view(), two.view(), out.view(), encoding));
  EXPECT_REFUSED("KV heads", pe::encode_keys(four.view(), encoding));
}

}  // namespace test::policy_test
