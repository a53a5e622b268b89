// Encodings that scale a query by its position.
#include "support/probes.hpp"

namespace test::query_scale_test {

TEST(LogNQueryScale, GrowsOnlyPastTheTrainedLength) {
  const pe::LogNQueryScale encoding(4096);
  for (const auto& [at, factor] :
       {std::pair{-5, 1.0}, {0, 1.0}, {4095, 1.0}, {8191, 13.0 / 12}, {16383, 7.0 / 6}}) {
    EXPECT_TRUE(close(encoded_query(encoding, {1, -2}, at), {factor, -2 * factor}, 1e-6)) << at;
    EXPECT_TRUE(close(encoded_key(encoding, {1, -2}, at), {1, -2}, 0)) << at;
  }
}

TEST(SteppedQueryScale, StepsAtEachMultipleOfTheTrainedLength) {
  const pe::SteppedQueryScale encoding(100, 0.1);
  for (const auto& [at, factor] :
       {std::pair{-500, 1.0}, {99, 1.0}, {100, 1.069315}, {199, 1.069315}, {200, 1.109861}}) {
    EXPECT_NEAR(score(encoding, {1, 0}, at, {1, 0}, 0), factor, six_decimals) << at;
    EXPECT_TRUE(close(encoded_key(encoding, {1, -2}, at), {1, -2}, 0)) << at;
  }
}

TEST(SteppedQueryScale, Llama4StepsOneTokenEarlier) {
  const pe::SteppedQueryScale encoding(8192, 0.1, {.offset = 1});
  EXPECT_TRUE(close(encoded_query(encoding, {1}, 8190), Vector{1}, 0));
  EXPECT_TRUE(close(encoded_query(encoding, {1}, 8191), Vector{1.069315}, six_decimals));
}

TEST(QueryScale, RefusesBadParameters) {
  EXPECT_REFUSED("length", pe::LogNQueryScale(1));
  EXPECT_REFUSED("length", pe::SteppedQueryScale(0, 0.1));
  EXPECT_REFUSED("beta", pe::SteppedQueryScale(100, not_a_number));
}

}  // namespace test::query_scale_test
