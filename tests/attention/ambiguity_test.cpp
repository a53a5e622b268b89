// A call that could be meant in two ways is refused, and one that can only mean one thing is not.
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::ambiguity {

const pe::Rope<float> rope(16, pe::Pairing::halves);
const Formula turned = formula::rope({formula::frequencies(16)});

// What the first `queries` and `keys` of a problem give alone.
Tensor<double> alone(const Problem<float>& whole, Index queries, Index keys, bool causal,
                     const Formula& formula) {
  Problem<float> part({.queries = queries, .keys = keys, .causal = causal});
  part.q = whole.q.tokens(0, queries);
  part.k = whole.k.tokens(0, keys);
  part.v = whole.v.tokens(0, keys);
  return part.expected(formula).out;
}

TEST(Ambiguity, PaddedSelfAttentionNeedsBothLengths) {
  const std::vector<int> five{5}, ends{0, 5};
  const pe::Sequences real = pe::Sequences::padded(five);
  const pe::Mask causal = pe::Mask::causal();
  // The second is a prompt in a cache with room to spare.
  for (const Index room : {8, 20}) {
    const Problem<float> problem({.queries = 8, .keys = room});
    EXPECT_REFUSED("set query_sequences", problem.fused(rope, {.key_sequences = real}));
    EXPECT_REFUSED("set query_sequences",
                   problem.fused(rope, {.key_sequences = pe::Sequences::packed(ends)}));
    EXPECT_REFUSED("set query_sequences",
                   problem.fused(pe::NoEncoding{}, {.mask = causal, .key_sequences = real}));
    for (const pe::AttentionOptions& options :
         {pe::AttentionOptions{.mask = causal, .query_sequences = real, .key_sequences = real},
          pe::AttentionOptions{.mask = causal, .diagonal = 0, .key_sequences = real}}) {
      EXPECT_TRUE(
          close(problem.fused(rope, options).out.tokens(0, 5), alone(problem, 5, 5, true, turned)));
    }
    EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, {.key_sequences = real}).out,
                      alone(problem, 8, 5, false, formula::none)));
  }
  EXPECT_REFUSED("set key_sequences",
                 Problem<float>({.queries = 8, .keys = 8}).fused(rope, {.query_sequences = real}));
}

TEST(Ambiguity, FewerQueriesThanRealKeysAreTheLastTokens) {
  const Problem<float> problem({.queries = 3, .keys = 8});
  const auto attend = [&](int length) {
    const std::vector<int> lengths{length};
    return problem
        .fused(rope, {.mask = pe::Mask::causal(), .key_sequences = pe::Sequences::padded(lengths)})
        .out;
  };
  EXPECT_TRUE(close(attend(5), alone(problem, 3, 5, true, turned)));
  EXPECT_TRUE(close(attend(0), Tensor<double>(problem.call.out_shape())));
}

TEST(Ambiguity, ABlockTableStatesItsWidthIfItMayHaveSpareEntries) {
  const Problem<float> problem({.batch = 2, .queries = 1, .keys = 8});
  // Token-major halves of the two rows make a pool of four pages.
  const auto pool_of = [](const Tensor<float>& rows) {
    Tensor<float> pool({4, 2, 4, 16});
    for_each_row(pool.shape, [&](Index page, Index h, Index t) {
      pool.set(page, h, t, rows.values(page / 2, h, page % 2 * 4 + t));
    });
    return pool;
  };
  const Tensor<float> k = pool_of(problem.k), v = pool_of(problem.v);
  const std::vector<int> lengths{8, 8}, exact{0, 1, 2, 3}, spare{0, 1, 2, 3, 0, 0, 0, 0};
  const auto attend = [&](const pe::AttentionOptions& options) {
    Tensor<float> out(problem.call.out_shape());
    pe::attention(problem.q.view(), k.view(), v.view(), out.view(), rope, options);
    return out;
  };
  const pe::Sequences real = pe::Sequences::padded(lengths);
  const Tensor<double> expected = problem.expected(turned).out;
  EXPECT_REFUSED("set pages_per_sequence", attend({.key_sequences = real, .pages = spare}));
  EXPECT_REFUSED("set pages_per_sequence", attend({.pages = spare}));
  EXPECT_TRUE(
      close(attend({.key_sequences = real, .pages = spare, .pages_per_sequence = 2}), expected));
  EXPECT_TRUE(close(attend({.key_sequences = real, .pages = exact}), expected));
}

