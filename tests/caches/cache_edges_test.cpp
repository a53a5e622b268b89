// Where a KvCache could lose or spoil a token without a word.
#include "support/means.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::cache_edges_test {

pe::KvCache<float> rolling(Index capacity, Index kept = 0) {
  return pe::KvCache<float>({.tokens = capacity, .dim = 1}, {.rolling = pe::Rolling{kept}});
}

const pe::Mask four = pe::Mask::sliding(4);

TEST(RollingWindow, PiecesOfAPromptNeedTheCapacityThatTheRefusalNames) {
  const auto second_piece = [](pe::KvCache<float> cache) {
    feed(cache, {1, 2, 3, 4});
    feed(cache, {5, 6});
    return means(cache, 2, four);
  };
  EXPECT_REFUSED("a capacity of 5 would do", second_piece(rolling(4)));
  EXPECT_TRUE(close(second_piece(rolling(5)), {3.5, 4.5}));
}

TEST(RollingWindow, SoDoRejectedDrafts) {
  const auto after_rollback = [](pe::KvCache<float> cache, const pe::Mask& mask) {
    for (const double value : {-7, -8, 1, 2, 3, 4, 90, 91}) feed(cache, {value});
    cache.truncate(cache.size() - 2);
    feed(cache, {5});
    return means(cache, 1, mask);
  };
  EXPECT_REFUSED("a capacity of 5 would do", after_rollback(rolling(4), four));
  EXPECT_TRUE(close(after_rollback(rolling(5), four), {3.5}));
  // The kept tokens must not stand in for dropped ones.
  EXPECT_REFUSED("a capacity of 7 would do", after_rollback(rolling(6, 2), four));
  EXPECT_TRUE(close(after_rollback(rolling(7, 2), four), {3.5}));
  EXPECT_REFUSED("a capacity of 6 would do", after_rollback(rolling(5), pe::Mask::band(4, 0)));
}

TEST(RollingWindow, OnlyAMaskWithoutAWindowTakesWhatIsHeld) {
  pe::KvCache<float> cache = rolling(3), with_kept = rolling(4, 1);
  feed(cache, {1, 2, 3});
  EXPECT_TRUE(close(means(cache, 1, four), {2}));
  feed(cache, {4, 5, 6});
  EXPECT_REFUSED("a capacity of 5 would do", means(cache, 2, four));
  EXPECT_TRUE(close(means(cache, 2, pe::Mask::causal()), {4.5, 5}));
  feed(with_kept, {1, 2, 3, 4, 5, 6});
  EXPECT_REFUSED("a capacity of 5 would do", means(with_kept, 1, four));
  EXPECT_TRUE(close(means(with_kept, 1, pe::Mask::sliding(3).with_first(1)), {4}));
}

TEST(RollingWindow, APromptInPiecesEqualsOnePass) {
  const Problem<float> problem({.queries = 256, .keys = 256, .sliding = 128});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const auto in_pieces = [&](Index capacity) {
    pe::KvCache<float> cache({1, 2, capacity, 16}, {.rolling = pe::Rolling{}});
    Tensor<float> out(problem.call.out_shape());
    for (Index t = 0; t < 256; t += 64) {
      cache.append(problem.k.view().tokens(t, 64), problem.v.view().tokens(t, 64), rope);
      pe::attention(problem.q.view().tokens(t, 64), cache, out.view().tokens(t, 64), rope,
                    problem.call.options());
    }
    return out;
  };
  EXPECT_REFUSED("a capacity of 191 would do", in_pieces(128));
  EXPECT_REFUSED("a capacity of 191 would do", in_pieces(190));
  EXPECT_TRUE(
      close(in_pieces(191), problem.expected(formula::rope({formula::frequencies(16)})).out));
}

