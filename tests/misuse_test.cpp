// Slips that are made harmless or refused: in workspaces, executors and block tables.
#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::misuse_test {

// The second call starts in the middle of the first, from its hook.
TEST(Misuse, ACallThatFindsItsWorkspaceInUseTakesItsOwn) {
  const Problem<float> outer({.queries = 70, .keys = 200}),
      inner({.queries = 90, .keys = 300, .seed = 2});
  pe::Workspace workspace;
  const pe::AttentionOptions shared{.executor = pe::Executor::serial(), .workspace = &workspace};
  std::optional<Result<float>> nested;
  int calls = 0;
  const auto interrupting = pe::relative_bias([&](Index, Position) {
    if (++calls == 200) nested = inner.fused(pe::NoEncoding{}, shared);
    return 0.0;
  });
  EXPECT_TRUE(close(outer.fused(interrupting, shared), outer.expected(formula::none)));
  EXPECT_TRUE(close(nested.value(), inner.expected(formula::none)));
}

TEST(Misuse, AnExecutorThatSkipsOrRepeatsJobsStillGivesTheResult) {
  const Problem<float> problem({.queries = 130, .keys = 130});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const auto idle = [](Index, const pe::Job&) {};
  const auto out_of_range = [](Index count, const pe::Job& job) {
    for (Index i = 1; i <= 2 * count; ++i) job(1000 * i);
  };
  for (const pe::Executor& executor : {pe::Executor(3, idle), pe::Executor(3, out_of_range)}) {
    EXPECT_TRUE(close(problem.fused(rope, {.executor = executor}),
                      problem.expected(formula::rope({formula::frequencies(16)}))));
    EXPECT_TRUE(close(backward(problem, rope, problem.q, {.executor = executor}).all(),
                      backward(problem, rope, problem.q).all(), 0));
  }
}

TEST(Misuse, ARopeThatWasMovedFromIsRefused) {
  pe::Rope<float> rope(2, pe::Pairing::halves);
  const pe::Rope<float> taken = std::move(rope);
  Tensor<float> key = token({1, 0});
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_REFUSED("moved from", pe::encode_keys(key.view(), rope));
}

// Pages of two tokens, which hold 3 and 4, 5 and 6, and 7 and 8.
Tensor<float> paged_means(Index sequences, const std::vector<std::int32_t>& table,
                          pe::AttentionOptions options) {
  const Tensor<float> zeros({3, 1, 2, 1}), values({3, 1, 2, 1}, {3, 4, 5, 6, 7, 8});
  Tensor<float> out({sequences, 1, 1, 1});
  options.pages = table;
  if (!options.pages_per_sequence) options.pages_per_sequence = std::ssize(table);
  pe::attention(Tensor<float>(out.shape).view(), zeros.view(), values.view(), out.view(),
                pe::NoEncoding{}, options);
  return out;
}

TEST(BlockTable, AStatedWidthLeavesSpareEntriesAlone) {
  EXPECT_TRUE(close(paged_means(2, {0, 1, 2, 1, 0, 0}, {.pages_per_sequence = 2}), {4.5, 6.5}));
  EXPECT_TRUE(close(paged_means(2, {0, 2, -1}, {.pages_per_sequence = 1}), {3.5, 7.5}));
  EXPECT_REFUSED("pages_per_sequence = 2", paged_means(2, {0, 1, 2}, {.pages_per_sequence = 2}));
  EXPECT_REFUSED("pages_per_sequence = -1", paged_means(2, {0, 1}, {.pages_per_sequence = -1}));
}

TEST(BlockTable, APageThatNoQuerySeesMayHaveBeenFreed) {
  EXPECT_TRUE(close(paged_means(1, {-1, 0, 1}, {.mask = pe::Mask::sliding(3)}), {5}));
  EXPECT_REFUSED("uses page -1", paged_means(1, {-1, 0, 1}, {.mask = pe::Mask::sliding(5)}));
  std::array<bool, 6> visible{true, false, false, false, true, true};
  EXPECT_TRUE(close(paged_means(1, {0, 99, 2}, {.mask = pe::Mask::padding(visible)}), {6}));
  visible[3] = true;
  EXPECT_REFUSED("uses page 99", paged_means(1, {0, 99, 2}, {.mask = pe::Mask::padding(visible)}));
}

}  // namespace test::misuse_test
