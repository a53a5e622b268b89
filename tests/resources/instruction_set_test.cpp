// POSENC_MAX_ISA. It is read once, so each case runs in a process of its own.
#include <cstdlib>

#include "support/instruction_sets.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

#if defined(__x86_64__) && defined(__linux__)

namespace test::instruction_set_test {

class CapDeathTest : public testing::Test {
 protected:
  CapDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static void expect_under(const char* cap, const std::function<void()>& expectations) {
    const auto run = [&] {
      setenv("POSENC_MAX_ISA", cap, 1);
      expectations();
      std::_Exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "") << "POSENC_MAX_ISA=" << cap;
  }
};

TEST_F(CapDeathTest, EachSpellingCapsTheChoice) {
  for (const char* cap : {"", "sse2", "SSE2", "avx2", "AVX2", "avxvnni", "avx512bw", "avx512",
                          "AVX-512", "neon", "NEON"})
    expect_under(cap, [&] { EXPECT_EQ(pe::active_instruction_set(), best_instructions(cap)); });
}

TEST_F(CapDeathTest, ItIsReadOnce) {
  expect_under("sse2", [] {
    pe::active_instruction_set();
    setenv("POSENC_MAX_ISA", "avx512", 1);
    EXPECT_EQ(pe::active_instruction_set(), best_instructions("sse2"));
  });
}

TEST_F(CapDeathTest, AnUnknownValueRefusesEveryCallAndWritesNothing) {
  expect_under("avx3", [] {
    const char* cause = "POSENC_MAX_ISA is 'avx3'";
    const Tensor<float> ones({1, 1, 3, 2}, 1);
    Tensor<float> out = ones;
    const pe::Rope<float> rope(2, pe::Pairing::halves);
    pe::KvCache<float> cache(ones.shape);
    EXPECT_REFUSED(cause, pe::active_instruction_set());
    EXPECT_REFUSED(cause, pe::attention(ones.view(), ones.view(), ones.view(), out.view(), rope));
    EXPECT_REFUSED(cause, pe::encode_keys(out.view(), rope));
    EXPECT_REFUSED(cause, cache.append(ones.view(), ones.view(), rope));
    EXPECT_TRUE(same_bits(out, ones));
    EXPECT_EQ(cache.size(), 0);
  });
}

}  // namespace test::instruction_set_test

#endif