template <class T, class Source>
void expect_overflow_to_matter_only_where_seen(double huge) {
  for (const bool in_key : {true, false}) {
    pe::KvCache<T> cache({.tokens = 3, .dim = 1}, {.rolling = pe::Rolling{}});
    cache.append(column<Source>({in_key ? huge : 0, 0}).view(),
                 column<Source>({in_key ? 1 : huge, 2}).view(), pe::NoEncoding{});
    const char* cause = in_key ? "the key of token 0" : "the value of token 0";
    EXPECT_REFUSED(cause, means(cache, 1));
    EXPECT_REFUSED(cause, means(pe::KvCache<T>(cache), 20));
    const std::array<bool, 2> visible{false, true};
    EXPECT_TRUE(close(means(cache, 1, pe::Mask::padding(visible)), {2}));
    EXPECT_TRUE(close(
        means(cache, 1, pe::Mask::boolean(pe::head_major(visible.data(), {1, 1, 1, 2}))), {2}));
    EXPECT_TRUE(close(means(cache, 1, pe::Mask::sliding(1)), {2}));
    feed(cache, {3, 4});
    EXPECT_TRUE(close(means(cache, 1), {3}));
  }
}

TEST(Overflow, IsRefusedWhereAQuerySeesIt) {
  expect_overflow_to_matter_only_where_seen<Eigen::half, float>(1e5);
  expect_overflow_to_matter_only_where_seen<Eigen::half, float>(-65520);
  expect_overflow_to_matter_only_where_seen<Eigen::half, Eigen::bfloat16>(1e5);
  expect_overflow_to_matter_only_where_seen<Eigen::bfloat16, float>(3.4e38);
  expect_overflow_to_matter_only_where_seen<float, double>(1e39);
}

TEST(Overflow, TheLargestHalfAndNaNAreNotOverflows) {
  pe::KvCache<Eigen::half> cache({.tokens = 2, .dim = 1});
  feed(cache, {65504});
  EXPECT_TRUE(close(means(cache, 1), {65504}));
  feed(cache, {not_a_number});
  EXPECT_TRUE(std::isnan(means(cache, 1).data[0]));
}

// A pair of 50000 fits half as it is, but not once it has been rotated by a radian.
TEST(Overflow, CountsAKeyAsItIsEncodedAlsoWhenRollingMovesIt) {
  const pe::Rope<float> rope(2, pe::Pairing::halves);
  const Tensor<float> large = token({5e4, 5e4}), zero = token({0, 0});
  Tensor<float> out = zero;
  pe::KvCache<Eigen::half> cache({.tokens = 2, .dim = 2}, {.rolling = pe::Rolling{1}});
  cache.append(large.view(), zero.view(), rope);
  cache.append(zero.view(), large.view(), rope);
  pe::attention(zero.view(), cache, out.view(), rope);
  EXPECT_TRUE(close(out, {25000, 25000}, tolerance<Eigen::half>));
  cache.append(zero.view(), zero.view(), rope);
  EXPECT_REFUSED("the key of token 0", pe::attention(zero.view(), cache, out.view(), rope));
}

TEST(KvCache, OneThatWasMovedFromIsEmptyAndRefusesCalls) {
  const std::vector<Position> ids{4, 9};
  pe::KvCache<float> cache = rolling(4);
  cache.append(column({0, 0}).view(), column({1, 2}).view(), pe::NoEncoding{},
               pe::Positions::ids(ids));
  pe::KvCache<float> taken = std::move(cache);
  // NOLINTBEGIN(bugprone-use-after-move)
  EXPECT_EQ(cache.size(), 0);
  EXPECT_REFUSED("moved from", feed(cache, {3}));
  EXPECT_REFUSED("moved from", means(pe::KvCache<float>(cache), 1));
  cache = taken;
  // NOLINTEND(bugprone-use-after-move)
  feed(cache, {6});
  EXPECT_TRUE(close(means(cache, 1), {3}));
  EXPECT_EQ(cache.next_position(), 11);
  EXPECT_TRUE(close(means(taken, 1), {1.5}));
}

