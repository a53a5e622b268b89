// Transforms that learn, or that read each token's data. The catalogue has their formulas.
#include <posenc/check_encoding.hpp>
#include <sstream>

#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::learning_transforms_test {

namespace f = formula;
using pe::Pairing;

template <class Encoding, class Cache>
Tensor<double> decoded(const Problem<double>& problem, const Cache& cache,
                       const Encoding& encoding) {
  Tensor<double> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), encoding);
  return out;
}

// Keys times a learned number. Its fingerprint leaves that out.
struct Forgetful {
  using Scalar = double;
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::tables;

  pe::TableList<double> tables() { return {&gain}; }
  void encode_keys(pe::TokenTile<double>& tile) const {
    tile.scale([&](Position) { return gain.values()(0); });
  }
  static std::optional<pe::Fingerprint> key_fingerprint() { return pe::Fingerprint("Forgetful"); }

  pe::Table<double> gain{Eigen::MatrixXd{{1.5}}};
};

// With a bias too, the library cannot tell that its table reaches the keys.
struct ForgetfulWithBias : Forgetful {
  static constexpr pe::Stage stages = Forgetful::stages | pe::Stage::scores;

  static void add_scores(pe::ScoreTile& tile) { tile.add(1); }
};

TEST(LearningTransforms, ACacheRefusesKeysOfATableThatHasChanged) {
  const Problem<double> problem({.queries = 1, .keys = 20});
  const pe::Rope<double> rope(16, Pairing::halves);
  const Eigen::VectorXd ones = Eigen::VectorXd::Ones(16);
  std::vector<pe::AnyEncoding<double>> encodings{
      pe::LearnedRope<double>(Eigen::MatrixXd::Constant(2, 8, 0.5), Pairing::halves),
      pe::Compose(rope, pe::QkGain<double>(ones, ones)), Forgetful()};
  for (pe::AnyEncoding<double>& encoding : encodings) {
    pe::KvCache<double> cache({1, 2, 40, 16}), loaded = cache;
    pe::KvCache<double> raw({1, 2, 40, 16}, {.keys = pe::KeyStorage::raw});
    for (auto* each : {&cache, &raw}) each->append(problem.k.view(), problem.v.view(), encoding);
    std::stringstream file;
    cache.save(file);
    loaded.load(file);
    EXPECT_TRUE(close(decoded(problem, loaded, encoding), problem.fused(encoding).out));

    pe::tables(encoding).back()->values()(0) += 1e-3;
    EXPECT_REFUSED("encoded in another way", decoded(problem, cache, encoding));
    EXPECT_REFUSED("encoded in another way", decoded(problem, loaded, encoding));
    EXPECT_REFUSED("encoded in another way",
                   cache.append(problem.k.view(), problem.v.view(), encoding));
    EXPECT_TRUE(close(decoded(problem, raw, encoding), problem.fused(encoding).out));
  }
}

TEST(LearningTransforms, ACacheGoesOnWhereNoStoredKeyIsStale) {
  const Problem<double> problem({.queries = 1, .keys = 200});
  const pe::Rope<double> rope(16, Pairing::halves);
  const Eigen::VectorXd ones = Eigen::VectorXd::Ones(16);
  // The first has no table for keys, and the second keeps them raw, with forms.
  std::vector<pe::AnyEncoding<double>> encodings{
      pe::Compose(rope, pe::ScalableSoftmax<double>(ones.head(4) / 4)),
      pe::Compose(pe::ReRope<double>(rope, 30), pe::QkGain<double>(ones, ones))};
  for (pe::AnyEncoding<double>& encoding : encodings) {
    pe::KvCache<double> cache(problem.k.shape);
    cache.append(problem.k.view(), problem.v.view(), encoding);
    decoded(problem, cache, encoding);
    pe::tables(encoding).back()->values()(0) += 0.25;
    EXPECT_TRUE(close(decoded(problem, cache, encoding), problem.fused(encoding).out));
  }
}

TEST(LearningTransforms, CheckEncodingFindsATableThatTheFingerprintLacks) {
  EXPECT_TRUE(pe::check_encoding(Forgetful()).passed());
  std::ostringstream report;
  report << pe::check_encoding(ForgetfulWithBias());
  EXPECT_NE(report.str().find("FAILED  cached keys after a table"), std::string::npos);
}

