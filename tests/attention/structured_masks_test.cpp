// First keys, blocks and chunks: worked examples, long sequences, the work that they save, and
// refusals. `variants` takes them through every encoding and the backward pass too.
#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/routes.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::structured_masks_test {

using pe::Mask;
using Blocks = std::vector<pe::MaskBlock>;

Tensor<float> means_of(const Vector& values, const Mask& mask) {
  const Tensor<float> zeros = column(Vector(values.size()));
  Tensor<float> out = zeros;
  pe::attention(zeros.view(), zeros.view(), column(values).view(), out.view(), pe::NoEncoding{},
                {.mask = mask});
  return out;
}

TEST(StructuredMasks, TheFirstKeysOrTheLast) {
  const Mask mask = Mask::sliding(3).with_first(1);
  const Vector values{10, 1, 2, 3, 4, 5, 6}, expected{10, 5.5, 13.0 / 3, 4, 4.75, 5.5, 6.25};
  EXPECT_TRUE(close(means_of(values, mask), expected));

  pe::KvCache<float> rolling({.tokens = 4, .dim = 1}, {.rolling = pe::Rolling{.keep_first = 1}});
  for (std::size_t i = 0; i < values.size(); ++i) {
    feed(rolling, {values[i]});
    EXPECT_TRUE(close(means(rolling, 1, mask), {expected[i]})) << i;
  }

  const std::vector<std::uint8_t> is_real{0, 0, 1, 1, 1, 1, 1};
  EXPECT_TRUE(close(means_of({99, 99, 10, 1, 2, 3, 4}, mask & Mask::padding(is_real)),
                    {0, 0, 10, 5.5, 13.0 / 3, 4, 4.75}));
}

TEST(StructuredMasks, ImageTokensSeeEachOtherWithinTheWindow) {
  const Blocks image{{.first = 1, .tokens = 2}}, all{{.tokens = 4}};
  EXPECT_TRUE(
      close(means_of({1, 2, 3, 4}, Mask::sliding(1024).with_blocks(image)), {1, 2, 2, 2.5}));
  EXPECT_TRUE(close(means_of({1, 2, 3, 4}, Mask::sliding(2).with_blocks(all)), {2.5, 2.5, 3, 3.5}));
}

TEST(StructuredMasks, ChunksCountFromTheFirstRealToken) {
  const std::vector<std::uint8_t> is_real{0, 0, 1, 1, 1, 1, 1};
  EXPECT_TRUE(close(
      means_of({99, 99, 1, 2, 3, 4, 5}, Mask::causal() & Mask::chunks(3) & Mask::padding(is_real)),
      {0, 0, 1, 1.5, 2, 4, 4.5}));
}

TEST(StructuredMasks, AndNarrowsTheExceptionsToo) {
  const Blocks all{{.tokens = 4}};
  EXPECT_TRUE(close(means_of({8, 2, 4, 6}, Mask::sliding(1).with_first(1) & Mask::sliding(3)),
                    {8, 5, 6, 6}));
  EXPECT_TRUE(close(means_of({8, 2, 5, 1}, Mask::causal().with_blocks(all) & Mask::band(9, 1)),
                    {5, 5, 4, 4}));
}

TEST(StructuredMasks, FirstKeysFarBehindTheWindow) {
  for (const Index queries : {1, 20, 130}) {
    Call call{
        .heads = 2, .key_heads = 1, .queries = queries, .keys = 4500, .dim = 6, .value_dim = 3};
    call.sliding = queries == 1 ? 4200 : 70;
    call.first = queries == 20 ? 300 : 5;
    const Problem<double> problem(call);
    for (const Entry<double>& entry : catalogue<double>(call)) {
      const Result<double> expected = problem.expected(entry.formula);
      for (const Route route : {Route::plain, Route::cache, Route::pages}) {
        const pe::Executor executor =
            route == Route::cache ? on_threads(2) : pe::Executor::serial();
        EXPECT_TRUE(close(Router(problem, entry.encoding, executor).by(route), expected, 1e-10))
            << entry.name << ", " << route << ", " << call;
      }
    }
  }
}

TEST(StructuredMasks, GradientsReachTheFirstKeysAcrossTheGap) {
  const Call call{
      .heads = 2, .key_heads = 1, .queries = 70, .keys = 300, .dim = 6, .sliding = 9, .first = 2};
  for (const Entry<double>& entry : catalogue<double>(call))
    EXPECT_TRUE(matches_finite_differences(Problem<double>(call), entry.encoding)) << entry.name;
}

struct PairCounter {
  static constexpr pe::Stage stages = pe::Stage::scores;

  void add_scores(pe::ScoreTile& tile) const { *pairs += tile.queries() * tile.keys(); }

  Index* pairs;
};

TEST(StructuredMasks, HiddenTilesAreSkipped) {
  constexpr Index keys = 8192;
  const Blocks images{{.first = 1000, .tokens = 100}, {.first = 8100, .tokens = 92}};
  for (const Mask& mask : {Mask::sliding(64).with_first(4), Mask::sliding(64).with_blocks(images),
                           Mask::chunks(100)}) {
    for (const Index queries : {Index{1}, keys}) {
      const Problem<float> problem({.heads = 1, .key_heads = 1, .queries = queries, .keys = keys});
      Index pairs = 0;
      problem.fused(PairCounter{&pairs}, {.mask = mask, .executor = pe::Executor::serial()});
      EXPECT_GE(pairs, 60 * queries);
      EXPECT_LE(pairs, 140 * queries);
    }
  }
}

TEST(StructuredMasks, Refusals) {
  const auto with = [](const Blocks& blocks) {
    return means_of({1, 2, 3, 4}, Mask::causal().with_blocks(blocks));
  };
  EXPECT_REFUSED("runs past the 4 keys", with({{0, 3, 2}}));
  EXPECT_REFUSED("must be in order and not overlap", with({{0, 0, 2}, {0, 1, 2}}));
  EXPECT_REFUSED("is in sequence 1, but there are 1", with({{1, 0, 2}}));
  EXPECT_REFUSED("has -2 tokens from 0", with({{0, 0, -2}}));
  EXPECT_TRUE(close(with({{0, 4, 9}}), {1, 1.5, 2, 2.5})) << "a later block does no harm";
  EXPECT_REFUSED("needs at least 1", Mask::chunks(0));
  const std::vector<pe::MaskBlock> block{{0, 1, 2}};
  EXPECT_REFUSED("the edge of a chunk", Mask::chunks(2).with_first(1));
  EXPECT_REFUSED("the edge of a chunk", (Mask::causal() & Mask::chunks(2)).with_blocks(block));
  EXPECT_REFUSED("must not be negative", Mask::causal().with_first(-1));
  EXPECT_REFUSED("its first keys already", Mask::causal().with_first(1).with_first(2));
  EXPECT_REFUSED("only one can have", Mask::chunks(2) & Mask::chunks(3));

  pe::KvCache<float> rolled({.tokens = 4, .dim = 1}, {.rolling = pe::Rolling{.keep_first = 1}});
  feed(rolled, {1, 2, 3, 4, 5});
  EXPECT_REFUSED("has kept only 1", means(rolled, 1, Mask::sliding(2).with_first(2)));
  EXPECT_REFUSED("moves the mask's chunks", means(rolled, 1, Mask::chunks(2)));
}

}  // namespace test::structured_masks_test
