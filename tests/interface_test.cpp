// Spellings that users reach for, and slips that would otherwise be silent.
#include <gtest/gtest.h>

#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::interface_test {

constexpr pe::Pairing halves = pe::Pairing::halves;

TEST(Interface, EigenVectorsServeAsArrays) {
  const Tensor<float> zeros({1, 1, 3, 2}), v({1, 1, 3, 1}, {1, 2, 4});
  Tensor<float> out({1, 1, 1, 1});
  Eigen::VectorXf log_sum_exp(1);
  const Eigen::VectorX<Position> ids{{5, 6, 8}};
  const Eigen::ArrayX<bool> visible{{true, false, true}};
  pe::attention(zeros.view().tokens(0, 1), zeros.view(), v.view(), out.view(),
                pe::Alibi<float>(Vector{std::log(2.0)}),
                {.mask = pe::Mask::padding(visible),
                 .key_positions = pe::Positions::ids(ids),
                 .log_sum_exp = log_sum_exp});
  EXPECT_TRUE(close(out, {(1 / 8.0 + 4) / (1 / 8.0 + 1)}));
  EXPECT_NEAR(log_sum_exp[0], std::log(1 / 8.0 + 1), 1e-6);
  static_assert(!std::is_convertible_v<Eigen::VectorXf, pe::ConstReals>);
  static_assert(std::is_convertible_v<pe::Reals, pe::ConstReals>);
}

TEST(Interface, ABatchSliceStartsAtItsSequence) {
  const Tensor<float> x({3, 1, 1, 2}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(*x.view().batch(1, 2).row(1, 0, 0), 4);
  EXPECT_REFUSED("sequences", x.view().batch(2, 2));
}

TEST(Interface, AMapWithAStrideOfZeroRepeatsItsRow) {
  const pe::RowMatrix<float> q{{1, 0, 0, 2}, {0, 3, 0, 0}, {0, 0, 5, 1}};
  const Eigen::Map<const pe::RowMatrix<float>, 0, Eigen::OuterStride<>> repeated(
      q.data(), 3, 4, Eigen::OuterStride<>(0));
  // Equal keys weigh all values alike.
  EXPECT_TRUE(pe::attention(q, repeated, q, 1, pe::NoEncoding{})
                  .isApprox(q.colwise().mean().replicate(3, 1)));
}

TEST(Interface, AScalingThatTheSequenceHasOutgrownIsRefused) {
  const auto encode = [](const pe::Scaling& scaling, Index tokens) {
    Tensor<float> k({1, 1, tokens, 4});
    pe::encode_keys(k.view(), pe::Rope<float>(4, halves, {.scaling = scaling}));
  };
  const pe::scaling::DynamicNtk dynamic{.factor = 2, .trained_length = 16, .tokens = 10};
  EXPECT_NO_THROW(encode(dynamic, 16));
  EXPECT_REFUSED("tokens in use", encode(dynamic, 17));
  pe::scaling::LongRope phi{4, 16, 10, {1, 1}, {2, 2}};
  EXPECT_REFUSED("tokens in use", encode(phi, 17));
  phi.tokens = 17;
  EXPECT_NO_THROW(encode(phi, 100));
}

TEST(Interface, TheCacheKnowsItsNextPosition) {
  const Tensor<float> kv({1, 1, 5, 2});
  pe::KvCache<float> cache({1, 1, 3, 2}, {.rolling = pe::Rolling{}});
  EXPECT_EQ(cache.next_position(), 0);
  cache.append(kv.view(), kv.view(), pe::NoEncoding{}, pe::Positions::starting_at(100));
  EXPECT_EQ(cache.next_position(), 105);
  EXPECT_EQ(cache.shape(), (pe::Shape{1, 1, 3, 2}));
}

TEST(Interface, AFingerprintKeepsEveryBitOfAnInteger) {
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

TEST(Interface, AnAppendWhoseHookThrowsIsTakenBack) {
  const Tensor<float> kv({1, 1, 5, 4});
  pe::KvCache<float> cache({1, 1, 9, 4});
  EXPECT_REFUSED("width", cache.append(kv.view(), kv.view(), Unchecked{{8, halves}}));
  EXPECT_EQ(cache.size(), 0);
  EXPECT_FALSE(cache.keys_encoded());
}

TEST(Interface, ARotationNeverReadsAnAxisThatIsNotThere) {
  Tensor<float> k({1, 1, 1, 6});
  const std::vector<Position> ids{1, 2};
  const Unchecked three{{6, halves, {.axes = pe::RopeAxes::sectioned({1, 1, 1})}}};
  EXPECT_REFUSED("axes", pe::encode_keys(k.view(), three, pe::Positions::ids(ids, {.axes = 2})));
}

struct CountsHeads : Unchecked {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::check;
  static void check(const pe::Call& call) {
    call.require_heads("CountsHeads", 4);
    call.require_kv_heads("CountsHeads", 2);
  }
};

TEST(Interface, QueryHeadsAndKvHeadsAreCheckedApart) {
  const CountsHeads encoding{{{4, halves}}};
  Tensor<float> two({1, 2, 1, 4}), four({1, 4, 1, 4}), out = four;
  EXPECT_NO_THROW(pe::encode_keys(two.view(), encoding));
  EXPECT_NO_THROW(pe::attention(four.view(), two.view(), two.view(), out.view(), encoding));
  EXPECT_REFUSED("KV heads", pe::encode_keys(four.view(), encoding));
}

TEST(Interface, GradientsIgnoreWhatAWorkspaceHeld) {
  // The far region ends near key 256, where one task of preparing keys gives way to the next.
  const pe::Shape shape{1, 1, 400, 16};
  const pe::ReRope<float> encoding({16, halves}, 150);
  Random random(1);
  const Tensor<float> clean = random_tensor<float>(shape, random), garbage(shape, not_a_number);
  const auto gradient = [&](const Tensor<float>& x, const auto& with, pe::Workspace& workspace) {
    Tensor<float> out(shape), d_q(shape), d_k(shape), d_v(shape);
    std::vector<float> log_sum_exp(400);
    const pe::AttentionOptions options{.log_sum_exp = log_sum_exp, .workspace = &workspace};
    pe::attention(x.view(), x.view(), x.view(), out.view(), with, options);
    pe::attention_backward(x.view(), x.view(), x.view(), out.view(), x.view(),
                           {d_q.view(), d_k.view(), d_v.view()}, with, options);
    return d_q;
  };
  pe::Workspace fresh, used;
  gradient(garbage, pe::ReRope<float>({16, halves}, 1), used);
  EXPECT_TRUE(close(gradient(clean, encoding, used), gradient(clean, encoding, fresh), 0));
}

}  // namespace test::interface_test