TEST(Ambiguity, KeysUnderAScalingThatChangesSayWhenTheyWereEncoded) {
  const Problem<float> problem({.queries = 1, .keys = 40});
  const auto attend = [&](const pe::Scaling& scaling, std::optional<Position> at = {}) {
    const pe::Rope<float> scaled(16, pe::Pairing::halves, {.scaling = scaling});
    Problem<float> encoded = problem;
    pe::encode_keys(encoded.k.view(), scaled);
    return encoded.fused(pe::Compose(scaled), {.keys_encoded = true, .keys_encoded_at = at});
  };
  const pe::scaling::DynamicNtk past{.factor = 2, .trained_length = 16, .tokens = 40};
  const Vector ones(8, 1);
  EXPECT_REFUSED("set keys_encoded_at", attend(past));
  EXPECT_REFUSED("set keys_encoded_at", attend(pe::scaling::LongRope{2, 16, 40, ones, ones}));
  const double base = 1e4 * std::pow(2 * 40.0 / 16 - 1, 16.0 / 14);
  EXPECT_TRUE(
      close(attend(past, 40), problem.expected(formula::rope({formula::frequencies(16, base)}))));
  EXPECT_TRUE(
      close(attend(pe::scaling::DynamicNtk{.factor = 2, .trained_length = 64, .tokens = 40}),
            problem.expected(turned)));

  const pe::Scaling unbounded = [](Index width, double theta) {
    return pe::Frequencies{.values = formula::frequencies(width, theta), .depends_on_length = true};
  };
  EXPECT_REFUSED("set keys_encoded_at", attend(unbounded));
  EXPECT_REFUSED("keep the keys raw", attend(unbounded, 40));
}

TEST(Ambiguity, DropoutNeedsASeed) {
  const Problem<float> problem({.queries = 4, .keys = 4});
  EXPECT_REFUSED("dropout has no seed", problem.fused(rope, {.dropout = {.rate = 0.1}}));
  EXPECT_NO_THROW(problem.fused(rope, {.dropout = {.rate = 0.1, .seed = 0}}));
}

TEST(Ambiguity, AGridHasNoPlaceBetweenItsPrefixAndItsPatches) {
  const pe::PatchGrid grid{.rows = 2, .columns = 2, .prefix = 1};
  const Problem<float> problem({.queries = 2, .keys = 2});
  const pe::GridBias<float> bias(grid, Eigen::MatrixXf::Zero(12, 4));
  Tensor<float> x({.tokens = 2, .dim = 16});
  for (const std::vector<Position>& ids : {std::vector<Position>{-1, 0, 1, 0}, {0, 1, 0, -1}}) {
    const pe::Positions positions = pe::Positions::ids(ids, {.axes = 2});
    const char* cause = "negative on only some of its axes";
    EXPECT_REFUSED(cause, problem.fused(bias, {.key_positions = positions}));
    EXPECT_REFUSED(cause, pe::encode_keys(x.view(), pe::GridRope<float>(16, grid), positions));
    EXPECT_REFUSED(
        cause, pe::embed(x.view(), pe::GridSinusoidal<float>(16, grid, pe::GridLayout::rows_first),
                         positions));
  }
  const std::vector<Position> nine(9);
  EXPECT_REFUSED("at most 8", pe::Positions::ids(nine, {.axes = 9}));
}

TEST(Ambiguity, AStrideThatIsLeftOutIsNotZero) {
  std::vector<float> data(64);
  EXPECT_REFUSED("head stride is left out",
                 pe::View<float>(data.data(), {1, 2, 2, 16}, {.token = 32}));
}

}  // namespace test::ambiguity