template <class S>
void expect_a_far_key_to_win(double query, double far_key) {
  Tensor<S> k = column<S>(Vector(3000)), v = k, out = column<S>({0});
  k.data[0] = S(far_key);
  v.data[0] = 1;
  const pe::Alibi<S> alibi(Vector{0.5});
  pe::KvCache<S> cache(k.shape);
  cache.append(k.view(), v.view(), alibi);
  pe::attention(column<S>({query}).view(), cache, out.view(), alibi);
  EXPECT_TRUE(close(out, {1})) << query;
}

TEST(Skipping, NormsBeyondTheRangeOfFloatStillBoundTheScores) {
  expect_a_far_key_to_win<double>(1e50, 2e-47);
  expect_a_far_key_to_win<double>(2e-47, 1e50);
  expect_a_far_key_to_win<double>(2e-170, 1e173);
  expect_a_far_key_to_win<double>(1e173, 2e-170);
  expect_a_far_key_to_win<float>(1e28, 2e-25);
  expect_a_far_key_to_win<float>(2e-25, 1e28);
}

TEST(KvCache, ReordersItsRowsAllAtOnce) {
  pe::KvCache<float> cache({3, 1, 3, 1}, {.rolling = pe::Rolling{1}});
  const auto append = [&](const Vector& values) {
    const Tensor<float> x({3, 1, std::ssize(values) / 3, 1}, values);
    cache.append(x.view(), x.view(), pe::NoEncoding{});
  };
  append({1, 2, 3, 4, 11, 12, 13, 14, 21, 22, 23, 24});
  const std::vector<int> sources{2, 0, 0}, too_far{0, 1, 3};
  EXPECT_REFUSED("source 2 is 3", cache.reorder(too_far));
  cache.reorder(sources);
  append({5, 6, 7});
  Tensor<float> k(cache.shape()), v = k;
  cache.read(k.view(), v.view());
  EXPECT_TRUE(close(k, {21, 24, 5, 1, 4, 6, 1, 4, 7}, 0) && close(v, k, 0));
  EXPECT_REFUSED("3 tokens from 1", cache.read(k.view(), v.view(), 1));
  EXPECT_REFUSED("erases none", cache.erase(0, 1, pe::NoEncoding{}));
}

// The keys that remain must be as good as after two roundings, however often they have moved.
template <class T>
void expect_no_drift_from_erasing(Index first, double allowed) {
  const Index held = 1040, erased = 1024;
  const Problem<float> stream({.batch = 2, .queries = 1, .keys = held});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  pe::KvCache<T> one_by_one(stream.k.shape), at_once(stream.k.shape);
  for (auto* cache : {&one_by_one, &at_once}) cache->append(stream.k.view(), stream.v.view(), rope);
  for (Index i = 0; i < erased; ++i) one_by_one.erase(first, 1, rope);
  at_once.erase(first, erased, rope);
  Problem<float> rest({.batch = 2, .queries = 1, .keys = held - erased});
  for_each_row(rest.k.shape, [&](Index b, Index h, Index t) {
    rest.k.set(b, h, t, stream.k.values(b, h, t < first ? t : t + erased));
    rest.v.set(b, h, t, stream.v.values(b, h, t < first ? t : t + erased));
  });
  Tensor<float> out(rest.call.out_shape()), after_one_move = out;
  pe::attention(rest.q.view(), one_by_one, out.view(), rope);
  pe::attention(rest.q.view(), at_once, after_one_move.view(), rope);
  EXPECT_TRUE(same_bits(out, after_one_move));
  EXPECT_TRUE(close(out, rest.expected(formula::rope({formula::frequencies(16)})).out, allowed));
}

TEST(Erasing, AThousandTimesEqualsOnce) {
  for (const Index first : {0, 4}) {
    expect_no_drift_from_erasing<Eigen::half>(first, tolerance<Eigen::half>);
    expect_no_drift_from_erasing<Eigen::bfloat16>(first, tolerance<Eigen::bfloat16>);
    expect_no_drift_from_erasing<pe::Int8>(first, 2e-2);
  }
}

}  // namespace test::cache_edges_test
