// Rotary embeddings: pairings, partial widths, amplitude and a user's own scaling.
#include "support/probes.hpp"
#include "support/refusals.hpp"

namespace test::rope_test {

using Rope = pe::Rope<float>;
using enum pe::Pairing;

TEST(Rope, BothPairings) {
  const Vector x{1, 2, 3, 4};
  EXPECT_TRUE(close(encoded_key(Rope(4, halves), x, 3), {-1.41335, 1.87912, -2.82886, 4.05819},
                    six_digits));
  EXPECT_TRUE(close(encoded_key(Rope(4, adjacent), x, 3), {-1.27223, -1.83886, 2.87867, 4.08819},
                    six_digits));
  EXPECT_TRUE(close(encoded_query(Rope(4, halves), x, 1), {-1.984111, 1.959901, 2.462378, 4.0198},
                    six_decimals));
  EXPECT_TRUE(close(encoded_query(Rope(4, adjacent), x, 1), {-1.14264, 1.922076, 2.959851, 4.0298},
                    six_decimals));
}

TEST(Rope, APartialWidthCopiesTheOtherChannels) {
  EXPECT_TRUE(close(encoded_key(Rope(4, halves), {1, 2, 3, 4, 5, 6}, 3),
                    {-1.41335, 1.87912, -2.82886, 4.05819, 5, 6}, six_digits));
  const Rope at_end(4, halves, {.placement = pe::RopePlacement::end});
  EXPECT_TRUE(close(encoded_key(at_end, {5, 6, 7, 1, 2, 3, 4}, 3),
                    {5, 6, 7, -1.41335, 1.87912, -2.82886, 4.05819}, six_digits));
}

TEST(Rope, RemembersNoEarlierOffset) {
  const Rope rope(2, halves);
  EXPECT_TRUE(close(encoded_key(rope, {1, 0}, 0), {1, 0}, 0));
  EXPECT_TRUE(close(encoded_key(rope, {1, 0}, 3), {-0.989992, 0.14112}, six_decimals));
}

TEST(Rope, RotationKeepsNormsAndIsUndoneByTheOppositePosition) {
  Random random(1);
  for (const pe::Pairing pairing : {halves, adjacent}) {
    const Rope rope(46, pairing);
    const Vector raw = random_tensor<float>({.tokens = 1, .dim = 50}, random).values();
    for (const Position at : {Position{7}, Position{-100'000}, pe::max_position}) {
      const Vector turned = encoded_key(rope, raw, at).values();
      EXPECT_NEAR(dot(turned, turned) / dot(raw, raw), 1, 1e-6);
      EXPECT_TRUE(close(encoded_key(rope, turned, -at), raw, 1e-6));
    }
  }
}

TEST(Rope, AUsersScalingSetsFrequenciesAndAnAmplitudeThatSparesCopiedChannels) {
  const auto mine = [](Index width, double base) {
    return pe::Frequencies{.values = Vector(width / 2, 1 / base), .amplitude = 2};
  };
  const Rope rope(2, halves, {.base = 4, .scaling = mine});
  EXPECT_TRUE(close(encoded_key(rope, {1, 0, 5}, 12), {-1.979985, 0.28224, 5}, six_decimals));
  EXPECT_NEAR(score(rope, {1, 0, 5}, 9, {1, 0, 1}, 9), 4 + 5, six_digits);
}

TEST(Rope, ZeroFrequenciesLeaveTheirPairsAlone) {
  const auto fast_half = [](Index /*width*/, double /*base*/) {
    return pe::Frequencies{.values = {1, 0.1, 0, 0}};
  };
  EXPECT_TRUE(
      close(encoded_key(Rope(8, halves, {.scaling = fast_half}), {1, 2, 3, 4, 5, 6, 7, 8}, 1),
            {-3.667053, 1.391008, 3, 4, 3.542983, 6.169692, 7, 8}, six_decimals));
}

TEST(Rope, WideHeads) {
  Random random(1);
  for (const pe::Pairing pairing : {halves, adjacent}) {
    const Vector raw = random_tensor<float>({.tokens = 1, .dim = 300}, random).values();
    Vector expected = raw;
    formula::Rotation{formula::frequencies(290), pairing == adjacent}.turn(expected, 5000);
    EXPECT_TRUE(close(encoded_key(Rope(290, pairing), raw, 5000), expected, 1e-6));
  }
}

TEST(Rope, HasNoEmbedding) { EXPECT_TRUE(close(embedding(Rope(2, halves), 2, 3), {0, 0}, 0)); }

TEST(Rope, RefusesBadInput) {
  EXPECT_REFUSED("rotary width is 5", Rope(5, halves));
  EXPECT_REFUSED("rotary width is -2", Rope(-2, halves));
  EXPECT_REFUSED("rotary width is 1152921504606846976", Rope(Index{1} << 60, halves));
  for (const double base : {0.0, -1.0, infinity, not_a_number})
    EXPECT_REFUSED("base", Rope(4, halves, {.base = base}));
  EXPECT_REFUSED("Rope rotates 6 channels", encoded_key(Rope(6, halves), {1, 2, 3, 4}, 0));
  EXPECT_REFUSED("Rope rotates 6 channels",
                 score(Rope(6, halves), {1, 2, 3, 4}, 0, {1, 2, 3, 4}, 0));
}

TEST(Rope, RefusesAScalingThatReturnsNonsense) {
  const auto returning = [](const pe::Frequencies& result) {
    return Rope(4, halves, {.scaling = [=](Index, double) { return result; }});
  };
  EXPECT_REFUSED("frequenc", returning({.values = {1}}));
  EXPECT_REFUSED("frequenc", returning({.values = {1, not_a_number}}));
  EXPECT_REFUSED("frequenc", returning({.values = {infinity, 1}}));
  EXPECT_REFUSED("amplitude", returning({.values = {1, 1}, .amplitude = not_a_number}));
}

TEST(Rope, ARopeThatWasMovedFromIsRefused) {
  pe::Rope<float> rope(2, pe::Pairing::halves);
  const pe::Rope<float> taken = std::move(rope);
  Tensor<float> key = token({1, 0});
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_REFUSED("moved from", pe::encode_keys(key.view(), rope));
}

}  // namespace test::rope_test