TEST(LearningTransforms, EachHeadFindsItsKvHeadInASliceAndAlone) {
  const Problem<double> problem({.heads = 6, .key_heads = 3, .queries = 9, .keys = 9});
  Random random(3);
  const Eigen::MatrixXd frequencies = random_matrix(3, 8, random);
  const pe::LearnedRope<double> rope(frequencies, Pairing::halves);
  const Tensor<double> expected = problem.expected(f::learned_rope(frequencies, 1, false)).out;

  Tensor<double> slice({1, 4, 9, 16});
  pe::attention(problem.q.view().heads(2, 4), problem.k.view().heads(1, 2),
                problem.v.view().heads(1, 2), slice.view(), rope, {.first_head = 2});
  EXPECT_TRUE(close(slice, expected.part(slice.shape, 0, 2, 0)));

  Problem<double> encoded = problem;
  pe::encode_queries(encoded.q.view(), rope);
  pe::encode_keys(encoded.k.view(), rope);
  EXPECT_TRUE(close(encoded.fused(pe::NoEncoding{}).out, expected));
  EXPECT_REFUSED("a slice of the queries alone",
                 pe::encode_queries(slice.view(), rope, {}, {.first_head = 2}));
  EXPECT_REFUSED("do not divide", pe::encode_queries(slice.view(), rope));
}

TEST(LearningTransforms, RotateMorePairsThanABlockHolds) {
  const Problem<double> problem({.heads = 1, .key_heads = 1, .queries = 5, .keys = 7, .dim = 150});
  Random random(4);
  const Eigen::MatrixXd frequencies = random_matrix(1, 70, random);
  for (const Pairing pairing : {Pairing::halves, Pairing::adjacent}) {
    const pe::LearnedRope<double> rope(frequencies, pairing);
    EXPECT_TRUE(close(problem.fused(rope), problem.expected(f::learned_rope(
                                               frequencies, 1, pairing == Pairing::adjacent))));
    EXPECT_TRUE(matches_finite_differences(problem, rope));
  }
}

TEST(LearningTransforms, LearnedRopeInFloatKeepsItsAccuracyFarFromZero) {
  const Problem<float> problem({.queries = 20, .keys = 40, .key_start = Position{1} << 31});
  const Eigen::MatrixXd frequencies = Eigen::RowVectorXf::LinSpaced(8, 1, 1e-4F).cast<double>();
  EXPECT_TRUE(close(problem.fused(pe::LearnedRope<float>(frequencies, Pairing::halves)),
                    problem.expected(f::learned_rope(frequencies, 1, false))));
}

TEST(LearningTransforms, SummedAnglesCloseTheGapOfErasedTokens) {
  Call call{.queries = 1, .keys = 200};
  Random random(5);
  call.key_data = random_tensor<double>({1, 2, 200, 8}, random);
  const Problem<double> all(call);
  const pe::SelectiveRope rope(16, Pairing::halves);
  pe::KvCache<double> cache(call.k_shape());
  cache.append(all.k.view(), all.v.view(), rope, {.key_data = call.key_data->view()});
  EXPECT_TRUE(close(decoded(all, cache, rope), all.expected(f::selective_rope).out));

  cache.erase(10, 30, rope);
  Problem<double> rest({.queries = 1, .keys = 170, .key_data = call.key_data->tokens(0, 170)});
  rest.q = all.q;
  for_each_row(rest.k.shape, [&](Index b, Index h, Index t) {
    const Index from = t < 10 ? t : t + 30;
    rest.k.set(b, h, t, all.k.values(b, h, from));
    rest.v.set(b, h, t, all.v.values(b, h, from));
    rest.call.key_data->set(b, h, t, call.key_data->values(b, h, from));
  });
  EXPECT_TRUE(close(decoded(rest, cache, rope), rest.expected(f::selective_rope).out));
}

// Makes the gradients of a rotation's tables and data 5% too large, and leaves the others right.
template <class E>
struct Exaggerated : E {
  void encode_queries_backward(pe::TokenTile<float>& tile) const {
    tile.scale([](double) { return 1.05; });
    E::encode_queries_backward(tile);
    tile.scale([](double) { return 1 / 1.05; });
  }
  void encode_keys_backward(pe::TokenTile<float>& tile) const { encode_queries_backward(tile); }
  using Scalar = float;
};

// A frequency's loss bends fast at far positions, and a summed angle reaches all later tokens.
TEST(LearningTransforms, CheckEncodingFindsAGradientAFewPercentOffInFloat) {
  const pe::LearnedRope<float> learned(Eigen::RowVectorXf::LinSpaced(8, 1, 0.01F), Pairing::halves);
  const pe::SelectiveRope selective(4, Pairing::halves);
  const auto check = [](const pe::AnyEncoding<float>& encoding) {
    const Index tokens = encoding.token_data().summed ? 100 : 500;
    return (std::ostringstream() << pe::check_encoding(encoding, {.heads = 1, .tokens = tokens}))
        .str();
  };
  EXPECT_EQ(check(learned).find("FAILED"), std::string::npos);
  EXPECT_EQ(check(selective).find("FAILED"), std::string::npos);
  EXPECT_NE(
      check(Exaggerated<pe::LearnedRope<float>>{learned}).find("FAILED  gradients of the tables"),
      std::string::npos);
  EXPECT_NE(check(Exaggerated<pe::SelectiveRope>{selective}).find("FAILED  gradients of the data"),
            std::string::npos);
}

struct Unchecked {
  static constexpr pe::Stage stages = pe::Stage::queries;
  static void encode_queries(pe::TokenTile<double>& tile) { tile.kv_head(tile.heads() - 1, 1); }
};

struct Unannounced {
  static constexpr pe::Stage stages = pe::Stage::queries;
  void encode_queries(pe::TokenTile<double>& tile) const {
    asks_for_data ? (void)tile.data(0, 0) : (void)tile.input(0, 0);
  }
  bool asks_for_data;
};

TEST(LearningTransforms, RefuseWhatDoesNotFit) {
  Problem<double> problem({.queries = 3, .keys = 3});
  const auto ones = [](Index rows, Index columns) { return Eigen::MatrixXd::Ones(rows, columns); };
  const auto rope = [&](Index rows, Index pairs, Index axes = 1) {
    return pe::LearnedRope<double>(ones(rows, pairs), Pairing::halves, {axes});
  };
  EXPECT_REFUSED("must be (KV heads or 1)", rope(3, 8, 2));
  EXPECT_REFUSED("rotates 18 channels", problem.fused(rope(1, 9)));
  EXPECT_REFUSED("has 4 KV heads", problem.fused(rope(4, 8)));
  EXPECT_REFUSED("rotates 18 channels", pe::check_encoding(pe::Compose(rope(2, 8), rope(2, 9))));
  EXPECT_REFUSED("require_groups", problem.fused(Unchecked()));
  EXPECT_REFUSED("with 2 axes", problem.fused(rope(2, 8, 2)));
  pe::LearnedRope<double> diverged = rope(1, 8);
  pe::tables(diverged)[0]->values()(3) = not_a_number;
  EXPECT_REFUSED("must be finite", problem.fused(diverged));

  EXPECT_REFUSED("one number for each head", pe::ScalableSoftmax<double>(ones(2, 2)));
  EXPECT_REFUSED("has 3 heads", problem.fused(pe::ScalableSoftmax<double>(ones(3, 1))));
  EXPECT_REFUSED("outside the range",
                 problem.fused(pe::ScalableSoftmax<double>(ones(4, 1)),
                               {.key_positions = pe::Positions::starting_at(-1)}));
  EXPECT_REFUSED("one number for each channel", pe::QkGain<double>(ones(1, 16), ones(1, 8)));
  EXPECT_REFUSED("has 8 channels", problem.fused(pe::QkGain<double>(ones(8, 1), ones(8, 1))));
  EXPECT_REFUSED(
      "cannot move its keys",
      pe::shift_keys(problem.k.view(),
                     pe::Compose(rope(1, 8), pe::QkGain<double>(ones(1, 16), ones(1, 16))), 1));

  const pe::SelectiveRope selective(16, Pairing::halves);
  const Tensor<double> of_query_heads({1, 4, 3, 8}), endless({1, 2, 3, 8}, infinity);
  EXPECT_REFUSED("needs key_data", problem.fused(selective));
  EXPECT_REFUSED("heads 2", problem.fused(selective, {.key_data = of_query_heads.view()}));
  EXPECT_REFUSED("key_data is inf", problem.fused(selective, {.key_data = endless.view()}));
  EXPECT_REFUSED("reads each token's data", pe::encode_keys(problem.k.view(), selective));
  const Tensor<double> angles({1, 2, 3, 8});
  EXPECT_REFUSED("needs raw keys",
                 problem.fused(selective, {.keys_encoded = true, .key_data = angles.view()}));
  EXPECT_REFUSED("for_transforms", problem.fused(Unannounced{true}));
  EXPECT_REFUSED("backward pass", problem.fused(Unannounced{false}));
}

}  // namespace test::learning_transforms_test
